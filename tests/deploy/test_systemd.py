import json
import os
import pwd
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

UNITS = Path(__file__).parents[2] / "deploy/systemd"


def directive(unit, name):
    return " ".join(re.findall(rf"(?m)^{name}=(.*)", (UNITS / f"warpwatch-{unit}.service").read_text()))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
@pytest.mark.parametrize(("name", "exposure"), [("daemon", 40), ("up", 40), ("serve", 20)])
def test_units_are_valid_and_hardened(name, exposure, tmp_path):
    unit = tmp_path / f"warpwatch-{name}.service"
    unit.write_text((UNITS / unit.name).read_text().replace("/opt/warpwatch/bin/warpwatch", "/bin/true"))
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")  # a misspelt key shows only on stderr
    security = ["systemd-analyze", "security", "--offline=true", f"--threshold={exposure}", unit]
    assert subprocess.run(security, capture_output=True).returncode == 0


@pytest.mark.parametrize("name", ["daemon", "up"])
def test_uvm_is_loaded_outside_the_sandbox_and_may_be_missing(name):
    """`+` lifts NoNewPrivileges and ProtectKernelModules, and `-` forgives a failure (systemd.service(5))."""
    assert directive(name, "ExecStartPre") == "-+/usr/bin/nvidia-modprobe -u -c 0"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_drop_in_for_old_drivers_adds_sys_admin_and_no_mounts(tmp_path):
    unit = tmp_path / "warpwatch-daemon.service"
    unit.write_text((UNITS / unit.name).read_text() + (UNITS / "old-driver.conf").read_text())
    security = ["systemd-analyze", "security", "--offline=true", "--json=short", unit]
    safe = {row["name"]: row["set"] for row in json.loads(subprocess.check_output(security))}
    assert (
        not safe["CapabilityBoundingSet=~CAP_SYS_ADMIN"] and not safe["CapabilityBoundingSet=~CAP_SYS_PTRACE"]
    )
    assert safe["SystemCallFilter=~@mount"] and safe["RestrictNamespaces=~mnt"]


def test_hardening_does_not_blind_the_daemon():
    for name in ("daemon", "up"):
        assert not any(
            directive(name, key) for key in ("PrivateDevices", "PrivateUsers", "ProtectProc", "ProtectClock")
        )
    assert directive("serve", "(?:CapabilityBoundingSet|AmbientCapabilities)") == ""


@pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root, to become other users"
)
def test_the_units_user_and_capabilities_name_another_users_job(nvml, gpu_job):
    nvml[0].set(
        pids=[gpu_job(user=1, WARPWATCH_WORKFLOW="theirs").pid], gpu_util=0.5, sm_active=0.2, sm_occupancy=0.1
    )
    capabilities = ",".join(f"+{name[4:].lower()}" for name in directive("up", "AmbientCapabilities").split())
    rights = [f"--{kind}=-all,{capabilities}" for kind in ("inh-caps", "ambient-caps", "bounding-set")]
    service_user = ["setpriv", "--reuid=64999", "--regid=64999", "--clear-groups", "--no-new-privs", *rights]
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, 64999, 64999)
        script = (
            '"$@" record r.csv --duration 1s --interval 200ms >&2 && "$@" replay r.csv >&2 && "$@" top --json'
        )
        command = [*service_user, "sh", "-c", script, "-", sys.executable, "-m", "warpwatch.cli"]
        result = subprocess.run(
            command, cwd=folder, env=os.environ | {"WARPWATCH_HOME": folder}, capture_output=True
        )
    assert result.returncode == 0, result.stderr
    (row,) = json.loads(result.stdout)["rows"]
    assert (row["name"], row["user"]) == ("theirs", pwd.getpwuid(1).pw_name)


def test_systemd_hears_ready_watchdog_and_stopping(start, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{tmp_path}")
        systemd.settimeout(60)
        service = start("up", "--port", 0, env={"NOTIFY_SOCKET": f"@{tmp_path}"})
        assert {systemd.recv(99), systemd.recv(99)} == {b"READY=1", b"WATCHDOG=1"}
        service.terminate()
        assert set(iter(lambda: systemd.recv(99), b"STOPPING=1")) <= {b"WATCHDOG=1"}
        assert service.wait(60) == 0
