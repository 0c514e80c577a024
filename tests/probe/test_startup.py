"""The probe in jobs that never import torch."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.tracing import RUN
from tests.support.waiting import wait_for
from warpwatch.daemon.local_socket import LocalSocket
from warpwatch.daemon.tracing.publish import publish_probe
from warpwatch.probe.descriptors import File
from warpwatch.probe.tracing.tracer import _base_time_ns

REPORT = "from {}.link import report_regularly as report\n"
SYSTEM_PYTHON = "/usr/bin/python3"


def python(code, **env):
    result = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.fixture
def folder(home):
    (path := home / "run").mkdir(parents=True)
    publish_probe(path / "probe.sock")
    return path


def listen(folder, heard):
    return closing(
        LocalSocket(folder / "probe.sock", {"count": lambda peer, m: heard.append((peer.pid, m["n"]))})
    )


def test_run_becomes_the_job():
    script = 'echo "$$ $WARPWATCH_WORKFLOW $1"; kill -PIPE $$'
    job = subprocess.Popen(
        [*RUN, "--workflow", "a b", "--", "sh", "-c", script, "sh", "--help"], stdout=subprocess.PIPE
    )
    assert job.communicate()[0].decode() == f"{job.pid} a b --help\n"
    assert job.returncode == -signal.SIGPIPE


def test_run_adds_only_its_own_variables_and_takes_a_script_without_an_interpreter(tmp_path):
    (script := tmp_path / "job").write_text("env")
    script.chmod(0o755)
    given = {"PATH": os.defpath, "HOME": str(tmp_path), "ODD": "a=\udcff"}
    plain, probed = (
        set(subprocess.check_output([*prefix, script], env=given).splitlines())
        for prefix in (["sh"], [*RUN, "--"])
    )
    assert [line.partition(b"=")[0] for line in plain ^ probed] == [b"PYTHONPATH"]


def test_run_names_a_missing_command(warpwatch):
    result = warpwatch("run", "--", "no-such-program", check=False)
    assert result.returncode == 127 and "cannot run 'no-such-program'" in result.stderr


def test_a_bad_setting_does_not_stop_the_job(warpwatch):
    result = warpwatch("run", "--", "echo", "ran", env={"WARPWATCH_PORT": "x"})
    assert result.stdout == "ran\n" and "WARPWATCH_PORT" in result.stderr


def test_start_up_loads_next_to_nothing(folder):
    code = "import sys, os; print(*sys.modules, len(os.listdir('/proc/self/task')))"
    *probed, threads = python(code, PYTHONPATH=str(folder)).split()
    assert set(probed) - set(python(code).split()) <= {
        "sitecustomize",
        "warpwatch_probe",
        "warpwatch_probe.auto",
        "warpwatch_probe.unpatched",
    }
    assert "warpwatch_probe.auto" in probed and threads == "1"
    assert "warpwatch_probe" not in python(code, PYTHONPATH=str(folder), WARPWATCH_PROBE="off")


def test_the_jobs_own_sitecustomize_runs_once_behind_two_probes(folder, tmp_path, warpwatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys; '-c' in sys.orig_argv[:2] and print('own'); mine = 5"
    )
    code = "import sitecustomize, warpwatch_probe; print(sitecustomize.mine)"
    result = warpwatch("run", "--", sys.executable, "-c", code, env={"PYTHONPATH": f"{folder}:{tmp_path}"})
    assert (result.stdout, result.stderr) == ("own\n5\n", "")


def test_reports_are_silent_without_a_daemon():
    assert python(REPORT.format("warpwatch.probe") + "report(lambda: print('called'))") == ""


def test_reports_go_at_exit_and_a_fork_does_not_repeat_them(folder):
    code = """
import multiprocessing, os, sys
for bad in (lambda: 1 / 0, lambda: None, lambda: {"type": "count", "n": float("nan")}):
    report(bad)
