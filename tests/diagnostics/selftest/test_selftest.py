"""The whole self-test, on the simulated GPU with simulated kernels."""

import csv
import json
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.support.nvml import NO_FUNCTION
from warpwatch.cli.commands.host.selftest import app
from warpwatch.collectors.gpu.cupti import pm_process
from warpwatch.diagnostics.calibration import launcher
from warpwatch.diagnostics.selftest import checks, questions, rig, suite

KERNELS = [sys.executable, "-m", "tests.support.simulated_kernels"]


@pytest.fixture
def selftest(nvml, pm, monkeypatch, tmp_path):
    (tmp_path / "proc").mkdir()
    monkeypatch.chdir(Path(__file__).parents[3])
    monkeypatch.setenv("WARPWATCH_HOST_ROOT", str(tmp_path))
    monkeypatch.setattr(
        rig,
        "PACE",
        rig.Pace(settle_s=0.11, window_s=0.22, load_s=0.01, start_s=60, total_s=170, repeat_s=170),
    )
    monkeypatch.setattr(checks, "ROUNDS", (False, True, True, False))
    monkeypatch.setattr(launcher, "installed", lambda: True)
    monkeypatch.setattr(pm_process, "libraries", lambda _: [tmp_path / "libcupti.so.13"])

    def run(*arguments, fault="none", cupti=False, ask=False):
        monkeypatch.setattr(launcher, "COMMAND", [*KERNELS, pm.folder, fault])
        monkeypatch.setattr(pm_process, "installed", lambda: cupti)
        if fault in ("gpu_error", "no_permission"):
            pm.set(nvml[0].uuid, refuse=fault)
        if not ask:
            monkeypatch.setattr(questions.Questions, "all", lambda *_: {})
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    return run


def test_right_readings_pass_and_are_saved(nvml, pm, selftest, tmp_path):
    nvml.count = 2
    nvml[0].set(pids=[4242])
    result = selftest("--output", tmp_path / "out", "--kill", cupti=True, ask=True)
    assert result.exit_code == 0, result.output
    row = next(line for line in result.stdout.splitlines() if line.startswith("gpm") and "one thread" in line)
    assert row.split()[3:] == ["0.8%", "/", "0.8%", "1.6%", "/", "1.6%", "0.01", "/", "0.01", "pass"]
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (report["passed"], report["setup"]["gpu"]) == (True, nvml[1].uuid)
    assert (len(report["accuracy"]), len(report["overhead"])) == (18, 6)
    answers = [finding["answer"] for finding in report["findings"]]
    assert answers[1] == "cuInit alone: right; with a context: right"
    assert answers[2].count("right") == 6
    assert not [
        answer for answer in answers if answer.startswith(("no", "WRONG")) and "needs root" not in answer
    ]
    assert pm.events(nvml[0].uuid) == []  # the GPU that is in use
    rows = list(csv.DictReader((tmp_path / "out/recording-cupti.csv").open()))
    [half] = [row for row in rows if row["workflow"] == "selftest: half the SMs"]
    assert (half["gpu"], float(half["sm_active"]), float(half["sm_occupancy"])) == (nvml[1].uuid, 0.5, 0.125)


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ("per_active_cycle", "gpm, half the SMs: wrong achieved_occupancy, active_warps"),
        ("slow", "gpm, launch load: 2.04% slower (fail)"),
        ("gpu_error", "cupti, known kernels: cupti: simulated refusal"),
    ],
)
def test_one_fault_fails_the_test_and_hides_nothing(selftest, fault, failure):
    result = selftest("--json", fault=fault, cupti=fault == "gpu_error")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["failures"]) == (1, [failure])
    assert (len(report["accuracy"]), len(report["overhead"])) == (12, 3)


def test_one_noisy_run_earns_more_pairs(selftest):
    report = json.loads(selftest("--json", fault="noise").stdout)
    assert report["passed"]
    assert [len(row["on"]) for row in report["overhead"]] == [2, 2, 4]


