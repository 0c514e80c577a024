"""deploy/install under a root of its own, with tiny made-up releases and with this checkout."""

import ensurepip
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UNIT = "etc/systemd/system/warpwatch-daemon.service"


class Host:
    """A root folder whose systemctl only writes down what it is asked."""

    def __init__(self, root):
        self.root = root
        (root / "run/systemd/system").mkdir(parents=True)
        (root / "systemctl").write_text(f'#!/bin/sh\necho "$@" >> {root}/asked\n')
        (root / "systemctl").chmod(0o755)

    def run(self, *command):
        env = {"INSTALL_ROOT": str(self.root), "PYTHON": sys.executable, "PATH": f"{self.root}:{os.defpath}"}
        return subprocess.run(command, env=env, capture_output=True, text=True, umask=0o077)

    def install(self, folder):
        result = self.run(folder / "install")
        assert result.returncode == 0, result.stderr

    def roll_back(self):
        return self.run(self.root / "opt/warpwatch-releases/install", "--rollback")

    def version(self):
        return self.run(self.root / "usr/local/bin/warpwatch", "--version").stdout.strip()

    def state(self):
        """The version that runs, and the one whose unit is installed."""
        return self.version(), (self.root / UNIT).read_text().split()[-1]

    def releases(self):
        return sorted(path.name.split("-")[0] for path in self.root.glob("opt/warpwatch-releases/*-*"))


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path / "root")


@pytest.fixture
def release(tmp_path):
    """Builds a folder as scripts/host-wheels does, around a program that only prints its version."""
    if not (pip := next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"), None)):
        pytest.skip("needs a Python that comes with pip's wheel")

    def build(version, code="print(VERSION)", tag="py3-none-any"):
        folder, info = tmp_path / f"release {version}", f"warpwatch-{version}.dist-info"
        shutil.copytree(ROOT / "deploy/systemd", folder / "systemd")
        shutil.copy(ROOT / "deploy/install", folder)
        with (folder / "systemd/warpwatch-daemon.service").open("a") as unit:
            unit.write(f"# {version}\n")
        (folder / "wheels").mkdir()
        shutil.copy(pip, folder / "wheels")
        with zipfile.ZipFile(folder / f"wheels/warpwatch-{version}-{tag}.whl", "w") as wheel:
            wheel.writestr("tiny.py", f"VERSION = '{version}'\ndef main(): {code}")
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: warpwatch\nVersion: {version}\n"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/entry_points.txt", "[console_scripts]\nwarpwatch = tiny:main\n")
            wheel.writestr(f"{info}/RECORD", "")
        subprocess.run(
            "sha256sum install systemd/* wheels/* > SHA256SUMS", shell=True, cwd=folder, check=True
        )
        return folder

    return build


def test_upgrade_and_roll_back(host, release):
    host.install(release("1"))
    assert "no earlier release" in host.roll_back().stderr
    secrets = host.root / "etc/warpwatch/secrets.env"
    assert secrets.stat().st_mode & 0o777 == 0o600
    assert (host.root / "opt/warpwatch/bin").stat().st_mode & 0o777 == 0o755  # the services are not root
    secrets.write_text("WARPWATCH_TOKEN=made-up\n")

    second = release("2")
    host.install(second)
    host.install(second)  # again, as configuration management would
    assert host.state() == ("2", "2")
    (host.root / "asked").unlink()
    assert host.roll_back().returncode == 0
    assert host.state() == ("1", "1")
    assert (host.root / "asked").read_text().split()[:2] == ["daemon-reload", "try-restart"]

    host.install(release("3"))
    assert (host.state(), host.releases()) == (("3", "3"), ["1", "3"])
    assert secrets.read_text() == "WARPWATCH_TOKEN=made-up\n"


def test_a_bad_release_changes_nothing(host, release):
    host.install(release("1"))
    damaged = release("2")
    next(damaged.glob("wheels/warpwatch-*")).write_bytes(b"cut short")
    for folder, cause in (
        (damaged, "is damaged"),
        (release("3", tag="cp27-cp27m-win32"), "do not fit"),
        (release("4", code="import missing"), "does not start"),
        (ROOT / "deploy", "no wheels here"),
    ):
        result = host.run(folder / "install")
        assert result.returncode == 1
        assert cause in result.stderr.splitlines()[-1]
        assert (host.state(), host.releases()) == (("1", "1"), ["1"])


def test_an_install_made_with_pip_alone_can_be_gone_back_to(host, release):
    earlier = host.root / "opt/warpwatch"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", earlier], check=True)
    (earlier / "bin/warpwatch").write_text(f"#!{earlier}/bin/python\nprint(0)\n")
    (earlier / "bin/warpwatch").chmod(0o755)
    (host.root / UNIT).parent.mkdir(parents=True)
    (host.root / UNIT).write_text("# 0\n")
    host.install(release("1"))
    assert host.state() == ("1", "1")
    host.roll_back()
    assert host.state() == ("0", "0")


@pytest.mark.timeout(600)
def test_this_checkout_installs_pinned_and_with_no_network(host, tmp_path):
    if not (ROOT / ".git").exists() or subprocess.run(["unshare", "-n", "true"]).returncode:
        pytest.skip("needs a git checkout and network namespaces")
    build = [ROOT / "scripts/host-wheels", tmp_path / "release", ""]
    subprocess.run(build, env=os.environ | {"PYTHON": sys.executable}, check=True)
    result = host.run("unshare", "-n", tmp_path / "release/install")
    assert result.returncode == 0, result.stderr

    def spelt(pin):
        return pin.lower().replace("-", "_")

    installed = {spelt("==".join(path.name.split("-")[:2])) for path in tmp_path.glob("release/wheels/*")}
    unpinned = installed - set(map(spelt, (ROOT / "constraints.txt").read_text().split()))
    assert {pin.partition("==")[0] for pin in unpinned} == {"pip", "warpwatch"}
    assert f"warpwatch=={host.version().split()[-1]}" in unpinned
