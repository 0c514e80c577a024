"""The scripts in deploy/probe, with stand-ins for the container tools."""

import os
import subprocess
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "deploy/probe"


@pytest.fixture
def script(tmp_path):
    """Runs an example with `tmp_path` as the probe's folder, which the output calls FOLDER."""
    for name, body in {"enroot-mount": "cat", "apptainer": 'shift 5; PYTHONPATH=/image exec "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run(name, *arguments, **env):
        text = (EXAMPLES / name).read_text().replace("/run/warpwatch", str(tmp_path))
        env["PATH"] = f"{tmp_path}:{os.defpath}"
        output = subprocess.check_output(["sh", "-c", text, name, *arguments], env=env, text=True)
        return output.replace(str(tmp_path), "FOLDER")

    return run


def test_the_task_prolog_keeps_the_jobs_path(script, tmp_path):
    assert script("slurm-task-prolog.sh") == "export PYTHONPATH=FOLDER\n"
    assert script("slurm-task-prolog.sh", PYTHONPATH="/my code") == "export PYTHONPATH=FOLDER:/my code\n"
    assert script("slurm-task-prolog.sh", PYTHONPATH=f"{tmp_path}:/code") == ""


def test_containers_keep_their_images_path(script, tmp_path):
    (environ := tmp_path / "environment").write_text("PYTHONPATH=/image\n")
    assert script("enroot-hook.sh", ENROOT_ENVIRON=str(environ), ENROOT_ROOTFS="/").startswith(
        "FOLDER FOLDER none"
    )
    assert environ.read_text().splitlines()[-1] == f"PYTHONPATH={tmp_path}:/image"
    assert script("apptainer-exec.sh", "image.sif", "printenv", "PYTHONPATH") == "FOLDER:/image\n"
