"""Numbers names and ids from 0 up, so that arrays can be indexed by them."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import sqlalchemy as sa

from ..usage.tables import labelsets
from .fetching import Ints, fetch_by_ids

NAMED_LABELS = ("workflow", "user", "team", "package", "model", "cluster", "source", "cause", "origin")
_NUMERIC_LABELS = ("max_warps", "shared")
_LABEL_COLUMNS = tuple(labelsets.c["id", *NAMED_LABELS, *_NUMERIC_LABELS])
_LABEL_SETS_AT_ONCE = 20_000


class Vocabulary(dict[str, int]):
    """Each name's code. The empty name has 0."""

    def __init__(self) -> None:
        super().__init__({"": 0})
        self.names = [""]

    def __missing__(self, name: str) -> int:
        self.names.append(name)
        self[name] = code = len(self)
        return code

    def encode(self, names: Collection[str]) -> Ints:
        return np.fromiter(map(self.__getitem__, names), np.int32, len(names))


class Ids:
    """Each id's code. The id 0 has 0."""

    def __init__(self) -> None:
        self.ids: Ints = np.zeros(1, np.int64)  # by code
        self._index = self.ids, self.ids  # the ids in order and their codes, replaced as one

    def find(self, ids: Ints) -> Ints:
        """Give each id's code, or -1 if it has none."""
        ordered, codes = self._index
        places = np.minimum(ordered.searchsorted(ids), len(ordered) - 1)
        return np.where(ordered[places] == ids, codes[places], -1)

    def encode(self, ids: Ints, add_missing: Callable[[Ints], None]) -> Ints:
        """Give each id's code, after handing those that have none, each once, to a function that adds them."""
        codes = self.find(ids)
        if len(unknown := np.flatnonzero(codes < 0)):
            new = np.sort(ids.take(unknown))
            add_missing(new[np.diff(new, prepend=-1) != 0])
            codes[unknown] = self.find(ids.take(unknown))
        return codes

    def add(self, new: Ints) -> None:
        """Give new ids the next codes."""
        if len(new):
            (ordered, codes), order, first = self._index, new.argsort(), len(self.ids)
            places = ordered.searchsorted(new[order])
            self.ids = np.concatenate((self.ids, new))
            self._index = np.insert(ordered, places, new[order]), np.insert(codes, places, first + order)


class Codes:
    """The codes of label sets, jobs and hosts. They are only ever added to, so readers need no lock."""

    def __init__(self) -> None:
        self.label_sets, self.jobs = Ids(), Ids()
        self.vocabularies = {name: Vocabulary() for name in (*NAMED_LABELS, "host")}
        # By a label set's code: the code of each name, and each number.
        self.labels: dict[str, Ints] = {
            name: np.zeros(1, np.uint8) for name in (*NAMED_LABELS, *_NUMERIC_LABELS)
        }
        self._adding = threading.Lock()

    def __len__(self) -> int:
        return len(self.label_sets.ids) + len(self.jobs.ids) + len(self.vocabularies["host"])

    def sets_named(self, label: str, names: Iterable[str]) -> Ints:
        """Flag, by their codes, the label sets whose label is one of these names."""
        column, vocabulary = self.labels[label], self.vocabularies[label]
        known = [vocabulary[name] for name in names if name in vocabulary]
        flags = np.zeros(len(vocabulary), bool)
        flags[known] = True
        return flags.take(column)

    def encoded(self, connection: sa.Connection, keys: Mapping[str, Any]) -> dict[str, Ints]:
        """Give the codes of fetched rows' label sets, and of their jobs and hosts if they have those."""
        with self._adding:
            codes = {
                "labels": self.label_sets.encode(keys["labels"], partial(self._read_label_sets, connection))
            }
            if "job" in keys:
                codes["job"] = self.jobs.encode(keys["job"], self.jobs.add)
                codes["host"] = self.vocabularies["host"].encode(keys["host"])
            return codes

    def _read_label_sets(self, connection: sa.Connection, ids: Ints) -> None:
        for start in range(0, len(ids), _LABEL_SETS_AT_ONCE):
            found = fetch_by_ids(connection, _LABEL_COLUMNS, ids[start : start + _LABEL_SETS_AT_ONCE])
            for name in NAMED_LABELS:
                found[name] = self.vocabularies[name].encode(found[name])
            self.labels = {name: _extended(old, found[name]) for name, old in self.labels.items()}
            self.label_sets.add(found["id"])


def _extended(column: Ints, more: Ints) -> Ints:
    """Add to a column, in the narrowest type that holds both."""
    return np.concatenate((column, more.astype(np.min_scalar_type(more.max(initial=0)))))
