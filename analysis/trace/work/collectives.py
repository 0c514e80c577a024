"""Total a GPU's collectives by kind, size and group, and work out their bus bandwidth."""

import re
from collections import defaultdict
from math import prod
from typing import NamedTuple

import numpy as np

from ....core.report import Collective
from ....core.text import clean_name
from ..activity import Activity
from ..host import described_by, nearest, round_us, values_at
from ..model import Call, Column, Message, Trace, once_per_trace
from ..names import function_path
from .flops import element_type

MOST_COLLECTIVES = 100
POINT_TO_POINT = ("send", "recv", "send_recv")
UNKNOWN = "other"

_KINDS = [
    (kind, re.compile(pattern, re.IGNORECASE))
    for kind, pattern in (
        ("reduce_scatter", r"reduce_?scatter"),
        ("all_gather", r"all_?gather"),
        ("all_to_all", r"all_?(?:to|2)_?all|a2a|(?:::|_)(?:dispatch|combine|cached_notify)"),
        ("barrier", r"barrier"),
        ("all_reduce", r"all_?reduce|cross_device_reduce|quick_?reduce"),
        ("broadcast", r"broadcast"),
        ("reduce", r"(?:^|[:_]|nccl)reduce(?:_|$)"),
        ("gather", r"(?:^|:)gather"),
        ("scatter", r"(?:^|:)scatter"),
    )
]
# NCCL runs all-to-all, gather and scatter in its SendRecv kernel too, so only the caller can tell these.
_PEER_CALLS = [
    (kind, re.compile(pattern, re.IGNORECASE))
    for kind, pattern in (
        ("send", r"(?:^|:|nccl)i?send(?![a-z])"),
        ("recv", r"(?:^|:|nccl)i?recv(?![a-z])"),
        ("send_recv", r"coalesced|isend_irecv|^send_?recv$|p2p|(?:send|recv)_(?:forward|backward)"),
    )
]
_CALLERS = re.compile(
    r"^(?:nccl:|c10d::|_c10d_functional::)|all_?(?:to|2)_?all|nccl(?:Send|Recv)$|isend_irecv"
    r"|(?:send|recv)_(?:forward|backward)",
    re.IGNORECASE,
)


class Traffic(NamedTuple):
    """What the runs of one collective have in common."""

    kind: str
    size: int | None  # bytes of the whole buffer, as nccl-tests counts them
    group: str | None
    group_size: int | None


@once_per_trace
def _callers(trace: Trace) -> Column:
    wanted = trace.name_matches(_CALLERS)[trace.host.name]
    return np.where(wanted, np.arange(len(wanted), dtype=np.int32), nearest(trace.host, wanted))


def classify(activity: Activity) -> tuple[list[Traffic], Column]:
    """List the distinct collectives, and give each communication kernel's index in that list."""
    trace, events = activity.trace, activity.events.pick(activity.communication)
    if not len(events.start):
        return [], np.zeros(0, dtype=int)
    host, callers = trace.host, _callers(trace)
    caller = values_at(callers, np.where(events.launch >= 0, events.launch, events.operator), -1)
    outer = values_at(callers, values_at(host.parent, caller, -1), -1)
    described = described_by(trace, events)
    around = described_by(trace, events, values_at(host.parent, described, -1))
    columns = (
        events.name,
        *(values_at(host.name, rows, -1) for rows in (caller, outer)),
        events.detail,
        *(values_at(host.detail, rows, -1) for rows in (described, around)),
    )
    numbers: dict[tuple[int, ...], int] = {}
    index = [
        numbers.setdefault(key, len(numbers)) for key in zip(*(c.tolist() for c in columns), strict=True)
    ]
    return [_traffic(trace, key[0], key[1:3], key[3:]) for key in numbers], np.array(index)


def _traffic(trace: Trace, kernel: int, callers: tuple[int, ...], details: tuple[int, ...]) -> Traffic:
    found = [trace.details[number] for number in details if number >= 0]
    message = next((detail for detail in found if isinstance(detail, Message)), None)
    said = [message.collective] if message else []
    called = [trace.names[number] for number in callers if number >= 0]
    kernel_name = function_path(trace.names[kernel])
    trials = ((said, _KINDS), (called, _KINDS), ([kernel_name], _KINDS), (said + called, _PEER_CALLS))
    kind = next(
        (kind for names, kinds in trials for name in names for kind, words in kinds if words.search(name)),
        UNKNOWN,
    )
    if message:
        elements, size = max(message.in_elements, message.out_elements), element_type(message.dtype)[1]
        group = clean_name(message.group) or None
        return Traffic(
            kind, elements * size if elements and size else None, group, message.group_size or None
        )
    # Older traces record only the input, which for an all-gather is one rank's part.
    call = next((detail for detail in found if isinstance(detail, Call)), None)
    if call and call.dims and call.dims[0] and call.types and kind != "all_gather":
        size = element_type(call.types[0])[1]
        return Traffic(kind, size and min(prod(call.dims[0]) * size, 2**62), None, None)
    return Traffic(kind, None, None, None)


def total_collectives(activity: Activity) -> list[Collective]:
    """Total the collectives, longest total first."""
    traffic, index = classify(activity)
    lengths, exposed = activity.length[activity.communication], activity.exposed_communication
    order = np.argsort(index, kind="stable")
    runs = defaultdict(list)
    for one, rows in zip(traffic, np.split(order, np.cumsum(np.bincount(index))[:-1]), strict=False):
        runs[one].append(rows)
    totals = []
    for one, parts in runs.items():
        rows = np.concatenate(parts)
        totals.append(
            Collective(
                kind=one.kind,
                bytes=one.size,
                group=one.group,
                group_size=one.group_size,
                count=len(rows),
                total_us=round_us(lengths[rows].sum()),
                exposed_us=round_us(exposed[rows].sum()),
                bus_gb_s=_bus_gb_s(one, float(lengths[rows].mean())),
                best_bus_gb_s=_bus_gb_s(one, float(lengths[rows].min())),
            )
        )
    return sorted(totals, key=lambda collective: -collective.total_us)[:MOST_COLLECTIVES]


def _bus_gb_s(traffic: Traffic, length_us: float) -> float | None:
    """Bytes over time, scaled as nccl-tests does so that it compares with a link's speed for any group."""
    ranks = traffic.group_size
    if traffic.kind in (*POINT_TO_POINT, "broadcast", "reduce"):
        factor = 1
    elif ranks and traffic.kind not in ("barrier", UNKNOWN):
        factor = (ranks - 1) / ranks * (2 if traffic.kind == "all_reduce" else 1)
    else:
        return None
    return round(traffic.size * factor / length_us / 1e3, 4) if traffic.size and length_us >= 1e-3 else None
