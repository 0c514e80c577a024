"""A new operator's whole loop, from a wheel: import, prices, a notice, signing in, a trace, the fix and its saving.

The fleet and the GPU's counters are simulated, and the job trains on the CPU. A test cannot wait for the days that
prove a fix, so Prometheus holds those from the start, and they are imported last.
"""

import json
import os
import re
import shutil
import socket
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.batches import batch, use
from tests.support.exporter import exporter_series, sacct_dump
from tests.support.nvml import StandIn
from tests.support.openid_fixtures import PEOPLE
from tests.support.pages import chromium, text_of
from tests.support.prometheus import needs_prometheus, prometheus_with
from tests.support.tracing import RUN
from tests.support.waiting import wait_for
from warpwatch.core.process.home import running_server
from warpwatch.core.settings import load_settings
from warpwatch.core.times import DAY, to_datetime

pytestmark = [needs_prometheus, pytest.mark.skipif(not shutil.which("chromium"), reason="install chromium")]

WORKFLOW = f"clicks-{os.getpid()}"  # a daemon without GPUs, in another test, sees every torch job
OWNER = PEOPLE["id-4"]["uid"]
FAULT = "transform_in_python"
STARVED = {"gpu_util": 0.2, "sm_active": 0.2, "sm_occupancy": 0.05}
FED = {"gpu_util": 1.0, "sm_active": 0.9, "sm_occupancy": 0.5}
IDLE = dict.fromkeys(FED, 0.0)
FIXED_AT = int(time.time()) // DAY * DAY - 4 * DAY
UTILISATION, SM_ACTIVITY, SM_OCCUPANCY = 203, 1002, 1003  # DCGM's fields
PRICES = 'currency = "USD"\n[[price]]\nmodel = "H100"\nper_hour = 2.50\n'
SETTINGS = """
port = {port}
public_url = "http://127.0.0.1:{port}"
private = true
oidc_issuer = "{issuer}"
oidc_client_id = "warpwatch"
oidc_client_secret = "the-secret"
oidc_user_claim = "uid"
oidc_group = "hpc"
"""
PATIENCE_MS = 90_000


def slurm_job(job, workflow, user, host, gpus, at, counters):
    owner = {"job": job, "user": user, "team": "ads", "scheduler": "slurm"}
    uses = (use(workflow, 4 * 1440, at=at, gpu=f"GPU-{host}-{n}", **owner, **counters) for n in range(gpus))
    return batch(*uses, host=host, coarse=True)


@pytest.fixture
def prometheus(tmp_path):
    """Four days before the fix and four after, by when the exporter has the counters that `import` advises."""
    before = [
        slurm_job("101", WORKFLOW, OWNER, "node1", 4, FIXED_AT - 4 * DAY, STARVED),
        slurm_job("102", "forgotten", "user2", "node2", 1, FIXED_AT - 4 * DAY, IDLE),
    ]
    after = [slurm_job("103", WORKFLOW, OWNER, "node1", 4, FIXED_AT, FED)]
    (tmp_path / "jobs.txt").write_text(sacct_dump(before + after))
    series = [
        *exporter_series(before, [UTILISATION], interval_s=60),
        *exporter_series(after, [UTILISATION, SM_ACTIVITY, SM_OCCUPANCY], interval_s=60),
    ]
    with closing(prometheus_with(series, tmp_path)) as server:
        yield server.url, "--sacct", tmp_path / "jobs.txt"


def trace_from_a_notice(link, job):
    """Follows the link, signs in, opens the running job and traces it. Gives the trace's id."""
    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.goto(link)
        page.get_by_role("link", name="Continue with").click()
        page.get_by_role("button", name="id-4").first.click()
        page.get_by_role("link", name=job, exact=True).first.click()
        page.wait_for_url("**/job?*")
        page.get_by_role("button", name="Trace", exact=True).first.click()
        expect(page.locator("#operators")).to_contain_text(FAULT, timeout=PATIENCE_MS)
        return re.search(r"/traces/(\w+)", page.url)[1]


