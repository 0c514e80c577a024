"""Join the reports of one job's ranks. Needs only the reports, not the traces."""

import os
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from ...core.report import Finding, Report
from .rules import straggler
from .verdict import conclude, main_devices
from .wording import share

SLOW_STAGE = 1.25  # times the usual stage's compute


def combine(reports: Sequence[Report]) -> Report:
    """Join reports in the order given, and add the findings that only a comparison of ranks can give."""
    whole = Report(verdict=None, summary="", notes=_notes(reports))
    for report in reports:
        first = len(whole.traces)
        whole.traces += report.traces
        whole.devices += [replace(gpu, trace=first + gpu.trace) for gpu in report.devices]
        whole.findings += [
            replace(f, trace=first + f.trace) for f in report.findings if f.pattern != "straggler"
        ]
    if late := straggler.check(whole):
        whole.findings = late + _beside_stragglers(whole.findings, late)
    _name_slow_stage(whole)
    whole.findings.sort(key=lambda finding: -finding.max_saving_us)
    whole.verdict, whole.summary = conclude(whole)
    return whole


def _name_slow_stage(report: Report) -> None:
    """More micro-batches do not help a pipeline whose stages all wait for one."""
    bubbles = [finding for finding in report.findings if finding.pattern == "pipeline_bubble"]
    stages = sorted(main_devices(report), key=lambda gpu: gpu.compute_us / (gpu.window.span_us or 1))
    if not bubbles or len(stages) < 2:
        return
    usual, most = (
        gpu.compute_us / (gpu.window.span_us or 1) for gpu in (stages[(len(stages) - 1) // 2], stages[-1])
    )
    if most > SLOW_STAGE * usual:
        for finding in bubbles:
            finding.fix = (
                f"Move layers off {report.place(stages[-1].trace, stages[-1].device)}, which computes for "
                f"{share(most)} of the time against the usual stage's {share(usual)}. Then use more micro-batches."
            )


def _beside_stragglers(findings: list[Finding], late: list[Finding]) -> list[Finding]:
    """Waiting for a straggler is not slow communication, and a straggler can only catch up."""
    waits = {(finding.trace, finding.device): finding.max_saving_us for finding in late}
    common = {finding.pattern for finding in findings if (finding.trace, finding.device) not in waits}
    kept = []
    for finding in findings:
        bound = finding.max_saving_us
        if (wait := waits.get((finding.trace, finding.device))) is not None:
            bound = bound if finding.pattern in common else min(bound, wait)
        elif finding.pattern == "communication_bound":
            bound -= max(waits.values())
        part = round(finding.max_saving_share * bound / finding.max_saving_us, 6)
        if finding.pattern != "communication_bound" or part >= straggler.LEAST_EXPOSED:
            kept.append(replace(finding, max_saving_us=round(bound, 3), max_saving_share=part))
    return kept


def _notes(reports: Sequence[Report]) -> list[str]:
    files = defaultdict(list)
    for report in reports:
        for note in report.notes:
            files[note].append(os.path.basename(report.traces[0].file))
    return [
        note if len(names) == len(reports) else f"{_some(names)}: {note}" for note, names in files.items()
    ]


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"
