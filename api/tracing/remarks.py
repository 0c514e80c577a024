"""Adds what the daemon saw around a capture to its report."""

from ...core import display
from ...core.io_report import IoReport
from ...core.report import Report
from ...core.text import printable
from ...core.wire.tracing import Outcome

DISAGREEMENT = 0.25
STACKS_ONLY = "The job has no probe, so these are Python stacks sampled by py-spy, which cannot see the GPU."


def annotate(report: Report | IoReport, outcome: Outcome) -> None:
    notes = [f"{printable(note[:1].upper() + note[1:])}." for note in outcome.notes]
    if isinstance(report, IoReport):
        report.warnings += notes
    elif outcome.method == "py-spy":
        report.notes = [STACKS_ONLY, *notes] if report.findings else notes
        report.summary = report.summary if report.findings else STACKS_ONLY
    else:
        report.notes = [*_disagreements(report, outcome), *notes, *report.notes]


def _disagreements(report: Report, outcome: Outcome) -> list[str]:
    windows = [gpu.window for gpu in report.devices if gpu.window.span_us]
    busy = max((window.busy_us / window.span_us for window in windows), default=0.0)
    measured = [
        window.measured_sm_efficiency for window in windows if window.measured_sm_efficiency is not None
    ]
    pairs = {
        "GPU utilisation": (busy, outcome.recent_gpu_util),
        "SM efficiency": (max(measured, default=None), outcome.recent_sm_efficiency),
    }
    return [
        f"This trace may not be typical: {name} is {display.percent(traced)} in it, but was {display.percent(recent)} "
        "in the job's recent counters. Trace again, or for longer."
        for name, (traced, recent) in pairs.items()
        if traced is not None and recent is not None and abs(traced - recent) > DISAGREEMENT
    ]
