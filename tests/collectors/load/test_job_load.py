import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.waiting import wait_for
from warpwatch.collectors.load import job_load
from warpwatch.collectors.load.job_load import JobLoads, job_pids
from warpwatch.core.records import NOBODY, Holder, Owner
from warpwatch.core.settings import Settings

MIB = 2**20
OWNER = Owner(job="1")
LOCAL = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
NFS = "2 1 0:50 / /data rw shared:3 - nfs4 filer:/data rw\n"

# Each line of input makes a worker read 32 MiB. An empty line ends the workers.
JOB = """
import mmap, os, sys
workers = []
for line in sys.stdin:
    if line.strip():
        done, tell = os.pipe()
        if not (pid := os.fork()):
            os.readv(os.open(sys.argv[1], os.O_RDONLY | os.O_DIRECT), [mmap.mmap(-1, 32 * 2**20)])
            os.close(tell)
            __import__("time").sleep(120)
        os.close(tell)
        os.read(done, 1)
        workers.append(pid)
    else:
        while workers:
            os.kill(workers[-1], 9)
            os.waitpid(workers.pop(), 0)
    print(flush=True)
"""


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(job_load, "PATIENCE_S", 60)


class Host:
    """A made-up /proc and /sys, with a clock that moves a second a tick."""

    def __init__(self, root):
        self.root, self.now, self.read_mib = root, 1000.0, 0.0
        self.loads = JobLoads(Settings(host_root=root), lambda: self.now)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def process(self, pid, parent=1, read=0, ticks=0, reaped=0, started=1, state="S"):
        figures = f"100 {reaped * 100} 0 0 {ticks} 0 0 0 20 0 1 0 {started * 100} 0"
        self.write(f"proc/{pid}/stat", f"{pid} (a) b) {state} {parent} 0 0 0 0 0 {figures}")
        counts = f"rchar: {999 * read} wchar: 0 syscr: 0 syscw: 0 read_bytes: {read * MIB}"
        self.write(f"proc/{pid}/io", f"{counts} write_bytes: 0 cancelled_write_bytes: 0")

    def end(self, pid):
        shutil.rmtree(self.root / f"proc/{pid}")

    def tick(self, *holders, times=1):
        for _ in range(times):
            self.now += 1
            load = self.loads.sample(holders or [Holder(OWNER, pids=(10,))]).get(OWNER)
            self.read_mib += (load and load.disk_read_mib_s) or 0
        return load


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_real_workers_count_once_whether_they_live_or_end(disk_file):
    skew = 0.0
    loads = JobLoads(Settings(interval=0.001), lambda: time.clock_gettime(time.CLOCK_BOOTTIME) + skew)
    with subprocess.Popen(
        [sys.executable, "-S", "-c", JOB, disk_file], stdin=-1, stdout=-1, bufsize=0
    ) as job:
        holders = [Holder(OWNER, pids=(job.pid,))]
        meter = job_load.UsageMeter("/proc")

        def mib_after(*lines):
            for line in lines:
                job.stdin.write(line + b"\n")
                job.stdout.readline()
            usage = meter.advance(job_pids(Path("/"), holders), time.clock_gettime(time.CLOCK_BOOTTIME))
            return usage and round(usage.io[0] / MIB)

        mib_after(b"")
        loads.sample(holders)
        assert [mib_after(b"w", b"w"), mib_after(b""), mib_after(b"w", b""), mib_after()] == [64, 0, 32, 0]
        skew = 1.0
        load = loads.sample(holders)[OWNER]
    assert load.disk_read_mib_s > 0 and load.cpu_cores is not None and load.cpu_saturation <= 1
    assert loads.health()[0].state == "ok"


def test_a_cold_read_reaches_the_disk_and_a_cached_one_does_not(loop_device):
    meter = job_load.UsageMeter("/proc")
    with subprocess.Popen(["sh"], stdin=-1, stdout=-1, bufsize=0) as job, open(loop_device, "rb"):
        meter.advance({job.pid}, 0)
        figures = []
        for _ in range(2):
            job.stdin.write(f"dd if={loop_device} of=/dev/null bs=1M count=16 status=none; echo\n".encode())
            job.stdout.readline()
            from_disk, _ = meter.advance({job.pid}, 0).io
            figures.append(from_disk >= 15 * MIB)
    assert figures == [True, False]


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 12), st.integers(1, 4)), max_size=5))
def test_rates_add_up_to_the_counters_as_the_job_grows(tmp_path_factory, steps):
    host = Host(tmp_path_factory.mktemp("host"))
    host.process(10, read=7)
    host.tick()
    for number, (mib, new_workers, ticks) in enumerate(steps):
        for pid in range(100 * number + 100, 100 * number + 101 + new_workers):
            host.process(pid, parent=10, read=mib, started=int(host.now))
        host.tick(times=ticks)
    host.tick(times=16)
    assert host.read_mib == pytest.approx(sum(mib * (new_workers + 1) for mib, new_workers, _ in steps))


