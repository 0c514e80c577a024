import pytest

from warpwatch.core.figures.starvation import likely_cause
from warpwatch.core.records import JobLoad


def load(**fields):
    return JobLoad(**{"read_mib_s": 777, "disk_read_mib_s": 25, "network_fs": 0, "cpu_cores": 2} | fields)


@pytest.mark.parametrize(
    ("fields", "cache", "cause", "figure"),
    [
        ({"io_pressure": 0.5, "cpu_saturation": 1}, {}, "storage", "50% of the time"),
        ({"io_wait": 0.7}, {}, "storage", "25.0 MiB/s"),
        ({"io_wait": 0.7, "io_pressure": 0, "disk_read_mib_s": 0, "network_fs": 1}, {}, "storage", "network"),
        ({"io_pressure": 0.5, "disk_write_mib_s": 400}, {}, "storage", "writing 400.0"),
        ({"cpu_saturation": 0.95}, {}, "cpu", "95% of its CPU limit"),
        ({"cpu_saturation": 0.05, "worker_busy": 0.98}, {"gpu_util": 0.3}, "cpu", "busy 98%"),
        ({"cpu_saturation": 1}, {"cache_miss_rate": 0.1, "cache_miss_time": 0.4}, "cache_misses", "40%"),
        ({"io_pressure": 0.8}, {"cache_miss_time": 0.3}, "storage", "80%"),
        ({}, {"cache_miss_rate": 0.5}, "cache_misses", "50%"),
    ],
)
def test_a_cause_comes_with_its_figures(fields, cache, cause, figure):
    found = likely_cause(load(**fields), **cache)
    assert found.cause == cause and figure in found.evidence
    assert "777" not in found.evidence and "page cache" not in found.evidence  # read calls count pipes


@pytest.mark.parametrize("gpu_util", [0.85, 1.0, None])
def test_a_thread_that_may_only_spin_for_its_gpu_is_no_cause(gpu_util):
    assert likely_cause(load(worker_busy=1.0), gpu_util=gpu_util) is None


def test_a_gpu_that_always_has_a_kernel_is_not_waiting_for_its_host():
    strained = load(cpu_saturation=1.0, io_wait=0.9)
    assert likely_cause(strained, gpu_util=0.97) is None
    assert likely_cause(strained, gpu_util=0.97, cache_miss_time=0.3).cause == "cache_misses"


def test_no_cause_without_evidence():
    assert likely_cause(JobLoad()) is None
    assert likely_cause(load(disk_read_mib_s=3000, io_pressure=0.02, io_wait=0.6, cpu_saturation=0.4)) is None
    assert likely_cause(load(disk_read_mib_s=0, io_wait=0.9)) is None
    assert likely_cause(load(), cache_miss_rate=0.6, cache_miss_time=0.01) is None
