"""Notices and exemptions as people use them: the commands, the API and a running server."""

import json
import time

import pytest

from tests.support.batches import send
from tests.support.jobs import IDLE, SLOW, job
from tests.support.traces import training
from tests.support.tracing import upload
from tests.support.waiting import wait_for
from warpwatch.api.server import serving
from warpwatch.core.answers.notices import Notices, OwnerExemption, OwnerExemptions, Round
from warpwatch.core.answers.waste import Waste
from warpwatch.core.errors import BadInput, Forbidden, NotFound
from warpwatch.core.process.home import admin_token
from warpwatch.core.settings import load_settings
from warpwatch.core.times import DAY, HOUR
from warpwatch.core.wire.access import NewToken


def until_now(workflow, *gpus, hours=2, days_ago=0, **fields):
    return job(
        workflow, *gpus, hours=hours, at=int(time.time()) // 60 * 60 - hours * HOUR - days_ago * DAY, **fields
    )


def as_user(server, name):
    return server.with_token(server.post("/tokens", NewToken, {"role": "user", "subject": name}).token)


def test_dry_run_send_and_list(inbox, server, warpwatch, tmp_path):
    send(server, *until_now("idle", IDLE, user="u1"), *until_now("loader", *[SLOW] * 4, hours=12, user="u2"))
    training(loader_us=8000).write(file := tmp_path / "trace.json")
    report = upload(as_user(server, "u2"), file, workflow="loader").report
    dry = warpwatch("notify", "--dry-run").stdout
    assert "To: u1@example.com" in dry and "2 of 2 would go" in dry and not inbox.mails
    assert "Sent: 2." in warpwatch("notify").stdout
    assert all(mail.text.strip() in dry for mail in inbox.mails)
    assert report.summary in inbox.mails[1].text and report.findings[0].fix in inbox.mails[1].text
    assert server.post("/notices", Round, {}).rows == []
    assert "u2@example.com" in warpwatch("notices").stdout
    own = as_user(server, "u1")
    assert [each.user for each in own.get("/notices", Notices).rows] == ["u1"]
    assert own.get("/notices", Notices, {"user": "u2"}).total == 0


def test_a_server_sends_by_itself_and_a_later_one_does_not_repeat_it(inbox, warpwatch, start):
    settings = load_settings(port=0)
    with serving(settings) as address:
        send(address.client(admin_token(settings)), *until_now("idle", IDLE, user="u1"))
    service = start("serve", "--port", 0)
    wait_for(lambda: inbox.mails)
    service.stop()
    assert warpwatch("notify").stdout == "Nothing is due.\n" and len(inbox.mails) == 1


def test_nothing_goes_until_an_address_is_set(server):
    send(server, *until_now("idle", IDLE, user="u1"))
    assert "notify is not set" in server.post("/notices", Round, {"dry_run": True}).rows[0].problem
    with pytest.raises(BadInput, match="no address"):
        server.post("/notices", Round, {})


def test_an_owner_exempts_only_their_own_work_and_only_for_a_while(inbox, database, server, warpwatch):
    send(server, *until_now("w", IDLE, user="u1", job="1"), *until_now("w", IDLE, user="u2", job="2"))
    send(server, *until_now("w", IDLE, hours=3, days_ago=20, user="u1", job="0"))
    own, other = as_user(server, "u1"), as_user(server, "u2")

    def recoverable():
        return {
            row.user: row.recoverable_gpu_hours for row in server.get("/waste", Waste, {"since": "all"}).rows
        }

    wanted = {"reason": "standby", "until": "3d"}
    for wrong, error in [
        ({"job": "2"}, NotFound),
        ({"job": "2", "user": "u2"}, Forbidden),
        ({"job": "1", "until": "15d"}, BadInput),
        ({"job": "1", "until": "999999999w"}, BadInput),
        ({"job": "1", "until": "2020-01-01"}, BadInput),
        ({"job": "1", "reason": " "}, BadInput),
        ({}, BadInput),
    ]:
        with pytest.raises(error):
            own.post("/exemptions", OwnerExemption, wanted | wrong)
    env = {"WARPWATCH_SERVER": own.url, "WARPWATCH_TOKEN": own.token}
    added = warpwatch(
        "exempt", "add", "--workflow", "w", "--until", "3d", "--reason", "standby", "--json", env=env
    )
    id_ = json.loads(added.stdout)["id"]
    assert recoverable() == {"u1": 3, "u2": 2}
    assert [each.user for each in server.post("/notices", Round, {"dry_run": True}).rows] == ["u2"]
    assert not other.get("/exemptions", OwnerExemptions).rows
    with pytest.raises(NotFound):
        other.call("DELETE", f"/exemptions/{id_}", OwnerExemption)
    assert "workflow w" in warpwatch("exempt", "remove", id_, env=env).stdout
    assert server.post("/exemptions", OwnerExemption, wanted | {"job": "2"}).user == "u2"
    assert recoverable() == {"u1": 5}
