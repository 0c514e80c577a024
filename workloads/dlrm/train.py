"""Trains the DLRM by SGD, with each of its 26 tables behind a tiered cache."""

import itertools
import math
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from msgspec import Struct
from torch.profiler import record_function

from ...core.errors import BadInput
from ..cache.devices import CPU, pick_device, require_memory, wait_for
from ..cache.embedding import EmbeddingCache
from ..cache.table import Table, write_table
from .data import CARDINALITIES, Clicks, write_clicks
from .faults import FAULTS, Prepare, prepare
from .model import WIDTH, Dlrm

LEARNING_RATE = 0.1
EMBEDDING_RATE = 1.0  # a row's gradient is small, since few samples of a batch touch it
DRAM_SHARE = 0.5
SAMPLES = 1 << 18
CPU_FAULT_COST = 3  # times the rest of a step
GPU_FAULT_COST = 9  # or else the host's own work on the caches could outweigh the fault in a trace
LOSS_STEPS = 20  # that the first and last losses are means of, or half of a shorter run


@dataclass(frozen=True)
class Recipe:
    """How to train, and for how long."""

    steps: int | None = 200  # None for no limit, as with `seconds`
    seconds: float | None = None
    steps_per_s: float | None = None
    batch_size: int | None = None  # by default, one that suits the device
    max_rows: int = 100_000
    cache_share: float = 0.05  # of each table; 1 holds it all on the device
    anti_pattern: str | None = None
    folder: Path | None = None  # where to leave the data and the trained tables
    device: str = "auto"
    seed: int = 0


class Training(Struct, kw_only=True):
    """What a training run achieved."""

    device: str
    anti_pattern: str | None
    batch_size: int
    steps: int
    seconds: float
    samples_per_s: float
    first_loss: float | None
    last_loss: float | None
    l1_hit_rate: float | None
    tables: dict[str, dict[str, dict[str, int]]]  # hits and misses, by table and tier


class Trainer:
    """Holds the model, its data and its caches, and trains a step at a time."""

    def __init__(self, recipe: Recipe) -> None:
        if recipe.anti_pattern not in (None, *FAULTS):
            raise BadInput(
                f"{recipe.anti_pattern!r} is not an anti-pattern", f"use one of {', '.join(FAULTS)}"
            )
        self.device = pick_device(recipe.device)
        self.batch_size = recipe.batch_size or (256 if self.device is CPU else 4096)
        require_memory(self.batch_size * 20_000, "lower --batch_size")
        self.steps = 0
        self.clicks, tables = _write_inputs(recipe, self.batch_size)
        self.caches = [_cache(table, recipe.cache_share, self.device) for table in tables]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(recipe.seed)
            self.model = Dlrm(64 if self.device is CPU else 4096).to(self.device)
        self._optimizer = torch.optim.SGD(self.model.parameters(), LEARNING_RATE)
        self._prepare: Prepare = FAULTS[recipe.anti_pattern] if recipe.anti_pattern else prepare
        self._repeats = 1

    def step(self) -> torch.Tensor:
        """Train on the next batch, and return its loss without waiting for the device."""
        with record_function("read_batch"):
            batch = self.clicks.read(self.steps)
        with record_function(self._prepare.__name__):
            for _ in range(self._repeats - 1):
                self._prepare(batch.counts, self.device)
            dense = self._prepare(batch.counts, self.device)
        with record_function("embedding_lookup"):
            rows = torch.empty(len(self.caches), self.batch_size, WIDTH, device=self.device)
            for cache, keys, out in zip(self.caches, batch.keys, rows, strict=True):
                cache.lookup(keys, out)
        logits = self.model(dense, rows.requires_grad_())
        labels = batch.labels.to(self.device, non_blocking=True)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
        self._optimizer.zero_grad()
        loss.backward()
        assert rows.grad is not None
        with record_function("embedding_update"):
            for cache, keys, gradients in zip(self.caches, batch.keys, rows.grad, strict=True):
                cache.add(keys, gradients, -EMBEDDING_RATE)
        self._optimizer.step()
        self.steps += 1
        return loss.detach()

    def tuned_step(self) -> torch.Tensor:
        """Step, and in the first few steps learn how often a fault must repeat to dominate on this hardware."""
        if self._prepare is prepare or not 2 <= self.steps < 5:
            return self.step()
        counts = self.clicks.read(0).counts
        fault_s = min(self._timed(lambda: self._prepare(counts, self.device))[1] for _ in range(2))
        self._repeats = 1
        loss, step_s = self._timed(self.step)
        cost = CPU_FAULT_COST if self.device is CPU else GPU_FAULT_COST
        self._repeats = min(1000, max(1, math.ceil(cost * (step_s - fault_s) / fault_s)))
        return loss

    def _timed(self, action: Callable[[], torch.Tensor]) -> tuple[torch.Tensor, float]:
        wait_for(self.device)
        started = time.perf_counter()
        result = action()
        wait_for(self.device)
        return result, time.perf_counter() - started

    def close(self) -> None:
        self.clicks.close()
        for cache in self.caches:
            cache.close()


