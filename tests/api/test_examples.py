"""Plays the reference's examples against a server. With RECORD_EXAMPLES=1 it writes them anew."""

import json
import os
import re
import sqlite3
import time
from contextlib import closing
from urllib.parse import urlencode

import jsonschema
import msgspec
import pytest
import urllib3

from tests.support.batches import batch, send, use
from tests.support.caches import row, table
from tests.support.pages import Visitor
from tests.support.traces import training
from tests.support.tracing import ended, target
from warpwatch.api import access
from warpwatch.api.description import EXAMPLES
from warpwatch.api.server import serving
from warpwatch.api.store.db.database import database_url
from warpwatch.core.process.client import API
from warpwatch.core.process.home import admin_token
from warpwatch.core.records import Health
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.access import NewToken
from warpwatch.core.wire.batch import GpuStatus, HostStatus, Mark, Span
from warpwatch.dashboards import signin

NOW = 1_772_625_600  # 2026-03-04T12:00Z
MODEL = "NVIDIA H100 80GB HBM3"
OWNER = {"job": "4821", "user": "u1", "team": "search", "cluster": "east", "scheduler": "slurm"}
FED = {"gpu_util": 0.95, "sm_active": 0.8, "sm_occupancy": 0.3, "tensor_active": 0.4, "dram_active": 0.3}
STARVED = {name: value / 4 for name, value in FED.items()}
RULES = {
    "rename": [{"match": r"(ranker)-v\d+", "workflow": r"\1"}],
    "teams": {"u1": "search"},
    "currency": "USD",
    "price": [{"model": "H100", "per_hour": 2.5}],
}


class Stage:
    """Calls each operation in the least role that its description allows, and in ways that it must refuse."""

    def __init__(self, admin, clock):
        self.admin, self.examples = admin, {"any": {"refusals": {}}}
        self.document = admin.request("GET", "/openapi.json", prefix="").json()
        self.operations = {
            f"{method.upper()} {path.removeprefix(API)}": operation
            for path, methods in self.document["paths"].items()
            for method, operation in methods.items()
        }
        self.tokens = {}
        for role, subject in {"viewer": "", "user": "u1", "host": "node1", "join": ""}.items():
            clock[0] += 1  # since lists are in the order of time
            wanted = {"role": role, "name": subject or role, "subject": subject}
            self.tokens[role] = admin.post("/tokens", NewToken, wanted).token
        self.tokens["admin"] = admin.token

    def __call__(self, name, body=None, /, **parameters):
        operation, example = self.operations[name], self._example(name)
        if outsiders := [role for role in self.tokens if role not in self._roles(name)]:
            self.refused(403, name, body, outsiders[0], **parameters)
        if "requestBody" in operation:
            self.refused(413, name, b"", headers={"Content-Length": str(1 << 40)}, **parameters)
        taken = {each["name"]: each["in"] for each in operation.get("parameters", ())}
        named = next((key for key in taken if taken[key] == "path"), "workflow")
        if (
            named in taken
            and (missing := self._send(name, body, **parameters | {named: "other"})).status == 404
        ):
            example["refusals"]["404"] = missing.json()
        response = self._send(name, body, **parameters)
        assert str(response.status) == min(operation["responses"]), (name, response.data)
        example["parameters"] = parameters
        if isinstance(body, dict):
            example["body"] = body
        if "content-disposition" in response.headers:
            return response.data
        self.check(operation["responses"][str(response.status)], response.json())
        example["answer"] = shortened(response.json())
        return response.json()

    def refused(self, status, name, body=None, role=None, /, *, anywhere=False, **parameters):
        response = self._send(name, body, role, **parameters)
        assert response.status == status, (name, response.data)
        self._example("any" if anywhere else name)["refusals"][str(status)] = response.json()

    def check(self, part, value):
        schema = part["content"]["application/json"]["schema"]
        jsonschema.Draft202012Validator(schema | {"components": self.document["components"]}).validate(value)

    def _example(self, name):
        return self.examples.setdefault(name, {"refusals": {}})

    def _roles(self, name):
        return [each["token"][0] for each in self.operations[name]["security"]]

    def _send(self, name, body=None, role=None, /, headers=None, **parameters):
        method, path = name.split()
        query = urlencode({key: value for key, value in parameters.items() if f"{{{key}}}" not in path})
        token = self.tokens.get(role or self._roles(name)[0], "")
        return urllib3.request(
            method,
            f"{self.admin.url}{API}{path.format(**parameters)}?{query}",
            body=json.dumps(body) if isinstance(body, dict) else body,
            headers={"Authorization": f"Bearer {token}", "Connection": "close"} | (headers or {}),
            retries=False,
            timeout=60,
        )


