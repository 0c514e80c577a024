"""Keep figures over time in bounded memory: the resolution halves whenever a trace outgrows it."""

import numpy as np

from ...core.io_report import LbaMap, Slices
from .columns import SECTOR_BYTES, Array

MAP_SIDE = 128
MAP_FIRST_COLUMN_NS = 1000


class Series:
    """Throughput and queue depth in equal slices of time. Times are nanoseconds since the first issue."""

    def __init__(self, width_ns: int, most: int) -> None:
        self.width = width_ns
        self._most = most
        self._sums = np.zeros((3, 0))  # bytes read, bytes written, request-nanoseconds in flight

    def add(self, issued: Array, completed: Array, operation: Array, sectors: Array) -> None:
        end = max(1, int(completed.max()))
        while end > self.width * self._most:
            self.width *= 2
            self._sums = (
                np.pad(self._sums, ((0, 0), (0, self._sums.shape[1] % 2))).reshape(3, -1, 2).sum(axis=2)
            )
        count = max(self._sums.shape[1], -(-end // self.width))
        self._sums = np.pad(self._sums, ((0, 0), (0, count - self._sums.shape[1])))
        # A slice includes its end, so a completion on a boundary opens no slice of zero length.
        first, last = (np.maximum(times - 1, 0) // self.width for times in (issued, completed))
        moved = np.bincount(operation * count + last, sectors, 2 * count).reshape(2, count)
        self._sums[:2] += moved * SECTOR_BYTES
        crossing = np.cumsum(np.bincount(first, minlength=count) - np.bincount(last, minlength=count))
        self._sums[2] += crossing * float(self.width)
        self._sums[2] += np.bincount(last, completed - last * self.width, count)
        self._sums[2] -= np.bincount(first, issued - first * self.width, count)

    def slices(self, duration_ns: int) -> Slices:
        if not duration_ns:
            return Slices(slice_s=self.width / 1e9)
        sums = self._sums
        # The requests still in flight all complete in the last slice, so a sliver would show a burst.
        if sums.shape[1] > 1 and 2 * (duration_ns - (sums.shape[1] - 1) * self.width) < self.width:
            sums = np.column_stack((sums[:, :-2], sums[:, -2:].sum(axis=1)))
        lengths = np.full(sums.shape[1], self.width)
        lengths[-1] = duration_ns - (len(lengths) - 1) * self.width
        read, write, depth = (sums / lengths * [[1000], [1000], [1]]).round(4).tolist()
        return Slices(slice_s=self.width / 1e9, read_mb_s=read, write_mb_s=write, queue_depth=depth)


class Grid:
    """Bytes by direction, time and address, over just the addresses in use."""

    def __init__(self) -> None:
        self._time_shift = self._sector_shift = self._first_row = 0
        self._cells = np.zeros((2, MAP_SIDE, MAP_SIDE))

    def add(self, issued: Array, operation: Array, sector: Array, sectors: Array) -> None:
        direction, column, row = np.nonzero(self._cells)
        weights = np.append(self._cells[direction, column, row], sectors * SECTOR_BYTES)
        ticks = np.append(column << self._time_shift, issued // MAP_FIRST_COLUMN_NS)
        sector = np.append(row + self._first_row << self._sector_shift, sector)
        latest, lowest, highest = int(ticks.max()), int(sector.min()), int(sector.max())
        while latest >> self._time_shift >= MAP_SIDE:
            self._time_shift += 1
        while (highest >> self._sector_shift) - (lowest >> self._sector_shift) >= MAP_SIDE:
            self._sector_shift += 1
        self._first_row = lowest >> self._sector_shift
        columns = np.append(direction, operation) * MAP_SIDE + (ticks >> self._time_shift)
        cells = columns * MAP_SIDE + (sector >> self._sector_shift) - self._first_row
        self._cells = np.bincount(cells, weights, self._cells.size).reshape(self._cells.shape)

    def lba_map(self) -> LbaMap:
        read, write = (
            list(zip(*(axis.tolist() for axis in np.nonzero(cells)), cells[cells > 0].tolist(), strict=True))
            for cells in self._cells.astype(np.int64)
        )
        return LbaMap(
            column_s=(MAP_FIRST_COLUMN_NS << self._time_shift) / 1e9,
            first_sector=self._first_row << self._sector_shift,
            row_sectors=1 << self._sector_shift,
            read=read,
            write=write,
        )
