"""The real child process and its supervision, around a simulated sampler."""

import os
import shutil
import subprocess
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.nvml import UNKNOWN
from tests.support.waiting import wait_for
from warpwatch.collectors.gpu.cupti import pm_child, pm_process, source
from warpwatch.collectors.gpu.cupti.access import ProgramFinder, may_profile
from warpwatch.collectors.gpu.cupti.pm_child import GpuSampling
from warpwatch.collectors.gpu.cupti.pm_messages import SamplerSetup


@pytest.fixture
def start(nvml, pm, gpu_monitor, tmp_path, monkeypatch):
    """Two busy A100s. The host's other processes stay out of sight."""
    monkeypatch.setattr(source, "RETRY_S", 0.3)
    (tmp_path / "proc").mkdir()
    nvml.count = 2
    for gpu in nvml:
        gpu.set(gpm=False, capability=(8, 0), gpu_util=1)
        pm.set(gpu.uuid, sm_active=0.5, warps=8)
    return lambda **settings: gpu_monitor(host_root=tmp_path, interval=0.1, **settings)


def until(monitor, *causes):
    """The first samples with these causes."""
    return wait_for(lambda: (got := monitor.tick()) and tuple(s.cause for s in got) == causes and got, step=0)


def child_pid(monitor):
    return monitor._cupti.pids[0]


def test_auto_picks_cupti_only_where_gpm_is_missing(nvml, pm, start):
    nvml[1].set(gpm=True, sm_active=0.9)
    nvml[0].set(capability=(8, 6))
    monitor = start()
    old, new = until(monitor, "", "")
    assert (old.source, new.source) == ("cupti", "gpm")
    reading = old.reading
    measured = (
        reading.sm_active,
        reading.sm_occupancy,
        reading.ipc,
        reading.tensor_active,
        reading.dram_active,
    )
    assert measured == pytest.approx((0.5, 8 / 48, 1.5, 0.3, 0.4))
    nvml[0].set(pids=[child_pid(monitor), 77])
    assert [process.pid for process in monitor.tick()[0].processes] == [77]
    monitor.close()
    wait_for(lambda: pm.events(nvml[0].uuid) == ["open", "close"])
    assert pm.events(nvml[1].uuid) == []


def test_gpm_that_keeps_failing_gives_way_and_comes_back(nvml, start):
    nvml[0].set(gpm=True, sm_active=0.9).fail(UNKNOWN, only="GpmSampleGet")
    monitor = start()
    assert until(monitor, "", "")[0].source == "cupti"
    nvml[0].recover()
    wait_for(lambda: monitor.tick()[0].source == "gpm")


def test_without_the_extra_the_health_says_so(start, monkeypatch):
    monkeypatch.setattr(pm_process, "installed", lambda: False)
    monitor = start()
    assert [(s.source, s.cause, s.reading.gpu_util) for s in monitor.tick()] == [
        ("nvml", "unsupported", 1)
    ] * 2
    assert "`cupti` extra" in monitor.state("counters").detail
    with monitor.fast_samples([monitor.first[0].gpu.uuid], 0.001) as series:
        pass
    assert series == {}


def test_busy_counters_degrade_back_off_and_return(nvml, pm, start):
    pm.set(nvml[0].uuid, refuse="counters_busy")
    monitor = start()
    busy, _ = until(monitor, "counters_busy", "")
    assert (busy.source, busy.reading.sm_active, busy.reading.gpu_util) == ("nvml", None, 1)
    assert "simulated refusal" in monitor.state("counters").detail
    started, tries = time.monotonic(), len(pm.events(nvml[0].uuid))
    for _ in range(10):
        monitor.tick()
    assert len(pm.events(nvml[0].uuid)) - tries <= 1 + (time.monotonic() - started) / 0.5
    pm.set(nvml[0].uuid, sm_active=0.5, warps=8)
    until(monitor, "", "")


def test_a_trace_can_have_one_gpu_left_alone(nvml, pm, start):
    monitor = start()
    until(monitor, "", "")
    with monitor.without_sampling([nvml[0].uuid]):
        until(monitor, "counters_busy", "")
        wait_for(lambda: pm.events(nvml[0].uuid) == ["open", "close"])
    until(monitor, "", "")


def test_it_lets_go_while_a_profiler_runs(nvml, pm, start, tmp_path):
    monitor = start()
    until(monitor, "", "")
    with subprocess.Popen([shutil.copy("/bin/cat", tmp_path / "ncu")], stdin=subprocess.PIPE) as profiler:
        (tmp_path / f"proc/{profiler.pid}").symlink_to(f"/proc/{profiler.pid}")
        until(monitor, "counters_busy", "counters_busy")
        wait_for(lambda: pm.events(nvml[0].uuid) == ["open", "close"])
        assert f"ncu (pid {profiler.pid})" in monitor.state("counters").detail
    until(monitor, "", "")


