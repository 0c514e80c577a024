"""Reads the rows of a selection and a period as columns. Every ranking, of any grouping, starts here."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import sqlalchemy as sa
from msgspec import Struct

from ....core.errors import TooLarge
from ....core.figures.metrics import US_PER_HOUR
from ....core.times import DAY
from ....core.wire.batch import Origin
from ..access.sight import current_sight
from ..db.budget import NARROW_IT
from ..db.database import STATEMENTS_KEPT
from ..rollups.periods import Period, read_coverage
from ..rollups.tiling import tile
from ..usage.sums import LABEL_FILTERS, Among, Selection, by_label_set, usage_rows, within_data
from ..usage.tables import BY_JOB, BY_LABELS
from .blocks import JOB_KEYS, PLACES, kept_blocks, load_block
from .codes import Codes
from .fetching import Ints, check_row_count
from .groups import Groups

# With any other filter, an index leads straight to the few rows, which is quicker than bringing all into memory.
_BROAD_FILTERS = frozenset(("team", "package", "model", "cluster", "workflows"))
_FEW_WORKFLOWS = 20
_FEW_ROWS = 20_000
_FEW_FOR_A_LOOP = 500
_LONGEST_UNBOUNDED_S = 60 * DAY  # a longer period, such as one with no end, is cut to the days that have rows
_MOST_GPU_US = 2.0**62  # 146,000 GPU-years, past which a sum could overflow unnoticed


class _Part(Struct):
    block: Ints
    chosen: Ints | None = None  # the places of its rows that count, if not all do

    def __len__(self) -> int:
        return self.block.shape[1] if self.chosen is None else len(self.chosen)

    def column(self, place: int) -> Ints:
        if place >= len(self.block):  # no job or host is told
            return np.zeros(len(self), np.int64)
        return self.block[place] if self.chosen is None else self.block[place].take(self.chosen)


class Rows:
    """Stored rows of GPU use. `rows[name]` is a column of amounts, or of the codes of a key or a label."""

    def __init__(self, codes: Codes, parts: Sequence[_Part], step: int | None) -> None:
        self.codes, self._parts, self._step = codes, parts, step
        self._ends = list(accumulate(map(len, parts)))

    def __len__(self) -> int:
        return self._ends[-1]

    def __getitem__(self, name: str) -> Ints:
        if name == "labels":
            return self._labels
        if name not in PLACES:
            return self.codes.labels[name].take(self._labels)
        column = _joined(self.pieces(name))
        return column - column % self._step if name == "t" and self._step else column

    def pieces(self, name: str) -> list[Ints]:
        """Give a stored column as it lies in memory, since joining it takes as long as adding it up."""
        return [part.column(PLACES[name]) for part in self._parts]

    @cached_property
    def _labels(self) -> Ints:
        return _joined(self.pieces("labels"))

    @cached_property
    def _label_sets(self) -> Ints:
        """The codes of the label sets that the rows have."""
        seen = np.zeros(len(self.codes.label_sets.ids), bool)
        seen[self._labels] = True
        return np.flatnonzero(seen)

    @property
    def held(self) -> Ints:
        """Flags for the rows that have a holder."""
        return (self.codes.labels["workflow"] != 0).take(self._labels)

    def take(self, places: Ints) -> "Rows":
        """Pick rows by their places, which rise."""
        parts, first, start = [], 0, 0
        for part, last, end in zip(
            self._parts, places.searchsorted(self._ends).tolist(), self._ends, strict=True
        ):
            own = places[first:last] - start
            parts.append(_Part(part.block, own if part.chosen is None else part.chosen.take(own)))
            first, start = last, end
        return Rows(self.codes, parts, self._step)

    def group(self, *names: str) -> Groups:
        """Group the rows that are alike in these labels and keys."""
        labels = [name for name in names if name not in PLACES]
        if len(labels) < 2:
            return Groups.by(*(self[name] for name in names))
        # There are fewer label sets than rows to sort.
        of_sets = Groups.by(*(self.codes.labels[name].take(self._label_sets) for name in labels))
        numbers = np.empty(len(self.codes.label_sets.ids), np.intp)
        numbers[self._label_sets] = of_sets.of_rows
        groups = Groups(numbers.take(self._labels), of_sets.count)
        keys = [self[name] for name in names if name in PLACES]
        return Groups.by(groups.of_rows, *keys) if keys else groups

    def _codes_at(self, name: str, places: Ints) -> Ints:
        if name in PLACES:
            return self[name].take(places)
        return self.codes.labels[name].take(self._labels.take(places))

    def values(self, name: str, places: Ints) -> list[Any]:
        """Give the names, the ids or the numbers that some rows have in a column."""
        return self._decoded(name, self._codes_at(name, places))

    def reader(self, name: str, places: Ints) -> Callable[[int], Any]:
        """Make a function that gives one of `values`, for when few of them are needed."""
        codes, vocabulary = self._codes_at(name, places), self.codes.vocabularies.get(name)
        decode = self.codes.jobs.ids.item if vocabulary is None else vocabulary.names.__getitem__
        return lambda number: decode(codes.item(number))

    def records(self, places: Ints, *names: str) -> list[tuple]:
        """Give the values that some rows have in several columns."""
        return list(zip(*(self.values(name, places) for name in names), strict=True))

    def _decoded(self, name: str, codes: Ints) -> list[Any]:
        if name in self.codes.vocabularies:
            return list(map(self.codes.vocabularies[name].names.__getitem__, codes.tolist()))
        ids = {"job": self.codes.jobs, "labels": self.codes.label_sets}.get(name)
        return (ids.ids.take(codes) if ids else codes).tolist()

    def distinct(self, groups: Groups, *names: str) -> list[dict[str, set[Any]]]:
        """List, for each group, the different values that it has in each of these columns."""
        owners = Groups.by(groups.of_rows, self._labels).examples
        found = []
        for name in names:
            places = np.arange(len(self)) if name in JOB_KEYS else owners
            numbers, codes = groups.of_rows.take(places), self._codes_at(name, places)
            if len(places) > _FEW_FOR_A_LOOP:
                once = Groups.by(numbers, codes).examples
                numbers, codes = numbers.take(once), codes.take(once)
            sets: list[set[Any]] = [set() for _ in range(groups.count + 1)]
            for number, value in zip(numbers.tolist(), self._decoded(name, codes), strict=True):
                sets[number].add(value)
            found.append(sets[:-1])
        return [dict(zip(names, own, strict=True)) for own in zip(*found, strict=True)]

    def largest(self, groups: Groups, amounts: Ints, *labels: str) -> tuple[list[tuple], Groups]:
        """Find the names under which each group has the most of an amount, and the groups of only their rows.

        Of equals, the first by name wins.
        """
        parts = Groups.by(groups.of_rows, self.group(*labels).of_rows)
        sums, numbers = parts.sum(amounts), groups.of_rows.take(parts.examples)
        best = np.flatnonzero(sums == Groups(numbers, groups.count).max(sums).take(numbers))
        names = self.records(parts.examples.take(best), *labels)
        found = sorted(zip(names, best.tolist(), numbers.take(best).tolist(), strict=True), reverse=True)
        first = {number: (own, part) for own, part, number in found}
        winners = [first[number] for number in range(groups.count)]
        won = np.zeros(parts.count, bool)
        won[[part for _, part in winners]] = True
        return [own for own, _ in winners], groups.only(won.take(parts.of_rows))

    def names(self, label: str) -> set[Any]:
        """Give all different names that the rows have for a label."""
        return set(self._decoded(label, Groups.by(self.codes.labels[label].take(self._label_sets)).codes))

    def origins(self) -> list[Origin]:
        return sorted(self.names("origin"))

    def named(self, label: str, names: Iterable[str]) -> Ints:
        """Flag the rows whose label is one of these names."""
        return _sets_named(self.codes, label, names).take(self._labels)

    def of_jobs(self, ids: Iterable[int]) -> Ints:
        """Flag the rows of these jobs."""
        return np.isin(self["job"], self.codes.jobs.find(np.fromiter(ids, np.int64)))


def _joined(pieces: Sequence[Ints]) -> Ints:
    return np.concatenate(pieces) if len(pieces) > 1 else pieces[0]


def read_rows(
    connection: sa.Connection,
    selection: Selection,
    periods: Sequence[Period],
    *,
    by_job: bool = False,
    step: int | None = None,
    by_job_in: Collection[int] = (),
) -> Rows:
    """Read the rows that tile some periods. A row's `t` lies in its period, or with a step is the step's start.

    Rows tell their job and host if `by_job`, and in the label sets whose ids are `by_job_in`.
    """
    if current_sight() or not _suits_memory(selection):
        codes = Codes()
        parts = _queried(connection, codes, selection, periods, by_job or bool(by_job_in), step)
    else:
        codes, blocks = _kept(connection, periods, by_job, step)
        apart = () if by_job else by_job_in
        parts = list(_counted(_selected(codes, blocks, selection, apart)))
        if apart:
            parts += _queried(connection, codes, Among.of_label_sets(selection, apart), periods, True, step)
    if sum(part.column(PLACES["gpu_us"]).sum(dtype=float) for part in parts) > _MOST_GPU_US:
        most_hours = _MOST_GPU_US / US_PER_HOUR
        raise TooLarge(f"the answer sums more than the limit of {most_hours:,.0f} GPU hours", NARROW_IT)
    return Rows(codes, _joined_if_few(parts), step)


def _suits_memory(selection: Selection) -> bool:
    if isinstance(selection, Among) and len(selection.workflows or ()) <= _FEW_WORKFLOWS:
        return False
    given = (name for name in selection.__struct_fields__ if getattr(selection, name) is not None)
    return _BROAD_FILTERS.issuperset(given)


def _joined_if_few(parts: list[_Part]) -> list[_Part]:
    """Make one block of a few rows, or of none, since each part has a fixed cost."""
    if len(parts) == 1 or sum(map(len, parts)) > _FEW_ROWS or len({len(part.block) for part in parts}) > 1:
        return parts
    blocks = [part.block if part.chosen is None else part.block[:, part.chosen] for part in parts]
    return [_Part(np.concatenate(blocks or [np.empty((len(PLACES), 0), np.int64)], axis=1))]


def _queried(
    connection: sa.Connection,
    codes: Codes,
    selection: Selection,
    periods: Sequence[Period],
    by_job: bool,
    step: int | None,
) -> list[_Part]:
    keys = [*(JOB_KEYS if by_job else ()), *(["t"] if step else ())]
    queries = ((_summed(usage_rows(connection, selection, each, keys, step=step)), each) for each in periods)
    return list(_counted(_Part(load_block(connection, codes, query, each.start)) for query, each in queries))


@lru_cache(maxsize=STATEMENTS_KEPT)
def _summed(rows: sa.Subquery) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(by_label_set(rows))


def _kept(
    connection: sa.Connection, periods: Sequence[Period], by_job: bool, step: int | None
) -> tuple[Codes, Iterator[Ints]]:
    whole = Period(min(each.start for each in periods), max(each.end for each in periods))
    if whole.end - whole.start > _LONGEST_UNBOUNDED_S:
        whole = within_data(connection, whole)
    coverage, readable = read_coverage(connection), (BY_JOB if by_job else BY_LABELS).readable()
    rollups = [rollup for rollup in readable if (step or rollup.step) % rollup.step == 0]
    bounded = (Period(max(each.start, whole.start), min(each.end, whole.end)) for each in periods)
    tiles = [each for period in bounded for each in tile(rollups, coverage, period)]
    return kept_blocks(connection, tiles, by_job, step)


def _selected(
    codes: Codes, blocks: Iterable[Ints], selection: Selection, left_out: Collection[int]
) -> Iterator[_Part]:
    """Pick the rows that have the selection's labels, but none of the label sets with these ids."""
    if not selection.narrows_labels and not left_out:
        yield from map(_Part, blocks)
        return
    wanted = {name: [value] for name in LABEL_FILTERS if (value := getattr(selection, name)) is not None}
    flags = np.empty(0, bool)
    for block in blocks:
        if len(flags) < len(codes.label_sets.ids):  # loading it has added some
            flags = np.ones(len(codes.label_sets.ids), bool)
            for label, names in wanted.items():
                flags &= _sets_named(codes, label, names)[: len(flags)]
            if isinstance(selection, Among) and selection.workflows is not None:
                flags &= _sets_named(codes, "workflow", selection.workflows)[: len(flags)]
            if selection.only_held:
                flags &= codes.labels["workflow"][: len(flags)] != 0
            apart = codes.label_sets.find(np.fromiter(left_out, np.int64))
            flags[apart[(apart >= 0) & (apart < len(flags))]] = False
        chosen = np.flatnonzero(flags.take(block[PLACES["labels"]]))
        # A copy of a few rows lets the block go when memory is short.
        yield _Part(block.take(chosen, axis=1)) if 4 * len(chosen) < block.shape[1] else _Part(block, chosen)


def _sets_named(codes: Codes, label: str, names: Iterable[str]) -> Ints:
    column, vocabulary = codes.labels[label], codes.vocabularies[label]
    known = vocabulary.known(names)
    flags = np.zeros(len(vocabulary), bool)
    flags[known] = True
    return flags.take(column)


def _counted(parts: Iterable[_Part]) -> Iterator[_Part]:
    count = 0
    for part in parts:
        check_row_count(count := count + part.block.shape[1])
        yield part
