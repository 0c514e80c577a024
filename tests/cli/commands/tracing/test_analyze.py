import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support.traces import TraceBuilder, training
from warpwatch.analysis.trace import analyze
from warpwatch.cli.render.diagnosis import print_report

PROFILED = """
import sys, time, torch
from torch.profiler import profile, record_function, schedule

model = torch.nn.Linear(64, 64)
for path, pause in zip(sys.argv[1:], (0.05, 0)):
    save = lambda done: done.export_chrome_trace(path)
    plan = schedule(wait=0, warmup=1, active=3, repeat=1)
    detail = dict(with_stack=True, record_shapes=True, profile_memory=True)
    with profile(schedule=plan, on_trace_ready=save, **detail) as p:
        for _ in range(4):
            with record_function('load "batch"'):
                time.sleep(pause)
            model(torch.ones(8, 64)).sum().backward()
            p.step()
"""


def test_the_report_leads_with_the_verdict(warpwatch, tmp_path):
    path = training(loader_us=8000).write(tmp_path / "trace.json.gz")
    text = warpwatch("analyze", path).stdout
    assert text.startswith("CPU-bound.") and "num_workers" in text and "aten::mm" in text
    report = json.loads(warpwatch("analyze", path, "--json").stdout)
    assert (report["verdict"], report["devices"][0]["busy_us"]) == ("cpu_bound", 40_000)
    assert report["findings"][0]["max_saving_us"] == 24_015


@pytest.mark.parametrize(("columns", "lines"), [(80, 24), (100, 30), (120, 37)])
def test_many_ranks_and_findings_fit_one_screen(tmp_path, capsys, monkeypatch, columns, lines):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("LINES", str(lines))
    for rank in range(16):
        trace = training(loader_us=20_000, all_reduce_us=20_000, rank=rank, world_size=16)
        trace.run(f"void shop::\x1b[2Jscan<{'float, ' * 500}int>(float*)", 30_000, blocks=2)
        trace.write(tmp_path / f"{rank}.json")
    print_report(analyze(tmp_path))
    text = capsys.readouterr().out
    assert len(text.splitlines()) < lines and max(map(len, text.splitlines())) <= columns
    assert "few_blocks" in text and "and 15 more" in text and "\x1b" not in text


def test_compare(warpwatch, tmp_path):
    before = training(loader_us=10_005).write(tmp_path / "before.json")
    after = training(steps=6).write(tmp_path / "after.json")
    text = warpwatch("analyze", before, "--compare", after).stdout
    assert "2.00 times faster" in text and "Fixed: cpu_bound" in text and "sm80_xmma_gemm" in text


def test_compare_takes_every_file_that_follows_it(warpwatch, tmp_path):
    a, b, c = (training(steps=steps).write(tmp_path / f"{steps}.json") for steps in (1, 2, 3))
    for arguments, expected in (((a, "--compare", b, c), [1, 2]), (("--compare", a, b, c), [2, 1])):
        change = json.loads(warpwatch("analyze", *arguments, "--json").stdout)
        assert [len(change[side]["traces"]) for side in ("before", "after")] == expected


@pytest.mark.parametrize(
    ("content", "options", "reason"),
    [
        (None, [], "No such file"),
        ("a,b", [], "not a PyTorch, Nsight Systems or JAX trace"),
        ("[" + " " * 2000, ["--max-gib", "1e-6"], "size limit"),
    ],
    ids=["missing", "csv", "large"],
)
def test_bad_input_gets_one_line(warpwatch, tmp_path, content, options, reason):
    if content:
        (tmp_path / "x").write_text(content)
    result = warpwatch("analyze", tmp_path / "x", *options, check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert reason in result.stderr


def test_progress_shows_on_a_terminal(tmp_path):
    path = TraceBuilder().write(tmp_path / "long.json")
    terminal, stderr = pty.openpty()
    at_once = (
        "from warpwatch.cli import main; from warpwatch.cli.render import terminal; "
        "terminal.PROGRESS_AFTER_S = 0; main.main()"
    )
    command = [sys.executable, "-c", at_once, "analyze", path]
    subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=stderr, env=os.environ | {"TERM": "xterm"}, check=True
    )
    assert b"Reading long.json" in os.read(terminal, 4096)
    os.close(terminal)
    os.close(stderr)


def test_traces_that_torch_writes(warpwatch, tmp_path):
    slow, quick = tmp_path / "slow.json", tmp_path / "quick.json.gz"
    subprocess.run(
        [sys.executable, "-c", PROFILED, slow, quick], env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True
    )
    report = analyze(slow)
    [recording] = report.traces
    operators = {operator.name: operator for operator in recording.top_operators}
    assert (report.verdict, recording.steps, recording.dropped_events, recording.truncated) == (
        None,
        3,
        0,
        False,
    )
    assert operators["aten::addmm"].count == 3 and operators['load "batch"'].self_us >= 150_000
    assert warpwatch("analyze", slow).stdout.startswith("No GPU verdict.")
    change = json.loads(warpwatch("analyze", slow, "--compare", quick, "--json").stdout)
    assert change["per"] == "step" and change["times"][0]["before_us"] >= 50_000
