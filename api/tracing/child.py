"""Analyses one file in a process of its own, with limits and without privileges.

It imports first and then reads its task, so the server can start it while the trace is being recorded.
"""

import ctypes
import os
import resource
import sys
import tempfile
from pathlib import Path

import msgspec

MEMORY_BYTES = 4 << 30
CPU_S = 300
NOBODY = 65534
INDEX_NAME = "timeline"
CLEAN_NAME = "clean"  # the file to keep in place of one that holds its job's environment
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522


class Task(msgspec.Struct):
    kind: str
    path: str
    label: str  # what the report calls the file
    scratch: str


class Result(msgspec.Struct):
    report: msgspec.Raw = msgspec.Raw(b"null")
    reason: str = ""  # why there is no report
    remedy: str = ""


def _confine(scratch: str) -> None:
    os.chdir(scratch)
    os.nice(5)
    limits = {
        resource.RLIMIT_AS: MEMORY_BYTES,
        resource.RLIMIT_FSIZE: MEMORY_BYTES,
        resource.RLIMIT_CPU: CPU_S,
        resource.RLIMIT_CORE: 0,
    }
    for kind, most in limits.items():
        _lower(kind, most)
    if os.geteuid() == 0 and _is_mapped(NOBODY):
        os.chown(".", NOBODY, NOBODY)
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    _lower(resource.RLIMIT_NPROC, 0)
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    # A service that also samples hands down its right to read every file and process.
    libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())


def _lower(kind: int, most: int) -> None:
    _, hard = resource.getrlimit(kind)
    most = most if hard == resource.RLIM_INFINITY else min(most, hard)
    resource.setrlimit(kind, (most, most))


def _is_mapped(uid: int) -> bool:
    """Root in a rootless container may have no other user to become, and is not the host's root."""
    with open("/proc/self/uid_map") as ranges:
        return any(
            first <= uid < first + count for first, _, count in (map(int, line.split()) for line in ranges)
        )


def main() -> None:
    # Everything is imported up front, since `nobody` may be unable to read the installation.
    import heapq  # noqa: F401
    import urllib.parse  # noqa: F401

    import numpy.ma  # noqa: F401
    import pycxxfilt  # noqa: F401

    from ...analysis.block import characterize
    from ...analysis.trace import diagnosis, timeline
    from ...analysis.trace.readers import load, nsight_file
    from ...core.errors import WarpwatchError

    if not (line := sys.stdin.buffer.readline()):
        return
    task = msgspec.json.decode(line, type=Task)
    path = f"/proc/self/fd/{os.open(task.path, os.O_RDONLY)}"
    _confine(task.scratch)
    tempfile.tempdir = task.scratch
    try:
        if task.kind == "io":
            report = characterize(path)
            report.file = task.label
        else:
            trace = load.load(path)
            nsight_file.copy_without_environment(path, Path(CLEAN_NAME))
            trace.recording.file = task.label
            report = diagnosis.diagnose(trace)
            timeline.save(trace, INDEX_NAME)
        result = Result(msgspec.Raw(msgspec.json.encode(report)))
    except WarpwatchError as error:
        result = Result(
            reason=error.reason.replace(path, task.label), remedy=error.remedy.replace(path, task.label)
        )
    except MemoryError:
        result = Result(
            reason=f"the analysis needs more than {MEMORY_BYTES >> 30} GiB", remedy="record a shorter trace"
        )
    sys.stdout.buffer.write(msgspec.json.encode(result))
    sys.stdout.flush()
    os._exit(0)  # freeing a large trace piece by piece would only keep the caller waiting


if __name__ == "__main__":
    main()
