"""Sorts rows into groups, adds them up, and picks the first groups of an order."""

import heapq
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .fetching import Ints

_FLAGS_FOR_A_ROW = 16  # up to this many possible keys for each row, marking them is quicker than sorting


class Groups:
    """The number of each row's group. A row that is in none has the number after the last."""

    def __init__(self, of_rows: Ints, count: int, codes: Ints | None = None) -> None:
        self.of_rows, self.count, self._codes = of_rows, count, codes

    @property
    def codes(self) -> Ints:
        """Each group's code, if the groups were made by one column."""
        assert self._codes is not None
        return self._codes

    @classmethod
    def by(cls, first: Ints, *others: Ints) -> "Groups":
        """Group rows that are alike in all these columns of codes, in the order of the codes."""
        size = int(first.max(initial=0)) + 1
        for other in others:
            width = int(other.max(initial=0)) + 1
            if size * width >> 62:
                alike = cls.by(first)
                first, size = alike.of_rows, alike.count
            first, size = np.multiply(first, width, dtype=np.int64) + other, size * width
        if size > _FLAGS_FOR_A_ROW * len(first):
            keys, of_rows = np.unique(first, return_inverse=True)
        else:
            seen = np.zeros(size, bool)
            seen[first] = True
            keys, numbers = np.flatnonzero(seen), np.empty(size, np.intp)
            numbers[keys] = np.arange(len(keys))
            of_rows = numbers.take(first)
        return cls(of_rows, len(keys), None if others else keys)

    def only(self, chosen: Ints) -> "Groups":
        """Leave the rows that are not flagged in no group. Groups keep their numbers, so some may be empty."""
        of_rows = self.of_rows.astype(np.intp)
        of_rows[np.flatnonzero(~chosen)] = self.count
        return Groups(of_rows, self.count)

    def picked(self, numbers: Sequence[int] | Ints) -> tuple[Ints, "Groups"]:
        """Find the rows of some different groups, and number their groups in the order given."""
        places = np.full(self.count + 1, -1, np.int32)
        places[numbers] = np.arange(len(numbers))
        rows = np.flatnonzero((places >= 0).take(self.of_rows))
        return rows, Groups(places.take(self.of_rows.take(rows)), len(numbers))

    @cached_property
    def examples(self) -> Ints:
        """One row of each group."""
        rows = np.zeros(self.count + 1, np.intp)
        rows[self.of_rows] = np.arange(len(self.of_rows))
        return rows[:-1]

    def take(self, rows: Ints) -> "Groups":
        """Give the groups of only some rows."""
        return Groups(self.of_rows.take(rows), self.count)

    def sum(self, *pieces: Ints) -> Ints:
        """Add up a column, which may come in pieces. Integers stay exact."""
        return self._folded(np.add, pieces)

    def max(self, *pieces: Ints) -> Ints:
        """Find each group's largest value, or 0 if it has none above that."""
        return self._folded(np.maximum, pieces)

    def spread(self, values: Ints) -> Ints:
        """Find the difference between each group's largest value and its smallest, of values that are 0 or more."""
        top = values.max(initial=0)
        return self.max(values) - (top - self.max(top - values))

    def _folded(self, fold: np.ufunc, pieces: Sequence[Ints]) -> Ints:
        folded, start = np.zeros(self.count + 1, pieces[0].dtype), 0
        for piece in pieces:
            fold.at(folded, self.of_rows[start : start + len(piece)], piece)
            start += len(piece)
        return folded[:-1]


def first_in_order(
    numbers: Ints, sizes: Sequence[Ints], name: Callable[[int], Any], count: int, *, reverse: bool = False
) -> list[int]:
    """List the first `count` of some groups: by each size in turn, largest first, and then by name.

    Ties go by name so that pages are stable. `reverse` turns only the names round.
    """
    if not count:
        return []
    if not sizes:
        return (heapq.nlargest if reverse else heapq.nsmallest)(count, numbers.data, key=name)
    last: list[int] = []
    if count < len(numbers):
        values = sizes[0].take(numbers)
        least = np.partition(values, -count)[-count]
        numbers, tied = numbers[values > least], numbers[values == least]
        last = first_in_order(tied, sizes[1:], name, count - len(numbers))
    listed = numbers.tolist()
    keys = zip(*((-size.take(numbers)).tolist() for size in sizes), map(name, listed), listed, strict=True)
    return [key[-1] for key in sorted(keys)] + last
