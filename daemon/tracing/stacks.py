"""Captures Python stacks with py-spy, for a job that has no probe."""

import math
import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections import Counter
from pathlib import Path
from typing import IO

import msgspec

from ...core.wire.tracing import PROBE_HINT, Outcome, TraceOptions
from .failure import CaptureFailed, too_large
from .files import write_gzip

SPARE_S = 20
MAX_BYTES = 32 << 20


class _Place(msgspec.Struct, gc=False):
    filename: str
    line: int | None = None


class _Frame(msgspec.Struct, gc=False):
    name: str
    ph: str
    cat: str
    pid: int
    tid: int
    ts: float
    args: _Place


def capture_stacks(pid: int, options: TraceOptions, scratch: Path, file: IO[bytes]) -> Outcome:
    """Sample a process's stacks, and write them to `file` as a gzipped Chrome trace."""
    seconds = math.ceil((options.duration_ms or 1000) / 1000)  # py-spy counts whole seconds
    with tempfile.NamedTemporaryFile(dir=scratch) as output:
        _run_py_spy(pid, seconds, output.name)
        if os.path.getsize(output.name) > MAX_BYTES:
            raise too_large(MAX_BYTES)
        try:
            frames = msgspec.json.decode(output.read(), type=list[_Frame])
        except msgspec.DecodeError:
            frames = []
    if not frames:
        raise CaptureFailed("the job has no probe, and py-spy saw no Python code run in it", PROBE_HINT)
    depths: Counter[int] = Counter()
    for frame in frames:
        frame.name += f" ({os.path.basename(frame.args.filename)}:{frame.args.line})"
        # A call seen in the same samples as its caller must still lie inside it.
        way = 1 if frame.ph == "B" else -1
        frame.ts += way * (depths[frame.tid] + (way > 0)) / 100
        depths[frame.tid] += way
    write_gzip(file, [msgspec.json.encode({"traceEvents": frames})])
    return Outcome(method="py-spy", notes=[f"for the full trace, {PROBE_HINT}"])


def _run_py_spy(pid: int, seconds: int, output: str) -> None:
    program = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or "py-spy"
    command = [program, "record", "--nonblocking", "--idle", "--function", "--format=chrometrace"]
    command += [f"--pid={pid}", f"--duration={seconds}", f"--output={output}"]
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=seconds + SPARE_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CaptureFailed(
            f"the job has no probe, and py-spy did not run ({type(error).__name__})", PROBE_HINT
        ) from error
    if result.returncode:
        said = next(iter(result.stderr.strip().splitlines()), "no reason given").removeprefix("Error: ")
        cause = "the daemon lacks CAP_SYS_PTRACE" if "ermission" in result.stderr else said[:200]
        raise CaptureFailed(
            f"the job has no probe, and py-spy could not read its stacks ({cause})", PROBE_HINT
        )