def shortened(value):
    """Keeps the first of a list of records, four decimals, and no secret."""
    if isinstance(value, dict):
        return {key: shortened(each) for key, each in value.items()}
    if isinstance(value, list):
        return [shortened(each) for each in (value[:1] if value and isinstance(value[0], dict) else value)]
    if isinstance(value, str):
        return re.sub(r"(ww_[a-z]+_|code=)[\w-]+", r"\1SECRET", value)
    return round(value, 4) if isinstance(value, float) else value


def plain(value):
    return json.loads(msgspec.json.encode(value))


def fill(call):
    def held(minutes, at, means):
        return use("ranker", minutes, at=at, gpu="GPU-0", model=MODEL, power_w=300, **means, **OWNER)

    call("PUT /rules", RULES)
    call("GET /rules")
    status = HostStatus(
        version="0.2.0",
        cluster="east",
        gpus=[GpuStatus("GPU-0", 0, MODEL, "gpm")],
        health=[Health(collector="gpu", state="ok", duration_ms=2)],
    )
    caches = [row(NOW - 60, table("items", l1=(900, 100), miss_s=3), workflow="ranker", **OWNER)]
    send(call.admin, batch(held(719, NOW - 43_200, STARVED), held(120, NOW - 50_400, FED), caches=caches))
    spans = [Span("GPU-0", (NOW - 60) * 1000, NOW * 1000)]
    last = plain(batch(held(1, NOW - 60, STARVED), mark=Mark("7f3a", 1), status=status, spans=spans))
    call("POST /ingest", {"batches": [last], "sent_at": NOW})
    call.refused(409, "POST /ingest", {"batches": [last | {"version": 99}]})
    call("GET /claims", host="node1")
    call("GET /spans", host="node1")

    charge, *rest = use("4700", at=NOW - 86_400, model=MODEL, job="4700", scheduler="slurm", **FED)
    imported = batch(
        (msgspec.structs.replace(charge, source="prometheus"), *rest), host="node2", origin="imported"
    )
    send(call.admin, msgspec.structs.replace(imported, mark=None))
    [job] = call("GET /imports/unnamed")
    owner = job["owner"] | {"workflow": "tagger", "user": "u2"}
    call("POST /imports/names", {"jobs": [{"labels": job["labels"], "owner": owner}]})


def read(call):
    call("GET /workflows", since="7d", by="workflow", below=0.125)
    call("GET /workflows/{name}", name="ranker", since="1d")
    call("GET /comparisons/{name}", name="ranker", at="12h")
    call("GET /waste", since="7d")
    call("GET /totals", since="7d")
    call("GET /report", month="2026-03")
    call("GET /jobs", workflow="ranker")
    call("GET /jobs/{id}", id="4821")
    call("GET /heatmap", workflow="ranker", since="5m")
    call("GET /caches", workflow="ranker")
    call("GET /hosts")
    call("GET /names")
    call("GET /server")


def trace(call, path):
    call(
        "POST /daemon/targets", {"host": "node1", "targets": [plain(target(3107, "ranker", rank=0, **OWNER))]}
    )
    call.refused(404, "POST /traces", {"workflow": "rankr"})
    id_ = call("POST /traces", {"workflow": "ranker", "duration_ms": 500})["id"]
    call("GET /daemon/orders", host="node1", wait_s=30)
    call("POST /daemon/claims", {"host": "node1", "working": []})
    call.refused(409, "DELETE /traces/{id}", id=id_)
    capture, outcome = {"id": id_, "number": 0}, {"method": "probe", "cost_ms": 120}
    steps = {"POST /daemon/captures/{id}/{number}/outcome": outcome}
    steps["PUT /daemon/captures/{id}/{number}/file"] = file = path.read_bytes()
    for name, body in steps.items():
        call(name, body, **capture)
    ended(call.admin, id_)
    for name, body in steps.items():
        call.refused(409, name, body, **capture)
    call("GET /traces/{id}", id=id_, wait_s=30)
    call("GET /traces", workflow="ranker")
    call("GET /kernels", since="7d")
    call("GET /traces/{id}/captures/{number}/timeline", **capture, start_us=8000, end_us=12_000)
    assert call("GET /traces/{id}/captures/{number}/file", **capture) == file
    uploaded = ended(call.admin, call("POST /traces/upload", file, workflow="ranker", name=path.name)["id"])
    call("PATCH /traces/{id}", {"workflow": None}, id=uploaded.id)
    call.refused(409, "PATCH /traces/{id}", {"workflow": None}, id=id_)
    call("DELETE /traces/{id}", id=uploaded.id)

    others = [plain(target(pid, "ranker", str(pid), user)) for pid, user in ((1, "u1"), (2, "u2"))]
    call.admin.post("/daemon/targets", bool, {"host": "node1", "targets": others})
    call.refused(409, "POST /traces", {"workflow": "ranker"}, "admin")


