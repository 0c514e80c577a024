"""A loop device of the test's own, and a host root in which tracefs is mounted."""

import os
import shutil
import subprocess

import pytest


def _run_or_skip(*command):
    if os.geteuid() or not shutil.which(command[0]):
        pytest.skip(f"needs root and {command[0]}")
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        pytest.skip(f"{command[0]} cannot run here: {result.stderr.strip()}")
    return result.stdout.strip()


@pytest.fixture
def loop_device(tmp_path):
    """Its path, such as /dev/loop3. It holds 256 MiB of zeros."""
    with open(tmp_path / "disk.img", "wb") as image:
        image.truncate(256 * 2**20)
    device = _run_or_skip("losetup", "--find", "--show", image.name)
    yield device
    subprocess.run(["losetup", "--detach", device], check=True)


@pytest.fixture
def tracing_root(tmp_path_factory):
    """A value for WARPWATCH_HOST_ROOT: this host, with tracefs mounted even if the host has none."""
    root = tmp_path_factory.mktemp("root")
    tracing = root / "sys/kernel/tracing"
    tracing.mkdir(parents=True)
    for name in ("proc", "dev", "etc", "var", "sys/class", "sys/dev", "sys/fs"):
        (root / name).symlink_to(f"/{name}")
    _run_or_skip("mount", "-t", "tracefs", "nodev", tracing)
    yield root
    subprocess.run(["umount", "--lazy", tracing], check=True)
