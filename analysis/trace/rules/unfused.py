"""Chains of elementwise kernels each read and write whole tensors, where one fused kernel would do."""

import numpy as np

from ....core.report import Finding
from ..activity import Activity
from ..blame import UNTRACED, blame_launches
from ..kernels import heaviest_kernel, label
from ..model import Column
from ..wording import count, share, time
from .advice import is_compiled

LEAST_SAVING = 0.15

_EAGER = ("elementwise_kernel", "native::reduce_kernel")


def check(activity: Activity) -> Finding | None:
    """Report runs of different elementwise kernels on one stream, if fusing them could save much."""
    events = activity.events
    order = np.flatnonzero(activity.kernel)
    order = order[np.argsort(events.stream[order], kind="stable")]
    eager = activity.trace.name_contains(*_EAGER)[events.name[order]]
    if activity.length[order[eager]].sum() < LEAST_SAVING * activity.span:
        return None
    stream = events.stream[order]
    opens = (eager & ~np.append(False, eager[:-1] & (stream[1:] == stream[:-1])))[eager]
    rows, firsts, chain = order[eager], np.flatnonzero(opens), np.cumsum(opens) - 1
    # One kernel again and again is a loop over separate tensors, which is not what fusing joins.
    mixed = np.minimum.reduceat(events.name[rows], firsts) < np.maximum.reduceat(events.name[rows], firsts)
    chained = np.zeros(len(events.start), dtype=bool)
    chained[rows[mixed[chain]]] = True
    total, others = activity.length[chained].sum(), activity.compute & ~chained
    exposed = activity.usage.compute_us - activity.union(others)
    # A fused kernel takes at least as long as the longest of its parts.
    saving = min(exposed, total - np.maximum.reduceat(activity.length[rows], firsts)[mixed].sum())
    if saving < LEAST_SAVING * activity.span:
        return None
    weights, chains = activity.length * chained, int(mixed.sum())
    evidence = (
        f"{count(chained.sum(), 'elementwise kernel')} and casts run back to back in {count(chains, 'chain')}, and "
        f"take {time(total)} ({share(min(total, activity.span), activity.span)} of the time). Each passes whole "
        "tensors through memory."
    )
    if (blame := blame_launches(activity.trace, events.operator, weights)) == UNTRACED:
        blame = label(heaviest_kernel(activity, chained, activity.length[chained])[0])
    where, source = activity.densest(weights, 10), activity.source_of_events(weights)
    fix = _fix(activity, weights)
    return activity.finding(
        "unfused", evidence, blame, where, fix, saving, source, kernels=chained.sum(), chains=chains
    )


def _fix(activity: Activity, weights: Column) -> str:
    if is_compiled(activity, weights):
        return "These fall back to eager kernels inside compiled code: find out why with TORCH_LOGS=graph_breaks."
    if any(name.startswith("Torch-Compiled Region") for name in activity.trace.names):
        return "These run outside the compiled region: compile this code too, and remove its graph breaks."
    return "Fuse them with torch.compile or a fused norm, activation or optimizer, and drop needless casts."
