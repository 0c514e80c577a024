"""A digest quotes only a trace that is known to be of its owner's work."""

import time

from tests.support.batches import send
from tests.support.jobs import SLOW, job
from tests.support.traces import training
from tests.support.tracing import upload
from warpwatch.core.answers.notices import Round
from warpwatch.core.times import DAY
from warpwatch.core.wire.access import NewToken


def test_whose_trace_a_digest_quotes(server, tmp_path):
    at = int(time.time()) // 60 * 60 - DAY
    for workflow, user in [("alone", "u1"), ("train", "u2"), ("train", "u3")]:
        send(server, *job(workflow, *[SLOW] * 4, hours=11, at=at, user=user))
    training(loader_us=8000).write(file := tmp_path / "trace.json")
    u2 = server.with_token(server.post("/tokens", NewToken, {"role": "user", "subject": "u2"}).token)
    for uploader, workflow in [(server, "alone"), (u2, "train"), (server, "train")]:
        fix = upload(uploader, file, workflow=workflow).report.findings[0].fix
    digests = server.post("/notices", Round, {"dry_run": True}).rows
    assert {each.user: fix in each.body for each in digests} == {"u1": True, "u2": True, "u3": False}