def administer(call, clock):
    send(
        call.admin, batch(use("notebook", 180, at=NOW - 10_800, gpu="1", model=MODEL, gpu_util=0, user="u1"))
    )
    call("POST /notices", {"dry_run": False})
    call("GET /notices")
    wanted = {"workflow": "notebook", "reason": "a workshop", "until": "3d"}
    call.refused(404, "POST /exemptions", wanted | {"workflow": "other"})
    exemption = call("POST /exemptions", wanted)
    call("GET /exemptions")
    call("DELETE /exemptions/{id}", id=exemption["id"])

    call("POST /tokens", {"role": "viewer", "name": "grafana", "expires": "90d"})
    call("GET /tokens")
    call("DELETE /tokens/{id}", id="grafana")
    call("POST /enrolments", {"host": "node3", "token": "ww_host_" + "x" * 43})
    call("POST /signin-links")
    for role in ("user", "viewer"):
        clock[0] += 1
        Visitor(call.admin.url).submit("/signin", token=call.tokens[role])
    call("GET /sessions")
    call("DELETE /sessions/{id}", id="u1")
    call("DELETE /sessions")
    call("DELETE /hosts/{host}", host="node1")


def fail(call, settings):
    call.refused(401, "GET /server", None, "stranger", anywhere=True)
    call.refused(422, "GET /server", anywhere=True, colour="red")
    with closing(sqlite3.connect(database_url(settings).database)) as database:
        database.execute("DROP TABLE sessions")
    call.refused(503, "GET /sessions", anywhere=True)
    while call._send("GET /server").status != 429:
        pass
    call.refused(429, "GET /server", anywhere=True)


@pytest.fixture
def stage(inbox, monkeypatch, tmp_path):
    clock = [NOW - 4]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    monkeypatch.setattr(time, "time_ns", lambda: clock[0] * 10**9)
    rate, settings = access.REQUESTS_PER_S, load_settings(port=0)
    monkeypatch.setattr(access, "REQUESTS_PER_S", 1e-3)  # so that a burst ends however slow the machine is
    monkeypatch.setattr(access, "BURST", 200)
    with serving(settings, [signin.router]) as address:
        monkeypatch.setattr(access, "REQUESTS_PER_S", rate)
        call = Stage(address.client(admin_token(settings)), clock)
        fill(call)
        read(call)
        trace(call, training(loader_us=8000).write(tmp_path / "step.json.gz"))
        administer(call, clock)
        fail(call, settings)
    return call


def outline(value):
    """What stays the same between runs and rewordings: every key, and the type of every value."""
    if isinstance(value, dict):
        return {key: outline(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(outline, value))
    return float if type(value) is int else type(value)


def test_every_operation_has_an_example_that_fits_its_schema_and_the_server(stage):
    assert stage.examples.keys() == {"any", *stage.operations}, "add a call of each new route"
    if os.environ.get("RECORD_EXAMPLES"):
        lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in sorted(stage.examples.items()))
        EXAMPLES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        pytest.skip("recorded: run it again to check them")
    recorded = json.loads(EXAMPLES.read_text())
    assert outline(recorded) == outline(stage.examples), (
        "an answer has changed: run this with RECORD_EXAMPLES=1"
    )
    for name, operation in stage.operations.items():
        assert {"401", "422", "429", "503"} < operation["responses"].keys(), name
        for part in filter(None, (operation.get("requestBody"), *operation["responses"].values())):
            if (content := part["content"]).keys() == {"application/json"}:
                stage.check(part, content["application/json"]["example"])
        for parameter in operation.get("parameters", ()):
            if parameter["required"] or "example" in parameter:
                jsonschema.validate(parameter["example"], parameter["schema"])
