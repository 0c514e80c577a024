"""Keeps each GPU's running sums, which `cache profile` asks for before and after its run."""

from collections.abc import Sequence

import msgspec

from ..core.errors import NotFound
from ..core.records import GpuSample
from ..core.wire.gpu_sums import GPU_FIGURES, GpuSums
from ..probe.wire import Message
from .local_socket import Handler, Peer


class RunningSums:
    """Each GPU's sums since the daemon started, served on the local socket."""

    def __init__(self) -> None:
        self.handlers: dict[str, Handler] = {"gpu_sums": self._answer}
        self._gpus: dict[str, GpuSums] = {}

    def observe(self, samples: Sequence[GpuSample], seconds: float) -> None:
        """Add one tick to each GPU's running sums."""
        self._gpus = {sample.gpu.uuid: self._with(sample, seconds) for sample in samples}

    def _with(self, sample: GpuSample, seconds: float) -> GpuSums:
        old = self._gpus.get(sample.gpu.uuid) or GpuSums(0, 0.0, [(0.0, 0.0)] * len(GPU_FIGURES))
        sums = [
            pair
            if (value := getattr(sample.reading, name)) is None
            else (pair[0] + value * seconds, pair[1] + seconds)
            for name, pair in zip(GPU_FIGURES, old.sums, strict=True)
        ]
        return GpuSums(old.samples + 1, old.seconds + seconds, sums)

    def _answer(self, _: Peer, message: Message) -> Message:
        """Give one GPU's sums. torch gives a UUID without NVML's prefix."""
        uuid, gpus = str(message.get("gpu")), self._gpus
        for name in (uuid, f"GPU-{uuid}", f"MIG-{uuid}"):
            if name in gpus:
                return msgspec.to_builtins(gpus[name])
        raise NotFound("this daemon does not sample that GPU", "`warpwatch doctor` says why")
