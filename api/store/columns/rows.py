"""Holds stored rows of GPU use as columns, and groups, picks and names them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from msgspec import Struct

from ....core.wire.batch import Origin
from .blocks import JOB_KEYS, PLACES
from .codes import Codes
from .fetching import Ints
from .groups import Groups

_FEW_FOR_A_LOOP = 500


class Part(Struct):
    """Some rows of one block."""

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

    def __init__(self, codes: Codes, parts: Sequence[Part], step: int | None) -> None:
        self.codes, self._parts, self._step = codes, parts, step
        self._ends = list(accumulate(map(len, parts)))

    def __len__(self) -> int:
        return self._ends[-1]

    def __getitem__(self, name: str) -> Ints:
        if name == "labels":
            return self._labels
        if name not in PLACES:
            return self.codes.labels[name].take(self._labels)
        column = self._joined(PLACES[name])
        return column - column % self._step if name == "t" and self._step else column

    def pieces(self, name: str) -> list[Ints]:
        """Give a stored column as it lies in memory, since joining it takes as long as adding it up."""
        return [part.column(PLACES[name]) for part in self._parts]

    def _joined(self, place: int) -> Ints:
        if len(self._parts) == 1:
            return self._parts[0].column(place)
        column = np.empty(len(self), np.int64)
        for part, end in zip(self._parts, self._ends, strict=True):
            own = column[end - len(part) : end]
            if part.chosen is None or place >= len(part.block):
                own[:] = part.column(place)
            else:
                part.block[place].take(part.chosen, out=own, mode="clip")  # which needs no buffer
        return column

    @cached_property
    def _labels(self) -> Ints:
        return self._joined(PLACES["labels"])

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
            parts.append(Part(part.block, own if part.chosen is None else part.chosen.take(own)))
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
        return self.codes.sets_named(label, names).take(self._labels)

    def of_jobs(self, ids: Iterable[int]) -> Ints:
        """Flag the rows of these jobs."""
        return np.isin(self["job"], self.codes.jobs.find(np.fromiter(ids, np.int64)))
