import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.waiting import wait_for
from warpwatch.analysis.block import characterize
from warpwatch.collectors.load import block_trace, tracefs
from warpwatch.collectors.load.block_devices import Disk, job_storage
from warpwatch.collectors.load.open_files import open_paths
from warpwatch.core.errors import BadInput, Unavailable

RECORDER = """
import sys
from pathlib import Path
from warpwatch.collectors.load import block_devices, block_trace
root = Path(sys.argv[1])
disks = [block_devices.Disk("loop", sys.argv[2], {})]
block_trace.record(root, disks, Path(sys.argv[3]), 120, on_start=lambda: print(flush=True))
"""


def fio(device, *options):
    if not shutil.which("fio"):
        pytest.skip("needs fio")
    command = ["fio", f"--filename={device}", "--direct=1", "--ioengine=libaio", "--thread", "--name=job"]
    with subprocess.Popen(
        [*command, "--group_reporting", "--output-format=json", *options], stdout=-1
    ) as process:
        return process.pid, json.load(process.stdout)["jobs"][0]


def disks_of(device):
    """Those of a job that has only this device open."""
    quiet = subprocess.DEVNULL
    with (
        open(device, "rb") as file,
        subprocess.Popen(["sleep", "60"], stdin=file, stdout=quiet, stderr=quiet) as job,
    ):
        disks = job_storage(Path("/"), [job.pid]).disks
        job.kill()
    assert [disk.name for disk in disks] == [Path(device).name]
    return disks


def record_during(action, root, device, path, **options):
    stop, results = threading.Event(), []

    def act():
        results.append(action())
        stop.set()

    recorded = block_trace.record(root, disks_of(device), path, 120, stop=stop, on_start=act, **options)
    return results[0], recorded


def instance_of(pid):
    return next(Path(path).parent for _, path in open_paths("/proc", pid) if path.endswith("/free_buffer"))