def test_a_profiler_is_found_after_a_late_exec_and_not_as_a_zombie(tmp_path):
    (tmp_path / "7").mkdir()
    programs = ProgramFinder(tmp_path)
    for stat, found in [
        ("(bash) S", {}),
        ("(nsys) R", {7: "nsys"}),
        ("(nsys) S", {7: "nsys"}),
        ("(nsys) Z", {}),
    ]:
        (tmp_path / "7/stat").write_text(f"7 {stat} 1 7")
        assert programs.running() == found


@pytest.mark.parametrize(
    ("source", "exclusive", "expected"),
    [("auto", False, {"open"}), ("cupti", True, {"open"}), ("cupti", False, {"open", "context"})],
)
def test_a_context_only_when_asked_for_and_never_on_an_exclusive_gpu(
    nvml, pm, start, source, exclusive, expected
):
    nvml[0].set(exclusive=exclusive)
    pm.set(nvml[0].uuid, needs_context=True, sm_active=0.5)
    monitor = start(source=source)
    until(monitor, "" if "context" in expected else "gpu_error", "")
    assert set(pm.events(nvml[0].uuid)) == expected
    if "context" in expected:
        nvml[0].set(exclusive=True)
        until(monitor, "gpu_error", "")
        assert pm.events(nvml[0].uuid)[:4] == ["open", "context", "close", "open"]


def test_counters_that_need_a_context_to_see_a_job_get_one_when_asked_for(nvml, pm, start):
    pm.set(nvml[0].uuid, blind_alone=True, sm_active=0.5)
    assert until(start(source="cupti"), "", "")[0].reading.sm_active == pytest.approx(0.5)
    assert pm.events(nvml[0].uuid) == ["open", "close", "context"]


def test_sampling_that_holds_the_clock_down_is_given_up(nvml, pm, start):
    """The second GPU is slow by its operator's choice."""
    nvml[1].set(sm_clock_mhz=1275)
    monitor = start()

    def given_up():
        nvml[0].set(sm_clock_mhz=1275 if monitor._cupti._standing.get(nvml[0].uuid) else 1980)
        return [sample.cause for sample in monitor.tick()] == ["unsupported", ""]

    wait_for(given_up, step=0)
    assert "slows this GPU from 1980 to 1275 MHz" in monitor.state("counters").detail
    wait_for(lambda: monitor.tick() and pm.events(nvml[1].uuid) == ["open", "close", "open"])
    with monitor.fast_samples([nvml[0].uuid], 0.001):
        for _ in range(12):
            monitor.tick()
    assert [pm.events(gpu.uuid) for gpu in nvml] == [["open", "close"], ["open", "close", "open"]]


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_one_gpu_that_stops_the_child_is_left_out_of_the_next(nvml, pm, start, monkeypatch, fault):
    monkeypatch.setattr(source, "RETRY_S", 600)
    monitor = start()
    until(monitor, "", "")
    monkeypatch.setattr(pm_process, "HUNG_S", 3)
    first = child_pid(monitor)
    pm.set(nvml[0].uuid, **{fault: True})
    bad, good = until(monitor, "gpu_error", "")
    assert (bad.reading.sm_active, good.reading.sm_active) == (None, pytest.approx(0.5))
    wait_for(lambda: monitor.tick() and not os.path.exists(f"/proc/{first}"))


def test_an_overflow_or_counters_stuck_at_zero_rebuild_the_sampler(nvml, pm, start):
    monitor = start()
    until(monitor, "", "")
    pm.set(nvml[0].uuid, overflow=True, sm_active=0.5)
    pm.set(nvml[1].uuid, sm_active=0)
    until(monitor, "", "suspect")
    for gpu in nvml:
        wait_for(lambda gpu=gpu: monitor.tick() and pm.events(gpu.uuid) == ["open", "close", "open"])


def test_a_sampler_that_records_nothing_stops_being_called_starting(nvml, pm, start, monkeypatch):
    pm.set(nvml[0].uuid, silent=True)
    monitor = start()
    until(monitor, "starting", "")
    monkeypatch.setattr(pm_process, "HUNG_S", 1)
    until(monitor, "gpu_error", "")


