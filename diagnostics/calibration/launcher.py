"""Starts and steers the process that runs the calibration kernels."""

import importlib.util
import os
import select
import subprocess
import sys
from contextlib import suppress
from typing import TypeVar

import msgspec

from ...core.errors import Unavailable
from .cases import Case, Geometry

COMMAND = [sys.executable, "-P", "-m", f"{__package__}.runner"]
LOADS = ("compute", "memory", "launch")
ANSWER_S = 20.0
T = TypeVar("T")


class KernelRequest(msgspec.Struct):
    """Asks the runner to keep a case running until the next request, to trace some kernels, or to time a load."""

    case: Case | None = None
    traced: int = 0
    load: str = ""
    seconds: float = 0.0


def installed() -> bool:
    """Whether cuda-bindings is installed."""
    return bool(importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings"))


class Launcher:
    """Runs the kernels on one GPU, in another process."""

    def __init__(self, uuid: str) -> None:
        env = os.environ | {"CUDA_VISIBLE_DEVICES": uuid, "WARPWATCH_WORKFLOW": "warpwatch selftest"}
        self.process = subprocess.Popen(COMMAND, 0, None, subprocess.PIPE, subprocess.PIPE, env=env)
        try:
            self.geometry = self._answer(Geometry)
        except Unavailable:
            self.close()
            raise

    def hold(self, case: Case) -> None:
        """Keep a case running until the next request. Returns once it runs."""
        self._send(KernelRequest(case=case))
        self._answer(float)

    def begin(self, load: str, seconds: float) -> None:
        """Start timing a load."""
        self._send(KernelRequest(load=load, seconds=seconds))

    def finish(self) -> float:
        """Wait for the load that was begun, and return its launches a second."""
        return self._answer(float)

    def trace(self, launches: int) -> int:
        """Launch this many kernels under CUPTI's tracing, and return how many it recorded."""
        self._send(KernelRequest(traced=launches))
        return self._answer(int)

    def close(self) -> None:
        try:
            self.process.communicate(timeout=5)
        except subprocess.TimeoutExpired:
            self.process.kill()

    def _send(self, request: KernelRequest) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # the missing answer says so
            self.process.stdin.write(msgspec.json.encode(request) + b"\n")

    def _answer(self, kind: type[T]) -> T:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], ANSWER_S)[0]:
            self.process.kill()  # a late answer would pass for the next request's
            raise Unavailable("the calibration kernels hang", "look for an Xid in `dmesg`")
        answer = msgspec.json.decode(self.process.stdout.readline() or b'"their process ended"')
        if isinstance(answer, str):
            raise Unavailable(
                f"the calibration kernels failed ({answer})", "check that other CUDA programs run"
            )
        return msgspec.convert(answer, kind)
