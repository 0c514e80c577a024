"""`warpwatch trace` from end to end, with a real daemon and real jobs."""

import gzip
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import msgspec
import pytest

from tests.support.tracing import JOB, RUN, Job, ended
from tests.support.waiting import wait_for
from warpwatch.core.process.home import running_server
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.access import NewToken, TokenRequest
from warpwatch.core.wire.tracing import Trace, Traces

SYSTEM_PYTHON = "/usr/bin/python3"
RANK = """
import os, time, torch
torch.distributed.init_process_group("gloo")
batches = iter(torch.utils.data.DataLoader(range(10), num_workers=1))
open(f"{os.environ['RANK']}.pid", "w").write(str(os.getpid()))
finished = torch.zeros(1)
while not finished:
    finished += os.path.exists("finish")
    torch.distributed.all_reduce(finished)
    time.sleep(0.01)
torch.distributed.destroy_process_group()
"""
SLOW_LOADER = """
import time, torch
def decode_image(batch): time.sleep(0.05)
for number, _ in enumerate(torch.utils.data.DataLoader(range(10**6), num_workers=1, collate_fn=decode_image)):
    number or print(flush=True)
"""
SLEEPER = "import time\ndef napping(): time.sleep(600)\nprint(flush=True)\nnapping()"


@pytest.fixture
def workflow():
    """A name that no other test's job has: a daemon without GPUs sees every torch process of the machine."""
    return f"w{os.urandom(6).hex()}"


@pytest.fixture
def trace(warpwatch):
    def run(*arguments):
        """Waits for the job to be known."""

        def attempt():
            result = warpwatch("trace", *arguments, "--json", check=False)
            assert (
                result.stdout or "no running process" in result.stderr or "no daemon on" in result.stderr
            ), result.stderr
            return result.stdout

        return msgspec.json.decode(wait_for(attempt), type=Trace)

    return run


@pytest.fixture
def sleeper():
    with subprocess.Popen([sys.executable, "-c", SLEEPER], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_torchrun_gives_its_ranks_and_neither_launcher_nor_loaders(server, start, trace, workflow, tmp_path):
    start("daemon")
    (tmp_path / "rank.py").write_text(RANK)
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node=2",
        "rank.py",
    ]
    with subprocess.Popen([*RUN, "--workflow", workflow, "--", *launcher], cwd=tmp_path) as job:
        try:
            files = [tmp_path / f"{rank}.pid" for rank in range(2)]
            pids = [int(wait_for(lambda file=file: file.exists() and file.read_text())) for file in files]
            result = wait_for(lambda: (t := trace(workflow, "--duration", "200ms")).processes == 2 and t)
            assert [(c.pid, c.rank, c.state) for c in result.captures] == [
                (pids[0], 0, "done"),
                (pids[1], 1, "done"),
            ]
            assert [recording.rank for recording in result.report.traces] == [0, 1]
            assert [capture.pid for capture in trace("--pid", job.pid, "--duration", "50ms").captures] == pids
        finally:
            (tmp_path / "finish").touch()
    assert job.returncode == 0


@pytest.mark.parametrize(("probe", "method"), [("on", "probe"), ("off", "py-spy")])
def test_a_finding_names_the_workers_slow_function(
    server, start, nvml, trace, workflow, tmp_path, probe, method
):
    start("daemon", "--interval", "100ms")
    (script := tmp_path / "train.py").write_text(SLOW_LOADER)
    command = [*RUN, "--workflow", workflow, "--", sys.executable, script]
    with subprocess.Popen(
        command, env=os.environ | {"WARPWATCH_PROBE": probe}, stdout=subprocess.PIPE, process_group=0
    ) as job:
        try:
            job.stdout.readline()
            nvml[0].set(pids=[job.pid])
            result = trace(workflow)
        finally:
            os.killpg(job.pid, signal.SIGKILL)  # with its worker; a background shell would ignore SIGINT
    if "CAP_SYS_PTRACE" in (result.reason or " ".join(result.report.notes)):
        pytest.skip("py-spy may not read other processes here")
    assert result.captures[0].method == method
    assert result.report.findings[0].source == f"{script}(3): decode_image"


