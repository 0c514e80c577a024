"""Real pynvml against the stand-in, on GPUs that behave."""

import os
import shutil
import subprocess
import sys
import time

import pynvml
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

from tests.support.nvml import NO_FUNCTION, NO_PERMISSION, UNKNOWN, UNSUPPORTED, build
from tests.support.waiting import wait_for
from warpwatch.collectors.gpu.counters import drop_impossible
from warpwatch.collectors.gpu.layout import max_warps
from warpwatch.collectors.gpu.nvml import _TEMPERATURE
from warpwatch.core.records import Gpu, GpuProcess

BUSY = {
    "gpu_util": 0.97,
    "sm_active": 0.8,
    "sm_occupancy": 0.1,
    "tensor_active": 0.3,
    "dram_active": 0.4,
    "fp64_active": 0.01,
    "fp32_active": 0.02,
    "fp16_active": 0.03,
    "pcie_tx_mib_s": 11,
    "pcie_rx_mib_s": 12,
    "nvlink_tx_mib_s": 13,
    "nvlink_rx_mib_s": 14,
    "power_w": 412,
    "memory_used_mib": 2048,
    "temperature_c": 66,
    "sm_clock_mhz": 1755,
}


def test_every_reading_arrives_in_its_own_unit(nvml, gpu_monitor):
    nvml[0].set(**BUSY, minor=5, pids=[4242], clock_events=0x45)
    monitor = gpu_monitor()
    assert (monitor.first[0].cause, monitor.first[0].reading.sm_active) == ("starting", None)
    [sample] = monitor.tick()
    assert sample.gpu == Gpu(uuid=nvml[0].uuid, index=0, minor=5, model="NVIDIA H100 80GB HBM3", sm_count=132)
    assert asdict(sample.reading) == BUSY | {
        "ipc": None,
        "throttled": 1,
        "power_w": pytest.approx(412, rel=0.2),
    }
    assert (sample.source, sample.cause, sample.processes) == ("gpm", "", (GpuProcess(4242),))
    assert sample.throttle_reasons == ("power_cap", "thermal")
    assert {entry.state for entry in monitor.health()} == {"ok"}


@pytest.mark.parametrize(
    ("warps", "capabilities"),
    [(32, [75]), (48, [86, 87, 89, 110, 120, 121]), (64, [60, 61, 70, 80, 90, 100, 103])],
)
def test_warps_per_sm(warps, capabilities):
    assert {max_warps(divmod(capability, 10)) for capability in capabilities} == {warps}


def test_power_is_the_mean_from_the_energy_counter(nvml, gpu_monitor):
    nvml[0].set(power_w=0)
    monitor = gpu_monitor()
    nvml[0].millijoules += 100_000  # a peak between two ticks
    time.sleep(0.5)
    assert 1 < monitor.sample()[0].reading.power_w <= 200


def test_an_unsupported_metric_is_unknown(nvml, gpu_monitor):
    nvml[0].set(**BUSY).set(nvlink_tx_mib_s=None).fail(UNSUPPORTED, only="Temperature")
    reading = gpu_monitor().tick()[0].reading
    assert (reading.nvlink_tx_mib_s, reading.temperature_c, reading.sm_active) == (None, None, 0.8)


def test_an_older_driver_costs_only_what_it_lacks(nvml, tmp_path):
    newer = ["nvmlGpm*", "*_v3", "*MemoryInfo_v2", "*EventReasons", "*Energy*", "*Cores", "*Mig*"]
    build(tmp_path, without=[*newer, "*Capability", "*TemperatureV"])
    nvml[0].set(**BUSY, pids=[7], clock_events=4)
    program = """if True:
        from warpwatch.collectors.gpu.monitor import GpuMonitor, Settings
        [s] = GpuMonitor(Settings(source="gpm")).sample()
        r = s.reading
        print(s.source, s.cause, s.processes[0].pid)
        print(r.gpu_util, r.power_w, r.memory_used_mib, r.throttled, r.sm_active)
    """
    env = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert printed.split() == ["nvml", "unsupported", "7", "0.97", "412.0", "2560.0", "1.0", "None"]


