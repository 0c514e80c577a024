"""The demo's real training jobs, which end when it does."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ...core.settings import Settings

JOBS = {"demo-dlrm": (), "demo-dlrm-tiny-memcpys": ("--anti-pattern", "tiny_memcpys")}
STEPS_PER_S = 5
STOP_S = 5
_PR_SET_PDEATHSIG = 1


@contextmanager
def training(settings: Settings) -> Iterator[None]:
    """Run the demo's training jobs while the block lasts.

    Call it on the main thread: the kernel ends the jobs with the thread that started them.
    """
    prctl, jobs = ctypes.CDLL(None).prctl, []
    ours = (sys.executable, "-P", "-m", "warpwatch.cli")
    train = (*ours, "cache", "train", "--steps=0", f"--rate={STEPS_PER_S}")
    try:
        for workflow, options in JOBS.items():
            with (settings.home / f"{workflow}.log").open("w") as log:
                job = subprocess.Popen(
                    [*ours, "run", f"--workflow={workflow}", "--", *train, *options],
                    env=os.environ | {"WARPWATCH_SOCKET": str(settings.socket_path)},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
                )
            jobs.append(job)
        yield
    finally:
        for job in jobs:
            job.terminate()
        for job in jobs:
            try:
                job.wait(STOP_S)
            except subprocess.TimeoutExpired:
                job.kill()
                job.wait()
