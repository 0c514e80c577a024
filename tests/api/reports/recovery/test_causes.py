import pytest

from tests.support.batches import START, batch, send, use
from tests.support.jobs import BUSY, IDLE, SLOW, job
from warpwatch.core.answers.job import JobDetail
from warpwatch.core.answers.usage import WorkflowDetail
from warpwatch.core.answers.waste import Waste
from warpwatch.core.times import DAY, HOUR, to_datetime


def finding(server, workflow, **params):
    detail = server.get(f"/workflows/{workflow}", WorkflowDetail, {"since": "all"} | params)
    rows = server.get("/waste", Waste, {"since": "all", "workflow": workflow} | params).rows
    assert (detail.cause, detail.action) in [(row.cause, row.action) for row in rows]
    return detail.cause, detail.action


def jobs_finding(server, name):
    detail = server.get(f"/jobs/{name}", JobDetail)
    [row] = server.get("/waste", Waste, {"since": "all", "job": name, "by": "job"}).rows
    assert (detail.cause, detail.action) == (row.cause, row.action)
    return detail.cause, detail.action


def days(workflow, *means, **fields):
    uses = (use(workflow, 1440, at=START + day * DAY, **each, **fields) for day, each in enumerate(means))
    return batch(*uses, host=f"{workflow}-{fields.get('user')}", coarse=True)


@pytest.mark.parametrize(
    ("gpus", "idle_minutes", "busy_minutes", "cause"),
    [
        (1, 5, 55, None),
        (1, 4, 1, None),
        (1, 12, 48, "idle_job"),
        (4, 60, 1380, None),
        (64, 120, 1320, "idle_job"),  # under a tenth, but 128 GPU hours
    ],
)
def test_a_healthy_jobs_start_has_no_cause(server, gpus, idle_minutes, busy_minutes, cause):
    for first, minutes, means in ((0, idle_minutes, IDLE), (idle_minutes, busy_minutes, BUSY)):
        uses = (use("w", minutes, at=START + first * 60, gpu=str(gpu), **means) for gpu in range(gpus))
        send(server, batch(*uses, coarse=True))
    assert finding(server, "w")[0] == jobs_finding(server, "w-1")[0] == cause


def test_a_sliver_is_stated_without_an_action(server, warpwatch):
    send(server, *job("w", IDLE, hours=0.05), *job("w", BUSY, at=START + 180))
    assert "too little to act on" in " ".join(warpwatch("workflow", "w", "--since", "all").stdout.split())


def test_a_workflow_that_was_fixed_is_not_told_to_trace_it(server):
    before, after = [SLOW] * 7, [BUSY] * 7
    send(server, days("fixed", *before, *after), days("again", *before, *after, *before))
    send(server, days("half", *before, *[SLOW | {"sm_active": 0.35}] * 7))
    send(server, days("two", *before, *after, user="a"), days("two", *before, *before, user="b", job="2"))
    fixed = None, f"Fixed on {to_datetime(START + 7 * DAY).date()}"
    assert finding(server, "fixed") == finding(server, "two", user="a") == fixed
    assert finding(server, "fixed", until=START + 5 * DAY) == fixed
    assert {finding(server, name)[0] for name in ("again", "half", "two")} == {"underfed"}


def test_a_service_that_rests_at_night_is_told_to_scale_down(server):
    uses = [
        use("serve", at=START + hour * HOUR, gpu=str(gpu), **(IDLE if gpu and hour % 24 < 8 else BUSY))
        for hour in range(4 * 24)
        for gpu in range(4)
    ]
    send(server, batch(*uses, coarse=True))
    assert finding(server, "serve") == ("idle_gpus", "Scale down each day from 00:00 to 08:00 UTC")
    assert jobs_finding(server, "serve-1") == finding(server, "serve")
