"""Name the user's function behind moments of a trace, from its Python stacks, recorded or sampled."""

import re
import sys
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...core.text import clean_name
from .host import outwards
from .model import ANNOTATION, PYTHON, Column, Trace, once_per_trace

FRAMEWORK, LIBRARY, USER = range(3)
LOADER_FRAME = "utils/data/dataloader.py("
_WORKER_LOOP = "): _worker_loop"
_WORKER_THREAD = re.compile(r"dataloader.?worker|pt_data_worker", re.IGNORECASE)
_PROBES = 200  # moments at which the stacks are looked at
_MOST_THREADS = 64

_FRAME = re.compile(r"(.+\.py|<ipython-input[^>]*>|<stdin>)\(\d+\): ")
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_FRAMEWORK_PATH = re.compile(
    r"(?:^|/)(?:torch|triton|jax|jaxlib|warpwatch/probe|torchinductor_[^/]*)/|/lib/python3[^/]*/"
)
# torch's profiler cuts `sys.path` off a file's name, so an installed package shows only by its own.
_STANDARD = sys.stdlib_module_names - {"code", "profile", "trace"} | {"typing_extensions", "torch_guard"}
_LIBRARIES = frozenset(
    """PIL accelerate aiter albumentations apex bitsandbytes cv2 datasets deepspeed diffusers einops fairscale
    fbgemm_gpu flash_attn flashinfer flax hydra IPython ipykernel keras lightning lightning_fabric megatron nemo
    numpy optax pandas peft pyarrow pytorch_lightning ray safetensors scipy sglang sklearn tensordict timm
    tokenizers torchaudio torchmetrics torchrec torchvision tqdm transformer_engine transformers trl vllm wandb
    webdataset xformers zmq""".split()  # noqa: SIM905
)


class Source(NamedTuple):
    """A function, and the share of the moments looked at that it was running."""

    frame: str
    share: float


@lru_cache(maxsize=8192)
def ownership(frame: str) -> int:
    """Say whose code a frame is: `USER`, an installed `LIBRARY`, or the `FRAMEWORK` and Python itself."""
    if not (found := _FRAME.match(frame[:1024])):
        return FRAMEWORK
    path, installed = _INSTALLED.subn("", found[1].replace("\\", "/"))
    package = path.partition("/")[0].removesuffix(".py")
    if package in _STANDARD or _FRAMEWORK_PATH.search(path):
        return FRAMEWORK
    return LIBRARY if installed or package in _LIBRARIES else USER


@once_per_trace
def worker_threads(trace: Trace) -> Column:
    """Say, for each thread, whether it is a DataLoader's worker."""
    host = trace.host
    workers = np.array([_WORKER_THREAD.search(name) is not None for name in trace.threads], dtype=bool)
    workers[host.thread[trace.name_contains(_WORKER_LOOP)[host.name]]] = True
    return workers


@once_per_trace
def _stack_threads(trace: Trace) -> dict[int, list[int]]:
    """For each thread, those whose stacks speak for it.

    Autograd's thread has none of its own, so the threads of its process that run operators stand in.
    """
    host, keys = trace.host, trace.thread_keys
    stacked = np.flatnonzero(np.bincount(host.thread[host.kind == PYTHON])).tolist()
    if not (stacked := [thread for thread in stacked if not worker_threads(trace)[thread]][:_MOST_THREADS]):
        return {}
    operators = np.bincount(host.thread[host.kind <= ANNOTATION], minlength=len(keys))
    working = {key[:2] for key, count in zip(keys, operators.tolist(), strict=True) if count}
    return {
        thread: [other for other in stacked if keys[other][:2] == key[:2]]
        or [other for other in stacked if keys[other][0] == key[0] and keys[other][:2] in working]
        for thread, key in enumerate(keys)
    }


def _frames_at(trace: Trace, thread: int, moment: float) -> list[str]:
    """Innermost first. A forked worker's stack goes on into its parent's, which is not running."""
    host, frames = trace.host, []
    row = int(host.position.searchsorted(thread * trace.thread_stride + moment, "right")) - 1
    for outer in outwards(host, row if row >= 0 and host.thread[row] == thread else -1):
        if host.kind[outer] == PYTHON and host.end[outer] >= moment:
            frames.append(trace.names[host.name[outer]])
            if frames[-1].endswith(_WORKER_LOOP):
                break
    return frames


def users_frame(frames: list[str]) -> str | None:
    """Pick the user's innermost frame or, failing that, a library's."""
    best = max(frames, key=ownership, default="")
    return best if ownership(best) != FRAMEWORK else None


def _commonest(stacks: list[list[str]]) -> Source | None:
    votes = Counter(filter(None, map(users_frame, stacks)))
    return next((Source(clean_name(frame), n / len(stacks)) for frame, n in votes.most_common(1)), None)


def stacks_during(
    trace: Trace, thread: Column, start: Column, length: Column, weight: Column
) -> list[list[str]]:
    """Return the stacks at moments spread over these intervals of these threads, in proportion to `weight`."""
    stand_ins, weight = _stack_threads(trace), np.where(thread >= 0, weight, 0)
    if not stand_ins or weight.sum() <= 0:
        return []
    so_far = np.cumsum(weight)
    marks = (np.arange(_PROBES) + 0.5) / _PROBES * so_far[-1]
    rows = so_far.searchsorted(marks)
    # Steps of the golden ratio cover an interval evenly, and do not fall in step with a loop.
    moments = start[rows] + length[rows] * ((np.arange(_PROBES) * 0.6180339887 + 0.5) % 1)
    return [
        next(filter(None, (_frames_at(trace, other, moment) for other in stand_ins[own])), [])
        for own, moment in zip(thread[rows].tolist(), moments.tolist(), strict=True)
    ]


def source_during(trace: Trace, thread: Column, start: Column, length: Column, weight: Column) -> str | None:
    """Name the user's function that these threads ran most in these intervals, if the trace has stacks."""
    found = _commonest(stacks_during(trace, thread, start, length, weight))
    return found.frame if found else None


def workers_source(trace: Trace) -> Source | None:
    """Name the function in which the DataLoader's workers spend most time, if their stacks were sampled."""
    host, stacks = trace.host, []
    workers = np.flatnonzero(worker_threads(trace))[:_MOST_THREADS].tolist()
    for thread in workers:
        if (rows := (host.thread == thread) & (host.kind == PYTHON)).any():
            moments = np.linspace(
                host.start[rows].min(), host.end[rows].max(), 4 * _PROBES // len(workers) + 2
            )
            own = list(filter(None, (_frames_at(trace, thread, moment) for moment in moments[1:-1].tolist())))
            if any(map(users_frame, own)):  # or else it is an idle worker of another loader
                stacks += own
    return _commonest(stacks)
