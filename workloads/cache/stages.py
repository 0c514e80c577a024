"""Stage timers and statistics, under the HPS profiler's names and in its output format."""

from collections import defaultdict
from collections.abc import Iterable
from time import perf_counter
from typing import Literal, get_args

import numpy as np
import torch
from msgspec import Struct

from .devices import wait_for

Group = Literal["database_backend", "embedding_cache", "refresh_embeddingcache", "lookup_session"]
GROUPS: tuple[Group, ...] = get_args(Group)
Labels = dict[str, tuple[Group, str]]

_DYNAMIC = {
    "dedup": "Deduplicate the input embedding key for Embedding Cache",
    "query": "Native Embedding Cache Query API",
    "insert": "Missing key synchronization insert into Embedding Cache",
    "default_fill": "Fill default embedding vector asynchronously",
    "merge": "Merge output from Embedding Cache",
    "gather": "decompress/deunique output from Embedding Cache",
    "hit_rate": "The hit rate of Embedding Cache",
}
_REFRESH = {
    "dump": "Dump the exist keys from Embedding Cache",
    "refresh": "Refresh/Update exist embedding vector in Embedding cache",
}
_ONE_DATABASE = {"database": "Lookup the embedding key from default HPS database Backend"}
_TWO_DATABASES = {
    "dram": "Lookup the embedding key from VDB",
    "ssd": "Lookup the missing embedding key from the PDB",
    "promote": "Insert the missing embedding key into the VDB",
}
_NO_CACHE = {"lookup": "Lookup the embedding keys from Database backend(disable the Embedding Cache)"}
_ORDER = {"database_backend": 0, "embedding_cache": 1, "refresh_embeddingcache": 1, "lookup_session": 2}


def labels(mode: str, cached: bool, two_databases: bool) -> Labels:
    """Return the group and HPS's name of each stage that such a cache has."""
    cache = {"dynamic": "", "static": "Static ", "uvm": "UVM "}[mode] + "Embedding Cache"
    around = {
        "workspace": f"Apply for workspace from the memory pool for {cache} Lookup",
        "copy": f"Copy the input to workspace of {cache}",
        "lookup": f"Lookup the embedding keys from {cache}",
    }
    dynamic = mode == "dynamic"
    groups: dict[Group, dict[str, str]] = {
        "database_backend": (_TWO_DATABASES if two_databases else _ONE_DATABASE) if dynamic else {},
        "embedding_cache": (around | _DYNAMIC if dynamic else around) if cached else _NO_CACHE,
        "refresh_embeddingcache": _REFRESH,
        "lookup_session": {"session": "End-to-end lookup embedding keys for Lookup session"},
    }
    return {stage: (group, name) for group, names in groups.items() for stage, name in names.items()}


# A stage starts at the end of the one before it, or of the one named here.
_STARTS_AFTER = {
    "workspace": "start",
    "session": "start",
    "lookup": "copy",
    "insert": "dedup",
    "database": "database_start",
    "dram": "database_start",
    "dump": "refresh_start",
}


class Stopwatch:
    """One thread's samples. It reads the clock, after waiting for the device, only for stages that are wanted."""

    def __init__(self, wanted: Iterable[str], device: torch.device) -> None:
        self.samples: dict[str, list[float]] = {stage: [] for stage in wanted}
        self._marks = {*self.samples, *(_STARTS_AFTER.get(stage, stage) for stage in self.samples)}
        self._device = device
        self._ended: dict[str, float] = defaultdict(float)
        self._last = 0.0

    def __call__(self, stage: str) -> None:
        if stage not in self._marks:
            return
        wait_for(self._device)
        now = perf_counter()
        if stage in self.samples:
            after = _STARTS_AFTER.get(stage)
            self.samples[stage].append((now - (self._ended[after] if after else self._last)) * 1000)
        self._ended[stage] = self._last = perf_counter()


class Stage(Struct, kw_only=True):
    name: str
    group: Group
    unit: Literal["ms", "fraction"]
    iterations: int
    min: float
    mean: float
    median: float
    p95: float
    p99: float
    max: float
    throughput_per_s: float | None

    def lines(self) -> tuple[str, str]:
        unit = "ms" if self.unit == "ms" else ""
        figures = {"min": self.min, "mean": self.mean, "median": self.median}
        figures |= {"95%": self.p95, "99%": self.p99, "max": self.max}
        text = ", ".join(f"{name} = {value:g}{unit}" for name, value in figures.items())
        if unit:
            text += f", throughput = {self.throughput_per_s or float('inf'):g}/s"
        kind = "Latencies" if unit else "Occupancy"
        return f"The Benchmark of: {self.name}", f"{kind} [{self.iterations} iterations] {text}"


def summarise(samples: dict[str, list[float]], names: Labels, warmup: int) -> list[Stage]:
    """Work out each stage's statistics, without its first `warmup` samples unless that would leave none."""
    stages = []
    for stage, values in samples.items():
        if not values:
            continue
        kept = np.sort(np.array(values[warmup:] or values, np.float32))
        count, timed = len(kept), stage != "hit_rate"
        median = float(kept[count // 2])
        stages.append(
            Stage(
                name=names[stage][1],
                group=names[stage][0],
                unit="ms" if timed else "fraction",
                iterations=count,
                min=float(kept[0]),
                mean=float(kept.mean(dtype=np.float64)),
                median=median,
                p95=float(kept[int(0.95 * count)]),
                p99=float(kept[int(0.99 * count)]),
                max=float(kept[-1]),
                throughput_per_s=1000 / median if timed and median else None,
            )
        )
    return sorted(stages, key=lambda stage: (_ORDER[stage.group], stage.unit != "ms", stage.name))
