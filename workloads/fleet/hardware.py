"""The simulated fleet's hosts, and how their GPUs are handed out."""

from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

from ...core.figures.prices import Price
from ...core.records import Cause, Source
from ...core.rules import Rules
from . import catalog
from .catalog import Workflow


class Model(NamedTuple):
    """One kind of GPU, and the source of its counters."""

    name: str
    short: str
    max_warps: int
    watts: int
    memory_mib: int
    clock_mhz: int
    source: Source
    cause: Cause = ""
    throttled: float = 0  # the least share of the time


H100 = Model("NVIDIA H100 80GB HBM3", "h100", 64, 700, 81_559, 1980, "gpm")
A100 = Model("NVIDIA A100-SXM4-80GB", "a100", 64, 400, 81_920, 1410, "cupti")
L40S = Model("NVIDIA L40S", "l40s", 48, 350, 46_068, 2520, "dcgm")
V100 = Model("Tesla V100-SXM2-32GB", "v100", 64, 300, 32_768, 1530, "nvml", "unsupported")
LOCKED_A100 = A100._replace(source="nvml", cause="no_permission")

# Made up. They name the simulated clusters, so that real GPUs beside them get no price.
PRICES = Rules(
    currency="USD",
    price=[
        Price(model=model, per_hour=per_hour, cluster=cluster)
        for model, per_hour in (("H100", 3.0), ("A100", 1.6), ("L40S", 1.0), ("V100", 0.5))
        for cluster in ("train", "serve")
    ],
)

MIG = (4 / 7, 2 / 7, 1 / 7)
HALVES = (0.5, 0.5)


class Block(NamedTuple):
    """Hosts that are handed out together, as jobs of these sizes."""

    model: Model
    sizes: tuple[int, ...]
    resident: Workflow | None = None  # on the first of them
    parts: tuple[float, ...] = (1.0,)  # of each GPU
    cluster: str = "train"


# 256 GPUs. A larger fleet repeats them, without the residents.
BLOCKS = (
    Block(H100, (16,), catalog.DLRM),
    Block(A100, (8,), catalog.FIXED),
    Block(H100, (16,), catalog.IDLE_RANKS),
    Block(A100, (4, 2, 1, 1), catalog.POLICY),
    Block(V100, (8,), catalog.LEGACY),
    Block(H100, (1,) * 4, parts=MIG, cluster="serve"),
    Block(L40S, (1,) * 4, parts=HALVES, cluster="serve"),
    Block(A100, (8,), catalog.SPEECH),
    Block(A100, (8,), catalog.GRAPH),
    Block(H100, (8,), catalog.DETECTION),
    Block(LOCKED_A100, (4, 4)),
    Block(H100, (32,), catalog.PRETRAINING),
    Block(H100, (32,)),
    Block(H100, (16,)),
    Block(H100, (1, 1, 2, 4, 8), catalog.OVERSIZED),
    Block(H100, (8, 8, 8), catalog.HANGS),
    Block(A100, (8, 8), catalog.REGRESSED),
    Block(L40S, (4, 2, 2), catalog.SERVICE, cluster="serve"),
    Block(V100, (4, 4)),
    Block(A100, (4, 4)),
)
GPUS_PER_HOST = 8


class Seat(NamedTuple):
    """The GPUs that a job gets on one host."""

    host: str
    gpus: tuple[str, ...]
    first_rank: int


class Slot(NamedTuple):
    """GPUs that go to one job after another."""

    block: Block
    size: int
    share: float
    seats: tuple[Seat, ...]
    resident: Workflow | None


def slots(gpus: int, blocks: Sequence[Block]) -> Iterator[Slot]:
    """Divide exactly this many GPUs into slots, repeating the blocks if need be."""
    hosts = count(1)
    repeats = (block._replace(resident=None) for _ in count() for block in blocks)
    for block in chain(blocks, repeats):
        names = [
            f"sim-{block.model.short}-{next(hosts):03}" for _ in range(0, sum(block.sizes), GPUS_PER_HOST)
        ]
        first = 0
        for size in block.sizes:
            if not gpus:
                return
            places = range(first, first + min(size, gpus))
            for part, share in enumerate(block.parts):
                seats = tuple(_seats(names, places, f"-mig{part}" if block.parts == MIG else ""))
                yield Slot(block, size, share, seats, None if first else block.resident)
            first, gpus = places.stop, gpus - len(places)


def _seats(hosts: list[str], places: range, suffix: str) -> Iterator[Seat]:
    for rank in range(0, len(places), GPUS_PER_HOST):
        here = places[rank : rank + GPUS_PER_HOST]
        host = hosts[here[0] // GPUS_PER_HOST]
        yield Seat(host, tuple(f"GPU-{host}-{place % GPUS_PER_HOST}{suffix}" for place in here), rank)


def gpu_index(uuid: str) -> int:
    """Return a simulated GPU's index on its host."""
    return int(uuid.partition("-mig")[0][-1])
