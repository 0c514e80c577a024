"""A trace's report on one screen, verdict first."""

import os
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Callable

from ..core import display
from ..core.report import TITLES, Change, Comparison, Device, Finding, Kernel, Report
from .output import print_table, say

WIDEST = 120
TALL = 36  # a terminal with fewer lines gets a shorter report
MOST_NOTES = 4

_TIME_LABELS = {
    "exposed_communication": "exposed communication",
    "exposed_copy": "exposed copies",
    "stall": "host stalls",
    "launch_gap": "launch gaps",
    "other_idle": "other idle",
    "outside_span": "outside the GPU's span",
}


def print_report(report: Report) -> None:
    _paragraph(f"{TITLES[report.verdict]}. {report.summary}")
    tall = shutil.get_terminal_size((WIDEST, TALL)).lines >= TALL
    findings_in_full, most_gpus, most_kernels = (2, 4, 5) if tall else (1, 2, 3)
    patterns = defaultdict(list)
    for finding in report.findings:
        patterns[finding.pattern].append(finding)
    for number, findings in enumerate(patterns.values(), 1):
        _print_finding(report, number, findings, in_full=number <= findings_in_full)
    say()
    if report.devices:
        gpus = _worst_first(report)
        _print_gpus(report, gpus, most_gpus)
        say()
        _print_kernels(gpus[0], most_kernels)
    else:
        _print_operators(report)
    say()
    _paragraph(_coverage(report))
    _print_notes(report.notes)


def _time(microseconds: float | None) -> str:
    return display.duration(None if microseconds is None else microseconds / 1e6)


def _share(part: float, whole: float) -> str:
    return display.percent(part / whole if whole else None)


def _width() -> int:
    return max(40, min(WIDEST, shutil.get_terminal_size((WIDEST, 0)).columns))


def _paragraph(text: str, first: str = "", rest: str = "") -> None:
    for line in textwrap.wrap(
        text, _width(), initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    ):
        say(line)


def _cut(name: str, most: int) -> str:
    """Related kernels often differ only at the end."""
    tail = most // 3
    return name if len(name) <= most else f"{name[: most - tail - 1]}…{name[-tail:]}"


def _place(report: Report, trace: int, device: int | None) -> str:
    recording, parts = report.traces[trace], []
    if len(report.traces) > 1:
        by_rank = recording.rank is not None and sum(t.rank == recording.rank for t in report.traces) == 1
        parts.append(f"rank {recording.rank}" if by_rank else _cut(os.path.basename(recording.file), 24))
    return " ".join(parts if device is None else [*parts, f"GPU {device}"])


def _print_finding(report: Report, number: int, findings: list[Finding], in_full: bool) -> None:
    """The worst of one pattern's findings."""
    worst = findings[0]
    place = (
        f" on {_place(report, worst.trace, worst.device)}" if report.devices[1:] or report.traces[1:] else ""
    )
    others = f" and {len(findings) - 1} more" if len(findings) > 1 else ""
    saving = f"saves up to {_time(worst.max_saving_us)} ({display.percent(worst.max_saving_share)})"
    heading = f"{number}. {worst.pattern}{place}{others}: {saving}"
    where = f"{_cut(worst.blame, 120)}, at {worst.start_us / 1000:,.2f} to {worst.end_us / 1000:,.2f} ms"
    if not in_full:
        _paragraph(f"{heading}; see {where}", rest="   ")
        return
    say()
    say(heading)
    for text in (worst.evidence, f"Where: {where}", f"Fix: {worst.fix}"):
        _paragraph(text, "   ", "   ")


def _worst_first(report: Report) -> list[Device]:
    """The GPU of the first finding, then those that compute least."""
    blamed = [(finding.trace, finding.device) for finding in report.findings[:1]]
    return sorted(
        report.devices,
        key=lambda gpu: (
            (gpu.trace, gpu.device) not in blamed,
            not gpu.kernel_count,
            gpu.compute_us / (gpu.span_us or 1),
        ),
    )


def _print_gpus(report: Report, gpus: list[Device], most: int) -> None:
    rows = []
    for gpu in gpus[:most]:
        use = report.judged(gpu)
        times = (use.busy_us, use.compute_us, use.exposed_communication_us, use.exposed_copy_us)
        idle = (use.stall_us, use.launch_gap_us, use.other_idle_us)
        rows.append(
            [
                _place(report, gpu.trace, gpu.device),
                _time(use.span_us),
                *(_share(time, use.span_us) for time in (*times, *idle)),
                _measured_or_estimated(use.measured_sm_efficiency, use.sm_efficiency, display.percent),
                _measured_or_estimated(use.measured_active_warps, use.active_warps, display.number),
            ]
        )
    stretch = ">Window" if all(trace.captured for trace in report.traces) else ">Span"
    print_table(
        [
            "",
            stretch,
            ">Busy",
            ">Compute",
            ">Comm",
            ">Copy",
            ">Stall",
            ">Gaps",
            ">Other",
            ">SM eff",
            ">Warps",
        ],
        rows,
    )
    if len(gpus) > most:
        say(f"and {len(gpus) - most} more GPUs, which --json lists")


