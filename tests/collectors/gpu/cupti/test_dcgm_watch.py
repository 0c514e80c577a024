"""dcgm-exporter exits if the counters are taken when it starts, so they stay free wherever it may start."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.support.waiting import wait_for
from warpwatch.collectors.gpu.cupti import dcgm_watch


@pytest.fixture
def start(nvml, pm, gpu_monitor, tmp_path, home, monkeypatch):
    """One busy A100."""
    monkeypatch.setattr(dcgm_watch, "RECHECK_S", 0)
    (tmp_path / "proc").mkdir()
    home.mkdir()
    nvml[0].set(gpm=False, capability=(8, 0), gpu_util=1)
    pm.set(nvml[0].uuid, sm_active=0.5, warps=8)
    return lambda **settings: gpu_monitor(**{"host_root": tmp_path, "home": home, "interval": 0.1} | settings)


@contextmanager
def running(name, root):
    with subprocess.Popen([shutil.copy("/bin/cat", root / name)], stdin=subprocess.PIPE) as program:
        (root / f"proc/{program.pid}").symlink_to(f"/proc/{program.pid}")
        yield


def leaves_the_counters(monitor):
    """Through ticks and a trace."""
    with monitor.fast_samples([monitor.first[0].gpu.uuid], 0.001) as series:
        causes = {monitor.tick()[0].cause for _ in range(2)}
    return causes == {"counters_busy"} and not series


@pytest.mark.parametrize("name", ["dcgm-exporter", "nv-hostengine", "dcgm-exporter-entrypoint.sh"])
def test_they_stay_free_while_it_runs_between_its_runs_and_after_a_reboot(nvml, pm, start, tmp_path, name):
    with running(name, tmp_path):
        monitor = start()
        assert leaves_the_counters(monitor)
        assert "warpwatch doctor" in monitor.state("counters").detail
    assert leaves_the_counters(monitor)
    assert leaves_the_counters(start())
    assert pm.events(nvml[0].uuid) == []


def test_they_are_given_up_for_good_when_it_first_starts(nvml, pm, start, tmp_path, monkeypatch):
    monkeypatch.setattr(dcgm_watch, "RECHECK_S", 600)
    monitor = start()
    wait_for(lambda: not monitor.tick()[0].cause)
    with running("dcgm-exporter", tmp_path):
        monitor.tick()
    assert leaves_the_counters(monitor)
    wait_for(lambda: pm.events(nvml[0].uuid) == ["open", "close"])


@pytest.mark.parametrize(
    "sign",
    [
        "etc/systemd/system/multi-user.target.wants/nvidia-dcgm-exporter.service",
        "var/log/pods/gpu-operator_nvidia-dcgm-exporter-x7k2p_0b9e2f1c",
    ],
)
def test_they_stay_free_before_its_first_start(nvml, pm, start, tmp_path, sign):
    (tmp_path / sign).mkdir(parents=True)
    assert leaves_the_counters(start())
    assert pm.events(nvml[0].uuid) == []


def test_it_is_remembered_without_a_home(start, tmp_path):
    with running("dcgm-exporter", tmp_path):
        monitor = start(home=tmp_path / "missing")
    assert leaves_the_counters(monitor)


def test_it_is_forgotten_after_a_week_and_on_other_hosts(start, tmp_path, home):
    with running("dcgm-exporter", tmp_path):
        monitor = start()
    other = start(host="other")
    wait_for(lambda: not other.tick()[0].cause)
    [mark] = home.iterdir()
    os.utime(mark, (0, time.time() - 8 * 86400))
    wait_for(lambda: not monitor.tick()[0].cause)


def test_choosing_cupti_takes_them_anyway(start, tmp_path):
    with running("nv-hostengine", tmp_path):
        monitor = start(source="cupti")
        wait_for(lambda: not monitor.tick()[0].cause)
