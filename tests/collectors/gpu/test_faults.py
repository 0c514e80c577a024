"""GPUs and drivers that hang, vanish or lie, as users of other monitors have reported."""

import logging
import math
import os
import subprocess
import sys
import threading
import time

import pytest

from tests.support.nvml import LOST, NO_DRIVER, NO_PERMISSION, UNKNOWN, VERSION_MISMATCH
from tests.support.waiting import wait_for
from warpwatch.collectors.gpu.counters import FAULT_TICKS
from warpwatch.core.records import Reading

WORKING = {"gpu_util": 1, "sm_active": 0.5, "sm_occupancy": 0.25}


@pytest.fixture
def monitor(nvml, gpu_monitor):
    nvml.count = 3
    for gpu in nvml:
        gpu.set(**WORKING)
    return gpu_monitor(source="gpm")


def activity(monitor):
    return [sample.reading.sm_active for sample in monitor.tick()]


@pytest.mark.parametrize("value", [140737488355328, math.nan, math.inf, -0.5, 1.29, 0.7])
def test_an_impossible_occupancy_is_unknown_and_counted(nvml, monitor, value):
    nvml[1].set(sm_occupancy=value)
    good, bad, _ = monitor.tick()
    assert (bad.reading.sm_occupancy, bad.reading.sm_active, bad.cause) == (None, None, "suspect")
    assert (bad.reading.gpu_util, good.reading.sm_occupancy) == (1, 0.25)
    assert "GPU 1: impossible values dropped (1 of sm_occupancy)" in monitor.state("sensors").detail


@pytest.mark.parametrize("percent", [5000, 2**32 - 1])
def test_impossible_utilisation_is_dropped(nvml, monitor, percent):
    nvml[0].set(utilization=percent, graphics=None)
    reading = monitor.tick()[0].reading
    assert (reading.gpu_util, reading.sm_active) == (None, 0.5)
    assert "1 of gpu_util" in monitor.state("sensors").detail


def test_a_mig_instance_above_its_peak_is_dropped(nvml, gpu_monitor):
    nvml[0].partition(132)[0].set(sm_active=1.29, sm_occupancy=0.4)
    [sample] = gpu_monitor().tick()
    assert (sample.reading.sm_active, sample.reading.sm_occupancy, sample.cause) == (None, None, "suspect")


def test_counters_stuck_at_zero_are_suspect_and_reopened(nvml, monitor):
    nvml[0].set(sm_active=0, sm_occupancy=0)
    nvml[1].set(sm_active=1 / 132, sm_occupancy=1 / 132 / 64)  # one thread is slow, and true
    nvml[2].set(gpu_util=0, sm_active=0, sm_occupancy=0)
    ticks = [monitor.tick() for _ in range(FAULT_TICKS + 2)]
    assert [tick[0].cause for tick in ticks] == [*["suspect"] * FAULT_TICKS, "starting", "suspect"]
    assert {tuple(s.reading.sm_active for s in tick) for tick in ticks} == {(None, 1 / 132, 0)}
    assert monitor.state("sensors").detail.startswith("GPU 0: counters are suspect")
    nvml[0].set(**WORKING)
    assert activity(monitor)[0] == 0.5
    assert monitor.state("sensors") is None


def test_a_card_without_counters_leaves_the_others_alone(nvml, gpu_monitor, caplog):
    caplog.set_level(logging.INFO)
    nvml.count = 2
    nvml[0].set(**WORKING, gpm=False, capability=(7, 0))
    nvml[1].set(**WORKING)
    monitor = gpu_monitor()
    old, new = monitor.tick()
    assert (old.source, old.cause, old.reading.sm_active, old.reading.gpu_util) == (
        "nvml",
        "unsupported",
        None,
        1,
    )
    assert (new.source, new.reading.sm_active) == ("gpm", 0.5)
    why = "source nvml (gpm: needs Hopper or later; cupti: needs Turing or later)"
    assert caplog.text.count(why) == 1
    assert monitor.state("counters").detail == f"GPU 0: {why}. GPU 1: source gpm"


