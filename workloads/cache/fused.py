"""One cache for many tables, so that a batch pays a lookup's fixed cost once."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from ...core.errors import BadInput
from .embedding import EmbeddingCache, check_out, keys_on_host, one_row_each
from .index import JoinedIndex
from .table import JoinedTables, Table

Pooling = Literal["sum", "mean"]


class _Batch(NamedTuple):
    keys: np.ndarray  # flat, table by table
    per_table: np.ndarray  # how many each table has
    bag_starts: np.ndarray | None  # and the last one's end, if bags are pooled
    shape: tuple[int, ...]  # of the result, without the width


class FusedCache:
    """A write-back LRU cache that tables of one width and type share. The arguments are `EmbeddingCache`'s.

    Keys have a first axis of tables. `pooling` sums or averages each bag of keys: their last axis or, with
    `offsets`, the stretches of flat keys that FBGEMM would pool.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        l1_rows: int | None = None,
        *,
        dram_rows: int = 0,
        device: torch.device | str = "auto",
        curve: bool = False,
    ) -> None:
        self._joined = joined = JoinedTables(tuple(tables))
        self._index = JoinedIndex([table.keys for table in joined.parts], joined.starts)
        self._cache = EmbeddingCache(joined, l1_rows, dram_rows=dram_rows, device=device, curve=curve)
        self.tables, self.device, self.l1_rows = joined.parts, self._cache.device, self._cache.l1_rows
        self._defaults = torch.tensor([table.default for table in joined.parts]).to(self._cache.dtype)

    def lookup(
        self,
        keys: Any,
        out: torch.Tensor | None = None,
        *,
        offsets: Any = None,
        pooling: Pooling | None = None,
    ) -> torch.Tensor:
        """Return one row a key or, with `pooling`, one a bag."""
        batch, width = self._batch(keys, offsets, pooling), self._joined.width
        shape = *batch.shape, width
        check_out(out, shape, self._cache.dtype, self.device)
        direct = out is not None and pooling is None and out.is_contiguous()
        numbers, absent = self._index.find(batch.keys, batch.per_table)
        rows = self._cache.query(numbers, out.view(-1, width) if out is not None and direct else None).rows
        if absent is not None:
            defaults = self._defaults[self._tables_at(batch, absent)].to(self.device)
            rows.index_copy_(0, self._send(absent), defaults[:, None].expand(-1, width))
        if pooling and batch.bag_starts is not None:
            in_order, starts = torch.arange(len(rows), device=self.device), self._send(batch.bag_starts)
            rows = torch.nn.functional.embedding_bag(
                in_order, rows, starts, mode=pooling, include_last_offset=True
            )
        if out is None:
            return rows.view(shape)
        return out if direct else out.copy_(rows.view(shape))

    def add(
        self,
        keys: Any,
        deltas: torch.Tensor,
        scale: float = 1.0,
        *,
        offsets: Any = None,
        pooling: Pooling | None = None,
    ) -> None:
        """Add `scale * deltas` to the keys' rows. With the gradient of a lookup's result and `-lr`, it is SGD."""
        batch = self._batch(keys, offsets, pooling)
        deltas = one_row_each(batch.shape, deltas, self._joined.width).to(self.device, torch.float32)
        if batch.bag_starts is not None:
            lengths = np.diff(batch.bag_starts)
            if pooling == "mean":
                deltas = deltas / self._send(np.maximum(lengths, 1))[:, None]
            deltas = deltas.index_select(0, self._send(np.repeat(np.arange(len(lengths)), lengths)))
        self._cache.add(self._existing_rows(batch), deltas, scale)

    def update(self, keys: Any, values: torch.Tensor, *, offsets: Any = None) -> None:
        """Replace the keys' rows. Of repeated keys the last wins."""
        batch = self._batch(keys, offsets, None)
        self._cache.update(self._existing_rows(batch), one_row_each(batch.shape, values, self._joined.width))

    def _existing_rows(self, batch: _Batch) -> np.ndarray:
        numbers, absent = self._index.find(batch.keys, batch.per_table)
        if absent is not None:
            table = self.tables[self._tables_at(batch, absent)[0]]
            raise BadInput(
                f"key {batch.keys[absent[0]]} is not in table {table.name}, and a table cannot grow",
                "write only keys that it has",
            )
        return numbers

    def _batch(self, keys: Any, offsets: Any, pooling: Pooling | None) -> _Batch:
        if pooling not in (None, "sum", "mean"):
            raise BadInput(f"{pooling!r} is not a pooling", "use sum or mean")
        keys, tables = _stacked(keys), len(self.tables)
        if offsets is not None:
            starts = _checked_offsets(keys_on_host(offsets), keys, tables)
            bags = (len(starts) - 1) // tables
            per_table = np.diff(starts[np.arange(tables + 1) * bags])
            return _Batch(keys, per_table, *((starts, (tables, bags)) if pooling else (None, keys.shape)))
        if keys.shape[:1] != (tables,) or (pooling and keys.ndim < 3):
            wanted = f"({tables}, samples, keys a bag)" if pooling else f"({tables}, samples)"
            raise BadInput(
                f"the keys of {tables} tables have shape {keys.shape}", f"give {wanted}, or `offsets`"
            )
        flat, per_table = keys.reshape(-1), np.full(tables, keys.size // tables)
        if not pooling:
            return _Batch(flat, per_table, None, keys.shape)
        starts = np.arange(np.prod(keys.shape[:-1]) + 1) * keys.shape[-1]
        return _Batch(flat, per_table, starts, keys.shape[:-1])

    @staticmethod
    def _tables_at(batch: _Batch, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.cumsum(batch.per_table), positions, "right")

    def _send(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def stats(self) -> dict[str, dict[str, int]]:
        """Return the hits and misses of all the tables' distinct keys, by tier."""
        return self._cache.stats()

    def refresh(self, share: float = 1.0) -> None:
        """Read cached rows again from the tables, `share` of them at a time."""
        self._cache.refresh(share)

    def flush(self) -> None:
        """Write changed rows back to the tables."""
        self._cache.flush()

    def close(self) -> None:
        self._cache.close()

    def __enter__(self) -> "FusedCache":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _stacked(keys: Any) -> np.ndarray:
    if not (
        isinstance(keys, list | tuple) and keys and isinstance(keys[0], torch.Tensor | np.ndarray | list)
    ):
        return keys_on_host(keys)
    parts = [keys_on_host(part) for part in keys]
    if len({part.shape for part in parts}) > 1:
        raise BadInput(
            "the tables have different numbers of keys", "join them end to end, and give `offsets`"
        )
    return np.array(parts)


def _checked_offsets(offsets: np.ndarray, keys: np.ndarray, tables: int) -> np.ndarray:
    shaped = keys.ndim == offsets.ndim == 1 and len(offsets) and (len(offsets) - 1) % tables == 0
    if not shaped or offsets[0] != 0 or offsets[-1] != len(keys) or (np.diff(offsets) < 0).any():
        raise BadInput(
            f"`offsets` must rise from 0 to {keys.size}, the number of flat keys, in {tables} x samples steps",
            "give the start of each table's bags in turn, and the end of the last",
        )
    return offsets
