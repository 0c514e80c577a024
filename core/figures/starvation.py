"""Finds why a workflow's GPUs go underfed, from its mean load on CPUs and storage."""

from typing import Literal

from msgspec import Struct

from ..display import number, percent
from ..records import JobLoad

MISS_TIME = 0.2  # share of time spent serving cache misses
MISS_RATE = 0.2  # counts only where that time is unknown
STALLED = 0.2  # share of time stalled on I/O
BLOCKED = 0.4  # higher, since drivers' locks also block a process
CPU_FULL = 0.85
GPU_FED = 0.9  # a GPU that has a kernel this often is not waiting for its host
LEAST_OWN_WORK = 0.2  # share of time that a thread runs while the GPU has no kernel
LEAST_TRAFFIC_MIB_S = 0.1


class Starvation(Struct, frozen=True):
    cause: Literal["storage", "cpu", "cache_misses"]  # What the GPUs most likely wait for
    evidence: str  # As in Finding
    fix: str  # As in Finding


def likely_cause(
    load: JobLoad,
    *,
    gpu_util: float | None = None,
    cache_miss_rate: float | None = None,
    cache_miss_time: float | None = None,
) -> Starvation | None:
    """Name what most likely keeps the GPUs waiting, or return None if nothing stands out.

    Takes rates per GPU. Measured waits come first, since a waiting job can also spin on its CPUs.
    """
    misses = _cache_misses(cache_miss_rate, cache_miss_time)
    # Beside a busy GPU, a waiting thread is likely a prefetcher, and a running one is spinning. A measured stall
    # still counts, since the other ranks' kernels run while they wait for the stalled one.
    fed = (gpu_util or 0) >= GPU_FED
    storage = None if fed and (load.io_pressure or 0) < STALLED else _storage(load)
    if (
        misses
        and cache_miss_time
        and not (storage and (load.io_pressure or load.io_wait or 0) > cache_miss_time)
    ):
        return misses
    return storage or (None if fed else _cpu(load, gpu_util)) or misses


def _storage(load: JobLoad) -> Starvation | None:
    read, written = load.disk_read_mib_s or 0, load.disk_write_mib_s or 0
    if (load.io_pressure or 0) >= STALLED:
        wait = f"stalled on I/O {percent(load.io_pressure)} of the time"
    elif (load.io_wait or 0) >= BLOCKED and (
        load.network_fs or (load.io_pressure is None and read + written >= LEAST_TRAFFIC_MIB_S)
    ):
        wait = f"a thread was waiting for I/O in {percent(load.io_wait)} of samples"
    else:
        return None
    if load.network_fs:
        evidence = f"{wait}, with files on a network filesystem"
        return Starvation(
            "storage", evidence, "Stage the data on a local disk, or read larger files further ahead."
        )
    if written > read:
        evidence = f"{wait}, writing {number(written)} MiB/s per GPU to disk"
        return Starvation("storage", evidence, "Write checkpoints and logs less often, or in the background.")
    evidence = f"{wait}, reading {number(read)} MiB/s per GPU from disk" if read else wait
    fix = "Read larger blocks with more in flight, or use a faster disk; `warpwatch trace --io` says more."
    return Starvation("storage", evidence, fix)


def _cpu(load: JobLoad, gpu_util: float | None) -> Starvation | None:
    cores = f"{number(load.cpu_cores)} cores per GPU"
    if (load.cpu_saturation or 0) >= CPU_FULL:
        evidence = f"uses {percent(load.cpu_saturation)} of its CPU limit ({cores})"
        return Starvation("cpu", evidence, "Ask for more CPUs per GPU, or preprocess the data ahead of time.")
    # CUDA spins while it waits for a kernel, so only the time beyond the GPU's is surely the thread's own work.
    busy = load.worker_busy or 0
    if busy >= CPU_FULL and gpu_util is not None and busy - gpu_util >= LEAST_OWN_WORK:
        evidence = (
            f"the thread or the workers that feed the GPU are busy {percent(busy)} of the time, "
            f"and the GPU {percent(gpu_util)} ({cores})"
        )
        fix = (
            "Spread the work over more data-loader workers, or preprocess the data ahead of time; "
            "`warpwatch trace` shows where the time goes."
        )
        return Starvation("cpu", evidence, fix)
    return None


def _cache_misses(rate: float | None, time: float | None) -> Starvation | None:
    if (rate or 0) < MISS_RATE if time is None else time < MISS_TIME:
        return None
    figures = [(rate, "of embedding lookups miss the cache"), (time, "of the time goes to cache misses")]
    evidence = " and ".join(f"{percent(value)} {words}" for value, words in figures if value is not None)
    return Starvation(
        "cache_misses", evidence, "Enlarge the cache or prefetch; `warpwatch cache profile --keys` sizes it."
    )
