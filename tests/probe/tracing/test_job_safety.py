"""Real torch jobs, traced while they do everything that conflicts with a profiler.

Each test takes one job through many steps, because importing torch is most of the cost.
"""

import signal
import time

import pytest

from tests.support.tracing import FAKE_CUDA, RUN, Job, names
from tests.support.waiting import wait_for
from warpwatch.daemon.tracing.failure import CaptureFailed

HOOKS = """
kind = torch.profiler.record_function
hooks = kind.__enter__, kind.__exit__, torch.cuda.nvtx._nvtx, torch.optim.Optimizer._optimizer_step_code
result = list(map(id, hooks))
result += [sys.getprofile(), torch.autograd.profiler._is_profiler_enabled]
"""
# A CPU build of torch has no NVTX.
FAKE_NVTX = """
from unittest.mock import Mock
torch.cuda.nvtx._nvtx = Mock()
def step(plain=step):
    with torch.cuda.nvtx.range("nvtx {}", "range"):
        plain()
"""
LONG_OPERATORS = """
import signal, threading
readiness, release = sys.modules["warpwatch_probe.tracing.readiness"], threading.Event()
signal.signal(signal.SIGUSR1, lambda *_: release.set())
x, large = torch.ones(1), torch.ones(1500, 1500)
class Held(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        sys._warpwatch_link.tracer._guards.interruption = "the test is ready"
        while not release.is_set():
            time.sleep(0.005)
"""


@pytest.fixture
def job(bench, tmp_path):
    # glibc then unmaps a recording as torch frees it, so that a late write is a crash.
    fragile = {"MALLOC_MMAP_THRESHOLD_": "32768"}
    with (tmp_path / "stderr").open("w") as errors, Job(*RUN, "--", env=fragile, stderr=errors) as started:
        started.run()
        yield started


def window_s(trace):
    return (trace["warpwatch"]["window_end_ns"] - trace["warpwatch"]["window_start_ns"]) / 1e9


def test_what_a_trace_covers(bench, job, tmp_path):
    # A young job's imports are over before its trace begins.
    (tmp_path / "slow.py").write_text("import time; print('null', flush=True); time.sleep(0.5)")
    job.run("sys._warpwatch_link.tracer._readiness._attached = time.monotonic()")
    job.run(f"sys.path.append({str(tmp_path)!r}); import slow; result = time.time_ns()")
    assert bench.trace(job.pid, duration_ms=1)[1]["warpwatch"]["window_start_ns"] > job.result()

    job.run(FAKE_NVTX)
    idle = job.run(HOOKS)
    notes, trace = bench.trace(job.pid)
    assert not notes and window_s(trace) >= 1
    assert {"forward", "nvtx range", "aten::linear"} <= set(names(trace))
    with pytest.raises(CaptureFailed, match=r"no torch optimizer.*--duration"):
        bench.trace(job.pid, steps=1)

    job.run("optimizer = torch.optim.SGD(model.parameters(), 0.001)")
    for options, steps in (({}, 2), ({"steps": 5}, 5)):
        _, trace = bench.trace(job.pid, **options)
        marks = [event for event in trace["traceEvents"] if event["name"].startswith("ProfilerStep#")]
        assert trace["warpwatch"]["steps"] == len(marks) == steps
        start, end = marks[0]["ts"], marks[-1]["ts"] + marks[-1]["dur"]
        assert sum(e["name"] == "forward" and start < e["ts"] < end for e in trace["traceEvents"]) == steps

    _, trace = bench.trace(job.pid, steps=2, shapes=True, stacks=True)
    assert any(
        e["name"] == "aten::linear" and e["args"]["Input Dims"][0] == [4, 16] for e in trace["traceEvents"]
    )
    assert any("torch_job.py" in name for name in names(trace))
    assert job.run(HOOKS) == idle

    # Past the size cap, a trace ends early.
    running = bench.begin_trace(job.pid)
    job.run("wait_until_traced(); ballast = [time.sleep(0.05) or b'x' * (2 << 20) for _ in range(45)]")
    notes, trace = running.result()
    assert "its memory limit" in notes and window_s(trace) < 10
    assert (tmp_path / "stderr").read_text() == ""


def test_a_default_trace_has_shapes_until_the_job_would_feel_them(bench, job):
    def sums(**options):
        notes, trace = bench.trace(job.pid, **options)
        events = [event for event in trace["traceEvents"] if event["name"] == "aten::sum"]
        return notes, "Input Dims" in events[0]["args"]

    assert sums(duration_ms=100) == ("", True)
    assert sums(duration_ms=1001) == ("", False)
    job.run("limits = sys.modules['warpwatch_probe.tracing.recording']")
    job.run("limits.MAX_OPERATORS_WITH_SHAPES, limits.MAX_OPERATORS = 2000, 4000")
    job.run("def step(x=torch.ones(1)): [x.sum() for _ in range(300)]")
    notes, shapes = sums()
    assert "over 2,000 operators" in notes and shapes
    notes, shapes = sums()
    assert "over 4,000 operators" in notes and not shapes
    assert sums(duration_ms=300, shapes=True) == ("", True)


