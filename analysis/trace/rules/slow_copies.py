"""Large copies run while no kernel does."""

import numpy as np

from ....core import display
from ....core.report import Finding
from ....core.text import clean_name
from ..activity import Activity
from ..blame import UNTRACED, blame_launches
from ..model import MEMCPY
from ..wording import count, share, time
from .tiny_memcpys import TINY_BYTES

LARGE_US = 20  # a shorter copy is mostly its fixed cost, whatever its size
LEAST_EXPOSED = 0.1


def check(activity: Activity) -> Finding | None:
    """Report large copies that no kernel overlaps, if they take much of the time."""
    events = activity.events
    large = (
        activity.inside
        & (events.kind == MEMCPY)
        & ~(events.size <= TINY_BYTES)
        & (activity.length >= LARGE_US)
    )
    weights = np.zeros(len(large))
    weights[large] = activity.exposed(large, activity.kernel)
    exposed = weights.sum()
    if exposed < LEAST_EXPOSED * activity.span:
        return None
    name = np.bincount(events.name, weights).argmax()
    kind, runs = clean_name(activity.trace.names[name]), large & (events.name == name)
    figures: dict[str, float] = {"copies": large.sum()}
    evidence = (
        f"Large copies that no kernel overlaps take {time(exposed)} ({share(exposed, activity.span)} of the "
        f"time), mostly {kind} in {count(runs.sum(), 'run')}"
    )
    if np.isfinite(size := events.size[runs].sum()):
        figures["gb_s"] = size / activity.length[runs].sum() / 1000
        evidence += f" of {display.size(size / runs.sum())} at {display.number(figures['gb_s'])} GB/s"
    blame = blame_launches(activity.trace, events.operator, weights * runs)
    return activity.finding(
        "slow_copies",
        f"{evidence}.",
        kind if blame == UNTRACED else blame,
        activity.densest(weights, 1),
        _fix(kind, activity.trace.metadata.framework == "torch"),
        exposed,
        activity.source_of_events(weights * runs),
        **figures,
    )


def _fix(kind: str, is_torch: bool) -> str:
    if "DtoD" in kind or "DeviceToDevice" in kind:
        return (
            "These copy within the GPU: write results in place, and drop needless clones and concatenations."
        )
    if "PtoP" in kind:
        return "These copy between GPUs: issue them on a side stream, in pieces that overlap with compute."
    to_host = "DtoH" in kind or "DeviceToHost" in kind
    how = "with non_blocking=True" if is_torch else "asynchronously"
    when = "while the next step computes" if to_host else "one batch ahead"
    less = "Copy back only what is needed." if to_host else "Send a smaller type, and convert it on the GPU."
    if "Pinned" in kind:
        return f"The memory is pinned already: copy {how} on a side stream, {when}. {less}"
    pin = "pin_memory=True" if is_torch else "cudaMallocHost"
    return f"Pin the host memory ({pin}), and copy {how} on a side stream, {when}. {less}"
