"""`warpwatch cache train` runs a small DLRM to rank, trace, fix and compare."""

import importlib
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from ....core.errors import Unavailable
from ....core.process import lifecycle
from ....core.times import parse_duration
from ...command import JsonFlag
from ...render.terminal import print_json, warn
from ...render.workloads import print_trained
from .options import Device, Seed, option, require_torch

DEFAULT_STEPS = 200
PROGRESS_EVERY_S = 10.0
SCALARS_EVERY = 20  # steps
FAULTS_HELP = "Add a fault: tiny_memcpys, cpu_bound, few_blocks, dominant_kernel or too_little_work."


def train_model(
    anti_pattern: Annotated[str | None, option("anti_pattern", FAULTS_HELP, metavar="NAME")] = None,
    steps: Annotated[
        int | None, option("steps", "0 runs until stopped.  [default: 200]", min=0, max=10**12)
    ] = None,
    length: Annotated[
        str | None, option("duration", "Run for this long, such as 10m.", metavar="DURATION")
    ] = None,
    rate: Annotated[float | None, option("rate", "At most this many steps a second.", min=0.001)] = None,
    batch_size: Annotated[int | None, option("batch_size", "[default: 4096; 256 on a CPU]", min=1)] = None,
    max_rows: Annotated[int, option("max_rows", "Rows in the largest tables.", min=1)] = 100_000,
    cache_share: Annotated[float, option("cache_share", "Share of rows on the device.", min=0, max=1)] = 0.05,
    keep: Annotated[
        Path | None, option("keep", "Leave the data and trained tables here.", metavar="FOLDER")
    ] = None,
    tensorboard: Annotated[
        Path | None, option("tensorboard", "Write hit rates here.", metavar="FOLDER")
    ] = None,
    threads: Annotated[int, option("threads", "CPU threads for torch.", min=1, max=1024)] = 1,
    device: Device = "auto",
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Train a small DLRM through the cache, on synthetic clicks. The job can be traced, and reports its hit rates."""
    seconds = None if length is None else parse_duration(length)
    require_torch()
    import torch

    from ....workloads.dlrm import train

    importlib.import_module("....probe.auto", __package__)
    torch.set_num_threads(threads)
    recipe = train.Recipe(
        steps=DEFAULT_STEPS if steps is None and seconds is None else steps or None,
        seconds=seconds,
        steps_per_s=rate,
        batch_size=batch_size,
        max_rows=max_rows,
        cache_share=cache_share,
        anti_pattern=anti_pattern and anti_pattern.lower().replace("-", "_"),
        folder=keep,
        device=device,
        seed=seed,
    )
    result = train.train(recipe, lifecycle.begin(), _Progress(tensorboard))
    if as_json:
        return print_json(result)
    return print_trained(result)


class _Progress:
    def __init__(self, tensorboard: Path | None) -> None:
        from ....probe.cache_scalars import Scalars

        if tensorboard and not find_spec("tensorboard"):
            raise Unavailable("--tensorboard needs TensorBoard", "pip install tensorboard")
        self._scalars = tensorboard and Scalars(tensorboard)
        self._due = 0.0

    def __call__(self, step: int, loss: Any) -> None:
        if self._scalars:
            self._scalars.begin(step + -step % SCALARS_EVERY)  # each interval is filed under its last step
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + PROGRESS_EVERY_S
            warn(f"step {step:,}: loss {loss.item():.4f}")
