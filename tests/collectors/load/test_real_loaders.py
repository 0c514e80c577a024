"""Real loaders, from /proc to the printed line. Only the GPU is a stand-in: a holder and a utilisation."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import fmean

import pytest
from msgspec.structs import astuple

from tests.support.waiting import wait_for
from warpwatch.collectors.load import job_load
from warpwatch.core.figures.starvation import likely_cause
from warpwatch.core.records import Holder, JobLoad, Owner
from warpwatch.core.settings import Settings

OWNER = Owner(job="1")
LOOK_S = 0.1
SPIN = "print(flush=True)\nwhile True: pass"
MAPPED = """
import mmap, sys
input("\\n")
with open(sys.argv[1], "rb") as file:
    mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)[::4096]
input("\\n")
"""
DATA_LOADER = """
import os, sys, torch
file = os.open(sys.argv[1], os.O_RDONLY)
class Chunks(torch.utils.data.Dataset):
    __len__ = lambda _: 32
    __getitem__ = lambda _, number: os.pread(file, 2**20, number * 2**20)
workers = {"num_workers": 2, "multiprocessing_context": "fork"}
def read(count):
    list(torch.utils.data.DataLoader(Chunks(), None, sampler=range(count), **workers))
read(0)
input("\\n")
read(32)
input("\\n")
"""


@pytest.fixture(autouse=True)
def steady_looks(monkeypatch):
    for name, value in (("PATIENCE_S", 60), ("MOST_INTERVALS", 1), ("SETTLED_INTERVALS", 1)):
        monkeypatch.setattr(job_load, name, value)


@contextmanager
def running(*command):
    with subprocess.Popen(
        list(map(str, command)), stdin=-1, stdout=-1, bufsize=0, start_new_session=True
    ) as job:
        try:
            yield job
        finally:
            os.killpg(job.pid, signal.SIGKILL)


def mean_load(pid, looks=15, idle_gpus=0):
    loads, seen = job_load.JobLoads(Settings(interval=LOOK_S)), []
    while len(seen) < looks:
        if load := loads.sample([Holder(OWNER, pids=(pid,)), *[Holder(OWNER, cgroup="/")] * idle_gpus]).get(
            OWNER
        ):
            seen.append(astuple(load))
        time.sleep(LOOK_S)
    return JobLoad(*(None if None in values else fmean(values) for values in zip(*seen, strict=True)))


def cause(load, gpu_util=0.2):
    load.cpu_saturation = 0.02  # as on a host with many cores
    return (found := likely_cause(load, gpu_util=gpu_util)) and found.cause


@contextmanager
def fio(path, options):
    if not shutil.which("fio"):
        pytest.skip("needs fio")
    fixed = "--name=loader --thread --direct=1 --rw=randread --time_based --runtime=60"
    with running("fio", f"--filename={path}", *fixed.split(), *options.split()) as job:
        meter = job_load.UsageMeter("/proc")
        wait_for(
            lambda: (
                (usage := meter.advance({job.pid}, 0))
                and usage.io[0]
                and len(os.listdir(f"/proc/{job.pid}/task")) > 2
            )
        )
        yield job


@pytest.mark.parametrize(
    "options",
    [
        "--ioengine=psync",
        "--ioengine=libaio",
        "--ioengine=libaio --iodepth=32",
        "--ioengine=libaio --iodepth=8 --bs=1M",
    ],
)
def test_a_thread_that_waits_for_the_disk_is_storage(disk_file, options):
    with fio(disk_file, options) as job:
        load = mean_load(job.pid, looks=20)
    assert (cause(load), cause(load, gpu_util=0.98)) == ("storage", None), load
    assert load.disk_read_mib_s > 0.1


@pytest.mark.parametrize("engine", ["psync", "libaio"])
def test_a_loader_that_keeps_up_is_no_cause(disk_file, engine):
    with fio(disk_file, f"--ioengine={engine} --bs=128k --thinktime=47ms") as job:
        load = mean_load(job.pid)
    assert cause(load) is None and load.disk_read_mib_s > 0.1, load


def test_one_saturated_python_thread_is_cpu():
    with running(
        sys.executable,
        "-m",
        "warpwatch.cli",
        "cache",
        "train",
        *[
            "--anti-pattern",
            "cpu_bound",
            "--steps",
            "0",
            "--max_rows",
            "100",
            "--batch_size",
            "32",
            "--device",
            "cpu",
        ],
    ) as job:
        wait_for(
            lambda: any("clicks.bin (deleted)" in file.path for file in job_load.open_files("/proc", job.pid))
        )
        wait_for(lambda: cause(mean_load(job.pid)) == "cpu")  # once it has loaded its modules


def test_a_thread_that_spins_for_a_busy_gpu_is_no_cause():
    with running(sys.executable, "-S", "-c", SPIN) as job:
        job.stdout.readline()
        alone, beside_idle_gpus = mean_load(job.pid), mean_load(job.pid, looks=5, idle_gpus=3)
    assert (cause(alone, gpu_util=0.2), cause(alone, gpu_util=0.97)) == ("cpu", None)
    assert cause(beside_idle_gpus, gpu_util=0.97 / 4) is None


@pytest.mark.parametrize("script", [MAPPED, DATA_LOADER], ids=["mapped", "through pipes"])
def test_a_cold_file_counts_once_however_it_is_read(disk_file, script):
    meter = job_load.UsageMeter("/proc")
    with running(sys.executable, "-B", "-c", script, disk_file) as job:
        job.stdout.readline()
        meter.advance({job.pid}, 0)
        job.stdin.write(b"\n")
        job.stdout.readline()
        read, written = meter.advance({job.pid}, 0).io
    assert 32 <= read / 2**20 < 40 and written < 2**20
