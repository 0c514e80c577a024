"""Launches whose right readings follow from their geometry alone."""

import math

from msgspec import Struct

WARP = 32
FULL_BLOCK = 256  # threads; divides every GPU's limit for an SM


class Geometry(Struct, frozen=True):
    """A GPU's number of SMs, and how many warps each holds."""

    sm_count: int
    max_warps: int


class Figures(Struct, frozen=True):
    """The four figures that the self-test judges."""

    gpu_util: float | None = None
    sm_efficiency: float | None = None
    achieved_occupancy: float | None = None
    active_warps: float | None = None

    @classmethod
    def of(cls, util: float | None, active: float | None, fill: float | None, max_warps: int) -> "Figures":
        """Work the figures out from SM activity and occupancy, both per elapsed cycle."""
        if fill is None:
            return cls(util, active)
        return cls(util, active, fill / active if active else None, fill * max_warps)


class Case(Struct, frozen=True):
    """One launch, given by how many SMs it fills and how far."""

    name: str
    sms: int = 0
    blocks_per_sm: int = 1  # a lone block asks for all the SM's shared memory, so no second one joins it
    threads: int = 0  # in a block
    duty: float = 1.0

    def expected(self, gpu: Geometry) -> Figures:
        """Work out what a right source reads during this case."""
        busy = self.duty if self.sms else 0.0
        active = busy * self.sms / gpu.sm_count
        warps = self.blocks_per_sm * math.ceil(self.threads / WARP)
        return Figures.of(busy, active, active * warps / gpu.max_warps, gpu.max_warps)


IDLE = Case("idle")


def half(gpu: Geometry) -> Case:
    """Return the case with 16 warps on each of half the SMs."""
    return Case("half the SMs", gpu.sm_count // 2, 1, 16 * WARP)


def full(gpu: Geometry, name: str = "full occupancy", duty: float = 1.0) -> Case:
    """Return the case that fills every SM with warps."""
    return Case(name, gpu.sm_count, gpu.max_warps * WARP // FULL_BLOCK, FULL_BLOCK, duty)


def cases(gpu: Geometry) -> list[Case]:
    """List the cases that each source is checked against."""
    return [
        IDLE,
        Case("one thread", 1, 1, 1),
        Case("one warp on every SM", gpu.sm_count, 1, WARP),
        half(gpu),
        full(gpu),
        full(gpu, "full at 50% duty", 0.5),
    ]
