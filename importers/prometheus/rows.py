"""Folds a chunk's pieces into each host's batches."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from ...core.figures.gpu_models import gpu_model
from ...core.figures.metrics import (
    DRAM_ACTIVE,
    GPU_UTIL,
    METRICS,
    POWER,
    SM_ACTIVE,
    TENSOR_ACTIVE,
)
from ...core.figures.states import DRAM_SATURATED, EFFICIENT, HUNG_DRAM, HUNG_UTIL, TENSOR_SATURATED, UNUSED
from ...core.records import UNATTRIBUTED, Owner
from ...core.times import HOUR, MINUTE
from ...core.wire.batch import FORMAT, MAX_ROWS, Batch, Charge, Span, UsageRow
from ...core.wire.naming import IMPORTED
from ..exporters import max_warps_of
from .chunk import Chunk, HeldTime
from .windows import changes

_MINUTE_MS = MINUTE * 1000
_ALONE = -1
# A charge's code is its holder's number, followed by these flags.
_UNATTRIBUTED, _SHARED, _FLAG_BITS = 1, 2, 2


class ChunkRows:
    """A chunk's sums. Before `hourly_until`, where the store keeps only hours, like windows share a row.

    `owners` has each holder's, as it is to be stored.
    """

    def __init__(self, chunk: Chunk, held: HeldTime, owners: Sequence[Owner], hourly_until: int) -> None:
        self._chunk, self._owners, pieces = chunk, owners, held.pieces
        self._devices = devices = chunk.holders.devices
        means, peaks = chunk.values(pieces)
        unknown = np.full(len(pieces.gpu), np.nan)
        limits = np.array([model.power_limit_w if (model := gpu_model(d.model)) else np.inf for d in devices])
        busy, kind = _kinds(
            {metric.id: means.get(metric.id, unknown) for metric in METRICS}, limits[pieces.gpu]
        )
        known = sum(
            np.isfinite(values).astype(int) << at for at, values in enumerate([*means.values(), *peaks])
        )
        moment = pieces.start // 1000 + chunk.start
        period = moment - moment % np.where((moment < hourly_until) & (kind != _ALONE), HOUR, chunk.step)
        nobody = np.array([not owner.workflow for owner in owners])[held.charged]
        charge = (held.charged << _FLAG_BITS) + (held.tenants > 1) * _SHARED + (busy & nobody) * _UNATTRIBUTED
        hosts = {host: number for number, host in enumerate(chunk.holders.gpus_by_host())}
        self._hosts, self._host_of = list(hosts), np.array([hosts[device.host] for device in devices])
        keys = (self._host_of[pieces.gpu], charge, period, known * 8 + kind + 1)
        order = np.lexsort(keys[::-1])
        firsts = np.flatnonzero(changes(*(key[order] for key in keys)))

        def by_row(merge: np.ufunc, column: np.ndarray) -> np.ndarray:
            return merge.reduceat(column[order], firsts)

        self._host, self._charge = (key[order[firsts]] for key in keys[:2])
        self._first = by_row(np.minimum, pieces.start) // _MINUTE_MS
        self._minutes = -(-by_row(np.maximum, pieces.end) // _MINUTE_MS) - self._first
        self.gpu_us = by_row(np.add, held.gpu_us)
        self._sums = np.full((len(firsts), max(means) + 1), np.nan)
        for metric_id, values in means.items():
            self._sums[:, metric_id] = by_row(np.add, values * held.gpu_us) * METRICS[metric_id].scale
        self._peaks = np.column_stack([by_row(np.maximum, values) for values in peaks])
        self.unattributed_us = int(held.gpu_us[busy & nobody].sum())
        self.unheld_us = int(held.gpu_us[~busy & nobody].sum())
        self._spans = self._spans_by_host(held)

    def by_host(self) -> Iterator[list[Batch]]:
        """Yield each host's batches, which must be stored together since the first has all the spans."""
        firsts = np.flatnonzero(changes(self._host)).tolist()
        for first, after in pairwise([*firsts, len(self._host)]):
            host = self._hosts[self._host[first]]
            batches = [
                self._batch(host, slice(at, min(after, at + MAX_ROWS)))
                for at in range(first, after, MAX_ROWS)
            ]
            batches[0].spans = self._spans[host]
            yield batches

    def _batch(self, host: str, chosen: slice) -> Batch:
        charges, places = np.unique(self._charge[chosen], return_inverse=True)
        columns = (
            (self._first[chosen] * MINUTE + self._chunk.start).tolist(),
            places.tolist(),
            np.maximum(self.gpu_us[chosen], self._minutes[chosen]).tolist(),
            _integers(self._sums[chosen]),
            _integers(self._peaks[chosen]),
            self._minutes[chosen].tolist(),
        )
        return Batch(
            version=FORMAT,
            host=host,
            origin="imported",
            sample_minutes=self._chunk.step // MINUTE,
            charges=list(map(self._charge_of, charges.tolist())),
            rows=list(map(UsageRow, *columns)),
        )

    def _charge_of(self, code: int) -> Charge:
        holder = code >> _FLAG_BITS
        owner, device = self._owners[holder], self._devices[self._chunk.holders.gpus[holder]]
        if code & _UNATTRIBUTED:
            owner = replace(UNATTRIBUTED, cluster=owner.cluster)
        shared = bool(code & _SHARED or device.instance)
        return Charge(device.gpu, owner, device.model, max_warps_of(device.model), IMPORTED, "", shared)

    def _spans_by_host(self, held: HeldTime) -> dict[str, list[Span]]:
        gpu, _, start, end = held.pieces
        opens = changes(gpu)
        opens[1:] |= start[1:] > end[:-1]
        firsts, offset = np.flatnonzero(opens), self._chunk.start * 1000
        spans: dict[str, list[Span]] = {host: [] for host in self._hosts}
        stretches = gpu[firsts], start[firsts] + offset, np.maximum.reduceat(end, firsts) + offset
        for number, start_ms, end_ms in zip(*(column.tolist() for column in stretches), strict=True):
            spans[self._devices[number].host].append(Span(self._devices[number].gpu, start_ms, end_ms))
        return spans


def _kinds(means: Mapping[int, np.ndarray], power_limit_w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Say which pieces are busy, and sort them into kinds whose mean has the state that each of them has.

    The server judges each row, so this need not know the state: where it could hang on more, a piece stays alone.
    """
    util, active, dram = means[GPU_UTIL], means[SM_ACTIVE], means[DRAM_ACTIVE]
    busy = np.fmax(util, active) >= UNUSED
    efficiency = np.where(np.isnan(active), util, active)
    tests = {
        _ALONE: ((util >= HUNG_UTIL) & (dram < HUNG_DRAM))
        | ((efficiency == 0) & (means[POWER] > power_limit_w / 2)),
        0: ~busy,
        1: efficiency >= EFFICIENT,
        2: means[TENSOR_ACTIVE] >= TENSOR_SATURATED,
        3: dram >= DRAM_SATURATED,
        4: util >= UNUSED,
    }
    return busy, np.select(list(tests.values()), list(tests), 5)


def _integers(table: np.ndarray) -> list[list[int | None]]:
    unknown = np.isnan(table)
    cells = np.rint(np.where(unknown, 0, table)).astype(int).astype(object)
    cells[unknown] = None
    return cells.tolist()