@pytest.fixture
def recorder(tracing_root, loop_device, tmp_path):
    [disk] = disks_of(loop_device)
    command = [sys.executable, "-c", RECORDER, tracing_root, disk.number, tmp_path / "trace.txt"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process
        process.kill()


def test_a_capture_agrees_with_fio(tracing_root, loop_device, tmp_path):
    options = ["--rw=write", "--bs=64k", "--iodepth=4", "--numjobs=2", "--size=8m", "--offset_increment=64m"]
    path = tmp_path / "trace.txt"
    (pid, job), recorded = record_during(lambda: fio(loop_device, *options), tracing_root, loop_device, path)
    report = characterize(path)
    (device,) = report.devices
    assert (device.name, device.write.bytes) == (Path(loop_device).name, job["write"]["io_bytes"])
    assert device.write.requests <= job["write"]["total_ios"]  # neighbours may merge
    assert (device.write.sequential_volume_pct, device.write.sequential_streams) == (100, 2)
    assert device.write.latency_us.mean < job["write"]["lat_ns"]["mean"] / 1000
    assert 1 <= device.queue_depth_max <= 8
    assert device.limits["max_sectors_kb"] >= 64
    assert device.processes[0].pid == pid  # the process, not its threads
    assert not (recorded.full or report.lost_events or report.unreadable_lines)
    assert path.stat().st_mode & 0o777 == 0o600


def test_two_jobs_that_read_one_range_are_sequential(tracing_root, loop_device, tmp_path):
    options = ["--rw=read", "--bs=128k", "--numjobs=2", "--size=128m"]
    record_during(
        lambda: fio(loop_device, *options), tracing_root, loop_device, path := tmp_path / "trace.txt"
    )
    (device,) = characterize(path).devices
    assert device.read.bytes >= 256 * 2**20 and device.read.sequential_volume_pct > 99


def test_a_capture_stops_at_its_size_limit(tracing_root, loop_device, tmp_path):
    path = tmp_path / "trace.txt"
    _, recorded = record_during(
        lambda: fio(loop_device, "--rw=randread", "--io_size=4m"),
        tracing_root,
        loop_device,
        path,
        max_bytes=50_000,
    )
    report = characterize(path)
    assert recorded.full and 30_000 < path.stat().st_size <= 50_000
    assert "size limit" in " ".join(report.warnings) and not report.unreadable_lines


def test_a_capture_ends_on_time_and_removes_its_instance(tracing_root, loop_device, tmp_path):
    seen = []
    disks = disks_of(loop_device)
    recorded = block_trace.record(
        tracing_root,
        disks,
        tmp_path / "trace.txt",
        0.1,
        on_start=lambda: seen.append(instance_of(os.getpid())),
    )
    assert 0.1 <= recorded.seconds < 30 and not seen[0].exists()


def test_a_killed_recorder_leaves_no_instance(recorder, tracing_root):
    instance = instance_of(recorder.pid)
    tracefs.remove_leftovers(tracing_root)
    assert (instance / "tracing_on").read_text() == "1\n"  # one in use is left alone
    recorder.kill()
    wait_for(lambda: not instance.exists())


def test_an_instance_whose_janitor_died_too_stops_and_is_swept(recorder, tracing_root):
    instance = instance_of(recorder.pid)
    (janitor,) = Path(f"/proc/{recorder.pid}/task/{recorder.pid}/children").read_text().split()
    lock = os.open(instance.parent, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)  # holds back the sweeps of other tests
    os.kill(int(janitor), signal.SIGKILL)
    recorder.kill()
    recorder.wait()
    state = (instance / "tracing_on").read_text()
    os.close(lock)
    tracefs.remove_leftovers(tracing_root)
    assert state == "0\n" and not instance.exists()


def test_it_says_what_is_missing(tmp_path):
    with pytest.raises(Unavailable) as caught:
        tracefs.instances_folder(tmp_path)
    assert caught.value.reason == "tracefs is not mounted"
    assert "mount -t tracefs" in caught.value.remedy
    with pytest.raises(Unavailable, match="not mounted"):
        block_trace.record(tmp_path, [Disk("sda", "8,0", {})], tmp_path / "trace.txt", 1)
    with pytest.raises(BadInput, match="no disk"):
        block_trace.record(tmp_path, [], tmp_path / "trace.txt", 1)


def test_without_rights_it_names_the_drop_in(tracing_root):
    script = """if True:
        import os, pathlib
        from warpwatch.collectors.load.tracefs import Unavailable, instances_folder
        os.setuid(65534)
        try:
            instances_folder(pathlib.Path("."))
        except Unavailable as error:
            print(error.remedy)
    """
    tracing_root.chmod(0o755)
    assert b"block-io.conf" in subprocess.check_output([sys.executable, "-c", script], cwd=tracing_root)


@pytest.fixture
def stacked_host(tmp_path):
    """md0 over sda1 and a multipath NVMe namespace, under a container that also reads from NFS."""
    devices = {
        "sda": "8:0",
        "sda/sda1": "8:1",
        "md0": "9:0",
        "nvme0n1": "259:1",
        "nvme0c3n1": "",
        "sdb": "8:16",
    }
    files = {f"sys/devices/{name}/size": "1" for name in devices}
    files |= {f"sys/devices/{name}/dev": number for name, number in devices.items() if number}
    files |= dict.fromkeys(["sys/devices/sda/sda1/partition", "sys/devices/md0/slaves/sda1"], "")
    files |= {
        "sys/devices/md0/slaves/nvme0n1": "",
        "sys/devices/sda/queue/max_segments": "128\n",
        "proc/1/mountinfo": "1 0 8:16 / / rw - ext4 /dev/sdb rw\n"
        "2 1 9:0 / /var/lib rw shared:1 - xfs /dev/md0 rw\n",
        "proc/7/mountinfo": "5 0 0:9 / / rw - overlay overlay rw,upperdir=/var/lib/c\n"
        "6 5 0:8 / /data rw - nfs4 a:/ rw\n",
        "proc/7/fdinfo/3": "pos:\t0\nflags:\t0100000\nmnt_id:\t5\n",
        "proc/7/fdinfo/4": "pos:\t0\nflags:\t0100000\nmnt_id:\t6\n",
    }
    links = {f"sys/class/block/{Path(name).name}": tmp_path / "sys/devices" / name for name in devices}
    links |= {f"sys/dev/block/{n}": tmp_path / "sys/devices" / name for name, n in devices.items() if n}
    links |= {"proc/7/fd/3": "/shard", "proc/7/fd/4": "/data/shard", "dev/md/scratch": "../md0"}
    for name in files | links:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(files[name]) if name in files else (tmp_path / name).symlink_to(
            links[name]
        )
    return tmp_path


def test_stacked_devices_lead_to_the_disks_beneath(stacked_host):
    disks = [Disk("nvme0c3n1", "", {}), Disk("sda", "8,0", {"max_segments": 128})]
    storage = job_storage(stacked_host, [7])
    assert (storage.disks, storage.network_mounts) == (disks, ["/data"])
    (stacked_host / "proc/8/fd").mkdir(parents=True)
    (stacked_host / "proc/8/fd/3").symlink_to("/dev/md/scratch")
    assert job_storage(stacked_host, [8]).disks == disks
