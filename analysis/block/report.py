"""Turn a block I/O trace file into its report, in memory that does not grow with the file."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from ...core.errors import BadInput
from ...core.io_report import DeviceIo, IoReport
from ...core.text import clean_name
from ..compressed import ExpandedFile, Progress
from .columns import ISSUE, SECTOR_BYTES, Events
from .device import Device
from .lines import EXPECTED, Remarks, line_blocks
from .parser import Parser

MAX_BYTES = 256 * 2**30
MAX_PREAMBLE_BYTES = 256 * 2**20
BATCH_EVENTS = 2**17
MAX_DISORDER_NS = 10**9
BLOCK_SIZES = [SECTOR_BYTES << shift for shift in range(8)]


def characterize(
    path: str | os.PathLike[str],
    *,
    slice_s: float = 1.0,
    persistence: int = 50,
    lba_bytes: int | None = None,
    max_bytes: int = MAX_BYTES,
    progress: Progress | None = None,
) -> IoReport:
    """Report each device's request sizes, rates, latency, queue depth and sequential runs.

    `lba_bytes` is the namespace's block size, which nvme events omit.
    """
    if not 1e-6 <= slice_s <= 1e6:
        raise BadInput(f"a slice of {slice_s:g} s is out of range", "give 1 µs to 10 days")
    if persistence < 0:
        raise BadInput("the persistence count cannot be negative", "give a number of requests, such as 50")
    if lba_bytes is not None and lba_bytes not in BLOCK_SIZES:
        raise BadInput(
            f"{lba_bytes} is not a block size", "give a power of two from 512, usually 512 or 4096"
        )
    with closing(ExpandedFile(path, max_bytes, progress)) as file:
        trace = _Trace(file.path, round(slice_s * 1e9), persistence, lba_bytes)
        for batch in trace.batches(line_blocks(file)):
            trace.add(batch)
    return trace.report(file.cut_short)


class _Trace:
    def __init__(self, path: str, slice_ns: int, persistence: int, lba_bytes: int | None) -> None:
        self._path = path
        self._slice_ns, self._persistence, self._lba_bytes = slice_ns, persistence, lba_bytes
        self._parser = Parser()
        self._remarks = Remarks()
        self._devices: dict[int, Device] = {}
        self._latest: dict[int, int] = {}
        self._twins: dict[int, int] = {}  # an nvme disk, and the block device that is the same disk
        self._events = 0

    def batches(self, blocks: Iterable[bytes]) -> Iterator[Events]:
        parts, count, searched = [Events.empty()], 0, 0
        for block in blocks:
            events, remarks = self._parser.parse(block)
            for line in remarks:
                self._remarks.read(line.decode(errors="replace"))
            self._events += len(events)
            if not self._events and (searched := searched + len(block)) > MAX_PREAMBLE_BYTES:
                raise BadInput(f"{self._path} has no block events in its first 256 MiB", EXPECTED)
            parts.append(events)
            if (count := count + len(events)) >= BATCH_EVENTS:
                batch, parts, count = Events.join(parts), [Events.empty()], 0
                yield batch
        yield Events.join(parts)

    def add(self, batch: Events) -> None:
        if (np.diff(batch.place) < 0).any():  # it has more than one kind of event
            batch = batch.take(np.argsort(batch.place, kind="stable"))
        self._find_twins(batch)
        for number in np.flatnonzero(np.bincount(batch.device)).tolist():
            if number not in self._devices:
                self._devices[number] = Device(self._slice_ns, self._persistence)
            events = self._in_time_order(number, batch.take(batch.device == number))
            if events.command[0] >= 0:
                scale = (self._block_size(list(self._parser.devices)[number]) or SECTOR_BYTES) // SECTOR_BYTES
                events.sector, events.sectors = events.sector * scale, events.sectors * scale
            self._devices[number].add(events)

    def _block_size(self, label: str) -> int | None:
        recorded = self._remarks.limits.get(label, {}).get("logical_block_size")
        return recorded if recorded in BLOCK_SIZES else self._lba_bytes

    def _in_time_order(self, number: int, events: Events) -> Events:
        """CPUs' clocks and buffers disagree a little. A long step back is another recording."""
        steps = np.diff(events.time, prepend=self._latest.get(number, 0))
        self._latest[number] = int(events.time[-1])
        if steps.min() >= 0:
            return events
        if steps.min() < -MAX_DISORDER_NS:
            moment = events.time[steps.argmin()] / 1e9
            raise BadInput(
                f"{self._path} goes back in time at {moment:.6f} s", "give each recording as its own file"
            )
        ordered = events.take(np.argsort(events.time, kind="stable"))
        ordered.place = events.place
        return ordered

    def _find_twins(self, batch: Events) -> None:
        """The driver sets a command up just before the block layer issues it, from the same task."""
        nvme = batch.command >= 0
        if nvme.all() or not nvme.any():
            return
        issues = batch.take((batch.kind == ISSUE) & (batch.sectors > 0))
        order = np.argsort(issues.process, kind="stable")
        command, block = issues.take(order[:-1]), issues.take(order[1:])
        same = (command.command >= 0) & (block.command < 0) & (command.process == block.process)
        same &= (command.sector * block.sectors == block.sector * command.sectors) & (block.sector > 0)
        self._twins |= zip(command.device[same].tolist(), block.device[same].tolist(), strict=True)

    def report(self, cut_short: bool) -> IoReport:
        if not (self._events or (self._remarks.is_trace and not self._parser.unreadable_lines)):
            raise BadInput(f"{self._path} has no block events that can be read", EXPECTED)
        report = IoReport(
            file=clean_name(os.path.basename(self._path)),
            events=self._events,
            lost_events=self._remarks.lost_events,
            unreadable_lines=self._parser.unreadable_lines,
            persistence=self._persistence,
            devices=self._device_reports(),
        )
        report.warnings = list(self._warnings(report, cut_short))
        return report

    def _device_reports(self) -> list[DeviceIo]:
        labels = list(self._parser.devices)
        devices = {n: device.report(labels[n], self._parser.processes) for n, device in self._devices.items()}
        for device in devices.values():
            device.name = clean_name(self._remarks.names.get(device.device, ""))
            device.limits = self._remarks.limits.get(device.device, {})
        for nvme, block in self._twins.items():
            commands, requests = devices[nvme], devices.get(block)
            if requests and _volume(requests):  # block events know the sizes, and nvme events the queues
                scale = 2 ** round(np.log2(_volume(requests) / (_volume(commands) or _volume(requests))))
                for queue in commands.queues:
                    queue.bytes = round(queue.bytes * scale)
                requests.name, requests.queues = requests.name or commands.device, commands.queues
                del devices[nvme]
        return sorted(devices.values(), key=lambda device: (-_volume(device), device.device))

    def _warnings(self, report: IoReport, cut_short: bool) -> Iterator[str]:
        if not report.events:
            yield "No block requests were recorded. The page cache and network filesystems make none."
        if report.lost_events:
            yield f"{report.lost_events:,} events were lost: counts are too low, and the rest may be off."
        if report.unreadable_lines:
            yield f"{report.unreadable_lines:,} event lines could not be read and are left out."
        if cut_short:
            yield "The gzip file is cut short; the figures cover what precedes the break."
        if self._remarks.stopped_early:
            yield "The recording stopped early, at its size limit."
        for device in report.devices:
            if device.unmatched_issues or device.unmatched_completions:
                counts = (
                    f"{device.unmatched_issues:,} issues and {device.unmatched_completions:,} completions"
                )
                remedy = "" if _volume(device) else " Record both issue and completion events."
                yield f"{device.name or device.device}: {counts} have no match and are left out.{remedy}"
        if any(d.device.startswith("nvme") and not self._block_size(d.device) for d in report.devices):
            yield "nvme events omit the block size, so sizes assume 512 bytes; --lba-bytes sets another."
        if (widest := max((d.slices.slice_s for d in report.devices), default=0)) > self._slice_ns / 1e9:
            yield f"The trace is long, so slices were widened to {widest:g} s."


def _volume(device: DeviceIo) -> int:
    return device.read.bytes + device.write.bytes
