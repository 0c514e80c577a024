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

from .pm_messages import Answer, SamplerSetup

COMMAND = [sys.executable, "-P", "-m", f"{__package__}.pm_child"]
HUNG_S = 30.0


def installed() -> bool:
    """Whether the `cupti` extra is installed."""
    return importlib.util.find_spec("cupti") is not None


def library_folders() -> list[Path]:
    """List every folder in which a wheel has put libcupti, the one in use first."""
    found = (Path(entry, "nvidia/cu13/lib").resolve() for entry in sys.path)
    return list(dict.fromkeys(folder for folder in found if os.path.exists(folder / "libcupti.so.13")))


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