def test_a_garbled_name_or_a_failing_side_call_costs_nothing_else(nvml, gpu_monitor):
    nvml[0].set(**WORKING).fail(UNKNOWN, only="MigMode")
    nvml[0]._model = b"\xf8\x95\xa0"
    [sample] = gpu_monitor().tick()
    assert (sample.gpu.model, sample.reading.sm_active) == ("", 0.5)


def test_refused_gpm_names_the_cause(nvml, monitor):
    nvml[0].fail(NO_PERMISSION, only="GpmSampleGet")
    assert [sample.cause for sample in monitor.tick()] == ["no_permission", "", ""]


def test_a_gpu_that_is_not_ours_to_open_is_no_fault(nvml, gpu_monitor):
    nvml.count = 2
    nvml[0].fail(NO_PERMISSION)
    nvml[1].set(**WORKING)
    monitor = gpu_monitor(interval=0.001)  # a fault would reopen NVML at once, and restart the counters
    assert [activity(monitor) for _ in range(3)] == [[0.5]] * 3
    assert [entry.state for entry in monitor.health()] == ["warning", "ok"]
    assert monitor.state("nvml").detail.startswith("1 of 2 GPUs may not be opened")


def test_a_hung_gpu_is_a_gap_and_piles_up_no_threads(nvml, monitor):
    assert activity(monitor) == [0.5] * 3
    nvml[1].hang()
    hung = monitor.tick()[1]
    assert (hung.gpu.uuid, hung.reading, hung.cause, hung.processes) == (
        nvml[1].uuid,
        Reading(),
        "gpu_error",
        None,
    )
    threads = threading.active_count()
    assert [activity(monitor) for _ in range(5)] == [[0.5, None, 0.5]] * 5
    assert threading.active_count() <= threads + 2
    assert monitor.state("gpu1").state == "failed"
    nvml[1].set(sm_active=0.75).recover()
    assert wait_for(lambda: activity(monitor)[1]) == 0.75
    assert monitor.state("gpu1") is None


def test_a_process_ends_while_its_gpu_hangs(nvml):
    nvml.count = 2
    nvml[0].hang(only="Utilization")
    program = """if True:
        from warpwatch.collectors.gpu import driver, monitor
        driver.OPEN_S = 2
        gpus = monitor.GpuMonitor(monitor.Settings())
        print(*(sample.cause for sample in gpus.sample()))
        gpus.close()
    """
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60) == b"gpu_error starting\n"


def test_a_lost_gpu_keeps_its_place_and_its_last_xid(nvml, monitor):
    nvml[2].xid(79)
    nvml[2].fail(LOST)
    lost = monitor.tick()[2]
    assert (lost.gpu.uuid, lost.reading, lost.cause, lost.xids) == (
        nvml[2].uuid,
        Reading(),
        "gpu_error",
        (79,),
    )
    assert "GPU is lost" in monitor.state("gpu2").detail


def test_a_gpu_that_moves_to_another_index_is_counted_once(nvml, monitor):
    nvml[2].fail(LOST)
    nvml[1].set(uuid=nvml[2].uuid)
    assert [(s.gpu.index, s.cause) for s in monitor.tick()] == [(0, ""), (1, "starting")]


@pytest.mark.parametrize("code", [UNKNOWN, NO_DRIVER])
def test_sampling_resumes_after_any_number_of_failures(nvml, monitor, code):
    nvml.fail(code)
    for _ in range(200):
        assert [(s.reading, s.cause) for s in monitor.sample()] == [(Reading(), "gpu_error")] * 3
        time.sleep(0.003)
    assert monitor.state("nvml").state == "failed"
    nvml.recover()
    wait_for(lambda: activity(monitor) == [0.5] * 3)
    assert (nvml.users, nvml.gpm_samples) == (1, 6)


def test_a_driver_that_arrives_late_is_found(nvml, gpu_monitor):
    nvml.fail(NO_DRIVER)
    monitor = gpu_monitor()
    [entry] = monitor.health()
    assert (monitor.first, entry.state) == ([], "no_data")
    assert entry.detail.startswith("no NVIDIA driver found")
    nvml.recover()
    assert wait_for(monitor.sample)[0].gpu.uuid == nvml[0].uuid