def test_an_operator_that_outlives_its_trace_cannot_end_in_the_next(bench, job):
    job.run(LONG_OPERATORS)
    annotated = "with torch.profiler.record_function('around'): Held.apply(x)"
    threaded = "threading.Thread(target=Held.apply, args=[x]).start()"
    for place, stacks in ((annotated, False), (annotated, True), (threaded, False)):
        job.run("release.clear(); readiness.RETURN_WAIT_S = 0.2")
        running = bench.begin_trace(job.pid, stacks=stacks)
        job.begin(f"wait_until_traced()\n{place}")
        assert "Held" in names(running.result()[1])
        with pytest.raises(CaptureFailed, match="began in the last trace"):
            bench.trace(job.pid)
        job.send_signal(signal.SIGUSR1)
        job.result()
        job.run("readiness.RETURN_WAIT_S = 60")
        assert "forward" in names(bench.trace(job.pid, duration_ms=200)[1])

    # A job that is nearly always in the same long operator can still be traced back to back.
    job.begin("release.clear()\nwhile not release.is_set(): torch._C._nn.linear(large, large)")
    for _ in range(3):
        bench.trace(job.pid, duration_ms=150)
    job.send_signal(signal.SIGUSR1)
    job.result()


def test_a_job_that_profiles_forks_and_exits_during_traces(bench, job, tmp_path):
    def during_a_trace(code):
        running = bench.begin_trace(job.pid)
        result = job.run(f"wait_until_traced()\n{code}")
        notes, trace = running.result()
        assert "forward" in names(trace)
        return result, notes

    own = "with torch.autograd.profiler.profile(use_kineto=True) as own:\n  step(); step(); step()\n"
    steps, notes = during_a_trace(
        own + "result = sum(event.name == 'forward' for event in own.function_events)"
    )
    assert steps == 3 and "its own profiler" in notes

    job.run("own = torch.autograd.profiler.profile(use_kineto=True); own._prepare_trace()")
    with pytest.raises(CaptureFailed, match="its own profiler"):
        bench.trace(job.pid)
    job.run("own._start_trace(); own.__exit__(None, None, None)")

    output = tmp_path / "buffered by C"
    fork = f"""
if not (child := os.fork()):
    import ctypes
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    libc.fputs(b"kept", ctypes.c_void_p(libc.fopen({bytes(output)!r}, b"w")))
    sys.exit(7 + torch.autograd.profiler._is_profiler_enabled)
result = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""
    assert during_a_trace(fork) == (7, "the trace ended early because the job forked")
    assert output.read_text() == "kept"

    loader = "batches = iter(torch.utils.data.DataLoader(range(100), 10, num_workers=2))"
    assert during_a_trace(loader + "; result = int(next(batches).sum())")[0] == 45
    wait_for(lambda: bench.probes.pids() == {job.pid})
    assert job.run("result = sum(int(batch.sum()) for batch in batches)") == 4950 - 45

    # An annotation that outlives its trace is ended with it, and TorchScript can still compile one.
    (tmp_path / "scripted.py").write_text(
        "import torch\n@torch.jit.script\ndef double(x):\n"
        "  with torch.autograd.profiler.record_function('s'):\n    return x * 2"
    )
    lasting = f"sys.path.append({str(tmp_path)!r}); import scripted; result = int(scripted.double(torch.tensor(4)))\n"
    lasting += "epoch = torch.profiler.record_function('epoch'); epoch.__enter__()\n"
    assert during_a_trace(lasting + own)[0] == 8

    running = bench.begin_trace(job.pid)
    job.begin("wait_until_traced(); epoch.__exit__(None, None, None); sys.exit(3)")
    assert job.wait(60) == 3
    assert "the job exited" in running.result()[0]


def test_a_forked_worker_a_gpu_job_and_its_death(bench, job):
    job.run(
        "import multiprocessing; worker = multiprocessing.get_context('fork').Process(target=wait_until_traced)"
    )
    notes, trace = bench.trace(job.run("worker.start(); result = worker.pid"), duration_ms=10_000)
    assert "the job exited" in notes and "forward" in names(trace)
    assert job.run("worker.join(); result = worker.exitcode") == 0

    job.run(FAKE_CUDA)
    now = time.time_ns()
    _, trace = bench.trace(
        job.pid, {"GPU-aaaa": [(now, 0.5, 12.0)], "GPU-cccc": [(now, 1, 1)]}, duration_ms=20
    )
    counters = [event for event in trace["traceEvents"] if event["ph"] == "C"]
    assert [(e["name"], e["pid"], e["args"]["value"]) for e in counters] == [
        ("SM efficiency", 1, 0.5),
        ("Active warps", 1, 12),
    ]
    assert counters[0]["ts"] * 1000 + trace["baseTimeNanoseconds"] == pytest.approx(now, abs=1000)

    job.run("try: torch.cuda.CUDAGraph.capture_begin(types.SimpleNamespace())\nexcept Exception: pass")
    with pytest.raises(CaptureFailed, match=r"CUDA graphs on CUDA 12\.4.*--force"):
        bench.trace(job.pid)
    assert "stays attached" in bench.trace(job.pid, duration_ms=20, force=True)[0]
    job.run("torch.version.cuda = '12.10'")
    assert not bench.trace(job.pid, duration_ms=20)[0]

    running = bench.begin_trace(job.pid)
    job.run("wait_until_traced()")
    job.terminate()
    assert job.wait(60) == -signal.SIGTERM
    with pytest.raises(CaptureFailed, match="ended before"):
        running.result()
