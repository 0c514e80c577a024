import pytest

from warpwatch.probe.tracing import memory
from warpwatch.probe.tracing.guards import Refusal

MIB = 1 << 20
MEMINFO = {"/proc/meminfo": f"MemAvailable: {64 << 20} kB\n"}


@pytest.mark.parametrize(
    "files",
    [
        {
            "/proc/self/cgroup": "0::/job/step\n",
            "/sys/fs/cgroup/job/step/memory.max": "max\n",
            "/sys/fs/cgroup/job/memory.max": f"{1000 * MIB}\n",
            "/sys/fs/cgroup/job/memory.current": f"{990 * MIB}\n",
            "/sys/fs/cgroup/job/memory.stat": f"file {100 * MIB}\nshmem {20 * MIB}\n",
        },
        {
            "/proc/self/cgroup": "3:cpu,cpuacct:/\n2:memory:/unseen/from/the/container\n",
            "/sys/fs/cgroup/memory/memory.limit_in_bytes": f"{1000 * MIB}\n",
            "/sys/fs/cgroup/memory/memory.usage_in_bytes": f"{990 * MIB}\n",
            "/sys/fs/cgroup/memory/memory.stat": f"total_cache {80 * MIB}\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_a_job_near_its_memory_limit_is_not_traced(monkeypatch, files):
    monkeypatch.setattr(memory, "read_text", lambda path: (MEMINFO | files).get(path, ""))
    with pytest.raises(Refusal, match="only 90 MiB"):
        memory.MemoryWatch()


@pytest.mark.parametrize(
    ("free_mib", "steps_mib", "stopped"),
    [
        (9999, [5] * 20, True),
        (9999, [500, 500, -1000] * 9, False),
        (9999, [5] * 9, False),
        (9999, [10, 10, 10, -30] * 9, False),
        (9999, [10, 10, 10, -20] * 12, True),
        (320, [5] * 9, True),
    ],
)
def test_only_gradual_growth_is_taken_for_the_profilers(monkeypatch, free_mib, steps_mib, stopped):
    sizes = iter(sum(steps_mib[:count]) * MIB for count in range(len(steps_mib) + 1))
    monkeypatch.setattr(memory, "_private_bytes", sizes.__next__)
    monkeypatch.setattr(memory, "headrooms", lambda: [free_mib * MIB])
    watch = memory.MemoryWatch()
    assert any(watch.excess() for _ in steps_mib) == stopped