def test_a_job_that_is_yet_to_take_its_gpu_is_waited_for(server, start, nvml, workflow):
    start("daemon", "--interval", "100ms")
    asking = [*RUN[:-1], "trace", workflow, "--no-wait"]
    with (
        subprocess.Popen([*RUN, "--workflow", workflow, "--", "cat"], stdin=subprocess.PIPE) as job,
        subprocess.Popen(asking, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as command,
    ):
        assert "has just started" in command.stderr.readline()
        nvml[0].set(pids=[job.pid])
        assert f"pid {job.pid}" in command.communicate()[0]


def test_a_gpu_holder_through_restarts_and_deaths(server, start, nvml, trace, warpwatch, workflow, sleeper):
    daemon = start("daemon", "--interval", "100ms")
    with Job(*RUN, "--workflow", workflow, "--") as job:
        nvml[0].set(pids=[job.pid], gpu_util=0.8, sm_active=0.5, sm_occupancy=0.05)
        assert (
            trace(workflow, "--duration", "100ms").captures[0].method == "probe"
        )  # though still importing torch
        printed = warpwatch("trace", workflow, "--duration", "100ms").stdout
        assert f"pid {job.pid}" in printed and "aten::" in printed
        wait_for(  # it takes five samples of the job
            lambda: (
                "was 80% in the job's recent counters"
                in " ".join(warpwatch("trace", workflow, "--duration", "100ms").stdout.split())
            )
        )

        asked = trace(workflow, "--duration", "2s", "--no-wait")
        assert asked.state == "queued"
        job.run("wait_until_traced()")
        daemon.kill()
        daemon.wait()
        start("daemon", "--interval", "100ms")
        again = wait_for(lambda: (t := trace("--pid", job.pid, "--duration", "100ms")).state == "done" and t)
        assert again.captures[0].method == "probe"

        doomed = trace(workflow, "--duration", "10s", "--no-wait")
        job.run("wait_until_traced()")
        job.send_signal(signal.SIGKILL)
        shown = warpwatch("traces", "show", doomed.id, check=False)
        assert shown.returncode == 1 and "ended before its trace was complete: trace a job" in shown.stderr

    stacks = trace("--pid", sleeper.pid)
    if "CAP_SYS_PTRACE" not in (stacks.reason or ""):
        assert stacks.captures[0].method == "py-spy" and "warpwatch run" in stacks.report.notes[0]
        assert "napping" in stacks.report.traces[0].top_operators[0].name
    assert "is not running" in trace("--pid", job.pid).reason

    stranger = server.with_token(
        server.post("/tokens", NewToken, TokenRequest("user", subject="nobody-else")).token
    )
    refused = ended(
        stranger, stranger.post("/traces", Trace, {"host": socket.gethostname(), "pid": sleeper.pid}).id
    )
    assert "does not belong to 'nobody-else'" in refused.reason and not refused.bytes


@pytest.mark.skipif(
    os.geteuid() or not os.path.exists(SYSTEM_PYTHON), reason="needs root, to start a container"
)
def test_a_container_of_another_user_is_traced_periodically(start, nvml, home, request, workflow):
    version = subprocess.check_output(
        [SYSTEM_PYTHON, "-c", "import sys; print(sys.version_info[:2])"], text=True
    )
    if version.strip() != str(sys.version_info[:2]) or subprocess.run(["unshare", "-mpf", "true"]).returncode:
        pytest.skip("needs namespaces, and a system Python that can load this torch")
    mounts = Path(tempfile.mkdtemp())
    request.addfinalizer(lambda: shutil.rmtree(mounts))
    mounts.chmod(0o755)
    shutil.copy(JOB, mounts)
    up = start("up", "--port", 0, "--interval", "100ms", env={"WARPWATCH_TRACE_EVERY": "1s"})
    wait_for((home / "run/sitecustomize.py").exists)
    script = f"""cd {mounts}; mkdir probe packages; mount --bind -o ro {home}/run probe
        mount --bind -o ro {sysconfig.get_path("purelib")} packages
        exec setpriv --reuid 4002 --regid 4002 --clear-groups env -i WARPWATCH_WORKFLOW={workflow} \\
            PYTHONPATH={mounts}/probe:{mounts}/packages {SYSTEM_PYTHON} {JOB.name}"""
    with Job("unshare", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", script) as job:
        assert job.run("result = [os.getpid(), os.getuid()]") == [1, 4002]
        pid = int(Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text())
        nvml[0].set(pids=[pid])

        client = running_server(load_settings())
        (listed,) = wait_for(lambda: client.get("/traces", Traces).rows)
        (capture,) = ended(client, listed.id).captures
    assert (listed.origin, listed.workflow, capture.pid, capture.state) == ("periodic", workflow, pid, "done")
    events = json.loads(gzip.decompress(client.request("GET", capture.file.removeprefix("/api/v1")).data))
    assert any(event["name"] == "forward" for event in events["traceEvents"])
    up.stop()
    assert "ERROR" not in up.log


def test_block_io_comes_with_the_trace(
    server, start, nvml, loop_device, tracing_root, trace, warpwatch, workflow
):
    reader = f"""import mmap, os, time
disk, page = os.open({loop_device!r}, os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 16384)
print(flush=True)
while os.preadv(disk, [page], 0): time.sleep(0.002)"""
    start("daemon", "--interval", "100ms", env={"WARPWATCH_HOST_ROOT": str(tracing_root)})
    quiet = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
        "cwd": "/proc",
    }
    with subprocess.Popen(
        [sys.executable, "-c", reader], env={"WARPWATCH_WORKFLOW": workflow}, **quiet
    ) as job:
        try:
            job.stdout.readline()
            nvml[0].set(pids=[job.pid])
            result = trace(workflow, "--io", "--duration", "500ms")
        finally:
            job.kill()
    (device,) = result.io[0].report.devices
    assert (device.name, device.read.payload_mode_kib) == (Path(loop_device).name, 16)
    assert job.pid in [process.pid for process in device.processes]
    assert Path(loop_device).name in warpwatch("traces", "show", result.id).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "say what to trace"),
        (["w", "--duration", "1h"], "from 1ms to 10s"),
        (["w", "--duration", "500"], "500ms"),
    ],
)
def test_bad_requests_get_one_line(warpwatch, arguments, message):
    result = warpwatch("trace", *arguments, check=False)
    assert result.returncode == 1 and message in result.stderr and result.stderr.count("\n") == 1
