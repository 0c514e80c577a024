"""What can be recovered: a list, its detail, the API, the command and the page give the same figures."""

import csv
import io
import re
import time

import pytest

from tests.support.batches import START, batch, send, use
from tests.support.pages import link, text_of, visitor_of
from warpwatch.core.answers.job import JobDetail
from warpwatch.core.answers.month import Month
from warpwatch.core.answers.usage import Comparison, WorkflowDetail
from warpwatch.core.answers.waste import Waste
from warpwatch.core.answers.waste_notes import recoverable_sentence, saving_sentence
from warpwatch.core.rules import Rules
from warpwatch.core.times import DAY

WORKING = {
    "gpu_util": 1.0,
    "sm_active": 0.9,
    "sm_occupancy": 0.5,
    "tensor_active": 0.3,
    "memory_used_mib": 2048,
}
UNUSED = {"gpu_util": 0.0, "sm_active": 0.0, "sm_occupancy": 0.0, "tensor_active": 0.0, "memory_used_mib": 0}
UNDERFED = WORKING | {"sm_active": 0.25, "sm_occupancy": 0.05}
HOSTILE = "<script>alert(1)</script>"
PRICES = b'{"currency": "EUR", "price": [{"model": "H100", "per_hour": 2}]}'


@pytest.fixture
def admin(server):
    visitor = visitor_of(server)
    assert visitor.request("PUT", "/api/v1/rules", body=PRICES).status == 200
    assert server.get("/rules", Rules).currency == "EUR"
    return visitor


@pytest.fixture
def printed(server, warpwatch):
    env = {"WARPWATCH_SERVER": server.url, "WARPWATCH_TOKEN": server.token}
    return lambda *arguments: " ".join(warpwatch(*arguments, env=env).stdout.split())


@pytest.fixture
def fleet(server):
    ann = {"job": "7", "user": "ann", "team": "vision"}
    uses = [
        use("train", 120, gpu="0", **ann, **WORKING),
        *(use("train", 120, gpu=gpu, **ann, **UNUSED) for gpu in "12"),
        use("train", 120, gpu="3", job="8", user="bob", **UNDERFED),
        use(HOSTILE, 30, gpu="4", job="9", model="A100", **UNUSED),
        use("", 120, gpu="5", **UNUSED),
    ]
    send(server, batch(*uses))


def test_a_row_of_waste_its_workflow_and_its_job_agree_everywhere(server, admin, printed, fleet):
    sentence = (
        "4.00 GPU hours (8.00 EUR) can be recovered: 4.00 measured as unused or hung, and 0.00 estimated."
    )
    waste, mine = server.get("/waste", Waste, {"since": "all"}), {"since": "all", "user": "ann"}
    answers = (
        waste.rows[0],
        server.get("/workflows/train", WorkflowDetail, mine).waste,
        server.get("/jobs/7", JobDetail),
    )
    assert {recoverable_sentence(answer, "EUR") for answer in answers} == {sentence}

    page = admin.page("/", since="all")
    assert page.index('id="waste"') < page.index('id="ranking"')
    assert "train ann 4.00 8.00 Idle GPUs Request 1 GPU, not 3 6.00 4.00 0.00 0.00" in text_of(page)
    for text in (text_of(page), admin.text("/waste", since="all"), printed("waste", "--since", "all")):
        assert (
            "5.50 GPU hours (≥10.00 EUR) can be recovered" in text and "0.50 GPU hours have no price" in text
        )

    workflow = admin.page(link(page, "train"))
    job = admin.text(link(admin.page("/waste", since="all", by="job"), "7"))
    commands = printed("workflow", "train", "--since", "all", "--user", "ann"), printed("job", "7")
    for text in (text_of(workflow), admin.text(link(workflow, "7")), job, *commands):
        assert sentence in text and "Request 1 GPU, not 3." in text
    assert (
        "node1 0 2.00 0.00 0.00 100% 90% 30% - 2 GiB node1 1 never used 2.00 2.00 0.00 0% 0% 0% - 0 B" in job
    )
    assert sentence in admin.text(link(admin.page("/waste", since="all", by="team"), "vision"))


def test_the_report_is_the_same_as_a_page_a_file_and_a_table(server, admin, printed, fleet, tmp_path):
    printed("report", "--month", "2026-01", "-o", tmp_path / "report.html")
    file, page = (tmp_path / "report.html").read_text(), admin.page("/report", month="2026-01")
    assert text_of(file.partition("<section")[2]) == text_of(page.partition("<section")[2])
    for text in (text_of(file), printed("report", "--month", "2026-01")):
        assert "vision 6.00 12.00 4.00 8.00 67% - -" in text and HOSTILE in text
    assert not re.search(r"<script|<link|<img|href=|src=|url\(|@import", file)

    exported = admin.request("GET", link(page, "Export CSV")).data.decode("utf-8-sig")
    rows = server.get("/report", Month, {"month": "2026-01"}).rows
    assert [float(row["gpu_hours"]) for row in csv.DictReader(io.StringIO(exported))] == [6, 2.5]
    assert [row.gpu_hours for row in rows] == [6, 2.5]
    assert "4.00 GPU hours (8.00 EUR) can be recovered" in admin.text(link(page, "vision"))
    assert "No GPU time was found in 2025-12" in admin.text(link(page, "← 2025-12"))


def test_a_file_names_its_filters_and_is_only_html(server, printed, warpwatch, fleet, tmp_path):
    printed("report", "--team", "vision", "-o", tmp_path / "report.html")
    assert "Only team vision" in text_of((tmp_path / "report.html").read_text())
    assert "only HTML" in warpwatch("report", "-o", tmp_path / "report.csv", check=False).stderr


def test_a_fix_leads_to_a_comparison_with_the_same_saving_as_the_commands(server, admin, printed):
    days = (use("w", 60, at=START + day * DAY, **(UNDERFED if day < 4 else WORKING)) for day in range(8))
    send(server, batch(*days))
    page = admin.page("/workflow", workflow="w", since="all")
    for text in (
        text_of(page),
        admin.text("/report", month="2026-01"),
        printed("workflow", "w", "--since", "all"),
    ):
        assert "Fix in w on 2026-01-05: its recoverable share went from 50% to 0%" in text
    saving = saving_sentence(server.get("/comparisons/w", Comparison, {"at": "2026-01-05"}).saving)
    assert "1.50 GPU hours (3.00 EUR) saved" in saving
    assert saving in admin.text(link(page, "Compare"))
    assert saving in printed("workflow", "w", "--compare", "2026-01-05")


def test_a_comparison_covers_all_time_by_default_as_the_commands_does(server, admin):
    today = int(time.time()) // DAY * DAY
    send(server, batch(*(use("w", at=today - days * DAY, **WORKING) for days in (20, 5, 2))))
    compared = server.get("/comparisons/w", Comparison, {"at": "3d"})
    assert (compared.before.gpu_hours, compared.after.gpu_hours) == (2, 1)
    assert re.search(r"Before until .{20} Healthy 2.00 ", admin.text("/workflow", workflow="w", at="3d"))
