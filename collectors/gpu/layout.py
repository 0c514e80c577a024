"""What one card is, and how MIG divides it."""

from collections import Counter
from typing import Any, NamedTuple

import pynvml
from msgspec.structs import replace

from ...core.records import Gpu
from .nvml import code, offered, optional

REMAINDER = "/unpartitioned"
UNKNOWN_CAPABILITY = (0, 0)


def max_warps(capability: tuple[int, int]) -> int:
    """Return how many warps an SM of this compute capability holds."""
    if capability == (7, 5):
        return 32
    return 48 if (8, 0) < capability < (9, 0) or capability >= (11, 0) else 64


def describe(handle: Any, index: int) -> tuple[Gpu, tuple[int, int]]:
    """Describe the whole card, and return its compute capability too.

    A failure to read that raises, since a guess would skew warp counts.
    """
    capability = offered(pynvml.nvmlDeviceGetCudaComputeCapability, handle) or UNKNOWN_CAPABILITY
    cores = optional(pynvml.nvmlDeviceGetNumGpuCores, handle) if capability != UNKNOWN_CAPABILITY else None
    cores_per_sm = 64 if capability == (6, 0) or (7, 0) <= capability <= (8, 0) else 128
    gpu = Gpu(
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        index=index,
        minor=optional(pynvml.nvmlDeviceGetMinorNumber, handle),
        model=optional(pynvml.nvmlDeviceGetName, handle) or "",
        max_warps=max_warps(capability),
        sm_count=(cores or 0) // cores_per_sm or None,
    )
    return gpu, capability


class Mig(NamedTuple):
    """What this process can see of a card in MIG mode."""

    handles: dict[str, Any]  # each instance's, by UUID
    forbidden: bool  # the driver refused to show some slot, which may hold an instance


def instances(handle: Any) -> Mig | None:
    """List a card's MIG instances, or return None unless it is in MIG mode."""
    mode = optional(pynvml.nvmlDeviceGetMigMode, handle)
    if not mode or not mode[0]:
        return None
    found, forbidden = {}, False
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        try:
            instance = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
            found[pynvml.nvmlDeviceGetUUID(instance)] = instance
        except pynvml.NVMLError as error:
            if code(error) == pynvml.NVML_ERROR_NO_PERMISSION:
                forbidden = True
            elif code(error) != pynvml.NVML_ERROR_NOT_FOUND:
                raise
    return Mig(found, forbidden)


def divide(card: Gpu, handle: Any, mig: dict[str, Any]) -> list[Gpu]:
    """Split a card into its instances, then whatever they leave of it. The shares sum to one."""
    sizes = [pynvml.nvmlDeviceGetAttributes(instance) for instance in mig.values()]
    covered = sum(size.multiprocessorCount for size in sizes)
    # In MIG mode most drivers hide the card's size, which then follows from the slices in use.
    slices = sum(size.computeInstanceSliceCount for size in sizes)
    estimate = slices and round(covered * pynvml.nvmlDeviceGetMaxMigDeviceCount(handle) / slices)
    whole = max(card.sm_count or estimate, covered, 1)
    parts = [
        replace(
            card,
            uuid=uuid,
            model=_instance_model(card, instance, size.gpuInstanceSliceCount),
            parent=card.uuid,
            instance=pynvml.nvmlDeviceGetGpuInstanceId(instance),
            sm_count=size.multiprocessorCount,
            share=size.multiprocessorCount / whole,
        )
        for (uuid, instance), size in zip(mig.items(), sizes, strict=True)
    ]
    if rest := whole - covered:
        sms = rest if card.sm_count else None
        parts.append(
            replace(card, uuid=card.uuid + REMAINDER, parent=card.uuid, sm_count=sms, share=rest / whole)
        )
    return parts


def _instance_model(card: Gpu, instance: Any, slices: int) -> str:
    """Name an instance's model as the driver does: "NVIDIA A100-SXM4-40GB MIG 3g.20gb"."""
    name = optional(pynvml.nvmlDeviceGetName, instance) or ""
    return name if " MIG " in name else f"{card.model} MIG {slices}g".strip()


def has_mixed_sizes(parts: list[Gpu]) -> bool:
    """Whether a card's GPU instances differ in size. One of them may be divided among several parts."""
    sms = Counter[int]()
    for part in parts:
        if part.instance is not None:
            sms[part.instance] += part.sm_count or 0
    return len(set(sms.values())) > 1
