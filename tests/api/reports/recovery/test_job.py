import json
import time

import pytest

from tests.support.batches import START, batch, send, use
from tests.support.jobs import BUSY, HUNG, IDLE, SLOW, job, set_rules
from warpwatch.core.answers.job import JobDetail
from warpwatch.core.answers.usage import Jobs, WorkflowDetail
from warpwatch.core.answers.waste import Waste
from warpwatch.core.errors import BadInput, NotFound
from warpwatch.core.times import DAY, HOUR, MINUTE
from warpwatch.core.wire.batch import GpuStatus, HostStatus

H100 = "NVIDIA H100 80GB HBM3"
LIGHT = {"gpu_util": 0.1, "sm_active": 0.08, "tensor_active": 0.01, "dram_active": 0.05}


def detail(server, name, **params):
    return server.get(f"/jobs/{name}", JobDetail, params)


def advice(server, workflow):
    """A job and its workflow get the same."""
    found = detail(server, f"{workflow}-1").advice
    assert server.get(f"/workflows/{workflow}", WorkflowDetail, {"since": "all"}).advice == found
    return {each.kind: each for each in found}


def test_a_job_is_shown_gpu_by_gpu_over_its_whole_life(database, server, warpwatch):
    busy = BUSY | {"sm_clock_mhz": 915.0, "memory_used_mib": 1000.0}
    for host in ("node10", "node2"):
        uses = [
            use("w", minutes, at=START + at * MINUTE, gpu=f"GPU-{host}-{name}", model=H100, user="u", **means)
            for name, working in (("z", busy), ("a", busy if host == "node2" else IDLE))
            for at, minutes, means in ((0, 12, IDLE), (12, 78, working), (90, 30, IDLE))
        ]
        gpus = [GpuStatus(f"GPU-{host}-{name}", index, H100, "gpm") for index, name in enumerate("za")]
        send(server, batch(*uses, host=host, status=HostStatus(version="1", gpus=gpus)))
    set_rules(server, currency="USD", price=[{"model": "H100", "per_hour": 2}])
    found = detail(server, "w-1")
    assert [
        (gpu.host, gpu.index, gpu.gpu_hours, gpu.unused_gpu_hours, gpu.never_used) for gpu in found.gpus
    ] == [
        ("node2", 0, 2, 0.7, False),
        ("node2", 1, 2, 0.7, False),
        ("node10", 0, 2, 0.7, False),
        ("node10", 1, 2, 2, True),
    ]
    assert (found.idle_start_s, found.idle_tail_s, found.cost, found.cause) == (720, 1800, 16, "idle_job")
    assert (found.recoverable_gpu_hours, found.flop_util) == pytest.approx((4.1, 0.15))
    assert (found.running, found.awaited_hosts) == (False, [])

    [row] = server.get("/waste", Waste, {"since": "all", "by": "job"}).rows
    of_workflow = server.get("/workflows/w", WorkflowDetail, {"since": "all"})
    assert (row.recoverable_cost, row.action) == (found.recoverable_cost, found.action)
    assert (of_workflow.waste.recoverable_cost, of_workflow.action) == (found.recoverable_cost, found.action)
    text = warpwatch("job", "w-1").stdout
    assert "It held 8.00 GPU hours (16.00 USD)" in " ".join(text.split())
    assert "unused for 12 min at the start and 30 min at the end" in text
    assert text.count("never used") == 1


def test_peak_memory_is_the_largest_sample(server, warpwatch):
    spike = use("w", 1 / 60, at=START + 3600, gpu_util=1.0, memory_used_mib=70_000.0)
    send(server, batch(use("w", gpu_util=1.0, memory_used_mib=3000.0), spike))
    assert json.loads(warpwatch("job", "w-1", "--json").stdout)["peak_memory_mib"] == 70_000