def test_pause_stops_the_samplers(nvml, pm, start):
    monitor = start()
    until(monitor, "", "")
    monitor.pause(600, [nvml[0].uuid])
    until(monitor, "paused", "")
    assert [pm.events(gpu.uuid) for gpu in nvml] == [["open", "close"], ["open"]]
    pid = child_pid(monitor)
    monitor.pause(600)
    wait_for(lambda: not os.path.exists(f"/proc/{pid}"))
    assert pm.events(nvml[1].uuid) == ["open", "close"]
    with monitor.fast_samples([nvml[1].uuid], 0.001) as series:
        until(monitor, "paused", "paused")
    assert series == {}
    monitor.pause(0)
    until(monitor, "", "")


@pytest.mark.parametrize("gpm", [True, False])
def test_fast_samples_cover_the_moment(nvml, pm, start, gpm):
    for gpu in nvml:
        gpu.set(gpm=gpm, sm_active=0.5)
    monitor = start()
    until(monitor, "", "")
    done = threading.Event()
    ticking = threading.Thread(target=lambda: wait_for(lambda: monitor.tick() and done.is_set()))
    ticking.start()
    with monitor.fast_samples([nvml[1].uuid, "GPU-unknown"], 0.001) as series:
        began = time.time_ns()
        time.sleep(0.3)
        ended = time.time_ns()
    done.set()
    ticking.join()
    assert list(series) == [nvml[1].uuid]
    times, efficiencies, warps = zip(*series[nvml[1].uuid], strict=True)
    assert times[0] <= began + 2e6 and times[-1] >= ended - 2e6
    assert times == tuple(range(times[0], times[-1] + 1, 1_000_000))
    assert (set(efficiencies), set(warps)) == ({0.5}, {8})
    assert until(monitor, "", "")[1].source == ("gpm" if gpm else "cupti")
    wait_for(lambda: monitor.tick() and bool(monitor._cupti.pids) != gpm)


class Recorded:
    metric_set = "core"

    def __init__(self, samples):
        self.read, self.close = lambda: samples, lambda: None


def fold(samples):
    first = (0, 10**18, [1, 1, 64])
    return GpuSampling(lambda *_: Recorded([first, *samples]), "GPU", SamplerSetup(max_warps=64)).answer()


@given(st.lists(st.tuples(st.integers(1, 10**8), st.floats(0, 1), st.floats(0, 1)), min_size=1))
def test_samples_are_weighed_by_time(parts):
    samples, at = [], 0
    for length, active, fill in parts:
        samples += [(at, at + length, [500, 500 * active, 500 * active * fill * 64])] * 2  # repeats happen
        at += length
    answer = fold(samples)
    assert answer.seconds == pytest.approx(at / 1e9)
    assert answer.values["sm_active"] == pytest.approx(sum(n * a for n, a, _ in parts) / at)
    assert answer.values["sm_occupancy"] == pytest.approx(sum(n * a * f for n, a, f in parts) / at)


def test_samples_still_count_after_the_clock_is_set_back():
    hour = 3600 * 10**9
    assert fold([(at, at + 10**7, [100, 50, 640]) for at in (2 * hour, hour)]).seconds == 0.02


@pytest.mark.parametrize(("context", "second"), [("never", False), ("if_needed", True)])
def test_a_silent_sampler_is_rebuilt(monkeypatch, context, second):
    opened = []
    stream = GpuSampling(
        lambda *asked: opened.append(asked[2]) or Recorded([]),
        "GPU",
        SamplerSetup(max_warps=64, context=context),
    )
    monkeypatch.setattr(pm_child, "SILENT_S", 0)
    stream.drain()
    assert opened == [False, second]


def test_one_impossible_sample_does_not_hide_in_the_mean():
    good, bad, no_cycles = (0, 10, [100, 50, 640]), (10, 20, [100, 140, 640]), (20, 30, [0, 0, 0])
    assert fold([good, bad, no_cycles]).values == {"sm_active": 0.5, "sm_occupancy": 0.1}
    assert fold([bad]).values["sm_active"] < 0


@pytest.mark.parametrize(
    ("admin_only", "capabilities", "uids", "allowed"),
    [(0, 0, 1, True), (1, 0, 2**32 - 1, False), (1, 1 << 38, 2**32 - 1, True), (1, 1 << 21, 65536, False)],
)
def test_profiling_permission(tmp_path, admin_only, capabilities, uids, allowed):
    for name, text in {
        "driver/nvidia/params": f"ModifyDeviceFiles: 1\nRmProfilingAdminOnly: {admin_only}\n",
        "self/status": f"Name:\tx\nCapEff:\t{capabilities:016x}\n",
        "self/uid_map": f"   0   0 {uids}\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert may_profile("580.95.05", tmp_path) == allowed
    assert may_profile("550.54.15", tmp_path) == (allowed and capabilities != 1 << 38)
