"""Gives a GPU model's data-sheet figures, by its name."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple


class GpuModel(NamedTuple):
    name: str  # words that the GPU's own name has, in any order
    max_warps: int
    sm_count: int
    memory_gb: int
    power_limit_w: int  # by default
    rated_clock_mhz: int  # the one behind the data sheet's peak, which may be under the boost clock


# A bare name stands for the commonest variant.
MODELS = (
    GpuModel("P100", 64, 56, 16, 300, 1480),
    GpuModel("P100 PCIE", 64, 56, 16, 250, 1303),
    GpuModel("P100 PCIE 12GB", 64, 56, 12, 250, 1303),
    GpuModel("V100", 64, 80, 16, 300, 1530),
    GpuModel("V100 32GB", 64, 80, 32, 300, 1530),
    GpuModel("V100 PCIE", 64, 80, 16, 250, 1380),
    GpuModel("V100 PCIE 32GB", 64, 80, 32, 250, 1380),
    GpuModel("V100S", 64, 80, 32, 250, 1597),
    GpuModel("T4", 32, 40, 16, 70, 1590),
    GpuModel("A100", 64, 108, 40, 400, 1410),
    GpuModel("A100 80GB", 64, 108, 80, 400, 1410),
    GpuModel("A100 PCIE", 64, 108, 40, 250, 1410),
    GpuModel("A100 80GB PCIE", 64, 108, 80, 300, 1410),
    GpuModel("A800", 64, 108, 80, 400, 1410),
    GpuModel("A800 40GB", 64, 108, 40, 240, 1410),
    GpuModel("A800 80GB PCIE", 64, 108, 80, 300, 1410),
    GpuModel("A30", 64, 56, 24, 165, 1440),
    GpuModel("A10", 48, 72, 24, 150, 1695),
    GpuModel("A10G", 48, 80, 24, 300, 1710),
    GpuModel("A40", 48, 84, 48, 300, 1740),
    GpuModel("RTX A5000", 48, 64, 24, 230, 1695),
    GpuModel("RTX A6000", 48, 84, 48, 300, 1800),
    GpuModel("RTX 3090", 48, 82, 24, 350, 1695),
    GpuModel("L4", 48, 58, 24, 72, 2040),
    GpuModel("L40", 48, 142, 48, 300, 2490),
    GpuModel("L40S", 48, 142, 48, 350, 2520),
    GpuModel("RTX 6000 Ada", 48, 142, 48, 300, 2505),
    GpuModel("RTX 4090", 48, 128, 24, 450, 2520),
    GpuModel("H100", 64, 132, 80, 700, 1830),
    GpuModel("H100 PCIE", 64, 114, 80, 350, 1620),
    GpuModel("H100 NVL", 64, 132, 94, 400, 1545),
    GpuModel("H800", 64, 132, 80, 700, 1830),
    GpuModel("H800 PCIE", 64, 114, 80, 350, 1620),
    GpuModel("H800 NVL", 64, 132, 94, 400, 1545),
    GpuModel("H20", 64, 78, 96, 500, 1830),
    GpuModel("H20 3e", 64, 78, 141, 500, 1830),
    GpuModel("H200", 64, 132, 141, 700, 1830),
    GpuModel("H200 NVL", 64, 132, 141, 600, 1545),
    GpuModel("GH200", 64, 132, 96, 700, 1830),
    GpuModel("GH200 HBM3e", 64, 132, 144, 700, 1830),
    GpuModel("B200", 64, 148, 180, 1000, 1856),
    GpuModel("GB200", 64, 148, 186, 1200, 2062),
)
_BY_NAME = {model.name: model for model in MODELS}
_OTHER_CHIPS = ("Ti", "Super", "Laptop", "Mobile", "D")  # sold under the same number
_OF_SEVERAL_SIZES = "NVIDIA H100"  # the whole name of the cards with 64 and with 94 GB
# A card's compute slices, and the compute slices and the eighths of memory of each profile that is smaller.
_SEVENTHS = 7, ((1, 1), (1, 2), (2, 2), (3, 4), (4, 4))
_MIG_SIZES = {"A30": (4, ((1, 2), (2, 4)))} | dict.fromkeys(
    ("A100", "A800", "H100", "H800", "H20", "H200", "GH200", "B200", "GB200"), _SEVENTHS
)
_MIG = re.compile(r"\bMIG\b|\b\dg\.\d+gb\b|^(?:GPU-.+|\d+)/\d+$", re.IGNORECASE)


@lru_cache(maxsize=4096)
def _words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^\W_]+", name.upper()))


def names_model(words: str, gpu_name: str) -> bool:
    """Say whether a GPU's name has all of these whole words, in any letter case: A10 is not an A100."""
    return _words(words) <= _words(gpu_name)


def best_match(gpu_name: str, candidates: Iterable[str]) -> str | None:
    """Pick the longest of the candidates that names this GPU, unless it is another chip under that number."""
    if any(names_model(word, gpu_name) for word in _OTHER_CHIPS):
        return None
    return max((words for words in candidates if names_model(words, gpu_name)), key=len, default=None)


@lru_cache(maxsize=1024)
def gpu_model(gpu_name: str) -> GpuModel | None:
    """Find a GPU's figures. Those of a MIG instance are its card's."""
    return _BY_NAME.get(best_match(gpu_name, _BY_NAME) or "")


def names_mig(name: str) -> bool:
    """Say whether a model's name, or a GPU's UUID, is that of a MIG instance."""
    return _MIG.search(name) is not None


class MigProfile(NamedTuple):
    name: str
    memory_gb: int
    sms: float  # as fractions of the card's
    memory: float


def mig_profiles(gpu_name: str) -> list[MigProfile]:
    """List the parts that MIG can make of a card. They are named by their memory, so that must be known."""
    model = gpu_model(gpu_name)
    if not model or gpu_name == _OF_SEVERAL_SIZES:
        return []
    whole, sizes = _MIG_SIZES.get(model.name.split()[0], (1, ()))
    return [
        MigProfile(f"{slices}g.{gb}gb", gb, slices / whole, eighths / 8)
        for slices, eighths in sizes
        for gb in [int(model.memory_gb * eighths / 8 + 0.5)]
    ]
