"""Prints the ranking of kernels across the fleet."""

from ...core import display
from ...core.wire.tracing import FleetKernel, Kernels
from .diagnosis import fit_labels
from .terminal import describe_period, origin_note, print_table, say, say_if_more

WORKFLOWS_SHOWN = 2
NAME_WIDTH = 70


def print_kernels(ranking: Kernels, offset: int) -> None:
    """Print one page of kernels, and how much of the fleet their traces cover."""
    when = describe_period(ranking.since, ranking.until)
    if not ranking.total:
        say(
            f"No trace of these workflows {when} holds GPU kernels. "
            "Take one with `warpwatch trace`, or set WARPWATCH_TRACE_EVERY."
        )
        _say_left_out(ranking)
        return
    say(
        f"Estimated from {ranking.traces:,} trace{'s' * (ranking.traces != 1)} {when}, of workflows that hold "
        f"{display.percent(ranking.coverage)} of {display.hours(ranking.gpu_hours)} GPU hours"
        f"{origin_note(ranking.origins)}."
    )
    say()
    headers = ["KERNEL", ">~GPU h", ">SHARE", ">MEAN", ">~OCC", ">SM EFF", ">WARPS", "TRACE", "WORKFLOWS"]
    names = fit_labels([kernel.short_name for kernel in ranking.rows], NAME_WIDTH)
    print_table(headers, map(_cells, ranking.rows, names))
    say_if_more(ranking.rows, offset, ranking.total)
    _say_left_out(ranking)


def _say_left_out(ranking: Kernels) -> None:
    if left_out := ranking.traces_without_workflow:
        say(
            f"Left out for want of a workflow: {left_out:,} trace{'s' * (left_out != 1)}. "
            "`warpwatch traces edit ID --workflow NAME` gives an upload one."
        )


def _cells(kernel: FleetKernel, name: str) -> list[str]:
    workflows = [use.workflow for use in kernel.workflows[:WORKFLOWS_SHOWN]]
    more = kernel.workflow_count - len(workflows)
    return [
        name,
        display.hours(kernel.estimated_gpu_hours),
        display.percent(kernel.gpu_hours_share, 1),
        display.duration(kernel.mean_us / 1e6),
        display.percent(kernel.occupancy),
        display.percent(kernel.measured_sm_efficiency),
        display.number(kernel.measured_active_warps),
        kernel.trace or display.DASH,
        ", ".join(workflows) + (f" and {more} more" if more else ""),
    ]
