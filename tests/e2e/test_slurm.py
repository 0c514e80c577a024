"""A real Slurm, the real daemon and simulated GPUs."""

import json
import pwd
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.fake_host import GPUS, samples, shares
from tests.support.slurm import JOB_UID, Slurm, why_not
from tests.support.waiting import wait_for
from warpwatch.collectors.owners import attribution
from warpwatch.core.settings import Settings


@pytest.fixture
def slurm():
    if reason := why_not():
        pytest.skip(reason)
    with tempfile.TemporaryDirectory() as folder, closing(Slurm(folder)) as cluster:
        yield cluster


def test_a_job_that_holds_two_gpus_and_uses_one_is_charged_for_both(slurm, nvml, start, warpwatch):
    slurm.start()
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


@pytest.fixture
def charged(monkeypatch):
    """Says which jobs hold each of four idle GPUs, whose minors are 2, 3, 0 and 1."""
    monkeypatch.setattr(attribution, "PATIENCE", 30.0)
    return lambda field="job": shares(
        attribution.Attribution(Settings()).holders(samples(gpus=GPUS[:4])), field
    )


def test_each_job_is_charged_the_device_that_slurm_lets_it_open(slurm, charged):
    gres = """
        NodeName=other Name=gpu Type=small File={folder}/nvidia[0-3]
        NodeName={node} Name=gpu Type=small File={folder}/nvidia[0-1]
        NodeName={node} Name=gpu Type=large MultipleFiles={folder}/nvidia3,/dev/full
        NodeName={node} Name=gpu Type=large File={folder}/nvidia2
    """
    slurm.start(gres, counts="gpu:large:2,gpu:small:2")
    script = "cat nvidia? 2>&1 | grep -v 'not permitted' > opened-$SLURM_JOB_ID; sleep 600"
    expected = {}
    for kind in ("small", "large", "large"):
        job = slurm.submit(f"--gres=gpu:{kind}:1", f"--wrap={script}")
        slurm.pid_of(job, "sleep")
        opened = (slurm.folder / f"opened-{job}").read_text()
        [gpu] = [gpu for gpu in GPUS[:4] if f"nvidia{gpu.minor}" in opened]
        expected[gpu.uuid] = {job: 1}
    assert charged() == expected


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_what_a_job_inherits_from_the_task_that_submitted_it_is_not_its_own(shell, slurm, charged):
    slurm.start()
    submit = "sbatch --parsable --output=/dev/null --wrap='sleep 600'"
    (slurm.folder / "task").write_text(
        f"#!/bin/{shell}\n"
        f'if [ $SLURM_ARRAY_TASK_ID = 3 ]; then srun {shell} -c "{submit}" > child; else sleep 600; fi\n'
    )
    array = slurm.submit("--gres=gpu:1", "--array=3-5", "task")
    child = wait_for(lambda: (path := slurm.folder / "child").exists() and path.read_text().strip())
    pid = slurm.pid_of(child, "sleep")
    assert f"SLURM_ARRAY_JOB_ID={array}" in Path(f"/proc/{pid}/environ").read_text()
    assert "SLURM_STEP_GPUS=" in Path(f"/proc/{pid}/environ").read_text()

    wait_for(lambda: len(slurm.run("squeue", "-h").splitlines()) == 3, step=0.2)  # the submitter has ended
    identity = attribution.Attribution(Settings()).explain(pid, 30)
    assert (identity.owner.job, identity.owner.alias, identity.details.get("parent")) == (child, "", None)
    assert sorted(alias for held in charged("alias").values() for alias in held) == [
        f"{array}_4",
        f"{array}_5",
    ]