def test_an_array_is_one_answer_and_a_shared_id_must_be_narrowed(server):
    for name, alias in (("7", "5_0"), ("5", "5_1")):
        send(server, *job("sweep", IDLE, job=name, alias=alias, user="a", cluster="east"))
    send(server, *job("other", BUSY, job="7", user="b", cluster="west"))
    whole = detail(server, "5")
    assert (whole.job, whole.tasks, whole.gpu_hours, sorted(gpu.job for gpu in whole.gpus)) == (
        "5",
        2,
        2,
        ["5_0", "5_1"],
    )
    assert (detail(server, "5_0").job, detail(server, "7", cluster="west").workflow) == ("7", "other")
    with pytest.raises(BadInput, match="2 jobs have the id"):
        detail(server, "7")
    with pytest.raises(NotFound):
        detail(server, "8")


def test_it_says_when_the_last_minute_has_yet_to_arrive(server):
    minute = int(time.time()) // MINUTE * MINUTE
    status = HostStatus(version="1", flush_s=10)
    uses = use("now", 2, at=minute - MINUTE, **BUSY), use("ended", 1, at=minute - 2 * MINUTE, gpu="1", **BUSY)
    send(server, batch(*uses, status=status))
    found = [detail(server, name) for name in ("now-1", "ended-1")]
    assert [(each.running, each.awaited_hosts) for each in found] == [(True, ["node1"]), (False, [])]
    assert [row.running for row in server.get("/jobs", Jobs).rows] == [True, False]


def test_the_smallest_part_that_holds_memory_and_work_is_advised(server):
    for name, means, memory_mib in (
        ("small", LIGHT, 6000.0),
        ("wide", LIGHT, 30_000.0),
        ("full", LIGHT, 70_000.0),
        ("hard", BUSY, 6000.0),
        ("unsized", LIGHT, None),
    ):
        send(server, *job(name, means, hours=7, model=H100, memory_used_mib=memory_mib))
    send(server, *job("pair", LIGHT, LIGHT, model=H100, memory_used_mib=6000.0))
    set_rules(server, price=[{"model": "H100", "per_hour": 2}, {"model": "L40S", "per_hour": 0.5}])
    small = advice(server, "small")["smaller_gpu"]
    assert "1g.10gb" in small.text
    assert (small.saving_gpu_hours, small.saving_cost) == pytest.approx((6, 12))
    assert "3g.40gb" in advice(server, "wide")["smaller_gpu"].text
    assert [advice(server, name) for name in ("full", "hard", "unsized", "pair")] == [{}] * 4

    send(server, *job("between", LIGHT, hours=7, model=H100, memory_used_mib=38_000.0))
    assert not advice(server, "between")
    send(server, *job("elsewhere", BUSY, model="NVIDIA A40"))
    assert "NVIDIA A40, not" in advice(server, "between")["smaller_gpu"].text


def test_a_service_that_sleeps_at_the_same_hours_is_told_when(database, server):
    def service(name, is_night):
        hours = [(START + hour * HOUR, is_night(hour)) for hour in range(4 * 24)]
        uses = [
            use(name, at=at, gpu=str(gpu), **(IDLE if night and gpu else BUSY))
            for at, night in hours
            for gpu in range(4)
        ]
        send(server, batch(*uses, host=name, coarse=True))

    service("serve", lambda hour: not 8 <= hour % 24 < 22)
    service("erratic", lambda hour: hour % 31 < 10)
    set_rules(server, price=[{"per_hour": 1.5}])
    found = advice(server, "serve")["idle_hours"]
    assert found.text == "Scale down each day from 22:00 to 08:00 UTC: it needs 1 of its 4 GPUs then"
    assert (found.saving_gpu_hours, found.saving_cost) == (120, 180)
    assert not advice(server, "erratic")
    for day in range(4):
        afternoon = use("notebooks", 5 * 60, at=START + day * DAY + 12 * HOUR, gpu="1", job=str(day), **IDLE)
        send(server, batch(use("notebooks", 24 * 60, at=START + day * DAY, **IDLE), afternoon, coarse=True))
    assert not advice(server, "notebooks")
    assert not server.get("/workflows/serve", WorkflowDetail, {"since": START + 2 * DAY}).advice