def test_a_half_upgraded_driver_is_a_failure_with_a_remedy(nvml, gpu_monitor):
    nvml.fail(VERSION_MISMATCH)
    [entry] = gpu_monitor().health()
    assert entry.state == "failed"
    assert "reload the driver" in entry.detail


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="needs a machine without a driver")
def test_no_library_is_no_data():
    program = """if True:
        from warpwatch.collectors.gpu.monitor import GpuMonitor, Settings
        gpus = GpuMonitor(Settings())
        print([entry.state for entry in gpus.health()], gpus.sample())
    """
    assert subprocess.check_output([sys.executable, "-c", program]) == b"['no_data'] []\n"


def test_a_falling_energy_counter_drops_that_interval(nvml, gpu_monitor):
    nvml[0].set(millijoules=1e12)
    monitor = gpu_monitor()
    nvml[0].set(millijoules=0)
    time.sleep(0.5)
    assert monitor.sample()[0].reading.power_w is None
    time.sleep(0.5)
    assert monitor.sample()[0].reading.power_w == pytest.approx(70, rel=0.5)


def test_an_energy_counter_that_stands_still_is_not_zero_watts(nvml, gpu_monitor):
    nvml[0].set(power_w=0, millijoules=5000)
    monitor = gpu_monitor()
    nvml[0].fail(UNKNOWN, only="PowerUsage")
    time.sleep(0.5)
    assert monitor.sample()[0].reading.power_w is None


def test_pause_releases_the_library_and_resume_lists_the_gpus_again(nvml, monitor):
    monitor.pause(600)
    assert (nvml.users, nvml.gpm_samples) == (0, 0)
    assert [(s.reading, s.cause, s.processes) for s in monitor.sample()] == [(Reading(), "paused", None)] * 3
    assert "paused" in monitor.state("nvml").detail
    nvml.count = 4
    monitor.pause(0)
    assert len(monitor.sample()) == 4
    assert nvml.users == 1


def test_a_pause_ends_by_itself(monitor):
    monitor.pause(0.2)
    wait_for(lambda: activity(monitor) == [0.5] * 3)


def test_pause_says_when_a_hung_gpu_keeps_the_library_open(nvml, monitor):
    nvml[0].hang()
    monitor.sample()
    monitor.pause(600)
    assert "keeps NVML open" in monitor.state("nvml").detail
    nvml[0].recover()
    wait_for(lambda: monitor.sample() and nvml.users == 0)


def test_pausing_one_gpu_stops_only_its_counters(nvml, monitor):
    nvml[1].set(pids=[9])
    monitor.pause(600, [nvml[1].uuid])
    samples = monitor.tick()
    assert [(s.cause, s.reading.sm_active) for s in samples] == [("", 0.5), ("paused", None), ("", 0.5)]
    assert samples[1].processes[0].pid == 9
    monitor.pause(0, [nvml[1].uuid])
    wait_for(lambda: activity(monitor) == [0.5] * 3)


def test_close_frees_everything(nvml, monitor):
    monitor.close()
    assert (nvml.users, nvml.gpm_samples) == (0, 0)


@pytest.mark.parametrize("hidden", [1, 2])
def test_mig_instances_that_may_not_be_seen_are_not_an_idle_remainder(nvml, gpu_monitor, hidden):
    instances = nvml[0].partition(60, 60)
    for instance in instances[:hidden]:
        instance.set(pids=[7]).fail(NO_PERMISSION)
    monitor = gpu_monitor()
    *seen, rest = monitor.tick()
    assert (len(seen), rest.cause, rest.processes) == (2 - hidden, "no_permission", None)
    assert monitor.state("gpu0").state == "failed"
    assert "NVIDIA_MIG_MONITOR_DEVICES" in monitor.state("gpu0").detail
    nvml.recover_all()
    assert [sample.gpu.uuid for sample in monitor.tick()[:2]] == [instance.uuid for instance in instances]
    assert monitor.state("gpu0") is None


def test_mig_mode_with_no_instance_is_a_warning(nvml, gpu_monitor):
    nvml[0].partition()
    assert gpu_monitor().state("gpu0").state == "warning"


def test_a_lost_gpu_is_logged_once_as_a_warning(nvml, monitor, caplog):
    nvml[2].fail(LOST)
    for _ in range(3):
        monitor.tick()
    [line] = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
    assert line.startswith("GPU 2 failed (GPU is lost)")
