"""A real Slurm, the real daemon and simulated GPUs."""

import json
import pwd
import tempfile
from contextlib import closing

import pytest

from tests.support.slurm import JOB_UID, Slurm, why_not
from tests.support.waiting import wait_for


@pytest.fixture
def slurm():
    if reason := why_not():
        pytest.skip(reason)
    with tempfile.TemporaryDirectory() as folder, closing(Slurm(folder)) as cluster:
        cluster.start()
        yield cluster


def test_a_job_that_holds_two_gpus_and_uses_one_is_charged_for_both(slurm, nvml, start, warpwatch):
    # The first job makes the second's CUDA_VISIBLE_DEVICES differ from its real numbers.
    slurm.pid_of(slurm.submit("--gres=gpu:1", "--array=7", "--wrap=sleep 600"), "sleep")
    job = slurm.submit("--gres=gpu:2", "--job-name=segment", "--account=vision", "--wrap=srun sleep 600")
    worker = slurm.pid_of(job, "sleep")
    nvml.count = 4
    for gpu, minor in zip(nvml, (2, 3, 0, 1), strict=True):
        gpu.set(minor=minor)
    nvml[3].set(pids=[worker], gpu_util=0.8, sm_active=0.6, sm_occupancy=0.1)

    def report(*arguments):
        return json.loads(warpwatch(*arguments, "--json").stdout)

    user = pwd.getpwuid(JOB_UID).pw_name
    named = {"scheduler": "slurm", "cluster": "east", "job": job, "workflow": "segment", "user": user}
    assert report("whois", worker).items() >= (named | {"team": "vision", "rank": 0}).items()

    up = start("up", "--port", 0, "--flush", "1s", env={"WARPWATCH_INTERVAL": "0.2"})
    up.wait_for_line("Serving on ")
    wait_for(lambda: any(row["coverage"] for row in report("top")["rows"]), step=1)
    up.stop()
    ranking = report("top")
    segment, waiting = ranking["rows"]
    assert (segment["name"], waiting["name"], waiting["verdict"]) == ("segment", f"{user}/sh", "idle")
    assert segment["gpu_hours"] == pytest.approx(ranking["gpu_hours"] * 2 / 4)
    assert waiting["gpu_hours"] == pytest.approx(ranking["gpu_hours"] / 4)
    assert segment["sm_efficiency"] == pytest.approx(0.6 / 2, abs=0.01)
    [array_task] = report("jobs", "--job", "1_7")["rows"]
    assert report("jobs", "--job", "1")["rows"][0]["gpu_hours"] == array_task["gpu_hours"]