def train(
    recipe: Recipe,
    stop: threading.Event | None = None,
    on_step: Callable[[int, torch.Tensor], None] | None = None,
) -> Training:
    """Train until the recipe's steps or time are used up, or `stop` is set. Then write changed rows back."""
    trainer, stop = Trainer(recipe), stop or threading.Event()
    first: list[torch.Tensor] = []
    last: deque[torch.Tensor] = deque(maxlen=LOSS_STEPS)
    started = time.monotonic()
    deadline = math.inf if recipe.seconds is None else started + recipe.seconds
    try:
        for step in itertools.islice(itertools.count(1), recipe.steps):
            began = time.monotonic()
            if stop.is_set() or began >= deadline:
                break
            last.append(trainer.tuned_step())
            if step <= LOSS_STEPS:
                first.append(last[-1])
            if on_step:
                on_step(step, last[-1])
            if recipe.steps_per_s and step != recipe.steps:
                stop.wait(min(began + 1 / recipe.steps_per_s, deadline) - time.monotonic())
        wait_for(trainer.device)
        seconds = time.monotonic() - started
    finally:
        trainer.close()
    tables = {cache.table.name: cache.stats() for cache in trainer.caches}
    hits, misses = (sum(tiers["l1"][kind] for tiers in tables.values()) for kind in ("hits", "misses"))
    averaged = max(1, trainer.steps // 2)
    return Training(
        device=str(trainer.device),
        anti_pattern=recipe.anti_pattern,
        batch_size=trainer.batch_size,
        steps=trainer.steps,
        seconds=seconds,
        samples_per_s=trainer.steps * trainer.batch_size / seconds,
        first_loss=torch.stack(first[:averaged]).mean().item() if first else None,
        last_loss=torch.stack(list(last)[-averaged:]).mean().item() if last else None,
        l1_hit_rate=hits / (hits + misses) if hits + misses else None,
        tables=tables,
    )


def _write_inputs(recipe: Recipe, batch_size: int) -> tuple[Clicks, list[Table]]:
    """Scratch files are deleted as soon as they are open, so that even a killed job leaves none."""
    if (kept := recipe.folder) and kept.exists() and (not kept.is_dir() or any(kept.iterdir())):
        raise BadInput(f"{kept} is not an empty folder", "name a new one")
    sizes = [min(rows, recipe.max_rows) for rows in CARDINALITIES]
    with nullcontext(kept) if kept else tempfile.TemporaryDirectory(prefix="warpwatch-") as name:
        folder, tables = Path(name), []
        for number, rows in enumerate(sizes, 1):
            write_table(folder / f"C{number}", np.arange(rows), WIDTH, [recipe.seed, number], scale=0.1)
            tables.append(Table.open(folder / f"C{number}", WIDTH, writable=True))
        samples = max(batch_size, min(SAMPLES, batch_size * (recipe.steps or SAMPLES)))
        write_clicks(folder / "clicks.bin", samples, sizes, recipe.seed)
        return Clicks(folder / "clicks.bin", batch_size), tables


def _cache(table: Table, share: float, device: torch.device) -> EmbeddingCache:
    """Small tables fit on the device whole, and need no curve."""
    l1_rows = max(math.ceil(table.rows * share), 1024 if share else 0)
    if l1_rows >= table.rows:
        return EmbeddingCache(table, mode="static", device=device)
    return EmbeddingCache(
        table, l1_rows, dram_rows=math.ceil(table.rows * DRAM_SHARE), device=device, curve=True
    )
