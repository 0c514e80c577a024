import csv
import json
import os
import socket
import time
import tomllib
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from tests.support.nvml import LOST, NO_PERMISSION, VERSION_MISMATCH
from warpwatch.cli.commands.host.doctor import app
from warpwatch.collectors.gpu.cupti import access, pm_process
from warpwatch.core.wire.access import NewToken, TokenRequest
from warpwatch.diagnostics.doctor import host, link


@pytest.fixture
def doctor(nvml, tmp_path, monkeypatch):
    """The checks by name, on a host whose /proc is `tmp_path/proc`."""
    (tmp_path / "proc/self/ns").mkdir(parents=True)
    (tmp_path / "proc/self/ns/pid").symlink_to("pid:[4026531836]")
    monkeypatch.setenv("WARPWATCH_HOST_ROOT", str(tmp_path))
    for library in ("nvidia/cu13/lib/libcupti.so.13", "nvidia/cuda_cupti/lib/libcupti.so.12"):
        (tmp_path / library).parent.mkdir(parents=True)
        (tmp_path / library).touch()
    monkeypatch.syspath_prepend(tmp_path)

    def run():
        result = CliRunner().invoke(app, ["--json"], catch_exceptions=False)
        checks = {check["name"]: SimpleNamespace(**check) for check in json.loads(result.stdout)["checks"]}
        assert len(checks) == len(json.loads(result.stdout)["checks"])  # no name twice
        assert result.exit_code == any(check.state == "failed" for check in checks.values())
        assert all(check.remedy for check in checks.values() if check.state != "ok")
        return checks

    return run


def problems(checks):
    return {name: check.state for name, check in checks.items() if check.state != "ok"}


def test_a_healthy_host_and_each_fault_of_its_link(doctor, server, monkeypatch):
    checks = doctor()
    names = "driver,libraries,GPU 0,profiling,PID namespace,profilers,server,token,clock,spool"
    assert (list(checks), problems(checks)) == (names.split(","), {})
    assert "source gpm" in checks["GPU 0"].detail

    monkeypatch.setattr(link, "time", SimpleNamespace(time=lambda: time.time() - 600))
    monkeypatch.setenv("WARPWATCH_TOKEN", server.post("/tokens", NewToken, TokenRequest("viewer")).token)
    checks = doctor()
    assert problems(checks) == {"token": "warning", "clock": "warning"}
    assert checks["clock"].detail == "10 min behind the server's"

    monkeypatch.setenv("WARPWATCH_TOKEN", "wrong")
    assert problems(doctor()) == {"token": "failed"}


def test_a_server_that_is_down_and_a_spool_that_grows(doctor, home, monkeypatch):
    (home / "spool/waiting").mkdir(parents=True)
    (home / "spool/waiting/batch").touch()
    os.utime(home / "spool/waiting/batch", (0, time.time() - 3 * 3600))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WARPWATCH_SERVER", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("WARPWATCH_TOKEN", "any")
        checks = doctor()
    assert problems(checks) == {"server": "failed", "spool": "warning"}
    assert "the oldest for 3 h" in checks["spool"].detail


def test_what_stands_in_cuptis_way_is_named_without_starting_it(nvml, doctor, pm, tmp_path, monkeypatch):
    nvml[0].set(gpm=False, capability=(8, 0))
    monkeypatch.setattr(access, "may_profile", lambda _: False)
    (tmp_path / "proc/9").mkdir()
    (tmp_path / "proc/9/stat").write_text("9 (nsys) S 1")
    (tmp_path / "proc/self/ns/pid").unlink()
    checks = doctor()
    expected = {
        "profiling": "failed",
        "PID namespace": "warning",
        "profilers": "warning",
        "server": "warning",
    }
    assert problems(checks) == expected
    assert "source cupti" in checks["GPU 0"].detail
    assert "nsys (pid 9)" in checks["profilers"].detail
    assert pm.events(nvml[0].uuid) == []


