"""Estimate from a kernel's launch geometry how much of the GPU it can fill."""

import numpy as np

from ..host import values_at
from ..model import Column, GpuProperties, Trace

# By compute capability
_BLOCKS_PER_SM = {
    (7, 5): 16,
    (8, 6): 16,
    (8, 7): 16,
    (8, 9): 24,
    (10, 1): 24,
    (11, 0): 24,
    (12, 0): 24,
    (12, 1): 24,
}
_SHARED_KIB = {
    (6, 0): 64,
    (6, 1): 96,
    (7, 0): 96,
    (7, 5): 64,
    (8, 0): 164,
    (8, 6): 100,
    (8, 9): 100,
    (9, 0): 228,
}


def block_counts(trace: Trace, gpu: GpuProperties, rows: dict[str, Column]) -> Column:
    """Count each launch's blocks, or give NaN where the trace cannot tell."""
    blocks = np.where(rows["blocks"] > 0, rows["blocks"].astype(float), np.nan)
    threads = np.where(rows["threads"] > 0, rows["threads"], np.nan)
    # This call's grid counts threads. So on AMD, a grid whose launch is unknown could mean either.
    call = values_at(trace.host.name, rows["launch"], -1)
    in_threads = values_at(
        trace.name_contains("hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel"), call, False
    )
    blocks = np.where(in_threads, np.ceil(blocks / threads), blocks)
    return np.where(call < 0, np.nan, blocks) if gpu.warp_size == 64 else blocks


def implied_sms(rows: dict[str, Column]) -> float:
    """Infer the number of SMs from Kineto's per-SM figures, for a trace without device properties."""
    with np.errstate(all="ignore"):
        by_warps = rows["blocks"] * rows["threads"] / 32 / rows["warps_per_sm"]
        counts = np.where(rows["blocks_per_sm"] > 0, rows["blocks"] / rows["blocks_per_sm"], by_warps)
    counts = np.sort(counts[np.isfinite(counts) & (counts >= 0.5)])
    return max(1, round(float(counts[len(counts) // 2]))) if len(counts) else np.nan


def occupancy(
    gpu: GpuProperties, blocks: Column, threads: Column, registers: Column, shared: Column
) -> Column:
    """Return the most warps that each launch can keep on the GPU, as a share of its warp slots."""
    capability = (gpu.compute_major, gpu.compute_minor)
    thread_slots = gpu.max_threads_per_multiprocessor
    register_file = gpu.regs_per_multiprocessor or gpu.regs_per_block
    shared_bytes = gpu.shared_mem_per_multiprocessor or _SHARED_KIB.get(capability, 0) * 1024
    if gpu.warp_size != 32 or not (gpu.num_sms and thread_slots and register_file and shared_bytes):
        return np.full(len(blocks), np.nan)
    partitions = 2 if capability == (6, 0) else 4
    shared_unit, reserved = (128, 1024) if gpu.compute_major >= 8 else (256, 0)
    with np.errstate(all="ignore"):  # a kernel that uses none of a resource is not limited by it
        warps = np.ceil(threads / 32)
        warps_by_registers = (
            np.floor(register_file / partitions / _round_up(registers * 32, 256)) * partitions
        )
        limits = (
            np.full(len(blocks), _BLOCKS_PER_SM.get(capability, 32)),
            thread_slots / 32 / warps,
            warps_by_registers / warps,
            shared_bytes / _round_up(shared + reserved, shared_unit),
        )
        resident = np.floor(np.minimum.reduce(limits)).clip(min=1)  # it ran, so one block did fit
        return (np.minimum(resident, blocks / gpu.num_sms) * threads / thread_slots).clip(0, 1)


def _round_up(amount: Column, unit: int) -> Column:
    return np.ceil(amount / unit) * unit
