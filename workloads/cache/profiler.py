"""Times lookups of the first model's last table, as NVIDIA's `hps_profiler` did."""

import itertools
import resource
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import torch
from msgspec import Struct

from ...core.errors import BadInput
from ...core.wire.gpu_sums import GpuFigures, GpuSums
from .config import Config, load_config
from .devices import CPU, pick_device, require_memory
from .embedding import EmbeddingCache
from .generate import synthetic_config
from .keys import Distribution
from .levels import no_lap
from .model import build_cache, open_table
from .stages import Group, Stage, Stopwatch, labels, summarise
from .table import JoinedTables, Table

SYNTHETIC_WIDTH = 16


@dataclass(frozen=True)
class Plan:
    """What to measure, and for how long."""

    keys: Distribution
    groups: frozenset[Group]
    config: Path | None = None
    num_key: int = 1000
    iterations: int = 1000  # warm-up included
    warmup: int = 0
    concurrency: int = 1
    seed: int = 0
    device: str = "auto"


class Profile(Struct, kw_only=True):
    """What one run of the profiler measured."""

    table: str
    synthetic: bool
    device: str
    mode: str
    rows: int
    width: int
    l1_rows: int
    seed: int
    concurrency: int
    seconds: float
    keys_per_s: float | None  # of all threads, drawing the keys included
    stages: list[Stage]
    tiers: dict[str, dict[str, int]]
    default_rows: int
    read_bytes: int  # from a disk; reads that the page cache served are not counted
    peak_device_bytes: int | None
    gpu: GpuFigures | None  # by this host's daemon
    warnings: list[str]


def profile(
    plan: Plan,
    progress: Callable[[float], None] = lambda _: None,
    gpu_sums: Callable[[str], GpuSums | None] = lambda _: None,
) -> Profile:
    """Run a plan's lookups, and return the times of their stages.

    `gpu_sums` gives a daemon's running sums for the GPU with that UUID.
    """
    config = load_config(plan.config) if plan.config else _synthetic_config(plan)
    _check(plan, config)
    model = config.models[0]
    table = _table(plan, config)
    device, warnings = _device(plan, config)
    cache = build_cache(config, 0, table, device, allow_default_rows=True)
    run = _Run(plan, config, cache, progress)
    uuid = None if device is CPU else str(torch.cuda.get_device_properties(device).uuid)
    sums_before = gpu_sums(uuid) if uuid else None
    bytes_before, started = _read_bytes(), time.perf_counter()
    with cache:
        samples = run.measure()
    seconds = time.perf_counter() - started
    sums = gpu_sums(uuid) if uuid else None
    gpu = sums.since(sums_before) if sums and sums_before else None
    if sums and not gpu:
        warnings.append("the run was too short for the daemon's GPU figures: raise --iterations")
    tiers = cache.stats()
    return Profile(
        table=table.name,
        synthetic=plan.config is None,
        device=str(device),
        mode=model.mode,
        rows=table.rows,
        width=table.width,
        l1_rows=cache.l1_rows,
        seed=plan.seed,
        concurrency=plan.concurrency,
        seconds=seconds,
        keys_per_s=plan.iterations * plan.num_key / seconds if run.looks_up else None,
        stages=summarise(samples, run.labels, plan.warmup),
        tiers=tiers,
        default_rows=cache.default_rows,
        read_bytes=_read_bytes() - bytes_before,
        peak_device_bytes=None if device is CPU else torch.cuda.max_memory_allocated(device),
        gpu=gpu,
        warnings=warnings + _caveats(plan, config, tiers),
    )


class _Run:
    def __init__(
        self, plan: Plan, config: Config, cache: EmbeddingCache, progress: Callable[[float], None]
    ) -> None:
        self._plan, self._model, self._cache, self._progress = plan, config.models[0], cache, progress
        self.looks_up = bool(plan.groups - {"refresh_embeddingcache"})
        self.labels = labels(cache.mode, cache.l1_rows > 0, len(cache.stats()) == 3)
        self._wanted = [stage for stage, (group, _) in self.labels.items() if group in plan.groups]
        self._sparse_keys = _sparse_keys(cache.table)
        self._numbers = itertools.count()
        self._stop = threading.Event()
        self._workspaces: SimpleQueue[tuple[np.ndarray, torch.Tensor]] = SimpleQueue()
        for _ in range(min(plan.concurrency, self._model.num_of_worker_buffer_in_pool)):
            out = torch.empty(plan.num_key, cache.table.width, device=cache.device)
            self._workspaces.put((np.empty(plan.num_key, np.int64), out))

    def measure(self) -> dict[str, list[float]]:
        jobs = [self._look_up] * self._plan.concurrency if self.looks_up else []
        if "refresh_embeddingcache" in self._plan.groups:
            jobs.append(self._refresh)
            if not self.looks_up:
                self._cache.preload(self._cache.l1_rows)  # an empty cache has nothing to refresh
        watches = [Stopwatch(self._wanted, self._cache.device) for _ in jobs]
        self._cache.background_lap = inserter = Stopwatch(self._wanted, CPU)
        with ThreadPoolExecutor(len(jobs)) as threads:
            try:
                for running in [threads.submit(job, watch) for job, watch in zip(jobs, watches, strict=True)]:
                    running.result()
            finally:
                self._stop.set()
        self._cache.flush()
        watches.append(inserter)
        # Taken in turn, so that the warm-up is every thread's first samples.
        turns = {stage: itertools.zip_longest(*(w.samples[stage] for w in watches)) for stage in self._wanted}
        return {stage: [s for turn in turns[stage] for s in turn if s is not None] for stage in self._wanted}

    def _look_up(self, lap: Stopwatch) -> None:
        plan, hit_rates = self._plan, lap.samples.get("hit_rate", [])
        inner_lap = no_lap if plan.groups == {"lookup_session"} else lap
        while (number := next(self._numbers)) < plan.iterations and not self._stop.is_set():
            keys = self._draw(number)
            lap("start")
            workspace = inputs, out = self._workspaces.get()
            try:
                lap("workspace")
                inputs[:] = keys
                lap("copy")
                hit_rate = self._cache.query(inputs, out, inner_lap).hit_rate
                lap("lookup")
            finally:
                self._workspaces.put(workspace)
            lap("session")
            hit_rates.append(hit_rate)
            self._progress(number / plan.iterations)

    def _draw(self, number: int) -> np.ndarray:
        """Drawn numbers are keys, as in HPS, but stand for the key file's entries if those are sparse."""
        drawn = self._plan.keys.draw(np.random.default_rng([self._plan.seed, number]), self._plan.num_key)
        return drawn if self._sparse_keys is None else self._sparse_keys.take(drawn, mode="wrap")

    def _refresh(self, lap: Stopwatch) -> None:
        share = self._model.cache_refresh_percentage_per_iteration
        for _ in range(max(1, int(share * self._plan.iterations))):
            if not self._stop.is_set():
                self._cache.refresh(share, lap)


