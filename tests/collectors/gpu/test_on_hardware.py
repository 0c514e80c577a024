"""On a real GPU that nobody else uses, one test at a time: `pytest -m gpu`."""

import csv
import json
import os
import statistics
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.cupti import real_python
from tests.support.waiting import wait_for
from warpwatch.diagnostics.calibration import cases, launcher

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not real_python(), reason="needs the `cupti` extra")]


@pytest.fixture
def uuid(warpwatch, tmp_path):
    warpwatch("record", tmp_path / "gpus.csv", "--duration", "1s", "--source", "nvml")
    return next(csv.DictReader((tmp_path / "gpus.csv").read_text().splitlines()))["gpu"]


@pytest.fixture
def kernels(uuid, monkeypatch):
    monkeypatch.setattr(launcher, "COMMAND", [real_python(), *launcher.COMMAND[1:]])
    with closing(launcher.Launcher(uuid)) as started:
        yield started


def test_doctor_finds_a_source(warpwatch):
    checks = {
        check["name"]: check
        for check in json.loads(warpwatch("doctor", "--json", check=False).stdout)["checks"]
    }
    assert (checks["driver"]["state"], checks["GPU 0"]["state"]) == ("ok", "ok"), checks


def test_a_one_thread_job_is_ranked_though_its_gpu_reads_busy(kernels, start, warpwatch):
    kernels.hold(cases.cases(kernels.geometry)[1])
    start("up", "--port", 0, "--flush", "1s").wait_for_line("Serving on ")

    def measured():
        rows = json.loads(warpwatch("top", "--json").stdout)["rows"]
        return next((row for row in rows if row["name"] == "warpwatch selftest" and row["warp_fill"]), None)

    row = wait_for(measured, timeout=30, step=1)
    assert row["gpu_util"] > 0.9
    assert row["sm_efficiency"] == pytest.approx(1 / kernels.geometry.sm_count, rel=0.5)


def test_pause_closes_every_device_file(start, warpwatch):
    def devices():
        links = [os.path.realpath(link) for link in Path(f"/proc/{up.pid}/fd").iterdir()]
        return [link for link in links if link.startswith("/dev/nvidia")]

    up = start("up", "--port", 0)
    up.wait_for_line("sampling ")
    assert devices()
    warpwatch("pause", "1m")
    assert not devices()
    warpwatch("pause", "0")
    wait_for(devices, timeout=20)


def test_a_trace_gets_a_sample_each_millisecond_on_the_wall_clock(kernels, uuid):
    kernels.hold(cases.half(kernels.geometry))
    program = """if True:
        import json, sys, time
        from warpwatch.collectors.gpu.monitor import GpuMonitor, Settings
        monitor = GpuMonitor(Settings())
        monitor.sample()
        with monitor.fast_samples(sys.argv[1:], 0.001) as series:
            began = time.time_ns()
            time.sleep(0.5)
        monitor.close()
        print(json.dumps([point for point in series.get(sys.argv[1], []) if 0 <= point[0] - began < 5e8]))
    """
    points = json.loads(subprocess.check_output([real_python(), "-c", program, uuid]))
    assert len(points) > 400
    assert statistics.fmean(efficiency for _, efficiency, _ in points) == pytest.approx(0.5, abs=0.02)
    assert statistics.fmean(warps for _, _, warps in points) == pytest.approx(8, abs=1)


def test_sampling_in_another_process_does_not_silence_a_trace(kernels, uuid):
    program = """if True:
        import sys
        from warpwatch.collectors.gpu.monitor import GpuMonitor, Settings
        monitor = GpuMonitor(Settings())
        monitor.sample()
        with monitor.fast_samples(sys.argv[1:], 0.001) as series:
            print(flush=True)
            sys.stdin.read()
        monitor.close()
        print(len(series))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([real_python(), "-c", program, uuid], **pipes) as sampler:
        sampler.stdout.readline()
        recorded = kernels.trace(100)
        sampled_gpus = int(sampler.communicate()[0])
    assert (recorded, sampled_gpus) == (100, 1)