@pytest.mark.parametrize(
    ("arguments", "variables", "file", "url"),
    [
        ("", "", "/etc/dcgm-exporter/default-counters.csv", "http://127.0.0.1:9400"),
        ("-f /etc/site.csv -k --address=10.0.0.5:9500", "", "/etc/site.csv", "http://10.0.0.5:9500"),
        (
            "",
            "DCGM_EXPORTER_COLLECTORS=/dcp.csv DCGM_EXPORTER_LISTEN=[::]:9401",
            "/dcp.csv",
            "http://127.0.0.1:9401",
        ),
        ("-m monitoring:counters", "", "the ConfigMap monitoring:counters", "http://127.0.0.1:9400"),
    ],
)
def test_beside_dcgm_exporter_it_prints_the_lines_that_get_sm_counters(
    nvml, doctor, pm, home, tmp_path, arguments, variables, file, url
):
    nvml[0].set(gpm=False, capability=(8, 0))
    home.mkdir()
    (process := tmp_path / "proc/9").mkdir()
    (process / "stat").write_text("9 (dcgm-exporter) S 1")
    (process / "cmdline").write_text(f"/usr/bin/dcgm-exporter {arguments} ".replace(" ", "\0"))
    (process / "environ").write_text(variables.replace(" ", "\0"))
    checks = doctor()
    assert problems(checks) == {"GPU 0": "warning", "DCGM": "warning", "server": "warning"}
    first, *lines = [line.strip() for line in checks["DCGM"].remedy.splitlines()]
    assert first.endswith(f"{file}:")
    # The exporter reads three columns: a field, a Prometheus type and a help text.
    assert [row[:-1] for row in csv.reader(lines[:2], skipinitialspace=True)] == [
        ["DCGM_FI_PROF_SM_ACTIVE", "gauge"],
        ["DCGM_FI_PROF_SM_OCCUPANCY", "gauge"],
    ]
    assert tomllib.loads(lines[-1]) == {"dcgm_url": url}
    assert not list(home.iterdir())


@pytest.mark.parametrize(
    ("release", "library", "permitted"),
    [
        ("470.256.02", "needs driver 525", False),
        ("535.104.05", "libcupti.so.12", False),
        ("560.35.03", "libcupti.so.12", False),
        ("565.77", "libcupti.so.12", True),
        ("575.57.08", "libcupti.so.12", True),
        ("580.95.05", "libcupti.so.13", True),
    ],
)
def test_an_a100s_library_and_the_worth_of_cap_perfmon_follow_the_driver(
    nvml, doctor, pm, tmp_path, monkeypatch, release, library, permitted
):
    nvml[0].set(gpm=False, capability=(8, 0))
    nvml.release = release.encode()
    (tmp_path / "proc/self/status").write_text(f"CapEff:\t{1 << 38:016x}\n")
    monkeypatch.setattr(access, "may_profile", partial(access.may_profile, proc=tmp_path / "proc"))
    checks = doctor()
    assert library in checks["libraries"].detail
    assert (checks["libraries"].state == "ok") == library.startswith("libcupti")
    assert (checks["profiling"].state == "ok") == permitted
    assert permitted or "old-driver.conf" in checks["profiling"].remedy


def test_each_gpu_gets_its_own_line(nvml, doctor, monkeypatch):
    monkeypatch.setattr(pm_process, "installed", lambda: False)
    nvml.count = 3
    nvml[1].set(gpm=False, capability=(8, 0))
    nvml[2].fail(LOST)
    checks = doctor()
    assert problems(checks) == {"GPU 1": "warning", "GPU 2": "failed", "server": "warning"}
    assert "`cupti` extra" in checks["GPU 1"].remedy


@pytest.mark.parametrize("source", ["auto", "nvml"])
def test_a_gpu_that_is_lost_meanwhile_gets_one_failed_line(nvml, doctor, monkeypatch, source):
    monkeypatch.setenv("WARPWATCH_SOURCE", source)
    monkeypatch.setattr(host, "time", SimpleNamespace(sleep=lambda _: nvml[0].fail(LOST)))
    about_it = [check for name, check in doctor().items() if name.lower().startswith("gpu")]
    assert [(check.state, check.detail) for check in about_it] == [("failed", "GPU 0 failed (GPU is lost)")]


def test_a_mig_card_with_no_visible_instance_has_a_line(nvml, doctor):
    nvml.count = 2
    nvml[0].partition()
    nvml[1].partition(60)[0].fail(NO_PERMISSION)
    assert problems(doctor()) == {"GPU 0": "warning", "GPU 1": "failed", "server": "warning"}


def test_a_broken_driver_fails(nvml, doctor):
    nvml.fail(VERSION_MISMATCH)
    assert "reload the driver" in doctor()["driver"].remedy


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="needs a machine without a driver")
def test_without_a_driver_it_says_so_and_creates_nothing(warpwatch, home):
    lines = warpwatch("doctor", check=False).stdout.splitlines()
    assert "no NVIDIA driver found" in lines[0]
    assert "-> install NVIDIA's driver" in lines[1]
    assert not home.exists()