def _measured_or_estimated(
    measured: float | None, estimated: float | None, show: Callable[[float | None], str]
) -> str:
    return show(measured) if measured is not None or estimated is None else f"~{show(estimated)}"


def _print_kernels(gpu: Device, most: int) -> None:
    """Communication comes last, since its time includes waiting."""
    talking = [kernel for kernel in gpu.top_kernels if kernel.communication][:1]
    kernels = [kernel for kernel in gpu.top_kernels if not kernel.communication][: most - len(talking)]
    measured = any(kernel.measured_sm_efficiency is not None for kernel in kernels)

    def row(kernel: Kernel) -> list[str]:
        return [
            _cut(kernel.short_name, 48),
            _time(kernel.total_us),
            f"{kernel.count:,}",
            _measured_or_estimated(None, kernel.occupancy, display.percent),
            *[display.percent(kernel.measured_sm_efficiency)] * measured,
            _cut(kernel.operator or display.DASH, 32),
        ]

    print_table(
        ["Kernel", ">Total", ">Runs", ">Occupancy", *[">SM eff"] * measured, "Operator"],
        map(row, kernels + talking),
    )


def _print_operators(report: Report) -> None:
    trace = report.traces[report.findings[0].trace if report.findings else 0]
    rows = [
        [
            _cut(op.name, 70),
            _time(op.self_us),
            _share(op.self_us, trace.window_us),
            _time(op.total_us),
            f"{op.count:,}",
        ]
        for op in trace.top_operators[:10]
    ]
    print_table(["Operator", ">Self", ">Share", ">Total", ">Calls"], rows)


def _coverage(report: Report) -> str:
    gpu = _worst_first(report)[0] if report.devices else None
    trace = report.traces[gpu.trace if gpu else 0]
    text = f"Recorded {_time(trace.window_us)}"
    if trace.steps:
        text += f", {round(trace.steps, 1):g} step{'' if trace.steps == 1 else 's'} of {_time(trace.step_us)}"
    if gpu:
        text += (
            f"; the {gpu.name or 'GPU'} was busy for {_share(gpu.window.busy_us, trace.window_us)} of that"
        )
    return f"{text}. ~ marks an estimate." if gpu and gpu.sm_efficiency is not None else f"{text}."


def _print_notes(notes: list[str]) -> None:
    for note in notes[:MOST_NOTES]:
        _paragraph(note, "Note: ", "      ")
    if len(notes) > MOST_NOTES:
        say(f"and {len(notes) - MOST_NOTES} more notes, which --json lists")


def print_comparison(comparison: Comparison) -> None:
    before, after = comparison.before, comparison.after
    _paragraph(comparison.summary)
    changes = {"Fixed": comparison.fixed, "Remaining": comparison.remaining, "New": comparison.introduced}
    listed = "".join(f" {title}: {', '.join(patterns)}." for title, patterns in changes.items() if patterns)
    _paragraph(f"Verdict: {before.verdict or 'none'} before, {after.verdict or 'none'} after.{listed}")
    say()
    times = [
        [_TIME_LABELS.get(t.name, t.name), *_change(t)] for t in comparison.times if t.before_us or t.after_us
    ]
    print_table([f"Per {comparison.per}", ">Before", ">After", ">Change"], times)
    say()
    rows = [
        [_cut(k.short_name, 56), *_change(k), display.number(k.before_count), display.number(k.after_count)]
        for k in comparison.kernels[:8]
    ]
    title = "Kernel" if before.devices or after.devices else "Operator"
    print_table([title, ">Before", ">After", ">Change", ">Runs before", ">Runs after"], rows)
    _print_notes(
        [
            f"{side}: {note}"
            for side, report in (("Before", before), ("After", after))
            for note in report.notes
        ]
    )


def _change(change: Change) -> list[str]:
    old, new = change.before_us, change.after_us
    difference = (
        display.DASH if old is None or new is None else f"{'+' if new > old else ''}{_time(new - old)}"
    )
    return [_time(old), _time(new), difference]
