"""Prints a trace's diagnosis."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ...analysis.trace.wording import share, time
from ...core import display
from ...core.report import TITLES, Device, Finding, Kernel, Report
from .efficiency import print_account, print_collectives, print_rates
from .terminal import fit_screen, paragraph, print_notes, print_table, say, shorten


class _Layout(NamedTuple):
    findings_in_full: int
    findings_placed: int  # the rest get only their saving
    gpus: int
    kernels: int
    rates: int  # operators, and again collectives


_LAYOUTS = [
    _Layout(4, 14, 8, 8, 5),
    _Layout(2, 14, 4, 5, 3),
    _Layout(1, 14, 4, 5, 3),
    _Layout(1, 14, 2, 3, 2),
    _Layout(1, 1, 1, 2, 1),
    _Layout(1, 1, 1, 2, 0),
    _Layout(1, 1, 1, 0, 0),
]


def print_report(report: Report) -> None:
    """Print the verdict, findings, GPUs and kernels, in as much detail as fits one screen."""
    fit_screen(lambda layout: _draw(report, layout), _LAYOUTS)


def _draw(report: Report, layout: _Layout) -> None:
    paragraph(f"{TITLES[report.verdict]}. {report.summary}")
    patterns = defaultdict(list)
    for finding in report.findings:
        patterns[finding.pattern].append(finding)
    for number, findings in enumerate(patterns.values(), 1):
        _print_finding(report, number, findings, layout)
    say()
    if report.devices:
        gpus = _worst_first(report)
        _print_gpus(report, gpus, layout.gpus)
        print_account(report, gpus[0])
        if layout.kernels and gpus[0].top_kernels:
            say()
            _print_kernels(gpus[0], layout.kernels)
        print_rates(gpus[0].operators[: layout.rates])
        print_collectives(gpus[0].collectives[: layout.rates])
    else:
        _print_operators(report)
    say()
    paragraph(_coverage(report))
    print_notes(report.notes)


def _print_finding(report: Report, number: int, findings: list[Finding], layout: _Layout) -> None:
    """The worst of one pattern's findings."""
    worst = findings[0]
    place = f" on {shorten(name, 32)}" if (name := report.place(worst.trace, worst.device)) else ""
    others = f" and {len(findings) - 1} more" if len(findings) > 1 else ""
    saving = f"saves up to {time(worst.max_saving_us)} ({display.percent(worst.max_saving_share)})"
    heading = f"{number}. {worst.pattern}{place}{others}: {saving}"
    where = f"{shorten(worst.blame, 120)}, at {worst.start_us / 1000:,.2f} to {worst.end_us / 1000:,.2f} ms"
    if worst.source and worst.source not in worst.blame:
        where += f", in {shorten(worst.source, 120)}"
    if number > layout.findings_in_full:
        paragraph(heading if number > layout.findings_placed else f"{heading}; see {where}", rest="   ")
        return
    say()
    paragraph(heading, rest="   ")
    for text in (worst.evidence, f"Where: {where}", f"Fix: {worst.fix}"):
        paragraph(text, "   ", "   ")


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
                shorten(report.place(gpu.trace, gpu.device), 24) or f"GPU {gpu.device}",
                time(use.span_us),
                *(share(part, use.span_us) for part in (*times, *idle)),
                _measured_or_estimated(use.measured_sm_efficiency, use.sm_efficiency, display.percent),
                _measured_or_estimated(use.measured_active_warps, use.active_warps, display.number),
            ]
        )
    stretch = ">Window" if all(trace.captured for trace in report.traces) else ">Span"
    shares = [">Busy", ">Compute", ">Comm", ">Copy", ">Stall", ">Gaps", ">Other"]
    print_table(["", stretch, *shares, ">SM eff", ">Warps"], rows)
    if len(gpus) > most:
        say(f"and {len(gpus) - most} more GPUs, which --json lists")


def _measured_or_estimated(
    measured: float | None, estimated: float | None, show: Callable[[float | None], str]
) -> str:
    return show(measured) if measured is not None or estimated is None else f"~{show(estimated)}"


def fit_labels(labels: list[str], most: int) -> list[str]:
    """Shorten kernels' labels for a table, except those that would then look alike."""
    short = [shorten(label, most) for label in labels]
    return [cut if short.count(cut) == 1 else label for cut, label in zip(short, labels, strict=True)]


def _print_kernels(gpu: Device, most: int) -> None:
    """Communication comes last, since its time includes waiting."""
    talking = [kernel for kernel in gpu.top_kernels if kernel.communication][:1]
    kernels = [kernel for kernel in gpu.top_kernels if not kernel.communication][: most - len(talking)]
    measured = any(kernel.measured_sm_efficiency is not None for kernel in kernels)

    def row(kernel: Kernel, name: str) -> list[str]:
        return [
            name,
            time(kernel.total_us),
            f"{kernel.count:,}",
            _measured_or_estimated(None, kernel.occupancy, display.percent),
            *[display.percent(kernel.measured_sm_efficiency)] * measured,
            shorten(kernel.operator or display.DASH, 32),
        ]

    print_table(
        ["Kernel", ">Total", ">Runs", ">Occupancy", *[">SM eff"] * measured, "Operator"],
        map(row, kernels + talking, fit_labels([kernel.short_name for kernel in kernels + talking], 48)),
    )


def _print_operators(report: Report) -> None:
    trace = report.traces[report.findings[0].trace if report.findings else 0]
    rows = [
        [
            shorten(op.name, 70),
            time(op.self_us),
            share(op.share(trace.window_us)),
            time(op.total_us),
            f"{op.count:,}",
        ]
        for op in trace.top_operators[:10]
    ]
    if rows:
        print_table(["Operator", ">Self", ">Share", ">Total", ">Calls"], rows)
    else:
        paragraph("No operator ran either. If the job was starting, saving or waiting, trace it again.")


def _coverage(report: Report) -> str:
    gpu = _worst_first(report)[0] if report.devices else None
    trace = report.traces[gpu.trace if gpu else 0]
    text = f"Recorded {time(trace.window_us)}"
    if trace.steps:
        text += f", {round(trace.steps, 1):g} step{'' if trace.steps == 1 else 's'} of {time(trace.step_us)}"
        if trace.step_spread_us:
            text += f" ± {time(trace.step_spread_us)}"
    if gpu:
        text += f"; the {gpu.name or 'GPU'} was busy for {share(gpu.window.busy_us, trace.window_us)} of that"
    return f"{text}. ~ marks an estimate." if gpu and gpu.sm_efficiency is not None else f"{text}."