def test_a_crashing_sampler_does_not_hide_the_next_alternative(nvml, pm, selftest, monkeypatch, tmp_path):
    monkeypatch.setattr(questions.Questions, "all", lambda self, _: {"": self.library})
    monkeypatch.setattr(pm_process, "libraries", lambda _: [tmp_path / "a", tmp_path / "b"])
    monkeypatch.setattr(pm_process, "COMMAND", [sys.executable, "-c", "input()"])
    monkeypatch.setattr(suite._Suite, "check_sources", lambda _: None)
    [finding] = json.loads(selftest("--json", cupti=True, ask=True).stdout)["findings"]
    assert finding["answer"].count("the sampler crashed") == 2


def test_it_does_not_pass_with_no_counters_to_check(nvml, selftest):
    nvml[0].set(gpm=False)
    result = selftest(fault="no_permission", cupti=True)
    assert result.exit_code == 1
    assert "cupti is unavailable" in result.stdout
    assert "no source of SM counters could be checked" in result.stdout


@pytest.mark.parametrize(("fault", "answer"), [("none", "yes: 100 of 100"), ("silenced", "NO: 0 of 100")])
def test_it_tells_whether_sampling_silences_a_trace(selftest, monkeypatch, fault, answer):
    monkeypatch.setattr(questions.Questions, "all", lambda self, _: {"": self.tracing})
    monkeypatch.setattr(suite._Suite, "check_sources", lambda _: None)
    [finding] = json.loads(selftest("--json", fault=fault, cupti=True, ask=True).stdout)["findings"]
    assert finding["answer"] == f"{answer} kernels were recorded beside it, and 100 without it"


@pytest.mark.parametrize("old_driver", [False, True])
def test_memory_that_an_idle_gh200_keeps_is_no_hidden_process(nvml, selftest, monkeypatch, old_driver):
    monkeypatch.setattr(suite._Suite, "check_sources", lambda _: None)
    nvml[0].set(model="NVIDIA GH200 480GB", numa_node=1, memory_used_mib=30_000)
    if old_driver:
        nvml[0].fail(NO_FUNCTION, only="NumaNodeId")
    assert json.loads(selftest("--json").stdout)["setup"]["gpu"] == nvml[0].uuid


def test_it_leaves_dcgms_counters_alone(nvml, pm, selftest, tmp_path, monkeypatch):
    monkeypatch.setattr(questions.Questions, "all", lambda self, _: {"": self.context})
    monkeypatch.setattr(suite._Suite, "_time", lambda *_: True)
    (tmp_path / "proc/9").mkdir()
    (tmp_path / "proc/9/stat").write_text("9 (dcgm-exporter) S 1")
    report = json.loads(selftest("--json", cupti=True, ask=True).stdout)
    assert "left to DCGM" in report["unavailable"]["cupti"]
    assert "left to DCGM" in report["findings"][0]["answer"]
    assert pm.events(nvml[0].uuid) == []


def test_it_stops_when_someone_else_starts_on_the_gpu(selftest):
    report = json.loads(selftest("--json", fault="intruder").stdout)
    assert report["failures"][0].startswith("pid 4242 began to use GPU 0")
    assert {row["case"] for row in report["accuracy"]} == {"idle", "one thread"}


@pytest.mark.parametrize(
    ("gpu", "arguments", "message"),
    [
        ({"pids": [4242]}, [], "GPU 0 is in use by pid 4242"),
        ({"memory_used_mib": 30_000}, ["--gpu", "0"], "not visible from here"),
        ({"memory_used_mib": 420}, [], "not visible from here"),
        ({"gpu_util": 1}, [], "not visible from here"),
        ({}, ["--gpu", "7"], "no such GPU"),
    ],
)
def test_it_refuses_a_gpu_that_is_in_use_or_absent(nvml, selftest, gpu, arguments, message):
    nvml[0].set(**gpu)
    with pytest.raises(rig.WarpwatchError, match=message):
        selftest(*arguments)


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="needs a machine without a driver")
def test_it_looks_for_the_driver_first(warpwatch, tmp_path):
    result = warpwatch("selftest", "--output", tmp_path / "out", check=False)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "no NVIDIA driver found" in result.stderr
