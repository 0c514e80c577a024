"""On a real GPU that nobody else uses, with a CUDA build of torch: `pytest -m gpu`."""

import json
import os
import subprocess

import pytest

from tests.support.cupti import real_python
from tests.support.tracing import RUN, Job
from tests.support.waiting import wait_for

pytestmark = pytest.mark.gpu

ON_THE_GPU = """
square = torch.ones(4096, 4096, device="cuda")
def step(): (square @ square).sum().item()
"""
STALL = "def step(): pass"  # and so makes no CUDA call that could complete a teardown
OWN_PROFILE = """
with torch.profiler.profile() as own: (square @ square).sum().item()
result = sum(event.device_type == torch.autograd.DeviceType.CUDA for event in own.events())
"""
LEFT_BEHIND = """
import ctypes, glob
names = [open(path).read() for path in glob.glob("/proc/self/task/*/comm")]
result = [names.count("warpwatch-probe\\n"), bool(ctypes.CDLL(None).getenv(b"TEARDOWN_CUPTI"))]
"""


@pytest.fixture
def workflow():
    return f"w{os.urandom(6).hex()}"


@pytest.fixture
def job(workflow):
    with Job(*RUN, "--workflow", workflow, "--") as started:
        if not started.run("result = torch.cuda.is_available()"):
            pytest.skip("needs a CUDA build of torch")
        started.run(ON_THE_GPU)
        yield started


def kernels(trace):
    return sum(event.get("cat") == "kernel" for event in trace["traceEvents"])


@pytest.mark.parametrize("during_the_trace", [False, True])
def test_a_stalled_job_that_was_traced_exits(bench, job, during_the_trace):
    job.run(STALL)
    if during_the_trace:
        bench.begin_trace(job.pid)
        job.run("wait_until_traced()")
    else:
        bench.trace(job.pid, duration_ms=100)
    job.begin("sys.exit(3)")
    assert job.wait(30) == 3


def test_after_a_trace_of_a_stalled_job_the_next_profile_has_kernels(bench, job):
    job.run(STALL)
    for _ in range(2):
        assert not bench.trace(job.pid, duration_ms=100)[0]
    threads, variable_is_set = job.run(LEFT_BEHIND)
    assert not variable_is_set and threads >= 1
    assert job.run(OWN_PROFILE) > 0
    assert not bench.trace(job.pid, duration_ms=100)[0]
    job.run(ON_THE_GPU)
    for _ in range(3):
        assert kernels(bench.trace(job.pid, duration_ms=300)[1])
    assert job.run(LEFT_BEHIND)[0] == threads


@pytest.mark.skipif(not real_python(), reason="needs the `cupti` extra")
def test_a_busy_gpus_trace_has_kernels_or_says_why_and_then_has_them(server, job, warpwatch, workflow):
    def trace():
        output = warpwatch("trace", workflow, "--duration", "500ms", "--json", check=False).stdout
        return output and json.loads(output)["report"]

    def has_kernels(report):
        return any(device["kernel_count"] for device in report["devices"])

    with subprocess.Popen([real_python(), "-m", "warpwatch.cli", "daemon"]) as daemon:
        try:
            first, second = wait_for(trace, timeout=60), trace()
        finally:
            daemon.terminate()
    if has_kernels(first):
        assert first["devices"][0]["window"]["measured_sm_efficiency"] > 0.5
    else:
        assert "next trace will go without" in " ".join(first["notes"])
    assert has_kernels(second)
