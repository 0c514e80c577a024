"""One physical GPU, read through NVML. Any call here may hang, so the driver makes them on other threads."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml
from msgspec import Struct

from ...core.records import Gpu, GpuProcess
from . import gpm, layout, nvml
from .counters import PAUSED, Condition, Refusal, Values
from .nvml import NO_INSTANCE, XidInboxes, Xids
from .processes import Processes

_DESCRIBE_EVERY = 20  # ticks
_EMPTY = Refusal("unsupported", "no MIG instance covers this part of the GPU")
_ALLOW_MIG = (
    "let this process read /dev/nvidia-caps/* "
    "(in a container, set NVIDIA_MIG_MONITOR_DEVICES=all and add CAP_SYS_ADMIN)"
)
_HIDDEN = Refusal("no_permission", "the driver hides MIG instances from this process", _ALLOW_MIG)


def condition_name(index: int) -> str:
    """Name the health entry of the card at this index."""
    return f"gpu{index}"


class ReadOptions(Struct, kw_only=True):
    """What the monitor wants of every card at one tick."""

    gpm: bool = True
    paused: Collection[str] = ()
    restart: Collection[str] = ()  # GPUs whose counters are to be opened afresh
    ours: Collection[int] = ()  # processes to leave out


class RawSample(Struct, kw_only=True):
    """One GPU's or MIG instance's unchecked answers at one tick."""

    gpu: Gpu
    values: Values
    gpm: Values | Refusal
    processes: tuple[GpuProcess, ...] | None = None
    throttle_reasons: tuple[str, ...] = ()
    xids: tuple[int, ...] = ()
    capability: tuple[int, int] = layout.UNKNOWN_CAPABILITY
    top_clock_mhz: int | None = None
    exclusive: bool = True  # a context of ours would lock a job out
    mixed_sizes: bool = False  # its card has MIG instances of different sizes
    failed: bool = False


class _Part:
    def __init__(self, gpu: Gpu, handle: Any, card: Any, proc: Path) -> None:
        self.gpu, self.handle = gpu, handle
        self.gpm = gpm.Gpm(card, gpu.instance)
        self.processes = Processes(handle, proc)


class Card:
    """The card at one NVML index, with its MIG instances."""

    def __init__(self, index: int, proc: Path, xid_inboxes: XidInboxes) -> None:
        self.index, self._proc, self._xid_inboxes = index, proc, xid_inboxes
        self._mig: layout.Mig | None = None
        self.gpus: list[Gpu] = []  # kept while the card does not answer
        self._handle: Any = None
        self._parts: list[_Part] = []
        self._xids: Xids | None = None
        self._pending_xids: list[tuple[int, int]] = []
        self._identity: object = None
        self._ticks = 0

    def read(self, options: ReadOptions) -> list[RawSample]:
        """Read the card, or each of its MIG instances."""
        if self._xids:
            self._pending_xids += self._xids.read()
        try:
            self._refresh()
            board, reasons = self._board.read()
            exclusive = nvml.optional(pynvml.nvmlDeviceGetComputeMode, self._handle) != 0
            raws = [self._read_part(part, board, options) for part in self._parts]
        except pynvml.NVMLError:
            self._forget()
            raise
        for raw in raws:
            raw.throttle_reasons, raw.exclusive = reasons, exclusive
        return self.with_xids(raws)

    def mig_trouble(self) -> Condition | None:
        """Say so if the card's MIG instances may be in use unseen."""
        mig, name = self._mig, condition_name(self.index)
        if mig and mig.forbidden:
            reason = f"GPU {self.index} has MIG instances that this process may not see"
            return Condition(name, "failed", reason, _ALLOW_MIG, effect="their jobs are not charged")
        if mig and not mig.handles:
            reason = f"GPU {self.index} is in MIG mode and shows no instance"
            return Condition(
                name, "warning", reason, f"create some; if `nvidia-smi -L` lists any, {_ALLOW_MIG}"
            )
        return None

    def with_xids(self, raws: list[RawSample]) -> list[RawSample]:
        """Hand each pending Xid to its instance, or to all of the card."""
        xids, self._pending_xids = self._pending_xids, []
        for raw in raws if xids else ():
            raw.xids = tuple(
                xid for xid, at in xids if not raw.gpu.parent or at in (NO_INSTANCE, raw.gpu.instance)
            )
        return raws

    def close(self) -> None:
        self._forget()
        if self._xids:
            self._xids.close()
        self._xids = None

    def _forget(self) -> None:
        for part in self._parts:
            with suppress(pynvml.NVMLError):
                part.gpm.close()
        self._handle, self._parts, self._identity = None, [], None

    def _refresh(self) -> None:
        """Notice at once another card at this index or other MIG instances, and the rest now and then."""
        handle = self._handle = self._handle or pynvml.nvmlDeviceGetHandleByIndex(self.index)
        self._mig = nvml.offered(layout.instances, handle)
        mig = self._mig.handles if self._mig else None
        identity = (pynvml.nvmlDeviceGetUUID(handle), None if mig is None else list(mig))
        self._ticks += 1
        if identity == self._identity and self._ticks % _DESCRIBE_EVERY:
            return
        card, self._capability = layout.describe(handle, self.index)
        support = nvml.optional(pynvml.nvmlGpmQueryDeviceSupport, handle)
        self._has_gpm = bool(support and support.isSupportedDevice)
        gpus = [card] if mig is None else nvml.offered(layout.divide, card, handle, mig) or [card]
        if (identity, gpus) == (self._identity, self.gpus):
            return
        self.close()  # MIG reuses instance ids, so no old sample may outlive a change
        handles = {card.uuid: handle} | (mig or {})
        self._parts = [_Part(gpu, handles.get(gpu.uuid), handle, self._proc) for gpu in gpus]
        self._board, self._xids = nvml.Board(handle), Xids(handle, self._xid_inboxes)
        self._handle, self._identity, self.gpus = handle, identity, gpus

    def _read_part(self, part: _Part, board: Values, options: ReadOptions) -> RawSample:
        if part.handle is None:
            if self._mig and self._mig.forbidden:
                return RawSample(gpu=part.gpu, values=dict(board), gpm=_HIDDEN)
            return RawSample(gpu=part.gpu, values=dict(board), gpm=_EMPTY, processes=())
        counters = self._read_gpm(part, options)
        values = board | nvml.memory(part.handle) | nvml.utilization(part.handle)
        return RawSample(
            gpu=part.gpu,
            gpm=counters,
            values=values,
            processes=part.processes.read(options.ours, values.get("memory_used_mib")),
            capability=self._capability,
            top_clock_mhz=self._board.top_clock_mhz,
            mixed_sizes=bool(part.gpu.parent) and layout.has_mixed_sizes(self.gpus),
        )

    def _read_gpm(self, part: _Part, options: ReadOptions) -> Values | Refusal:
        paused = part.gpu.uuid in options.paused
        if paused or part.gpu.uuid in options.restart:
            part.gpm.close()
        if paused:
            return PAUSED
        if self._has_gpm and options.gpm:
            return part.gpm.read()
        return gpm.TOO_OLD if self._capability < (9, 0) else gpm.NOT_OFFERED
