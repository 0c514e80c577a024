"""Miss-ratio curves for the tables of FBGEMM TBEs, from a hook on their inputs. Uses the job's own torch and FBGEMM."""

from __future__ import annotations

import atexit
import itertools
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import torch

from . import cache
from .fbgemm import has_no_cache
from .reuse import ReuseSampler

MAX_WAITING_KEYS = 1 << 23
LEAST_BATCH_COST = 1 << 13  # in keys: a small batch takes this long all the same

_watched: WeakKeyDictionary[torch.nn.Module, _Tbe] = WeakKeyDictionary()
_worker = ThreadPoolExecutor(1, "warpwatch-curves")
_numbers = itertools.count()


def watch(model: torch.nn.Module) -> list[str]:
    """Sample the keys of a TBE, or of every TBE in a TorchRec model. Returns the names of the tables found."""
    names = []
    for module in dict.fromkeys(_tbes(model)):
        with suppress(Exception):
            if module not in _watched:
                _watched[module] = _Tbe(module)
                module.register_forward_pre_hook(_before_forward, with_kwargs=True)
            names += _watched[module].names
    return names


def settle() -> None:
    """Wait until every batch that has reached the host is in its curve. It runs at exit too."""
    for tbe in list(_watched.values()):
        with suppress(Exception):
            tbe.settle()


def _tbes(model: Any) -> Iterator[torch.nn.Module]:
    """TorchRec keeps its TBEs out of `modules()`."""
    for module in model.modules() if isinstance(model, torch.nn.Module) else ():
        if hasattr(module, "embedding_specs") and hasattr(module, "feature_table_map"):
            yield module
        for hidden in (*getattr(module, "_lookups", ()), *getattr(module, "_emb_modules", ())):
            yield from _tbes(hidden)


def _table_names(module: Any) -> list[str]:
    """Name a TBE's tables. An inference TBE's specs start with a name, and a training TBE's with the rows."""
    specs, number = module.embedding_specs, next(_numbers)
    names = getattr(module, "table_names", None) or [spec[0] for spec in specs]
    return [name if name and isinstance(name, str) else f"tbe{number}.{at}" for at, name in enumerate(names)]


def _row_bytes(module: Any, spec: tuple[Any, ...]) -> int | None:
    if isinstance(spec[0], str):
        return None  # quantised rows carry scales and padding
    cached = module.lxu_cache_weights
    return spec[1] * (cached.element_size() if cached.numel() else module.weights_precision.bit_rate() // 8)


def _before_forward(module: torch.nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """Look at a forward call's keys. It is a plain function, so that the model can still be copied and pickled."""
    if torch.compiler.is_compiling():
        return
    with suppress(Exception):
        given: dict[str, Any] = dict(
            zip(
                ("indices", "offsets", "weights", "requires_grad", "batch_size_per_feature_per_rank"),
                arguments,
            )
        )
        given.update(keywords)
        _watched[module].add(given["indices"], given["offsets"], given.get("batch_size_per_feature_per_rank"))


class _Tbe:
    """Samples the keys of one TBE.

    The training thread only starts copies to the host. A worker, which never calls CUDA, does the rest.
    """

    def __init__(self, module: Any) -> None:
        self._table_of_feature = list(module.feature_table_map)
        specs, names = module.embedding_specs, _table_names(module)
        self.names = [name if name not in names[:at] else f"{name}#{at}" for at, name in enumerate(names)]
        self._samplers = [ReuseSampler() for _ in specs]
        self._meters = [
            cache.table(
                name,
                row_bytes=_row_bytes(module, spec),
                capacity_rows=0 if has_no_cache(spec) else None,
                curve=sampler,
            )
            for name, sampler, spec in zip(self.names, self._samplers, specs)
        ]
        self._copying: deque[tuple[Any, tuple[Any, ...]]] = deque()
        self._last: Future[None] | None = None
        self._added = self._done = 0
        self._pid = os.getpid()
        atexit.unregister(settle)
        atexit.register(settle)  # after the link's own, so that it runs before the last message

    def add(self, indices: torch.Tensor, offsets: torch.Tensor, batch_sizes: list[list[int]] | None) -> None:
        if type(indices) is not torch.Tensor or os.getpid() != self._pid:
            return
        if indices.is_cuda and torch.cuda.is_current_stream_capturing():
            return
        if self._added - self._done > MAX_WAITING_KEYS:
            for sampler in self._samplers:
                sampler.skipped_batches += 1
        else:
            copies = [tensor.to("cpu", non_blocking=True, copy=True) for tensor in (indices, offsets)]
            copied = torch.cuda.current_stream(indices.device).record_event() if indices.is_cuda else None
            self._copying.append((copied, (*copies, batch_sizes and [sum(sizes) for sizes in batch_sizes])))
            self._added += indices.numel() + LEAST_BATCH_COST
        while self._copying and (self._copying[0][0] is None or self._copying[0][0].query()):
            self._last = _worker.submit(self._observe, *self._copying.popleft()[1])

    def _observe(self, indices: torch.Tensor, offsets: torch.Tensor, batch_sizes: list[int] | None) -> None:
        try:
            features = len(self._table_of_feature)
            bags = [0, *itertools.accumulate(batch_sizes or [(len(offsets) - 1) // features] * features)]
            ends = offsets[bags].tolist()
            for table, sampler in enumerate(self._samplers):
                own = [
                    indices[ends[at] : ends[at + 1]]
                    for at, of in enumerate(self._table_of_feature)
                    if of == table
                ]
                self._meters[table].watched(sampler.observe(torch.cat(own)))
        finally:
            self._done += indices.numel() + LEAST_BATCH_COST

    def settle(self) -> None:
        if os.getpid() != self._pid:
            return
        if self._last:
            self._last.exception()
        while self._copying and self._copying[0][0].query():
            self._observe(*self._copying.popleft()[1])
        for sampler in self._samplers:
            sampler.settle()
