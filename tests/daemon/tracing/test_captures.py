"""What the daemon makes of a probe's answers, and which processes it offers."""

import io
import json
import socket
import subprocess
import sys
import threading
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.tracing import PlayedMonitor
from tests.support.waiting import wait_for
from warpwatch.collectors.owners.attribution import Attribution
from warpwatch.collectors.procfs import Procfs
from warpwatch.core.records import Gpu, GpuSample, Holder, Owner, Reading
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.tracing import TraceOptions
from warpwatch.daemon.tracing.block_io import capture_block_io
from warpwatch.daemon.tracing.counters import CounterTracks
from warpwatch.daemon.tracing.failure import CaptureFailed
from warpwatch.daemon.tracing.files import with_additions
from warpwatch.daemon.tracing.stacks import LoaderWorkers
from warpwatch.daemon.tracing.targets import TargetFinder, TorchProcesses
from warpwatch.daemon.tracing.timeline import capture_timeline
from warpwatch.probe import wire

KINETO = b'{"baseTimeNanoseconds": 5000, "traceEvents" : [\n {"name": "theirs"}], "traceName": "x"}'
HEADER = {
    "type": "trace",
    "base_ns": 0,
    "start_ns": 1,
    "end_ns": 2,
    "pid": 1,
    "devices": [],
    "notes": [],
    "annotation_bytes": 2,
}


@given(st.integers(1, len(KINETO)), st.text())
def test_events_are_added_wherever_the_chunks_end(size, name):
    chunks = (KINETO[start : start + size] for start in range(0, len(KINETO), size))
    merged = json.loads(b"".join(with_additions(chunks, 5000, {"steps": 2}, [{"name": name, "ts": 7500}])))
    assert merged["traceEvents"] == [{"name": name, "ts": 2.5}, {"name": "theirs"}]
    assert merged["warpwatch"] == {"steps": 2}


@pytest.mark.parametrize(
    ("header", "body", "reason"),
    [
        ({"trace_bytes": 1 << 40}, b"", "larger than 1 GiB"),
        ({"trace_bytes": 4}, b"[]junk", "not a torch.profiler trace"),
        ({"trace_bytes": 999}, b"[]" + KINETO, "ended before"),
        ({"trace_bytes": 1, "annotation_bytes": 1 << 40}, b"", "could not be read"),
        ({"trace_bytes": 1}, b"{]x", "could not be read"),
    ],
)
def test_a_bad_answer_fails_with_its_reason(header, body, reason):
    with pytest.raises(CaptureFailed, match=reason):
        answer(header, body, CounterTracks(PlayedMonitor({}), [], None, set()))


def answer(header, body, counters):
    daemon, job = socket.socketpair()
    with daemon, job:
        job.sendall(wire.encode({"type": "stopping"}) + wire.encode(HEADER | header) + body)
        job.shutdown(socket.SHUT_WR)
        return capture_timeline(daemon, TraceOptions(), 0, counters, LoaderWorkers(0, Path()), io.BytesIO())


def test_a_busy_gpu_that_gives_no_kernels_is_next_traced_without_counters():
    without_counters = set()

    def trace(category, sm_efficiency=0.6, utilisation=0.9):
        monitor = PlayedMonitor({"a": [(1, sm_efficiency, 8)]})
        body = KINETO.replace(b'"name"', b'"cat": "%s", "name"' % category)
        counters = CounterTracks(monitor, ["a"], utilisation, without_counters)
        outcome = answer({"trace_bytes": len(body), "devices": ["a"]}, b"[]" + body, counters)
        return " ".join(outcome.notes), monitor.left_alone

    assert trace(b"kernel") == trace(b"cpu_op", sm_efficiency=0) == ("", [])
    note, left_alone = trace(b"cpu_op")
    assert "next trace will go without" in note and not left_alone
    for _ in range(2):
        note, left_alone = trace(b"kernel")
        assert "has no counter tracks" in note and left_alone == ["a"]
    # If that does not bring the kernels back, the counters were not the cause.
    assert "another tool" in trace(b"cpu_op")[0]
    assert trace(b"kernel") == ("", [])


@given(st.integers(1, 40))
def test_a_kernel_is_seen_wherever_the_chunks_end(size):
    text = b'[{"cat": "cpu_op", "name": "kernel"}, {"ph": "X", "cat": "kernel", "name": "k"}]'
    counters = CounterTracks(PlayedMonitor({}), ["a"], 1.0, set())
    chunks = (text[start : start + size] for start in range(0, len(text), size))
    assert b"".join(counters.looking_for_kernels(chunks)) == text and not counters.judge({}, 0, 1)


def test_with_gpus_only_their_holders_are_targets(gpu_job):
    launcher, alone, *sharing = (gpu_job().pid for _ in range(4))
    samples = [GpuSample(gpu=Gpu(uuid=uuid, index=0), source="gpm", reading=Reading(0.5)) for uuid in "ab"]
    holders = {
        "a": [Holder(Owner(job="1"), pids=(alone,))],
        "b": [Holder(Owner(job=str(p)), 0.5, (p,)) for p in sharing],
    }
    settings = load_settings(cluster="east")
    with closing(Attribution(settings)) as attribution:
        finder = TargetFinder(settings, attribution)
        assert [finder.observe(samples, holders) for _ in range(5)] == [True, False, False, False, False]
        found = {target.pid: target for target in finder.find({launcher, alone})}
    assert {pid: target.probe for pid, target in found.items()} == {alone: True} | dict.fromkeys(
        sharing, False
    )
    assert found[alone].owner == Owner(cluster="east", job="1")
    # A shared GPU's counters would show the other tenant's work.
    assert (finder.unshared_gpus(alone), finder.recent_mean(alone, "gpu_util")) == (["a"], 0.5)
    assert (finder.unshared_gpus(sharing[0]), finder.recent_mean(sharing[0], "gpu_util")) == ([], None)


def test_without_gpus_a_process_that_loads_torch_is_found_but_not_its_forks():
    library = Path(find_spec("torch").origin).with_name("lib") / "libtorch_python.so"
    code = f"""import mmap, os, sys
loaded = mmap.mmap(os.open({str(library)!r}, os.O_RDONLY), 1, prot=mmap.PROT_READ)
if child := os.fork():
    print(child, flush=True)
sys.stdin.read()"""
    scanner = TorchProcesses(Procfs(Path("/")))
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        child = int(job.stdout.readline())
        assert scanner.scan() & {job.pid, child} == {job.pid}
    wait_for(lambda: job.pid not in scanner.scan())


def test_a_block_capture_on_a_host_without_tracefs_keeps_the_remedy_apart(tmp_path):
    with pytest.raises(CaptureFailed) as caught:
        capture_block_io(tmp_path, [], TraceOptions(), 0, threading.Event(), tmp_path, io.BytesIO())
    assert caught.value.reason == "tracefs is not mounted"
    assert caught.value.remedy.startswith("run `mount -t tracefs")