def test_processes_of_every_kind_but_our_own(nvml, gpu_monitor):
    nvml[0].set(
        pids={11: 0.6, 12: 0, os.getpid(): 0.1, 0: 0, 2**32 - 1: 0}, graphics_pids={13: 0.2}, mps_pids=[14]
    )
    assert gpu_monitor().first[0].processes == tuple(map(GpuProcess, (11, 12, 13, 14), (0.6, 0, 0.2, 0)))


@pytest.mark.parametrize("kind", ["Graphics", "MPS"])
def test_a_failing_list_of_rare_processes_does_not_hide_the_rest(nvml, gpu_monitor, kind):
    nvml[0].set(pids=[11]).fail(UNKNOWN, only=kind)
    assert gpu_monitor().first[0].processes == (GpuProcess(11),)


def test_a_graphics_process_shows_as_soon_as_it_takes_memory(nvml, gpu_monitor):
    monitor = gpu_monitor()
    nvml[0].set(graphics_pids=[13], memory_used_mib=5)
    assert monitor.sample()[0].processes == (GpuProcess(13),)
    nvml[0].set(graphics_pids=[])
    assert monitor.sample()[0].processes == ()
    nvml[0].set(graphics_pids=[14])
    assert [monitor.sample() for _ in range(10)][-1][0].processes == (GpuProcess(14),)


def test_temperature_outlives_its_deprecated_function(nvml, gpu_monitor, monkeypatch):
    def removed(*_):
        raise pynvml.NVMLError(NO_FUNCTION)

    monkeypatch.setattr("warpwatch.collectors.gpu.nvml._TEMPERATURE", (removed, *_TEMPERATURE[1:]))
    assert gpu_monitor().first[0].reading.temperature_c == 35


def test_garbage_weights_are_not_used(nvml, gpu_monitor):
    nvml[0].set(pids={11: 40.0, 12: 0})
    assert gpu_monitor().first[0].processes == (GpuProcess(11), GpuProcess(12))


def test_an_mps_server_gives_way_to_its_clients(nvml, gpu_monitor, tmp_path):
    with subprocess.Popen([shutil.copy("/bin/cat", tmp_path / "nvidia-cuda-mps-server")], stdin=-1) as server:
        nvml[0].set(pids=[server.pid], mps_pids=[21])
        monitor = gpu_monitor()
        assert monitor.first[0].processes == (GpuProcess(21),)
        nvml[0].fail(NO_FUNCTION, only="MPS")
        assert monitor.sample()[0].processes == (GpuProcess(server.pid),)


def test_processes_that_cannot_be_listed_are_unknown(nvml, gpu_monitor):
    nvml[0].set(**BUSY).fail(NO_PERMISSION, only="RunningProcesses")
    monitor = gpu_monitor()
    [sample] = monitor.tick()
    assert (sample.processes, sample.reading.sm_active) == (None, 0.8)
    assert "cannot be listed" in wait_for(lambda: monitor.sample() and monitor.state("sensors")).detail


def test_an_xid_is_reported_once_for_its_gpu(nvml, gpu_monitor):
    nvml.count = 2
    monitor = gpu_monitor()
    nvml[1].xid(31)
    nvml[1].xid(43)
    assert [sample.xids for sample in monitor.sample()] == [(), (31, 43)]
    assert [sample.xids for sample in monitor.sample()] == [(), ()]
    assert "GPU 1: Xid 31, 43" in monitor.state("sensors").detail


def test_an_xid_goes_to_the_device_that_its_event_names(nvml, gpu_monitor):
    nvml.count, nvml.any_set_hears_all = 3, True
    monitor = gpu_monitor()
    nvml[2].xid(31)
    ticks = [monitor.sample(), monitor.sample()]
    assert [first.xids + second.xids for first, second in zip(*ticks, strict=True)] == [(), (), (31,)]


@pytest.mark.parametrize("kind", ["pids", "graphics_pids", "mps_pids"])
def test_every_process_is_listed_on_the_first_r535_drivers(nvml, gpu_monitor, kind):
    nvml.release = b"535.54.03"
    nvml[0].set(**{kind: [101, 102, 103, 104]})
    assert [process.pid for process in gpu_monitor().first[0].processes] == [101, 102, 103, 104]


