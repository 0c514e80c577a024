"""The daemon's loop goes on, and stays honest, when a part of it fails or it is held up."""

import os
import signal
import threading
import time
from contextlib import closing, contextmanager

import pytest

from tests.support.waiting import wait_for
from warpwatch.collectors.gpu.monitor import GpuMonitor
from warpwatch.collectors.load.job_load import JobLoads
from warpwatch.core.answers.usage import Hosts, Ranking
from warpwatch.core.settings import load_settings
from warpwatch.daemon import service
from warpwatch.daemon.cache_counters import CacheCounters
from warpwatch.daemon.gpu_sums import RunningSums
from warpwatch.daemon.sampler import Sampler
from warpwatch.daemon.service import Daemon
from warpwatch.daemon.spool import Spool
from warpwatch.daemon.tracing.service import Tracing


@pytest.fixture
def running(nvml, gpu_job, server):
    nvml[0].set(pids=[gpu_job(WARPWATCH_WORKFLOW="w").pid], gpu_util=0.5, sm_active=0.3, sm_occupancy=0.1)

    @contextmanager
    def run():
        stop = threading.Event()
        daemon = Daemon(load_settings(interval="100ms", flush="100ms"), server, spread=0)
        thread = threading.Thread(target=daemon.run, args=[stop])
        thread.start()
        try:
            wait_for(lambda: ranking(server).rows)
            yield
        finally:
            stop.set()
            thread.join()

    return run


def ranking(client):
    return client.get("/workflows", Ranking, {"all": True})


def fail(*_):
    raise RuntimeError("a bug")


def test_faults_in_every_part_are_shown_and_the_job_is_still_charged(running, server, monkeypatch, caplog):
    parts = {GpuMonitor: ["sample"], JobLoads: ["sample", "health"], Tracing: ["observe"]}
    with running():
        with monkeypatch.context() as patch:
            for part, methods in (parts | {CacheCounters: ["take"], RunningSums: ["observe"]}).items():
                for method in methods:
                    patch.setattr(part, method, fail)
            wait_for(lambda: "gpu_error" in [entry.cause for entry in ranking(server).unjudged])
            wait_for(lambda: server.get("/hosts", Hosts).rows[0].state == "failed")
        wait_for(lambda: server.get("/hosts", Hosts).rows[0].state != "failed")
    answer = ranking(server)
    assert (answer.held_gpu_hours, answer.rows[0].sm_efficiency) == pytest.approx(
        (answer.gpu_hours, 0.3), rel=1e-4
    )
    assert caplog.text.count("reading the GPUs failed") == 1


def test_a_stuck_disk_does_not_hold_up_sampling(running, server, monkeypatch):
    freed, put, tick, ticks = threading.Event(), Spool.put, Sampler.tick, []
    with running():
        monkeypatch.setattr(Spool, "put", lambda *given, **named: freed.wait() and put(*given, **named))
        monkeypatch.setattr(Sampler, "tick", lambda *given: ticks.append(tick(*given)) or ticks[-1])
        try:
            wait_for(lambda: len(ticks) > 5)
        finally:
            freed.set()
    assert ranking(server).gpu_hours * 3.6e9 > sum(one.shares[0].gpu_us for one in ticks)


def test_a_stall_is_unmeasured_and_goes_only_to_those_who_held_throughout(nvml, gpu_job):
    nvml.count = 2
    for gpu, name in zip(nvml, ["stays", "leaves"], strict=True):
        gpu.set(pids=[gpu_job(WARPWATCH_WORKFLOW=name).pid], gpu_util=0.5, sm_active=0.3)
    with closing(Sampler(load_settings())) as sampler:
        wait_for(lambda: [s.charge.owner.workflow for s in sampler.tick().shares] == ["stays", "leaves"])
        nvml[1].set(pids=[gpu_job(WARPWATCH_WORKFLOW="new").pid])
        time.sleep(0.2)
        tick = sampler.tick(longest_s=0.1)
    assert [(s.charge.owner.workflow, s.charge.cause, set(s.values), s.gpu_us) for s in tick.shares] == [
        (name, "paused", {None}, tick.end_us - tick.start_us) for name in ("stays", "")
    ]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give files away")
def test_a_hangup_flushes_and_root_leaves_nothing_of_its_own_in_a_users_home(nvml, start, home, tmp_path):
    home.mkdir()
    os.chown(home, 1, 1)
    (tmp_path / "roots").touch()
    (home / "link").symlink_to(tmp_path / "roots")
    (home / "hard").hardlink_to(tmp_path / "roots")
    up = start("up", "--port", 0, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    up.wait_for_line("sampling 1 GPU")
    up.send_signal(signal.SIGHUP)
    assert up.wait(60) == 0
    assert {path.name for path in home.rglob("*") if not path.stat().st_uid} == {"link", "hard"}


def test_a_long_flush_still_spools_each_minute(nvml, server, home, monkeypatch):
    monkeypatch.setattr(service, "MINUTE_US", 100_000)
    stop = threading.Event()
    thread = threading.Thread(
        target=Daemon(load_settings(interval="100ms", flush="1h"), server).run, args=[stop]
    )
    thread.start()
    try:
        wait_for(lambda: len(os.listdir(home / "spool/waiting")) > 3)
    finally:
        stop.set()
        thread.join()
