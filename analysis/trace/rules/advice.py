"""Word a fix by what the trace shows that the job does already."""

import re

import numpy as np

from ..activity import Activity
from ..host import nearest, values_at
from ..model import Column, Trace, once_per_trace

_COMPILED = re.compile(
    r"^Torch-Compiled Region|^CompiledFunction|^## Call CompiledFxGraph|^triton_(?:poi|red|per|tem)_"
)
_GRAPH_LAUNCH = re.compile(r"GraphLaunch")


@once_per_trace
def _in_compiled_code(trace: Trace) -> Column:
    compiled = trace.name_matches(_COMPILED)[trace.host.name]
    return compiled | (nearest(trace.host, compiled) >= 0) if compiled.any() else compiled


def is_compiled(activity: Activity, weights: Column) -> bool:
    """Say whether most of the events' weight comes from code that torch.compile has compiled."""
    trace, events = activity.trace, activity.events
    compiled = (
        values_at(_in_compiled_code(trace), events.launch, False) | trace.name_matches(_COMPILED)[events.name]
    )
    return bool(weights[compiled].sum() > weights.sum() / 2)


def is_graphed(activity: Activity, weights: Column) -> bool:
    """Say whether most of the events' weight comes from replaying CUDA graphs."""
    call = values_at(activity.trace.host.name, activity.events.launch, -1)
    return bool(
        weights[values_at(activity.trace.name_matches(_GRAPH_LAUNCH), call, False)].sum() > weights.sum() / 2
    )


def launch_fix(activity: Activity, weights: Column) -> str:
    """Say how to launch these events more cheaply, without advising what is done already."""
    framework, everything = activity.trace.metadata.framework, np.asarray(activity.inside, dtype=float)
    if is_graphed(activity, weights):
        return (
            "It is replayed from graphs already: capture more of the step in each, and raise the batch size."
        )
    if framework == "jax":
        return "Put the whole step in one jax.jit, with lax.scan for its loops, and raise the batch size."
    if is_graphed(activity, everything):
        return "Most kernels are in graphs already: bring the rest of the step into them, and raise the batch size."
    if framework != "torch":
        return "Capture the launches in a CUDA graph, merge small kernels, and give each one more work."
    if is_compiled(activity, weights):
        return (
            'This code is compiled already: add mode="reduce-overhead" or capture it in CUDA graphs, remove '
            "graph breaks, and raise the batch size."
        )
    if is_compiled(activity, everything):
        return "This part is outside the compiled region: compile it too, or capture the step in CUDA graphs."
    return "Use torch.compile or CUDA graphs, fused or foreach operators and a larger batch."