def test_a_mig_instances_model_says_its_profile(nvml, gpu_monitor):
    _, unnamed = nvml[0].partition(48, 32)
    unnamed.fail(UNSUPPORTED, only="GetName")
    models = [sample.gpu.model.removeprefix("NVIDIA H100 80GB HBM3") for sample in gpu_monitor().first]
    assert models == [" MIG 3g.40gb", " MIG 2g", ""]


def test_mig_instances_weigh_by_sms_and_the_card_is_not_counted_again(nvml, gpu_monitor):
    big, small = nvml[0].set(power_w=300).partition(60, 16)
    big.set(gpu_util=1, sm_active=0.9, sm_occupancy=0.5, pids=[5], memory_used_mib=100)
    small.set(gpu_util=0.2, sm_active=0.1, sm_occupancy=0.01)
    samples = gpu_monitor().tick()
    assert [s.gpu.uuid for s in samples] == [big.uuid, small.uuid, nvml[0].uuid + "/unpartitioned"]
    assert [s.gpu.share for s in samples] == [60 / 133, 16 / 133, 57 / 133]  # four slices of seven
    assert [(s.reading.gpu_util, s.reading.sm_active) for s in samples] == [
        (1, 0.9),
        (0.2, 0.1),
        (None, None),
    ]
    assert [s.processes for s in samples] == [(GpuProcess(5),), (), ()]
    assert [s.reading.memory_used_mib for s in samples] == [100, 0, None]
    assert {s.gpu.parent for s in samples} == {nvml[0].uuid}
    assert sum(s.gpu.share * s.reading.power_w for s in samples) == pytest.approx(300, rel=0.1)


def test_a_fully_divided_card_has_no_remainder(nvml, gpu_monitor):
    nvml[0].partition(64, 60)
    assert [sample.gpu.share for sample in gpu_monitor().first] == [64 / 124, 60 / 124]


@pytest.mark.parametrize("function", ["MaxMigDeviceCount", "Attributes"])
def test_a_card_whose_instances_cannot_be_described_counts_as_one_gpu(nvml, gpu_monitor, function):
    nvml[0].partition(64, 60)
    nvml[0].fail(NO_FUNCTION, only=function)
    assert [(s.gpu.uuid, s.gpu.share) for s in gpu_monitor().tick()] == [(nvml[0].uuid, 1)]


def test_a_hopper_without_gpm_is_not_called_too_old(nvml, gpu_monitor):
    nvml[0].set(gpm=False)
    assert "virtual machine" in gpu_monitor(source="gpm").refusal(nvml[0].uuid)


def test_new_mig_instances_never_inherit_an_old_interval(nvml, gpu_monitor):
    nvml[0].partition(60)
    monitor = gpu_monitor()
    [instance] = nvml[0].partition(132)
    [sample] = monitor.tick()
    assert (sample.gpu.uuid, sample.gpu.instance, sample.cause) == (instance.uuid, 1, "starting")
    nvml[0].set(mig=0, instances=0)
    assert [sample.gpu.uuid for sample in monitor.tick()] == [nvml[0].uuid]
    assert nvml.gpm_samples == 2


def test_gpus_come_and_go(nvml, gpu_monitor):
    monitor = gpu_monitor()
    nvml.count = 3
    monitor.sample()
    assert [sample.gpu.uuid for sample in monitor.sample()] == [gpu.uuid for gpu in nvml]
    nvml.count = 2
    nvml[0].set(uuid="GPU-other", capability=(7, 5))
    monitor.sample()
    assert [(s.gpu.uuid, s.gpu.max_warps) for s in monitor.sample()] == [
        ("GPU-other", 32),
        (nvml[1].uuid, 64),
    ]
    assert "2 of the 3 GPUs" in monitor.state("nvml").detail


@given(
    st.dictionaries(st.sampled_from(["gpu_util", "sm_active", "sm_occupancy", "dram_active"]), st.floats())
)
def test_only_fractions_pass_as_fractions(values):
    before = dict(values)
    dropped = drop_impossible(values)
    assert all(0 <= value <= 1 and abs(value - before[name]) <= 0.021 for name, value in values.items())
    assert before.keys() - values.keys() <= set(dropped)
    assert "sm_occupancy" in dropped or values.get("sm_occupancy", 0) <= values.get("sm_active", 1)