report(lambda: {"type": "count", "n": 1})
if not os.fork():
    sys.exit()
os.wait()
worker = multiprocessing.get_context("fork").Process(target=report, args=[lambda: {"type": "count", "n": 2}])
worker.start()
worker.join()
print(os.getpid(), worker.pid)
"""
    with listen(folder, heard := []):
        parent, worker = map(
            int, python(REPORT.format("warpwatch_probe") + code, PYTHONPATH=str(folder)).split()
        )
        wait_for(lambda: set(heard) >= {(parent, 1), (worker, 2)})
        assert len(set(heard)) == 2


def test_it_reconnects_after_a_restart(folder):
    code = (
        REPORT.format("warpwatch.probe")
        + "import warpwatch.probe.link as link; link.REPORT_EVERY_TICKS = 1\n"
    )
    code += "report(lambda: {'type': 'count', 'n': 1}); import sys; sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as job:
        for _ in range(2):
            with listen(folder, heard := []):
                assert wait_for(lambda: heard)[0] == (job.pid, 1)


@pytest.mark.skipif(
    os.geteuid() or not os.path.exists(SYSTEM_PYTHON), reason="needs root, to be two other users"
)
@pytest.mark.parametrize(("listener_uid", "trusted"), [(4001, True), (4003, False)])
def test_only_the_service_user_is_trusted(request, listener_uid, trusted):
    folder = Path(tempfile.mkdtemp())
    request.addfinalizer(lambda: shutil.rmtree(folder))
    publish_probe(folder / "probe.sock")
    os.chown(folder / "warpwatch_probe", 4001, 4001)
    folder.chmod(0o777)
    listener = (
        "import socket as s; l = s.socket(s.AF_UNIX); l.bind('probe.sock'); l.listen(); print(flush=True)\n"
    )
    listener += (
        "import sys; sys.stdin.read(); l.setblocking(False)\nwhile True: print(l.accept()[0].recv(99))"
    )
    job = REPORT.format("warpwatch_probe") + "report(lambda: {'type': 'count'})"
    options = {"cwd": folder, "user": listener_uid, "umask": 0, "stdout": subprocess.PIPE, "env": {}}
    with subprocess.Popen([SYSTEM_PYTHON, "-c", listener], stdin=subprocess.PIPE, **options) as other:
        other.stdout.readline()
        subprocess.run([SYSTEM_PYTHON, "-c", job], env={"PYTHONPATH": str(folder)}, user=4002, check=True)
        assert (b"count" in other.communicate()[0]) == trusted


def test_an_upgrade_leaves_running_jobs_their_version(folder, tmp_path, monkeypatch):
    old, inode = (folder / "warpwatch_probe").resolve(), folder.stat().st_ino
    shutil.copytree(old, newer := tmp_path / "probe")
    (newer / "boot").mkdir()
    shutil.copy(folder / "sitecustomize.py", newer / "boot")
    (newer / "added.py").write_text("")
    monkeypatch.setattr("warpwatch.daemon.tracing.publish._SOURCE", newer)
    publish_probe(folder / "probe.sock")
    assert (folder / "warpwatch_probe/added.py").exists() and not (old / "added.py").exists()
    assert (old / "tracing/tracer.py").exists() and folder.stat().st_ino == inode


def test_no_code_is_put_where_anyone_could_change_it(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(PermissionError):
        publish_probe(tmp_path / "probe.sock")


@pytest.mark.parametrize(
    "layout", ['{{{base}, "traceEvents": [{events}]}}', '{{"traceEvents": [{events}], {base}}}']
)
def test_the_traces_clock_is_found_in_old_and_new_layouts(tmp_path, layout):
    (path := tmp_path / "trace.json").write_text(
        layout.format(base='"baseTimeNanoseconds": 17', events=" " * (5 << 20))
    )
    with closing(File(str(path))) as file:
        assert _base_time_ns(file) == 17
