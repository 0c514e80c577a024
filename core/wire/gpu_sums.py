"""A daemon's running sums for one GPU, from which a local program learns how that GPU did during its run."""

from msgspec import Struct

GPU_FIGURES = ("gpu_util", "sm_active", "sm_occupancy", "dram_active", "pcie_rx_mib_s", "memory_used_mib")
LEAST_SAMPLES = 3  # the first is partly from before the run


class GpuFigures(Struct):
    seconds: float
    gpu_util: float | None
    sm_efficiency: float | None
    warp_fill: float | None
    dram_active: float | None
    pcie_rx_mib_s: float | None
    memory_used_mib: float | None


class GpuSums(Struct):
    """For each of `GPU_FIGURES`, value times seconds, and seconds."""

    samples: int
    seconds: float
    sums: list[tuple[float, float]]

    def since(self, before: "GpuSums") -> GpuFigures | None:
        """Return the means since an earlier reading, or None if too few samples lie between them."""
        if self.samples - before.samples < LEAST_SAMPLES:
            return None
        means = [
            (total - old_total) / (seconds - old_seconds) if seconds > old_seconds else None
            for (total, seconds), (old_total, old_seconds) in zip(self.sums, before.sums, strict=True)
        ]
        return GpuFigures(self.seconds - before.seconds, *means)
