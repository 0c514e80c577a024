"""The daemon's handle on its CUPTI child."""

import importlib.util
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from ..counters import Refusal
from ..nvml import is_older
from .pm_messages import Answer, SamplerSetup

COMMAND = [sys.executable, "-P", "-m", f"{__package__}.pm_child"]
HUNG_S = 30.0
OLDEST_DRIVER = 525
# Where each wheel puts libcupti, and the first driver of that CUDA version. Newest first.
_WHEELS = (("nvidia/cu13/lib/libcupti.so.13", 580), ("nvidia/cuda_cupti/lib/libcupti.so.12", OLDEST_DRIVER))


def installed() -> bool:
    """Whether the `cupti` extra is installed."""
    return importlib.util.find_spec("cupti") is not None


def libraries(release: str) -> list[Path]:
    """List each installed libcupti that this version of the driver can run, the one to use first."""
    usable = [path for path, first_driver in _WHEELS if not is_older(release, first_driver)]
    found = (Path(entry, path).resolve() for path in usable for entry in sys.path)
    return list(dict.fromkeys(filter(os.path.exists, found)))


def no_library(release: str) -> Refusal:
    """Say why `libraries` has none for this driver."""
    if is_older(release, OLDEST_DRIVER):
        reason = f"CUPTI needs driver {OLDEST_DRIVER} or later, not {release}"
        return Refusal("unsupported", reason, "upgrade the driver, or run dcgm-exporter and set dcgm_url")
    return Refusal("unsupported", "no libcupti for this driver", "reinstall warpwatch's `cupti` extra")


class Child:
    """Starts the CUPTI child, and talks to it.

    At most one request is ever outstanding, so writing to the child never blocks.
    """

    def __init__(self, *arguments: str, wrapper: Sequence[str] = ()) -> None:
        # Ordinals must cover every GPU. Its own session keeps Ctrl-C from ending it mid-call.
        env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        env["OPENBLAS_NUM_THREADS"] = "1"
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [*wrapper, *COMMAND, *arguments], 0, None, pipe, pipe, env=env, start_new_session=True
        )
        assert self.process.stdin and self.process.stdout
        self._requests, self._answers = self.process.stdin, self.process.stdout
        self._unread = b""
        self.awaited: list[str] = []
        self.heard_at = self.asked_at = time.monotonic()
        self.ended = False

    def ask(self, setups: dict[str, SamplerSetup]) -> None:
        """Ask the child to sample just these GPUs, and to answer for each."""
        self.awaited, self.heard_at, self.asked_at = list(setups), time.monotonic(), time.monotonic()
        with suppress(OSError):  # `listen` notices that it has ended
            self._requests.write(msgspec.json.encode(setups) + b"\n")

    def listen(self, seconds: float) -> Iterator[Answer]:
        """Yield the answers that arrive within `seconds`."""
        deadline, poll = time.monotonic() + seconds, select.poll()
        poll.register(self._answers, select.POLLIN)
        while self.awaited and not self.ended and poll.poll(max(0.0, deadline - time.monotonic()) * 1000):
            chunk = self._answers.read(2**16)
            self.ended, self.heard_at = not chunk, time.monotonic()
            *lines, self._unread = (self._unread + chunk).split(b"\n")
            for line in lines:
                self.awaited.pop(0)
                yield msgspec.json.decode(line, type=Answer)

    def stop(self, seconds: float) -> None:
        """End the child, waiting up to `seconds` for it.

        Closing its pipes asks it to stop sampling. A kill can leave the GPU wedged, so that comes last.
        """
        self._requests.close()
        self._answers.close()
        threading.Thread(target=self._reap, daemon=True).start()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)

    def _reap(self) -> None:
        try:
            self.process.wait(HUNG_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