@pytest.mark.parametrize(
    ("read", "reaped", "total"), [(55, 1, 55), (60, 0, 110)], ids=["waited", "not waited for"]
)
def test_an_ended_workers_counts_are_kept(host, read, reaped, total):
    host.process(10)
    host.tick()
    host.process(11, parent=10, read=50, started=1001)
    host.tick()
    host.end(11)
    host.process(10, read=read, reaped=reaped)
    host.tick(times=3)
    assert host.read_mib == total


def test_an_old_job_is_looked_at_less_often_and_loses_nothing(host):
    rates = []
    for second in range(130):
        host.process(10, read=min(second, 120) ** 2)
        rates.append((load := host.tick()) and load.disk_read_mib_s)
    assert (len(set(rates[1:21])), len(set(rates[105:120])) <= 4) == (20, True)
    assert host.read_mib == pytest.approx(120**2)


def test_orphans_stay_in_the_job_and_reused_pids_do_not(host):
    for pid, parent in ((10, 1), (11, 10), (12, 11), (13, 10)):
        host.process(pid, parent)
    host.tick()
    host.end(11)
    host.end(13)
    host.tick()
    host.process(12, parent=1, read=5)
    host.process(13, parent=1, read=900, started=1002)
    host.tick(times=2)
    assert host.read_mib == 5


def test_a_child_that_is_another_job_is_left_to_it(host):
    holders = [Holder(OWNER, pids=(10,)), Holder(Owner(job="2"), pids=(11,)), Holder(NOBODY)]
    host.process(10)
    host.process(11, parent=10)
    host.tick(*holders)
    host.process(11, parent=10, read=5)
    assert host.tick(*holders).disk_read_mib_s == 0


@pytest.mark.parametrize("version", [1, 2])
def test_a_cgroup_gives_members_quota_and_pressure(host, version):
    folder = "sys/fs/cgroup/job" if version == 2 else "sys/fs/cgroup/freezer/job"
    host.write(f"{folder}/step/cgroup.procs", "10\n20\n")
    host.write("proc/10/cgroup", "0::/job/step\n" if version == 2 else "4:cpu,cpuacct:/job/step\n")
    files = {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}
    files |= {"cpu/job/cpu.cfs_quota_us": "50000\n", "cpu/job/cpu.cfs_period_us": "100000\n"}
    for name, text in files.items():
        host.write(f"sys/fs/cgroup/{name}", text)
    holder = Holder(OWNER, 0.5, (10,), "/job")
    for step in range(2):
        host.process(10)
        host.process(20, read=2 * step, ticks=40 * step, state="D")
        host.write(f"{folder}/io.pressure", f"some avg10=0.00 total={300_000 * step}\nfull total=0\n")
        load = host.tick(holder, holder)
    assert (load.read_mib_s, load.disk_read_mib_s, load.cpu_cores, load.cpu_saturation) == (None, 2, 0.4, 0.8)
    assert (load.io_pressure, load.io_wait, load.worker_busy) == (0.3 if version == 2 else None, 1, 0.4)


@pytest.mark.parametrize(
    ("table", "mount", "flags", "expected"),
    [(LOCAL, 1, 0, 0), (LOCAL + NFS, 2, 0, 1), (LOCAL + NFS, 1, 0, 0), (LOCAL + NFS, 2, 1, None)],
    ids=["no network mount", "reads from one", "reads locally", "only logs to one"],
)
def test_network_filesystems(host, table, mount, flags, expected):
    host.process(10)
    host.write("proc/10/mountinfo", table)
    host.write("proc/10/fdinfo/3", f"pos:\t0\nflags:\t010000{flags}\nmnt_id:\t{mount}\n")
    (host.root / "proc/10/fd").mkdir()
    (host.root / "proc/10/fd/3").symlink_to("/somewhere/shard")
    assert host.tick(times=2).network_fs == expected
    (host.root / "proc/10/fd/3").unlink()
    assert host.tick().network_fs == expected


def test_closed_counters_are_unknown_not_zero(host):
    host.process(10)
    (host.root / "proc/10/io").unlink()
    load = host.tick(times=2)
    assert (load.read_mib_s, load.disk_read_mib_s, load.cpu_cores) == (None, None, 0)
    assert host.loads.health()[0].state == "warning"


def test_it_neither_raises_nor_blocks(host, monkeypatch):
    host.write("proc/10/stat", "10 (a) nonsense")
    assert host.tick() is None and host.loads.health()[0].state == "failed"
    monkeypatch.setattr(job_load, "PATIENCE_S", 0.001)
    host.process(10)
    os.mkfifo(hung := host.root / "proc/10/mountinfo")
    wait_for(lambda: host.tick() is None and "stalled" in host.loads.health()[0].detail, step=0.001)
    with open(hung, "w"):
        hung.unlink()
    wait_for(host.tick, step=0.001)
