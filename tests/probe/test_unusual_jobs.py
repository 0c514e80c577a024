"""Jobs that do unusual things to their process, which must behave the same with the probe as without.

Each calls `carry_on(work)` at its most delicate. Meanwhile a daemon starts, and traces it if the table says so.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

import pytest

from tests.support.tracing import Bench, names
from tests.support.waiting import wait_for
from warpwatch.daemon.tracing.failure import CaptureFailed
from warpwatch.daemon.tracing.publish import publish_probe

HELPERS = """
import os, posix, sys
from time import sleep as nap

def carry_on(work=lambda: None):
    posix.symlink(str(posix.getpid()), "pid")
    while not posix.access("finish", 0):
        work()
        sys.modules["torch"].ones(2).sum()
        nap(0.002)

def descriptors():
    return [number for number in range(1024) if posix.access(f"/proc/self/fd/{number}", 0)]

def signals():
    with open("/proc/thread-self/status") as status:
        masks = [line.split() for line in status if line.startswith(("SigBlk", "SigIgn", "SigCgt"))]
    return [(name, int(mask, 16) & ~(3 << 31)) for name, mask in masks]  # glibc keeps two for its threads
"""
GREEN = """
import signal, subprocess, time
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
carry_on(lambda: time.sleep(0.001))
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(0.05)
child = subprocess.Popen(["sleep", "20"])
child.terminate()
print(child.wait(), signals())
"""
GEVENT = "import gevent.monkey; gevent.monkey.patch_all()\n"
EVENTLET = "import warnings; warnings.simplefilter('ignore'); import eventlet; eventlet.monkey_patch()\n"
CLOSING = """
import torch
def reopen():
    os.closerange(3, 1024)
    with open("a", "w") as a, open("b", "w") as b:
        assert (a.fileno(), b.fileno()) == (3, 4)
        for line in range(40):
            print(line, file=a, flush=True), print(line, file=b, flush=True)
    assert os.path.getsize("a") == os.path.getsize("b") == 110
carry_on(reopen)
"""
TAKING_OVER = """
import torch
log, taken, writes = os.open("log", os.O_CREAT | os.O_WRONLY | os.O_APPEND), set(), 0
def take_over():
    global writes
    if torch.autograd.profiler._is_profiler_enabled:
        taken.update(os.dup2(log, number) for number in descriptors() if number > log)
    writes += sum(os.write(number, b"x") for number in taken)
taken.update(os.dup2(log, number) for number in range(log + 1, 10))
carry_on(take_over)
nap(0.3), take_over()
print(os.path.getsize("log") == writes)
"""
MOCKS = """
import contextlib, torch
from unittest import mock
targets = '''time.sleep time.time time.monotonic time.time_ns socket.socket builtins.open json.dumps json.loads
    os.stat os.access os.listdir os.getpid os.open os.close _thread.get_ident threading.Thread'''.split()
with contextlib.ExitStack() as stack:
    mocks = {name: stack.enter_context(mock.patch(name)) for name in targets}
    carry_on()
    calls = {name: each.call_count for name, each in mocks.items() if each.called}
print(calls)
"""
FROZEN_CLOCK = """
import freezegun, time, torch
with freezegun.freeze_time("2020-01-01", auto_tick_seconds=1):
    carry_on()
    print(time.time())
"""
INVENTORY = """
import gc, signal, socket, threading, torch
socket.setdefaulttimeout(0)
def take():
    held = descriptors(), signals(), len(threading.enumerate()), signal.set_wakeup_fd(-1), gc.isenabled()
    return *held, os.popen("env | grep -v -e PWD -e PYTHONPATH | sort | cksum").read(), sys.getswitchinterval()
print(take())
carry_on()
nap(0.3)
print(take())
"""
WAITING_FOR_SIGNALS = """
import signal, torch
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
carry_on(lambda: (os.kill(os.getpid(), signal.SIGUSR1), signal.sigwait([signal.SIGUSR1])))
"""
CHILDREN = """
import multiprocessing, torch
def child():
    print(len(descriptors()), signals(), flush=True)
carry_on()
nap(0.3)
if not os.fork():
    child(), print(len(os.listdir("/proc/self/task"))), sys.exit(4)
