"""Collectives run, or wait for other ranks, while nothing computes."""

from collections import Counter

import numpy as np

from ....core.report import Finding
from ..activity import Activity
from ..kernels import heaviest_kernel, label, longest_run
from ..steps import step_marks
from ..wording import share, time
from ..work.collectives import POINT_TO_POINT, UNKNOWN, classify
from . import pipeline_bubble
from .straggler import LEAST_EXPOSED

FIRST = "Analyse every rank together to rule out a straggler."
_SHARDED = (
    "prefetch the next layer's parameters, communicate in bf16, and shard within a node (hybrid sharding)."
)
FIXES = {
    "all_reduce": "overlap communication with compute (bucket size), send less (bf16 gradients, accumulation "
    "under no_sync) and check the links that NCCL chose.",
    "all_gather": _SHARDED,
    "reduce_scatter": _SHARDED,
    "all_to_all": "balance the experts or tables over the ranks, overlap the exchange with another micro-batch's "
    "compute, and send a smaller type.",
    **dict.fromkeys(
        POINT_TO_POINT, "post each send and receive ahead of the compute that can hide it, and send less."
    ),
    UNKNOWN: "overlap communication with compute, send less, and check the links between the ranks.",
}
TENSOR_PARALLEL_FIX = (
    "split the model over fewer GPUs and run more replicas, keep each tensor-parallel group on one node's fast "
    "links, and overlap one half of the batch's communication with the other's compute."
)


def check(activity: Activity) -> Finding | None:
    """Report communication that no compute overlaps, if it takes much of the time and is no pipeline's bubble."""
    usage, communicating = activity.usage, activity.communication
    if usage.exposed_communication_us < LEAST_EXPOSED * activity.span:
        return None
    bubble = pipeline_bubble.waits(activity)
    exposed = usage.exposed_communication_us - bubble.sum()
    if exposed < LEAST_EXPOSED * activity.span:
        return None
    weights = -bubble
    weights[communicating] += activity.exposed_communication
    kernel, runs = heaviest_kernel(activity, communicating, weights[communicating])
    traffic, index = classify(activity)
    kinds: Counter[str] = Counter()
    for one, total in zip(traffic, np.bincount(index, weights[communicating]).tolist(), strict=True):
        kinds[one.kind] += total
    [(kind, _)] = kinds.most_common(1)
    hidden = 1 - usage.exposed_communication_us / usage.communication_us
    mostly = "" if kind == UNKNOWN else f", mostly {kind},"
    evidence = (
        f"Communication{mostly} runs with no compute beside it for {time(exposed)} ({share(exposed, activity.span)} "
        f"of the time); {share(hidden)} of it is overlapped. This includes waiting for other ranks."
    )
    marks = step_marks(activity.trace)
    # Gradients go through NCCL. An inference engine's collectives, and custom ones, carry activations.
    activations = (marks and marks.kinds) or "ccl" not in kernel.name.lower()
    in_layers = activations and kind in ("all_reduce", "all_gather", "reduce_scatter")
    fix = f"{FIRST} Then {TENSOR_PARALLEL_FIX if in_layers else FIXES.get(kind, FIXES[UNKNOWN])}"
    where, source = longest_run(activity, runs, kernel), activity.source_of_events(weights)
    return activity.finding(
        "communication_bound", evidence, label(kernel), where, fix, exposed, source, overlapped=hidden
    )