def test_a_slow_gpu_and_missing_tensor_cores_are_named(server):
    fast, slow = (
        BUSY | {"sm_clock_mhz": 2000.0, "throttled": 0.0},
        BUSY | {"sm_clock_mhz": 1500.0, "throttled": 0.9},
    )
    send(
        server,
        *job("hot", fast, fast, slow, fast, hours=2),
        *job("resting", fast, fast, SLOW | {"gpu_util": 0.2, "sm_clock_mhz": 600.0}),
    )
    found = advice(server, "hot")["slow_gpu"]
    assert "GPU 2 of" in found.text and "throttled 90%" in found.text
    assert found.saving_gpu_hours == pytest.approx(0.25 * 3 * 2)
    assert not advice(server, "resting")

    fp32 = BUSY | {"tensor_active": 0.015, "dram_active": 0.19}
    send(
        server,
        *job("fp32", fp32),
        *job("decode", fp32 | {"dram_active": 0.65}),
        *job("fp64", fp32 | {"fp64_active": 0.4}),
    )
    assert [list(advice(server, name)) for name in ("fp32", "decode", "fp64")] == [
        ["no_tensor_cores"],
        [],
        [],
    ]


def test_means_that_hide_a_peak_or_a_rest_earn_no_advice(server):
    small = {"model": H100, "memory_used_mib": 6000.0}
    send(server, *job("peaky", BUSY, **small), *job("peaky", LIGHT, hours=20, at=START + HOUR, **small))
    fast, steady = BUSY | {"sm_clock_mhz": 1980.0}, BUSY | {"gpu_util": 0.6, "sm_clock_mhz": 1980.0}
    send(server, *job("rests", steady, fast, hours=3))
    send(server, *job("rests", steady, IDLE | {"sm_clock_mhz": 345.0}, hours=2, at=START + 3 * HOUR))
    assert advice(server, "peaky") == advice(server, "rests") == {}


def test_a_size_is_advised_only_for_gpus_held_together_by_most_jobs(server):
    for hour, host in enumerate("aba"):
        at = START + 2 * hour * HOUR
        send(
            server,
            batch(
                use("moves", at=at, job="", **BUSY), use("moves", at=at, gpu="1", job="", **IDLE), host=host
            ),
        )
        send(server, batch(use("one", at=at, gpu="2", job="", **(IDLE if host == "b" else BUSY)), host=host))
    for number in range(5):
        send(server, *job("onebad", BUSY, *[BUSY if number else IDLE] * 3, job=str(number)))
    send(server, *job("late", IDLE, IDLE), *job("late", HUNG, IDLE, hours=4, at=START + HOUR))
    rows = server.get("/waste", Waste, {"since": "all"}).rows
    assert {row.name: (row.cause, row.action.partition(":")[0]) for row in rows} == {
        "moves": ("idle_gpus", "Give every GPU work"),
        "one": ("idle_job", "Release the GPUs while nothing runs on them"),
        "onebad": ("idle_gpus", "Check what each job requests"),
        "late": ("hung", "Look for a hang or a long wait for another rank"),
    }
    assert detail(server, "0").action == "Request 1 GPU, not 4"


def test_a_wait_in_the_queue_is_not_idle_and_a_reused_id_is_the_latest_job(server):
    send(server, *job("w", BUSY, job="1"), *job("w", IDLE, job="1", at=START + 2 * DAY))
    send(server, *job("old", BUSY, job="2"), *job("new", BUSY, hours=2, job="2", at=START + 60 * DAY))
    assert detail(server, "1").idle_tail_s == HOUR
    assert (detail(server, "2").workflow, detail(server, "2").gpu_hours) == ("new", 2)