print(os.wait()[1], flush=True)
(worker := multiprocessing.Process(target=child)).start(), worker.join()
threads = lambda _: len(os.listdir("/proc/self/task"))
print(list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=threads)), flush=True)
os.execv("/bin/sh", ["sh", "-c", "grep SigBlk /proc/self/status; ls /proc/self/fd; exit 3"])
"""
PYTEST = """
import pytest
with open("test_it.py", "w") as file:
    file.write('''
from helpers import carry_on
def test_it(capfd, recwarn, monkeypatch):
    import torch
    monkeypatch.setattr("time.sleep", lambda _: print("slept"))
    carry_on()
    assert capfd.readouterr() == ("", "") and not recwarn.list
''')
sys.exit(pytest.main(["-qq", "-Werror", "--disable-plugin-autoload", "-c/dev/null", "--rootdir=.", "test_it.py"]))
"""
JUPYTER = """
from jupyter_client.manager import KernelManager
manager = KernelManager(transport="ipc", ip="kernel", connection_file="kernel.json")
manager.start_kernel()
client = manager.client()
client.start_channels()
client.wait_for_ready(60)
def run(code, hook=None):
    reply = client.execute_interactive(code, output_hook=hook, timeout=120)["content"]
    print(reply["status"], reply.get("ename"))
try:
    run("import torch, helpers; helpers.carry_on(); print(helpers.signals())")
    run("print(flush=True); helpers.nap(100)", lambda m: m["msg_type"] == "stream" and manager.interrupt_kernel())
finally:
    manager.shutdown_kernel()
"""


class Case(NamedTuple):
    code: str
    traces: bool | None = True  # None if the job may spoil its trace, and False to ask for none
    exit_code: int = 0


JOBS = {
    "gevent": Case(GEVENT + "import torch" + GREEN),
    "gevent after torch": Case("import torch\n" + GEVENT + GREEN),
    "gevent before the probe": Case(
        GEVENT + "import torch; 'PYTHONPATH' in os.environ and load_probe()" + GREEN
    ),
    "eventlet": Case(EVENTLET + "import torch" + GREEN),
    "eventlet before the probe": Case(
        EVENTLET + "import torch; 'PYTHONPATH' in os.environ and load_probe()" + GREEN
    ),
    "closes descriptors": Case(CLOSING, traces=None),
    "takes descriptors over": Case(TAKING_OVER, traces=None),
    "mocks": Case(MOCKS, traces=False),
    "frozen clock": Case(FROZEN_CLOCK, traces=False),
    "takes an inventory": Case(INVENTORY),
    "waits for signals": Case(WAITING_FOR_SIGNALS),
    "forks and execs": Case(CHILDREN, traces=False, exit_code=3),
    "pytest": Case(PYTEST),
    "Jupyter kernel": Case(JUPYTER),
}


def start(stack, folder, code, **env):
    folder.mkdir()
    (folder / "helpers.py").write_text(HELPERS + "def load_probe(): import warpwatch.probe.auto")
    (folder / "job.py").write_text("from helpers import *\n" + code)
    left_out = ("PYTHONPATH", "PYTEST_ADDOPTS")
    env = {name: value for name, value in os.environ.items() if name not in left_out} | env
    env |= {"OMP_NUM_THREADS": "1", "IPYTHONDIR": "ipython"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    job = stack.enter_context(subprocess.Popen([sys.executable, "job.py"], cwd=folder, env=env, **pipes))
    stack.callback(job.kill)
    stack.callback((folder / "finish").touch)
    return job


@pytest.mark.parametrize("name", JOBS)
def test_a_job_behaves_as_without_the_probe(name, home, tmp_path):
    case, plain, probed = JOBS[name], tmp_path / "plain", tmp_path / "probed"
    (run := home / "run").mkdir(parents=True)
    publish_probe(run / "probe.sock")
    path = str(tmp_path if "load_probe" in case.code else run)
    with ExitStack() as stack:
        jobs = [start(stack, plain, case.code), start(stack, probed, case.code, PYTHONPATH=path)]
        (plain / "finish").touch()
        wait_for(lambda: (probed / "pid").is_symlink() or jobs[1].poll() is not None, timeout=120)
        assert jobs[1].poll() is None, jobs[1].stderr.read().decode()
        pid = int(os.readlink(probed / "pid"))
        bench = stack.enter_context(closing(Bench(run / "probe.sock")))
        assert bench.probes.wait_for(pid, 60)
        if case.traces:
            assert "aten::sum" in names(bench.trace(pid, duration_ms=300)[1])
        elif case.traces is None:
            with suppress(CaptureFailed):
                bench.trace(pid, duration_ms=300)
        (probed / "finish").touch()
        without, with_probe = ((*job.communicate(timeout=120), job.returncode) for job in jobs)
    assert with_probe == without
    assert without[2] == case.exit_code, without[1].decode()
