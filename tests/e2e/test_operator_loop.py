"""Rank, trace, fix and compare on a small fleet: PostgreSQL, two enrolled hosts and a real training job.

The GPUs' counters are simulated, and the job trains on the CPU.
"""

import json
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.nvml import StandIn
from tests.support.pages import chromium, sign_in
from tests.support.tracing import RUN
from tests.support.waiting import wait_for
from warpwatch.core.process.home import running_server
from warpwatch.core.settings import load_settings

pytestmark = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("curl")), reason="install chromium and curl"
)
WORKFLOW = f"clicks-{os.getpid()}"  # a daemon without GPUs, in another test, sees every torch job
FAULT = "transform_in_python"
STARVED = {"gpu_util": 0.3, "sm_active": 0.2, "sm_occupancy": 0.05}
FED = {"gpu_util": 1.0, "sm_active": 0.9, "sm_occupancy": 0.5}
IDLE = {"gpu_util": 0, "sm_active": 0, "sm_occupancy": 0}
PATIENCE_MS = 90_000


class Fleet:
    def __init__(self, start, warpwatch, nvml_library, home):
        self._start, self._home = start, home
        self.url = start("serve", "--port", 0).url
        self.admin = running_server(load_settings())
        join = warpwatch("token", "create", "hosts", "--role", "join").stdout.strip()
        self.gpus = {}
        for host in ("node1", "node2"):
            driver = StandIn.create(nvml_library, home.parent / f"{host}.gpus")
            self.gpus[host] = driver[0].set(uuid=f"GPU-{host}")
            fleet = {"WARPWATCH_SERVER": self.url, "WARPWATCH_TOKEN": join, "WARPWATCH_HOST": host}
            start("daemon", "--interval", "200ms", "--flush", "1s", env=self._on(host) | fleet | driver.env)

    def _on(self, host):
        return {"WARPWATCH_HOME": str(self._home.parent / host)}

    def train(self, host, counters, *options):
        command = [*RUN[:-1], "cache", "train", "--steps", 0, "--rate", 5, "--max-rows", 2000, *options]
        job = self._start("run", "--workflow", WORKFLOW, "--", *command, env=self._on(host))
        self.gpus[host].set(pids=[job.pid], **counters)
        job.wait_for_line("step 1:")
        return job

    def curl(self, path, *options):
        token = f"Authorization: Bearer {self.admin.token}"
        command = ["curl", "-sS", "--fail-with-body", "-H", token, f"{self.url}/api/v1/{path}", *options]
        return json.loads(subprocess.check_output(command))

    def wait_for_traceable(self, host):
        def rows():
            return self.curl(f"jobs?host={host}")["rows"]

        wait_for(lambda: any(row["traceable"] and row["gpu_hours"] for row in rows()), step=0.5)


def trace_from_the_page(fleet):
    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
        sign_in(page, fleet.admin)
        page.get_by_role("link", name=WORKFLOW, exact=True).click()
        page.get_by_role("button", name="Trace", exact=True).click()
        expect(page.locator("#operators")).to_be_visible(timeout=PATIENCE_MS)
        return page.locator("#operators").inner_text()


def test_a_slow_job_is_ranked_traced_fixed_and_compared(
    postgres_url, nvml_library, start, warpwatch, home, tmp_path, monkeypatch
):
    monkeypatch.setenv("WARPWATCH_DATABASE", postgres_url)
    fleet = Fleet(start, warpwatch, nvml_library, home)
    slow = fleet.train("node1", STARVED, "--anti-pattern", "cpu_bound")
    fleet.wait_for_traceable("node1")
    wait_for(lambda: len(fleet.curl("hosts")["rows"]) == 2)
    (row,) = json.loads(warpwatch("top", "--json").stdout)["rows"]
    assert (row["name"], row["verdict"]) == (WORKFLOW, "underfed")

    assert FAULT in trace_from_the_page(fleet)
    asked = fleet.curl("traces", "--json", json.dumps({"workflow": WORKFLOW}))
    before = fleet.curl(f"traces/{asked['id']}?wait_s=30")
    assert before["state"] == "done", before
    slow.stop()
    fleet.gpus["node1"].set(pids=[], **IDLE)

    fixed = fleet.train("node2", FED)
    fleet.wait_for_traceable("node2")
    after = json.loads(warpwatch("trace", WORKFLOW, "--json").stdout)
    fixed.stop()
    assert [trace["captures"][0]["host"] for trace in (before, after)] == ["node1", "node2"]
    for name, trace in {"before": before, "after": after}.items():
        warpwatch("traces", "download", trace["id"], "-o", tmp_path / name)
    change = json.loads(
        warpwatch("analyze", tmp_path / "before", "--compare", tmp_path / "after", "--json").stdout
    )
    (fault,) = (row for row in change["kernels"] if row["short_name"] == FAULT)
    assert fault["before_us"] > 0 and not fault["after_us"]
    assert fleet.curl("workflows?all=true&host=node2")["rows"][0]["verdict"] == "healthy"
