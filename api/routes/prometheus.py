"""Serves `/metrics`: gauges that add up, with a bounded number of series. docs/prometheus.md lists them."""

import heapq
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from fastapi import APIRouter, Response

from ...core.figures.metrics import GPU_UTIL, POWER, SM_ACTIVE, SM_OCCUPANCY, Totals
from ...core.times import MINUTE
from ...core.wire.exposition import CONTENT_TYPE, Gauge, expose
from ..auth import Viewer
from ..reports import recent
from ..services import TheServices
from ..store.db.database import Connection

MOST_GROUPS = 200  # by size, and as many again by unused GPUs
MOST_HOSTS = 500
MOST_XIDS = 500
OTHER = "(other)"

Groups = dict[tuple[str, ...], Totals]
router = APIRouter()


@router.get("/metrics", include_in_schema=False)
def metrics(_: Viewer, services: TheServices) -> Response:
    with services.store.read() as connection:
        now = time.time()
        gauges = [*_use_gauges(connection, now), *_host_gauges(connection, now)]
    return Response(expose(gauges), media_type=CONTENT_TYPE)


def _gpus(us: int) -> float:
    return us / 1e6 / MINUTE


def _measured(index: int, use: Totals) -> float:
    return _gpus(use.measured_us[index])


def _active(index: int, use: Totals) -> float | None:
    return _gpus(use.sums[index]) if use.measured_us[index] else None


def _in_state(name: str, use: Totals) -> float | None:
    return _gpus(getattr(use.judged, name)) if use.judged.known_us else None


def _stopped_us(use: Totals) -> int:
    return use.judged.unused_us + use.judged.hung_us


def _recoverable(use: Totals) -> float | None:
    return _gpus(use.judged.recoverable_us) if use.judged.known_us else None


_FIGURES: dict[str, tuple[str, Callable[[Totals], float | None]]] = {
    "held_gpus": ("GPUs held by jobs, used or not", lambda use: _gpus(use.gpu_us)),
    "working_gpus": ("Held GPUs that worked", partial(_in_state, "working_us")),
    "unused_gpus": ("Held GPUs that were unused", partial(_in_state, "unused_us")),
    "hung_gpus": ("Held GPUs that were hung, or waited for another rank", partial(_in_state, "hung_us")),
    "underfed_gpus": ("Held GPUs that were underfed", partial(_in_state, "underfed_us")),
    "unknown_gpus": ("Held GPUs whose state is unknown", lambda use: _gpus(use.gpu_us - use.judged.known_us)),
    "recoverable_gpus": (
        "Unused and hung GPUs, and an estimate of what underfed ones could save",
        _recoverable,
    ),
    "busy_gpus": ("Held GPUs times their utilisation", partial(_active, GPU_UTIL)),
    "busy_measured_gpus": ("Held GPUs with a known utilisation", partial(_measured, GPU_UTIL)),
    "sm_active_gpus": ("Held GPUs times their SM efficiency", partial(_active, SM_ACTIVE)),
    "sm_measured_gpus": ("Held GPUs with a known SM efficiency", partial(_measured, SM_ACTIVE)),
    "warp_active_gpus": ("Held GPUs times their warp fill", partial(_active, SM_OCCUPANCY)),
    "warp_measured_gpus": ("Held GPUs with a known warp fill", partial(_measured, SM_OCCUPANCY)),
}


def _use_gauges(connection: Connection, now: float) -> Iterator[Gauge]:
    minute = recent.last_complete_minute(connection, now)
    installed, held, workflows = defaultdict(Totals), defaultdict(Totals), defaultdict(Totals)
    for (cluster, model, workflow, team, origin), use in recent.use_in_minute(connection, minute).items():
        installed[cluster, model, origin].merge(use)
        if workflow:
            held[cluster, model, origin].merge(use)
            workflows[workflow, team, origin].merge(use)
    yield Gauge("minute_timestamp_seconds", "Start of the minute that the GPU figures cover", (), [[minute]])
    kinds, labels = _bounded(installed), ("cluster", "model", "origin")
    yield Gauge(
        "fleet_gpus", "GPUs sampled, held or not", labels, [(*k, _gpus(u.gpu_us)) for k, u in kinds.items()]
    )
    watts = [(*key, (joules := use.integral(POWER)) and joules / MINUTE) for key, use in kinds.items()]
    yield Gauge("fleet_power_watts", "Power that they draw", labels, watts)
    for level, names, groups in (
        ("fleet", labels, {key: Totals() for key in kinds} | _bounded(held)),
        ("workflow", ("workflow", "team", "origin"), _bounded(workflows)),
    ):
        for name, (help, figure) in _FIGURES.items():
            yield Gauge(f"{level}_{name}", help, names, [(*key, figure(use)) for key, use in groups.items()])


def _bounded(groups: Groups) -> Groups:
    """The largest and the most unused keep their names. The rest are summed, so that totals stay right."""
    named = {
        *heapq.nlargest(MOST_GROUPS, groups, key=lambda key: (groups[key].gpu_us, key)),
        *heapq.nlargest(MOST_GROUPS, groups, key=lambda key: (_stopped_us(groups[key]), key)),
    }
    kept: Groups = defaultdict(Totals)
    for key, use in groups.items():
        kept[key if key in named else (OTHER, OTHER, key[-1])].merge(use)
    return kept


def _host_gauges(connection: Connection, now: float) -> Iterator[Gauge]:
    yield Gauge("hosts", "Hosts in each state", ["state"], recent.host_counts(connection, now).items())
    yield Gauge(
        "host_last_seen_timestamp_seconds",
        "Last contact with each host that needs attention",
        ("host", "cluster", "state", "origin"),
        recent.troubled_hosts(connection, now, MOST_HOSTS),
    )
    yield Gauge(
        "xid_timestamp_seconds",
        "When a GPU last reported an Xid, if in the last day",
        ("host", "gpu", "code", "origin"),
        recent.latest_xids(connection, now, MOST_XIDS),
    )
