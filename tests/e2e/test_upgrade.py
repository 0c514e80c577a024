"""A running fleet of release 0.1.0 on PostgreSQL is upgraded as the changelog says, and its daemons stay behind.

The GPUs' counters are simulated, and the job trains on the CPU.
"""

import gzip
import json
import os
import socket
import time

import pytest

from tests.support.nvml import StandIn
from tests.support.pages import Visitor
from tests.support.tracing import Job
from tests.support.waiting import wait_for
from warpwatch.core.errors import Unauthorized
from warpwatch.core.process.home import running_server
from warpwatch.core.settings import load_settings
from warpwatch.core.times import DAY, HOUR

RELEASED = "bfe6da1"
WORKFLOW = f"upgraded-{os.getpid()}"  # a daemon without GPUs, in another test, sees every torch job
STARVED = {"gpu_util": 0.3, "sm_active": 0.2, "sm_occupancy": 0.05}
EVER = {"since": "all"}


class Host:
    """Two GPUs, a home and a daemon."""

    def __init__(self, name, start, nvml_library, home, **env):
        self.name, self._start, self._spool = name, start, home.parent / name / "spool"
        self.gpus = StandIn.create(nvml_library, home.parent / f"{name}.gpus")
        self.gpus.count = 2
        for number, gpu in enumerate(self.gpus):
            gpu.set(uuid=f"GPU-{name}-{number}")
        self.own = {"WARPWATCH_HOME": str(self._spool.parent)}
        self._env = self.own | self.gpus.env | env | {"WARPWATCH_HOST": name}

    def start_daemon(self, **release):
        self.daemon = self._start("daemon", "--interval", "200ms", "--flush", "1s", env=self._env, **release)

    def count(self, folder):
        return len(list(self._spool.glob(f"{folder}/*.gz")))

    def wait_until_it_reports(self):
        sent = self.count("sent")
        wait_for(lambda: self.count("sent") > sent and not self.count("waiting"))

    def batches(self):
        assert {path.parent.name for path in self._spool.glob("*/*.gz")} == {"sent"}
        return [json.loads(gzip.decompress(path.read_bytes())) for path in self._spool.glob("*/*.gz")]


def history(path):
    """An hour each of an unused and an underfed GPU, three times: at ages that keep minutes, hours and only days."""
    today = int(time.time()) // DAY * DAY
    lines = [
        f"{today - days * DAY + second},retired,{gpu},{workflow},user1,{active},{active},0.05\n"
        for days in (500, 10, 1)
        for second in range(0, HOUR + 1, 60)
        for gpu, (workflow, active) in enumerate([("forgotten", 0), ("starved", 0.2)])
    ]
    path.write_text("timestamp,host,gpu,workflow,user,gpu_util,sm_active,sm_occupancy\n" + "".join(lines))
    return path


def test_nothing_is_lost_or_doubled_and_old_daemons_go_on(
    install, postgres_url, nvml_library, start, warpwatch, home, tmp_path, monkeypatch
):
    old = install(RELEASED)
    monkeypatch.setenv("WARPWATCH_DATABASE", postgres_url)
    with socket.create_server(("127.0.0.1", 0)) as free:
        serve = ("serve", "--port", free.getsockname()[1])
    server = start(*serve, command=old.command)
    url, admin = server.url, running_server(load_settings())
    tokens = {
        name: admin.post("/tokens", dict, {"name": name, "role": role})["token"]
        for name, role in {"hosts": "join", "grafana": "viewer", "leaked": "admin"}.items()
    }
    fleet = {"WARPWATCH_SERVER": url, "WARPWATCH_TOKEN": tokens["hosts"]}
    left, follower = hosts = [Host(name, start, nvml_library, home, **fleet) for name in ("left", "follower")]
    for host in hosts:
        host.start_daemon(command=old.command)
    with Job(*old.command, "run", "--workflow", WORKFLOW, "--", env=left.own) as job:
        left.gpus[0].set(pids=[job.pid], **STARVED)
        old("token", "revoke", "leaked")
        admin.call("PUT", "/rules", dict, body={"teams": {"user1": "vision"}})
        old("replay", recording := history(tmp_path / "history.csv"))
        browser = Visitor(url)
        browser.submit("/signin", {"Origin": url}, token=tokens["grafana"])
        wait_for(lambda: any(row["traceable"] for row in admin.get("/jobs", dict)["rows"]), step=0.5)
        traced = json.loads(old("trace", WORKFLOW, "--json"))
        old("traces", "download", traced["id"], "-o", tmp_path / "before")
        for host in hosts:
            host.wait_until_it_reports()

        reporting_since = time.monotonic()
        server.stop()
        wait_for(lambda: min(host.count("waiting") for host in hosts) > 1)
        follower.daemon.stop()  # with batches that only the new daemon can deliver
        server = start(*serve)
        assert server.url == url
        follower.start_daemon()
        for host in hosts:
            host.wait_until_it_reports()

        again = json.loads(old("trace", WORKFLOW, "--json"))
        assert again["state"] == "done" and "aten::addmm" in json.dumps(again)
        assert job.run("result = 'unharmed'") == "unharmed"
        watched_s = time.monotonic() - reporting_since
        for host in hosts:
            host.daemon.stop()

    viewer = admin.with_token(tokens["grafana"])
    for host, formats in ((left, {1}), (follower, {1, 2})):
        sent = host.batches()
        assert {each["version"] for each in sent} == formats
        stored = viewer.get("/workflows", dict, EVER | {"host": host.name})["gpu_hours"]
        assert round(stored * 3.6e9) == sum(row[2] for each in sent for row in each.get("rows", ()))
    assert viewer.get("/workflows", dict, EVER | {"host": "left"})["gpu_hours"] * HOUR > 2 * watched_s
    assert "Traceback" not in server.log + left.daemon.log + follower.daemon.log

    (skipped,) = json.loads(warpwatch("replay", recording, "--json").stdout)["files"]
    assert (skipped["gpu_hours"], skipped["skipped_gpu_hours"]) == (0, pytest.approx(6))
    wait_for(lambda: not viewer.get("/waste", dict, EVER)["judging_before"], step=0.5)
    waste = viewer.get("/waste", dict, EVER)
    assert waste["unknown_gpu_hours"] == 0
    rows = {row["name"]: row for row in waste["rows"]}
    assert {name: row["recoverable_gpu_hours"] for name, row in rows.items()} == {
        "forgotten": pytest.approx(3),
        "starved": pytest.approx(1.8),
        WORKFLOW: pytest.approx(0.6 * rows[WORKFLOW]["gpu_hours"], rel=0.1),
    }
    assert (rows["starved"]["team"], rows["forgotten"]["cause"]) == ("vision", "idle_job")

    assert "aten::addmm" in warpwatch("traces", "show", traced["id"]).stdout
    warpwatch("traces", "download", traced["id"], "-o", tmp_path / "after")
    before, after = (
        [path.read_bytes() for path in (tmp_path / name).iterdir()] for name in ("before", "after")
    )
    assert before == after != []
    assert traced["id"] in Visitor(url, Authorization=f"Bearer {admin.token}").page(f"/traces/{traced['id']}")
    assert "starved" in browser.text("/", since="all") and "starved" in old("top", "--since", "all")
    with pytest.raises(Unauthorized):
        admin.with_token(tokens["leaked"]).get("/workflows", dict)