@pytest.mark.timeout(300)
def test_from_an_import_to_a_saving_in_the_report(
    install, prometheus, inbox, issuer, munged, nvml_library, start, home, tmp_path
):
    warpwatch = install()

    def answer(*arguments, env=None):
        return json.loads(warpwatch(*arguments, "--json", env=env))

    assert WORKFLOW in warpwatch("import", *prometheus, "--since", "30d", "--until", FIXED_AT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        settings = SETTINGS.format(port=free.getsockname()[1], issuer=issuer)
    for name, text in {"server.toml": settings, "rules.toml": PRICES}.items():
        (tmp_path / name).write_text(text)
    munge = {"WARPWATCH_MUNGE": "true", "WARPWATCH_MUNGE_SOCKET": str(munged())}
    own = munge | {"WARPWATCH_CONFIG": str(tmp_path / "server.toml")}
    url = start("serve", command=warpwatch.command, env=own).url
    admin = running_server(load_settings())
    warpwatch("rules", "set", tmp_path / "rules.toml")
    rows = answer("waste", "--since", "30d")["rows"]
    assert [(row["name"], row["user"], row["cause"], row["recoverable_cost"]) for row in rows] == [
        (WORKFLOW, OWNER, "underfed", pytest.approx(4 * 96 * 0.6 * 2.5, rel=1e-3)),
        ("forgotten", "user2", "idle_job", pytest.approx(96 * 2.5, rel=1e-3)),
    ]

    warpwatch("notify")
    (mail,) = (mail for mail in inbox.take() if mail.recipients == [f"{OWNER}@example.com"])
    assert "Trace it" in mail.text and "forgotten" not in mail.text

    driver = StandIn.create(nvml_library, tmp_path / "gpus")
    node = {"WARPWATCH_HOME": str(home.parent / "node1"), "WARPWATCH_SERVER": url}
    join = {"WARPWATCH_TOKEN": warpwatch("token", "create", "hosts", "--role", "join").strip()}
    start(
        "daemon",
        "--interval",
        "200ms",
        "--flush",
        "1s",
        command=warpwatch.command,
        env=node | join | driver.env,
    )
    owner = munge | {"WARPWATCH_HOME": str(tmp_path / "login"), "WARPWATCH_SERVER": url}

    def train(counters, *options, other_than=None):
        script = [*RUN[:-1], "cache", "train", "--steps", 0, "--rate", 5, "--max-rows", 2000, *options]
        process = start("run", "--workflow", WORKFLOW, "--", *script, command=warpwatch.command, env=node)
        driver[0].set(pids=[process.pid], **counters)
        process.wait_for_line("step 1:")

        def measured():
            jobs = admin.get("/jobs", dict)["rows"]
            return [job for job in jobs if job["traceable"] and job["gpu_hours"] and job["job"] != other_than]

        (job,) = wait_for(measured, step=0.3)
        return process, job["job"]

    slow, job = train(STARVED, "--anti-pattern", "cpu_bound")
    assert answer("job", job, env=owner)["verdict"] == "underfed"
    assert [row["name"] for row in answer("waste", "--since", "30d", env=owner)["rows"]] == [WORKFLOW]
    before = trace_from_a_notice(re.search(r"http\S+/workflow\S+", mail.text)[0], job)
    slow.stop()
    fixed, job = train(FED, other_than=job)
    after = answer("trace", "--job", job, env=owner)["id"]
    fixed.stop()
    for trace in (before, after):
        warpwatch("traces", "download", trace, "-o", tmp_path / trace, env=owner)
    change = answer("analyze", tmp_path / before, "--compare", tmp_path / after)
    (fault,) = (row for row in change["kernels"] if row["short_name"] == FAULT)
    assert fault["before_us"] > 0 and not fault["after_us"]

    warpwatch("import", *prometheus, "--since", "30d")
    day = to_datetime(FIXED_AT)
    warpwatch("report", "--month", f"{day:%Y-%m}", "-o", tmp_path / "report.html")
    report = text_of((tmp_path / "report.html").read_text())
    assert re.search(
        rf"{WORKFLOW} on {day:%F}: .* 60% to 0%, .* 403\.\d GPU hours \(1,00\d USD\) a week", report
    )
