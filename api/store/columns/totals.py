"""Adds rows up into the totals of many groups at once, from which figures and verdicts come as arrays."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np

from ....core.figures.metrics import NAMES, RANKED, SM_ACTIVE, SM_OCCUPANCY, US_PER_HOUR, Judged, Totals
from .fetching import Ints
from .groups import Groups
from .rows import Rows

_PAIR = 1 << SM_ACTIVE | 1 << SM_OCCUPANCY


class GroupTotals(Totals):
    """`Totals` in which every sum and figure is an array over groups. An unknown figure is NaN."""

    gpu_us: Any

    def __init__(self) -> None:
        super().__init__()
        self._levels: dict[int, Any] = {}

    @classmethod
    def of(cls, rows: Rows, groups: Groups) -> "GroupTotals":
        """Do for each group as `Totals.add` does."""
        totals: Any = cls()
        totals.gpu_us = groups.sum(*rows.pieces("gpu_us"))
        totals.sums = [groups.sum(*rows.pieces(name)) for name in NAMES[:RANKED]]
        totals._judged = [groups.sum(*rows.pieces(name)) for name in Judged._fields]
        totals.judged_minutes = groups.max(*rows.pieces("judged_minutes"))
        totals.warps = groups.sum(np.multiply(rows["sm_occupancy"], rows["max_warps"], dtype=float))
        # Most rows have every metric, so it is quicker to take the others away.
        places = np.flatnonzero(rows["measured"] != (1 << RANKED) - 1)
        odd, of_odd = rows.take(places), groups.take(places)
        lacked, odd_us = ~odd["measured"], odd["gpu_us"]
        ever_lacked = int(np.bitwise_or.reduce(lacked, initial=0))

        def where_known(bits: int, whole: Ints, values: Ints) -> Ints:
            return whole - of_odd.sum(values * (lacked & bits != 0)) if ever_lacked & bits else whole

        totals.measured_us = [where_known(1 << index, totals.gpu_us, odd_us) for index in range(RANKED)]
        totals.paired_active, totals.paired_occupancy = (
            where_known(_PAIR, totals.sums[index], odd[NAMES[index]]) for index in (SM_ACTIVE, SM_OCCUPANCY)
        )
        return totals

    def take(self, numbers: Any) -> "GroupTotals":
        """Pick some groups."""
        picked = GroupTotals()
        for name in Totals.__slots__:
            held = getattr(self, name)
            is_list = isinstance(held, list)
            setattr(picked, name, [each.take(numbers) for each in held] if is_list else held.take(numbers))
        picked._levels = {index: level.take(numbers) for index, level in self._levels.items()}
        return picked

    def level(self, index: int) -> Any:
        if index not in self._levels:
            self._levels[index] = super().level(index)
        return self._levels[index]

    def all_hours_at_peak(self, index: int) -> float | None:
        """Give the GPU hours that a fraction amounts to in all groups, or None if none has it."""
        return int(np.sum(self.sums[index])) / US_PER_HOUR if np.any(self.measured_us[index]) else None

    @staticmethod
    def ratio(amount: Any, whole: Any) -> Any:
        return amount / np.where(whole, whole, np.nan)

    @staticmethod
    def first(*choices: tuple[Any, Any], otherwise: Any = np.nan) -> Any:
        if isinstance(otherwise, str):  # choosing among numbers is far quicker than among words
            words = np.array([*(word for _, word in choices), otherwise], object)
            numbered = ((test, np.int8(number)) for number, (test, _) in enumerate(choices))
            return words.take(GroupTotals.first(*numbered, otherwise=np.int8(-1)))
        for test, value in reversed(choices):
            otherwise = np.where(test, value, otherwise)
        return otherwise

    @staticmethod
    def _rounded(value: Any) -> Any:
        return np.rint(value)


def one_by_one(figures: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Turn arrays of figures into each group's own, with None for an unknown one."""
    columns = (np.where(each == each, each, np.array(None)).tolist() for each in figures.values())
    return map(dict, map(zip, repeat(figures), zip(*columns, strict=True)))
