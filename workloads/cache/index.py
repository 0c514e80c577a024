"""Map keys to row numbers. Every tier works on those, so sparse keys get the same exact LRU as dense ones."""

from collections.abc import Sequence

import numpy as np

LARGEST_BUCKET = 24


class DenseIndex:
    """The index of a table whose keys are row numbers already."""

    def __init__(self, rows: int) -> None:
        self._rows = rows

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Give the rows of the keys that exist and, unless all do, a mask of those keys."""
        unsigned = keys.view(np.uint64)  # which makes negative keys large
        if unsigned.item(unsigned.argmax()) < self._rows:
            return keys, None
        known = unsigned < self._rows
        return keys[known], known


class SparseIndex:
    """A perfect hash of any 64-bit keys: no probing, and no key is reserved to mark an empty place.

    A first hash picks a bucket of a few keys. Each bucket has its own multiplier for the second hash, drawn
    again and again until all its keys land on free places.
    """

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys
        rows = _last_row_of_each_key(keys)
        distinct = keys[rows].view(np.uint64)
        bucket_bits = max(1, (len(rows) // 2).bit_length())
        place_bits = max(3, (len(rows) * 3 // 2).bit_length())
        self._bucket_shift, self._place_shift = np.uint64(64 - bucket_bits), np.uint64(64 - place_bits)
        self._multipliers = np.ones(1 << bucket_bits, np.uint64)
        self._row_at = np.full(1 << place_bits, -1, np.int32 if len(keys) < 2**31 else np.int64)
        self._random = np.random.default_rng(0)
        buckets, sizes = self._spread(distinct)
        order = np.argsort(buckets)
        sizes = sizes[order]
        for size in range(sizes.max(), 0, -1):  # large buckets first, while there is room
            members = order[sizes == size].reshape(-1, size)
            self._place(buckets[members[:, 0]], distinct[members], rows[members])

    def _odd(self, count: int) -> np.ndarray:
        return self._random.integers(0, 2**64, count, np.uint64) | np.uint64(1)

    def _spread(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each key's bucket and that bucket's size. Regular keys bunch under a few multipliers."""
        while True:
            self._first = self._odd(1)[0]
            buckets = self._bucket(keys)
            sizes = np.bincount(buckets)[buckets]
            if sizes.max() <= LARGEST_BUCKET and sizes.mean() < 4:
                return buckets, sizes

    def _bucket(self, keys: np.ndarray) -> np.ndarray:
        hashed = keys * self._first
        hashed >>= self._bucket_shift
        return hashed.view(np.int64)

    def _hash(self, keys: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        hashed = keys ^ multipliers  # or else key 0 could land on one place only
        hashed *= multipliers
        hashed >>= self._place_shift
        return hashed.view(np.int64)

    def _place(self, buckets: np.ndarray, keys: np.ndarray, rows: np.ndarray) -> None:
        while len(buckets):
            multipliers = self._multipliers[buckets] = self._odd(len(buckets))
            places = self._hash(keys, multipliers[:, None])
            free = (self._row_at[places] < 0).all(axis=1)
            self._row_at[places[free]] = rows[free]
            won = (self._row_at[places] == rows).all(axis=1)
            self._row_at[places[free & ~won]] = -1
            self._row_at[places[won]] = rows[won]
            buckets, keys, rows = buckets[~won], keys[~won], rows[~won]

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Give the rows of the keys that exist and, unless all do, a mask of those keys."""
        unsigned = keys.view(np.uint64)
        places = self._hash(unsigned, self._multipliers.take(self._bucket(unsigned)))
        rows = self._row_at.take(places).astype(np.int64, copy=False)
        # An empty place gives the last key, whose own place is not empty.
        known = self._keys.take(rows) == keys
        return (rows, None) if known.item(known.argmin()) else (rows[known], known)


def _last_row_of_each_key(keys: np.ndarray) -> np.ndarray:
    ordered = np.sort(keys)
    if (ordered[1:] != ordered[:-1]).all():
        return np.arange(len(keys))
    return len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]


def index_for(keys: np.ndarray | None, rows: int) -> DenseIndex | SparseIndex:
    """Build the index that suits a table's keys."""
    return DenseIndex(rows) if keys is None or _are_row_numbers(keys) else SparseIndex(keys)


def _are_row_numbers(keys: np.ndarray | None) -> bool:
    return keys is None or bool(keys[0] == 0 and (np.diff(keys) == 1).all())


class JoinedIndex:
    """Maps the keys of several tables to row numbers that run on from one table to the next, in one pass.

    Sparse keys share one perfect hash. Each table adds a salt to its keys, which keeps them apart.
    """

    def __init__(self, keys: Sequence[np.ndarray | None], starts: np.ndarray) -> None:
        self._starts, self._sizes = starts[:-1], np.diff(starts)
        self._sparse: SparseIndex | None = None
        if all(map(_are_row_numbers, keys)):
            return
        own = np.concatenate(
            [np.arange(size) if each is None else each for each, size in zip(keys, self._sizes, strict=True)]
        )
        random = np.random.default_rng(0)
        while self._sparse is None or self.find(own, self._sizes)[1] is not None:
            self._salts = random.integers(-(2**63), 2**63, len(keys))
            self._sparse = SparseIndex(own + self._salts.repeat(self._sizes))

    def find(self, keys: np.ndarray, per_table: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Give each key's row and, if some table lacks a key, those keys' positions. Their rows are negative."""
        starts, within = self._starts.repeat(per_table), keys
        if self._sparse and len(keys):
            within, known = self._sparse.find(keys + self._salts.repeat(per_table))
            if known is not None:
                found, within = within, np.full(len(keys), -1)
                within[known] = found
            within -= starts
        lacking = within.view(np.uint64) >= self._sizes.repeat(per_table).view(np.uint64)
        rows = np.add(starts, within, out=starts)
        if not lacking.any():
            return rows, None
        at = np.flatnonzero(lacking)
        tables = np.arange(len(per_table)).repeat(per_table)[at]
        # These rows are as distinct as their keys.
        rows[at] = ~(np.unique(keys[at], return_inverse=True)[1] * len(per_table) + tables)
        return rows, at
