import os

import pytest

from warpwatch.core.errors import BadInput
from warpwatch.core.records import Owner
from warpwatch.importers.exporters import slurm_job
from warpwatch.importers.slurm.accounting import Accounting

T = 1_774_940_400  # 2026-03-31T07:00Z
HEADER = [
    "JobIDRaw",
    "JobID",
    "JobName",
    "Cluster",
    "User",
    "Account",
    "Start",
    "End",
    "AllocTRES",
    "NodeList",
]
ROWS = [
    [
        "7",
        "2_3",
        "sweep",
        "east",
        "ann",
        "vision",
        T,
        T + 600,
        "cpu=1,gres/gpu:a100=8,gres/gpu=8",
        "n[01-02]",
    ],
    ["7.batch", "2_3.batch", "batch", "east", "", "vision", T, T + 600, "cpu=1,gres/gpu=4", "n01"],
    ["2", "2_[4-9]", "sweep", "east", "ann", "vision", "Unknown", "Unknown", "", "None assigned"],
    ["8", "8", "bash", "east", "bob", "speech", T + 900, "Unknown", "gres/gpu=4", "n01"],
    ["9", "9", "no-gpu", "east", "bob", "speech", T, T + 600, "cpu=4", "n01"],
]
SWEEP = Owner(
    cluster="east", scheduler="slurm", job="7", alias="2_3", workflow="sweep", user="ann", team="vision"
)


def text(rows=ROWS, header=HEADER, sep="|", end="\n"):
    return "".join(sep.join(map(str, row)) + end for row in [header, *rows])


@pytest.fixture
def read(tmp_path):
    def run(content):
        (tmp_path / "sacct").write_text(content, newline="")
        os.utime(tmp_path / "sacct", (T + 1800, T + 1800))
        return Accounting(tmp_path / "sacct")

    return run


@pytest.mark.parametrize(
    "content",
    [
        text(),
        text(end="|\n"),
        text([row[::-1] for row in ROWS], HEADER[::-1]),
        "\ufeffMarch\r\n\r\n" + text(header=[name.upper() for name in HEADER], end="\r\n\r\n"),
        text(sep="\t"),
        text([[f'"{cell}"' for cell in row] for row in ROWS], [f'"{name}"' for name in HEADER]),
        text() + text(),
        text([[*row[:6], "2026-03-31T09:00:00+02:00", *row[7:]] for row in ROWS[:1]] + ROWS[1:]),
        text(header=["Job ID Raw", "job_id", "Job Name", *HEADER[3:]]),
        text([[*row[:6], "31.03.2026 07:00:00 UTC", *row[7:]] for row in ROWS[:1]] + ROWS[1:]),
    ],
    ids=range(10),
)
def test_a_dump_names_jobs_however_it_was_saved(read, content):
    dump = read(content)
    assert dump.dump.skipped_lines == 0
    assert (
        dump.owner(slurm_job("7"), "n01", T, T + 60) == dump.owner(slurm_job("2_3"), "", T, T + 60) == SWEEP
    )
    (first, second) = dump.whole_nodes({"n01.example.org": 4}, T, T + 3600)["n01.example.org"]
    assert first == (T, T + 600, SWEEP)
    assert (*second[:2], second[2].workflow) == (T + 900, T + 1800, "bob/bash")  # running when it was dumped


@pytest.mark.parametrize("separator", ".,' \u202f")
@pytest.mark.parametrize("number", [48_228, 1_048_228])
def test_thousands_separators_are_taken_out(read, separator, number):
    def runs(mark):
        job, uid, elapsed = (f"{each:,}".replace(",", mark) for each in (number, 1001, 3600))
        header = ["JobIDRaw", "JobID", "UID", "Start", "ElapsedRaw"]
        return read(text([[job, job, uid, T, elapsed]], header)).dump.runs

    (run,) = runs(separator)
    assert (run.job, run.alias, run.user, run.end) == (str(number), "", "1001", T + 3600)
    assert [run] == runs("")


@pytest.mark.parametrize(
    ("content", "jobs"),
    [
        ("JobID|User\n48|ann\n48.228|\n48.229|bob\n49.100|\n", ["48", "48229"]),
        ("JobID|JobName\n48|a\n48.228|python\n49.228|b\n49228.100|python\n", ["48", "49228"]),
    ],
)
def test_a_step_is_not_taken_for_a_grouped_number(read, content, jobs):
    dump = read(content).dump
    assert ([run.job for run in dump.runs], dump.skipped_lines) == (jobs, 0)


def test_a_time_that_cannot_be_read_is_named(read):
    with pytest.raises(BadInput, match="'03/04/2026 07:00' may be day-first"):
        read(text([[*row[:6], "03/04/2026 07:00", *row[7:]] for row in ROWS[:1]]))


def test_a_name_may_hold_the_delimiter(read):
    assert read(text().replace("sweep", "a|b")).owner(slurm_job("7"), "n01", T, T + 60).workflow == "a|b"


def test_a_number_that_repeats_is_told_apart_or_left(read):
    others = [
        ["7", "7", "old", "east", "cy", "x", T - 10**7, T - 10**7 + 5, "gres/gpu=1", "n01"],
        ["7", "7", "far", "west", "cy", "x", T, T + 600, "gres/gpu=1", "w1"],
    ]
    dump = read(text(ROWS + others))
    assert dump.owner(slurm_job("7"), "n02", T, T + 60) == SWEEP
    assert dump.owner(slurm_job("7", "west"), "192.0.2.1", T, T + 60).workflow == "far"
    assert dump.owner(slurm_job("7"), "192.0.2.1", T, T + 60) is None
    assert dump.owner(slurm_job("7"), "n02", T + 86400, T + 86460) is None


def test_part_of_a_node_or_a_contested_one_is_nobodys(read):
    assert read(text()).whole_nodes({"n01": 4, "n02": 8}, T, T + 600) == {"n01": [], "n02": []}
    dump = read(text([*ROWS, ["10", "10", "x", "east", "cy", "x", T + 100, T + 200, "gres/gpu=1", "n01"]]))
    assert dump.whole_nodes({"n01": 4}, T, T + 600) == {
        "n01": [(T, T + 100, SWEEP), (T + 200, T + 600, SWEEP)]
    }


def test_the_padded_table_is_refused_with_the_command(read):
    with pytest.raises(BadInput, match="sacct -aXDP"):
        read("JobID    JobName\n-------- -------\n7        sweep\n")
