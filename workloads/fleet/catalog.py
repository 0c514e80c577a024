"""What the simulated fleet runs. Every name and figure here is made up."""

from collections.abc import Iterator
from itertools import count
from random import Random
from typing import NamedTuple

from msgspec.structs import astuple

from ...core.figures.metrics import Values
from ...core.records import JobLoad

NIGHT = range(6)  # hours of the day, in UTC


class Profile(NamedTuple):
    """A busy GPU's counters at their best minute, and the job's load for each GPU."""

    gpu_util: float
    sm_active: float
    sm_occupancy: float
    tensor_active: float
    dram_active: float
    memory: float
    load: Values


def _load(disk: float, cores: float, cpu: float, stalled: float = 0.01, nfs: float = 0) -> Values:
    return astuple(JobLoad(None, None, disk, 1.2, cores, cpu, stalled, nfs, stalled, cpu))


IDLE = Profile(0.004, 0.002, 0.0005, 0, 0.001, 0.35, _load(0, 0.1, 0.02))
WAITING_FOR_A_RANK = Profile(1.0, 0.18, 0.02, 0, 0, 0.8, _load(0, 1.0, 0.12))
SMALL_MODEL = Profile(0.4, 0.15, 0.04, 0.04, 0.08, 0.11, _load(1, 0.9, 0.25))
CACHE_MISSES = Profile(0.78, 0.24, 0.06, 0.03, 0.12, 0.92, _load(95, 3.1, 0.45, 0.06))
SLOW_LOADER = Profile(0.42, 0.3, 0.09, 0.1, 0.14, 0.6, _load(12, 3.9, 0.98))
SLOW_DISK = Profile(0.33, 0.22, 0.07, 0.06, 0.1, 0.45, _load(44, 1.2, 0.2, 0.52))
SLOW_NETWORK = Profile(0.36, 0.26, 0.08, 0.07, 0.1, 0.5, _load(0, 1.4, 0.25, 0.48, nfs=1))
TINY_KERNELS = Profile(0.9, 0.18, 0.03, 0.02, 0.06, 0.25, _load(0.5, 1.1, 0.3))
FEW_WARPS = Profile(0.97, 0.78, 0.1, 0.01, 0.22, 0.55, _load(2, 2.0, 0.35))
TENSOR_BOUND = Profile(1.0, 0.97, 0.23, 0.72, 0.42, 0.95, _load(5, 2.2, 0.2))
MEMORY_BOUND = Profile(0.98, 0.9, 0.125, 0.16, 0.8, 0.9, _load(0.1, 1.5, 0.2))
HEALTHY = Profile(0.97, 0.86, 0.38, 0.34, 0.44, 0.8, _load(60, 7.5, 0.6))


class Workflow(NamedTuple):
    name: str
    team: str
    profile: Profile
    gpus: int  # the size of its jobs; 1 also fits a part of a GPU
    hours: float  # a usual job's length
    package: str
    users: tuple[str, ...]
    busy_ranks: float = 1.0  # the rest of its GPUs are held and never used
    changes_to: Profile | None = None  # at the fleet's `changed_at`
    hung_share: float = 0  # of each job, at its end, in which its ranks wait for the last
    night_ranks: float | None = None  # the share of its GPUs with work in `NIGHT`
    throttled_rank: int | None = None
    noise: float = 0.1  # by how much one job may work less hard than another
    interactive: bool = False


def _workflow(name: str, profile: Profile, gpus: int, hours: float) -> Workflow:
    team = name.partition("-")[0]
    return Workflow(name, team, profile, gpus, hours, f"{team}/{_IMAGES[gpus > 1]}", (f"{team}-01",))


_IMAGES = ("tools:1.8", "trainer:2.4")

# Each of these has GPUs of its own, so that it is running whenever somebody looks.
DLRM = _workflow("ads-ranking-dlrm", CACHE_MISSES, 16, 20)
FIXED = _workflow("vision-segmentation", SLOW_LOADER, 8, 10)._replace(changes_to=HEALTHY)
REGRESSED = _workflow("feed-ranker", HEALTHY, 8, 10)._replace(changes_to=SLOW_NETWORK)
HANGS = _workflow("language-rlhf", HEALTHY, 8, 6)._replace(hung_share=0.4)
SERVICE = _workflow("search-serving", HEALTHY, 4, 90)._replace(night_ranks=0.25)
OVERSIZED = _workflow("ads-click-model", SMALL_MODEL, 1, 12)
IDLE_RANKS = _workflow("language-reward-model", HEALTHY, 16, 14)._replace(busy_ranks=0.25)
PRETRAINING = _workflow("language-pretrain-7b", TENSOR_BOUND, 32, 60)._replace(throttled_rank=5)
SPEECH = _workflow("speech-asr-finetune", SLOW_DISK, 8, 9)
GRAPH = _workflow("search-graph-rerank", FEW_WARPS, 8, 12)
DETECTION = _workflow("vision-detection", SLOW_LOADER, 8, 11)
POLICY = _workflow("robotics-policy-rollout", TINY_KERNELS, 4, 8)
LEGACY = _workflow("science-weather-legacy", HEALTHY, 8, 30)

QUEUED = (
    _workflow("language-distill", TENSOR_BOUND, 32, 30),
    _workflow("vision-diffusion", HEALTHY, 16, 22),
    _workflow("science-protein-folding", TENSOR_BOUND, 16, 26),
    _workflow("feed-two-tower", CACHE_MISSES, 8, 8),
    _workflow("language-sft", TENSOR_BOUND, 8, 12),
    _workflow("vision-video-pretrain", SLOW_NETWORK, 8, 14),
    _workflow("vision-classifier", HEALTHY, 8, 12),
    _workflow("search-embedding-train", HEALTHY, 8, 16),
    _workflow("language-batch-decode", MEMORY_BOUND, 4, 9),
    _workflow("science-molecular-dynamics", HEALTHY, 4, 20),
    _workflow("speech-tts-train", FEW_WARPS, 4, 9),
    _workflow("ads-calibration", SLOW_DISK, 4, 5),
    _workflow("feed-sequence-model", HEALTHY, 2, 10),
    _workflow("language-eval-harness", TINY_KERNELS, 2, 5),
    _workflow("science-forgotten-shell", IDLE, 2, 16),
    _workflow("research-notebook", IDLE, 1, 9)._replace(interactive=True),
    _workflow("ads-notebook", IDLE, 1, 7)._replace(interactive=True),
    _workflow("search-query-encoder", TINY_KERNELS, 1, 30),
    _workflow("speech-transcribe", MEMORY_BOUND, 1, 20),
    _workflow("research-sweep", HEALTHY, 1, 6),
)


def queued_workflows(rng: Random) -> Iterator[Workflow]:
    """Yield the catalogue, and then numbered variants of it without end, for ever more teams."""
    for round_ in count():
        for workflow in QUEUED:
            team = workflow.team + (f"-{round_ // 20}" if round_ >= 20 else "")
            yield workflow._replace(
                name=workflow.name + (f"-{round_ + 1}" if round_ else ""),
                team=team,
                users=tuple(f"{team}-{n:02}" for n in rng.sample(range(1, 13), rng.choice((1, 1, 2)))),
            )
