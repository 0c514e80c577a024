"""Nothing that a process or the host does may break or hold up sampling."""

import gc
import os
import pwd
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fake_host import samples, shares
from tests.support.waiting import wait_for
from warpwatch.collectors.owners import background, registry
from warpwatch.collectors.owners.attribution import Attribution
from warpwatch.collectors.owners.schedulers.table import locate
from warpwatch.core.settings import Settings


def test_a_reused_pid_is_read_again_and_a_vanished_one_is_unattributed(fake_host, attribution_for):
    attribution, running = attribution_for(), samples({"GPU-0": [100]})
    for job, start in ((7, 1000), (8, 9000)):
        fake_host.slurm_job(100, job, start=start)
        assert shares(attribution.holders(running)) == {"GPU-0": {str(job): 1}}
    fake_host.end(100)
    assert attribution.holders(running) == {}  # the sample in which it ended
    assert attribution.health()[0].state == "ok"
    assert shares(attribution.holders(running), "workflow") == {"GPU-0": {"(unattributed)": 1}}
    assert attribution.identify(100) is None
    assert attribution.health()[0].state == "warning"


@pytest.mark.parametrize(
    ("environ", "workflow"),
    [
        (b"A=\xff\0WARPWATCH_WORKFLOW=caf\xe9=1\0", "caf\ufffd=1"),
        (b"\0\0", None),
        (b"=\0junk", None),
        (None, None),
    ],
)
def test_odd_environments_still_give_the_job(environ, workflow, fake_host, attribution_for):
    fake_host.slurm_job(100, 7, argv=["a) S (b", "x"])
    path = fake_host.path("/proc/100/environ")
    path.write_bytes(environ) if environ else path.unlink()
    owner = attribution_for().identify(100).owner
    assert (owner.job, owner.workflow) == ("7", workflow or "user1/a) S (b")


def test_a_job_changes_only_if_its_process_is_moved(fake_host, attribution_for, monkeypatch):
    monkeypatch.setattr(registry, "RECHECK_AFTER", 0.0)
    attribution = attribution_for()
    fake_host.spawn(100, parent=fake_host.spawn(99))
    before = attribution.identify(100).owner
    fake_host.end(99)
    assert attribution.identify(100).owner == before
    fake_host.slurm_job(100, 7)
    assert attribution.identify(100).owner.job == "7"


def test_a_stuck_process_holds_up_nobody(fake_host, attribution_for, monkeypatch):
    monkeypatch.setattr("warpwatch.collectors.owners.attribution.PATIENCE", 0.05)
    monkeypatch.setattr("warpwatch.collectors.owners.attribution.STUCK_AFTER", 0.0)
    attribution = attribution_for()
    running = samples({"GPU-0": [fake_host.slurm_job(100, 7)], "GPU-1": [fake_host.slurm_job(101, 8)]})
    environ = fake_host.path("/proc/100/environ")
    content = environ.read_bytes()
    environ.unlink()
    os.mkfifo(environ)

    def workflows():
        return [holder.owner.workflow for [holder] in attribution.holders(running).values()]

    wait_for(lambda: workflows() == ["user1/python", "segment"])
    assert "process 100" in attribution.health()[0].detail
    environ.write_bytes(content)
    wait_for(lambda: workflows() == ["segment", "segment"])


def test_a_slow_user_directory_costs_only_the_users_name(monkeypatch):
    answering, entry = threading.Event(), pwd.struct_passwd(("user1", "x", 1, 1, "", "/", ""))
    monkeypatch.setattr(pwd, "getpwuid", lambda _: answering.wait() and entry)
    attribution = Attribution(Settings())
    assert attribution.identify(os.getpid()).owner.user == str(os.getuid())
    answering.set()
    wait_for(lambda: attribution.identify(os.getpid()).owner.user == "user1")


def test_a_real_process_is_read_again_after_exec_but_not_while_it_exits():
    wait = "import os, sys; print(flush=True); sys.stdin.readline()"
    again = f"os.execle(sys.executable, sys.executable, '-Ic', {wait!r}, {{'WARPWATCH_WORKFLOW': 'b'}})"
    attribution, pipe = Attribution(Settings()), subprocess.PIPE
    command = [sys.executable, "-Ic", f"{wait}; {again}"]
    with subprocess.Popen(
        command, env={"WARPWATCH_WORKFLOW": "a"}, stdin=pipe, stdout=pipe, bufsize=0
    ) as child:
        for workflow in "ab":
            child.stdout.readline()
            wait_for(lambda name=workflow: attribution.identify(child.pid).owner.workflow == name)
            child.stdin.write(b"\n")
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert attribution.identify(child.pid).owner.workflow == "b"
    assert attribution.identify(child.pid) is None


def test_a_fault_leaves_time_unattributed_and_heals(fake_host, attribution_for, monkeypatch):
    attribution, running = attribution_for(), samples({"GPU-0": [fake_host.slurm_job(100, 7)]})
    with monkeypatch.context() as broken:
        broken.setattr("warpwatch.collectors.owners.attribution.split", lambda *_: 1 / 0)
        assert shares(attribution.holders(running), "workflow") == {"GPU-0": {"(unattributed)": 1}}
        assert attribution.health()[0].state == "failed"
    assert shares(attribution.holders(running)) == {"GPU-0": {"7": 1}}


def test_identify_is_safe_beside_sampling(fake_host, attribution_for):
    attribution = attribution_for()
    pids = [fake_host.slurm_job(pid, pid // 4, environ={"SLURM_JOB_GPUS": 0}) for pid in range(100, 160)]
    with ThreadPoolExecutor(4) as pool:
        identities = pool.map(attribution.identify, pids)
        for _ in range(20):
            attribution.holders(samples())
            assert attribution.health()[0].state == "ok"
        assert [identity.owner.job for identity in identities] == [str(pid // 4) for pid in pids]


def test_a_steady_host_costs_two_reads_a_job(fake_host, attribution_for, monkeypatch):
    for pid in range(1000, 1600):
        fake_host.path(f"/proc/{pid}").mkdir()
    running = samples(
        {f"GPU-{n}": [fake_host.slurm_job(100 + n, n, environ={"SLURM_JOB_GPUS": n})] for n in range(8)}
    )
    attribution, opened, real_open = attribution_for(), [], os.open
    for _ in range(5):
        attribution.holders(running)
    monkeypatch.setattr(os, "open", lambda path, *rest: opened.append(path) or real_open(path, *rest))
    for _ in range(10):
        assert len(attribution.holders(running)) == 8
    monkeypatch.undo()
    assert len(opened) <= 10 * 8 * 2


def test_memory_is_flat_over_short_jobs(fake_host, attribution_for, monkeypatch):
    monkeypatch.setattr(background, "MAX_RESULTS", 16)
    attribution = attribution_for()

    def blocks_after(pids):
        for pid in pids:
            fake_host.slurm_job(pid, pid, environ={"SLURM_JOB_GPUS": 1}) if pid % 2 else fake_host.spawn(pid)
            assert attribution.holders(samples({"GPU-0": [pid]}))["GPU-0"][0].owner.user == "user1"
            fake_host.end(pid)
        locate.cache_clear()
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(range(100, 160))
    assert blocks_after(range(160, 460)) - before < 300
