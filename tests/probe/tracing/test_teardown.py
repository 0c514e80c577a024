"""Detaching CUPTI, in a real torch job whose GPU is kineto_model.c. It makes no CUDA call unless told."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tracing import FAKE_CUDA, RUN, Job
from warpwatch.daemon.tracing.failure import CaptureFailed

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

WITH_MODEL = """
import ctypes
kineto, bindings = ctypes.CDLL({library!r}), torch.autograd.profiler
prepare, disable = bindings._prepare_profiler, bindings._disable_profiler
bindings._prepare_profiler = lambda *given, **named: (kineto.start(), prepare(*given, **named))
bindings._disable_profiler = lambda: (disable(), kineto.stop())[0]
torch.cuda.current_device = kineto.runtime_call
def state(*names):
    return [ctypes.c_int.in_dll(kineto, name).value for name in names]
def launch():
    time.sleep(0.1), kineto.launch_kernel(), kineto.launch_kernel()
"""
LEFT_BEHIND = "result = [*state('attached', 'subscribed', 'tearing_down'), kineto.wants_teardown()]"
OWN_PROFILE = "with torch.autograd.profiler.profile(use_kineto=True): launch()\nresult = state('kernels')"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "kineto.so"
    source = Path(__file__).with_name("kineto_model.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-pthread", "-o", path, source], check=True)
    return str(path)


@pytest.fixture
def job(bench, library):
    with Job(*RUN, "--") as started:
        started.run(FAKE_CUDA + WITH_MODEL.format(library=library))
        yield started


def test_the_model_empties_a_profile_and_hangs_at_exit_if_teardown_is_left_waiting(library):
    code = f"""import ctypes, time
kineto = ctypes.CDLL({library!r})
kineto.start(), kineto.stop(), kineto.start(), time.sleep(0.3), kineto.launch_kernel(), time.sleep(0.3)
print(ctypes.c_int.in_dll(kineto, "kernels").value, flush=True)
kineto.start(), kineto.stop()"""
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, env={"TEARDOWN_CUPTI": "1"}, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"0\n"
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        process.kill()


def test_a_stalled_job_is_left_detached_and_can_profile_and_exit(bench, job):
    for _ in range(2):
        assert not bench.trace(job.pid, duration_ms=20)[0]
        assert job.run(LEFT_BEHIND) == [0, 0, 0, 0]
    assert job.run(OWN_PROFILE) == [2]

    # A teardown that will not finish keeps the next trace from starting under it.
    job.run(
        "torch.cuda.current_device = int; sys.modules['warpwatch_probe.tracing.teardown'].LONGEST_WAIT_S = 0.1"
    )
    assert "did not finish detaching" in bench.trace(job.pid, duration_ms=20)[0]
    with pytest.raises(CaptureFailed, match="still being detached"):
        bench.trace(job.pid, duration_ms=20)
    job.run("torch.cuda.current_device = kineto.runtime_call")
    job.run("sys.modules['warpwatch_probe.tracing.teardown'].LONGEST_WAIT_S = 30")
    assert not bench.trace(job.pid, duration_ms=20)[0]
    job.begin("sys.exit(3)")
    assert job.wait(30) == 3


@pytest.mark.parametrize("asks_too", [False, True])
def test_a_job_profiles_and_exits_during_traces(bench, job, asks_too):
    if asks_too:
        job.run("os.environ['TEARDOWN_CUPTI'] = '1'")
    running = bench.begin_trace(job.pid)
    assert job.run(f"wait_until_traced()\n{OWN_PROFILE}") == [2]
    assert "its own profiler" in running.result()[0]

    running = bench.begin_trace(job.pid)
    assert job.run(
        "wait_until_traced(); launch(); result = [*state('kernels'), kineto.wants_teardown()]"
    ) == [
        2,
        asks_too,
    ]
    job.begin("sys.exit(3)")
    assert job.wait(30) == 3
    assert "the job exited" in running.result()[0]
