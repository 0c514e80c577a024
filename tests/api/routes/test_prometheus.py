import time

import pytest

from tests.support.batches import batch, send, use
from tests.support.prometheus import lint, needs_prometheus, parse
from warpwatch.api.routes.prometheus import MOST_GROUPS
from warpwatch.core.errors import Unauthorized
from warpwatch.core.wire.batch import HostStatus, Xid


def scrape(server):
    return server.request("GET", "/metrics", prefix="").data


def lately(workflow, **fields):
    """Held through every minute that a scrape could report."""
    return use(workflow, 6, at=int(time.time()) // 60 * 60 - 240, **fields)


def by(label, samples):
    return {labels[label]: value for labels, value in samples}


def test_it_needs_a_token(server):
    with pytest.raises(Unauthorized):
        scrape(server.with_token(""))


def test_gauges_add_up_and_unknown_is_a_gap(database, server):
    send(
        server,
        batch(
            lately("train", gpu="0", gpu_util=0.8, sm_active=0.6, sm_occupancy=0.2, power_w=400),
            lately("train", gpu="1", gpu_util=0.0, sm_active=0.0, sm_occupancy=0.0, power_w=100),
            lately("old", gpu="2", gpu_util=0.5, model="V100"),
            lately("mute", gpu="3", share=0.5, model="V100"),
            lately("", gpu="4", gpu_util=0.0, model="A100"),
            status=HostStatus(version="1"),
        ),
    )
    page = parse(scrape(server))
    assert by("model", page["fleet_gpus"]) == {"H100": 2, "V100": 1.5, "A100": 1}
    assert by("model", page["fleet_held_gpus"]) == {"H100": 2, "V100": 1.5, "A100": 0}
    assert by("model", page["fleet_power_watts"]) == {"H100": pytest.approx(500)}
    assert by("workflow", page["workflow_held_gpus"]) == {"train": 2, "old": 1, "mute": 0.5}
    assert by("workflow", page["workflow_unused_gpus"]) == {"train": 1, "old": 0}
    assert by("workflow", page["workflow_busy_gpus"]) == pytest.approx({"train": 0.8, "old": 0.5})
    assert by("workflow", page["workflow_sm_active_gpus"]) == pytest.approx({"train": 0.6})
    assert by("workflow", page["workflow_sm_measured_gpus"]) == {"train": 2, "old": 0, "mute": 0}
    assert by("state", page["hosts"])["ok"] == 1


def test_old_values_are_not_served(server):
    send(server, batch(use("train", 10, at=int(time.time()) - 1200, gpu_util=0.9)))
    page = parse(scrape(server))
    assert page["fleet_gpus"] == page["workflow_held_gpus"] == []


def test_it_waits_for_the_daemon_that_flushes_least_often(server):
    send(server, batch(status=HostStatus(version="1", flush_s=300)))
    before = time.time()
    [(_, minute)] = parse(scrape(server))["minute_timestamp_seconds"]
    assert before - 720 <= minute <= time.time() - 660


def test_series_are_bounded_and_still_sum_to_the_fleet(server):
    busy = [lately(f"run-{n}", gpu=str(n), gpu_util=0.9) for n in range(3 * MOST_GROUPS)]
    send(server, batch(*busy, lately("small and idle", gpu="x", share=0.25, gpu_util=0.0)))
    text = scrape(server)
    held = by("workflow", parse(text)["workflow_held_gpus"])
    assert len(held) <= 2 * MOST_GROUPS + 1
    assert sum(held.values()) == len(busy) + 0.25
    assert held["small and idle"] == 0.25
    assert b"job=" not in text


def test_only_recent_xids_are_listed(database, server):
    now = int(time.time())
    xids = [Xid(now - 100, "0", 79), Xid(now - 50, "0", 79), Xid(now - 200_000, "0", 48)]
    send(server, batch(xids=xids, status=HostStatus(version="1")))
    assert by("code", parse(scrape(server))["xid_timestamp_seconds"]) == {"79": now - 50}


@needs_prometheus
def test_promtool_accepts_it_whatever_the_names(server):
    name = 'a"} 1 \\n é/<b>'
    send(server, batch(lately(name, gpu_util=0.9, sm_active=0.5, sm_occupancy=0.1, power_w=300)))
    lint(page := scrape(server))
    assert list(by("workflow", parse(page)["workflow_held_gpus"])) == [name]