def _read_bytes() -> int:
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def _sparse_keys(table: Table | JoinedTables) -> np.ndarray | None:
    """Give the table's keys, if they are spread so thinly that small numbers would hardly ever be among them."""
    if (
        table.keys is None
        or np.count_nonzero(table.keys.view(np.uint64) < 100 * table.rows) > table.rows // 2
    ):
        return None
    return table.keys


def _synthetic_config(plan: Plan) -> Config:
    config = synthetic_config(1, SYNTHETIC_WIDTH)
    config.models[0].max_batch_size = plan.num_key
    config.models[0].num_of_worker_buffer_in_pool = plan.concurrency
    return config


def _table(plan: Plan, config: Config) -> Table:
    if plan.config:
        return open_table(config, 0, len(config.models[0].sparse_files) - 1, plan.config.parent)
    rows = plan.keys.table_size
    require_memory(
        rows * SYNTHETIC_WIDTH * 6, "lower --table_size, or map a table from `warpwatch cache generate`"
    )
    return Table("synthetic", np.random.default_rng(plan.seed).random((rows, SYNTHETIC_WIDTH), np.float32))


def _check(plan: Plan, config: Config) -> None:
    model = config.models[0]
    most = model.max_batch_size * model.maxnum_catfeature_query_per_table_per_sample[-1]
    if plan.num_key > most and plan.groups != {"refresh_embeddingcache"}:
        raise BadInput(
            f"--num_key is {plan.num_key}, but `max_batch_size` times `maxnum_catfeature_query_per_table_per_sample` "
            f"is {most}",
            f"raise `max_batch_size` in {plan.config}",
        )
    require_memory(
        plan.concurrency * plan.num_key * (64 + 8 * model.embedding_vecsize_per_table[-1]), "lower --num_key"
    )
    if "refresh_embeddingcache" in plan.groups:
        if model.mode != "dynamic" or not model.gpucache:
            raise BadInput(
                "only a dynamic cache is refreshed",
                "set `embedding_cache_type` to dynamic and `gpucache` to true",
            )
        if not model.cache_refresh_percentage_per_iteration:
            raise BadInput(
                "`cache_refresh_percentage_per_iteration` is 0, which turns refresh off", "try 0.2"
            )
    if plan.groups == {"database_backend"} and model.mode != "dynamic":
        raise BadInput(f"a {model.mode} cache uses no database", "set `embedding_cache_type` to dynamic")


def _device(plan: Plan, config: Config) -> tuple[torch.device, list[str]]:
    if plan.device.strip().lower() != "auto":
        return pick_device(plan.device), []
    if not torch.cuda.is_available():
        return CPU, ["torch sees no GPU, so these are a CPU's times"]
    if (listed := config.models[0].deployed_device_list[-1]) >= torch.cuda.device_count():
        raise BadInput(
            f"`deployed_device_list` ends in GPU {listed}, which torch does not see", "give --device"
        )
    return pick_device(f"cuda:{listed}"), []


def _caveats(plan: Plan, config: Config, tiers: dict[str, dict[str, int]]) -> list[str]:
    caveats, volatile = [], config.volatile_db
    if absent := list(tiers.values())[-1]["misses"]:
        caveats.append(
            f"{absent:,} lookups were of keys that no tier holds: is --table_size larger than the table?"
        )
    if plan.warmup >= plan.iterations:
        caveats.append("the figures include the warm-up: raise --iterations above --warmup_iterations")
    if not tiers["l1"]["misses"] and "database_backend" in plan.groups:
        caveats.append("no key was missing, so no database was timed: lower `gpucacheper`")
    if volatile.type in ("redis_cluster", "multi_process_hash_map"):
        caveats.append(f"`volatile_db` is {volatile.type}, but was held in this process")
    if len(tiers) == 3 and volatile.cache_missed_embeddings and volatile.overflow_policy != "evict_oldest":
        caveats.append(f"`overflow_policy` is {volatile.overflow_policy}, but DRAM evicted its oldest rows")
    return caveats
