"""Arranges a trace's report for its page."""

from collections import defaultdict
from typing import Any

from ..core.process.client import API
from ..core.report import LOSSES, PARTS, Device, Finding, Report
from ..core.wire.tracing import Capture, Trace

_BREAKDOWN = ("compute", "exposed_communication", "exposed_copy", "stall", "launch_gap", "other_idle")


class TraceView:
    breakdown_keys = _BREAKDOWN

    def __init__(self, trace: Trace, report: Report, gpu: int | None) -> None:
        self._id, self.report = trace.id, report
        self.captures = [capture for capture in trace.captures if capture.report]  # as in report.traces
        by_pattern: dict[str, list[Finding]] = defaultdict(list)
        for finding in report.findings:
            by_pattern[finding.pattern].append(finding)
        self.patterns = list(by_pattern.values())  # each with its worst finding first
        self.device = report.devices[gpu] if gpu is not None and gpu < len(report.devices) else self._worst()
        self.source = self.device.trace if self.device else report.findings[0].trace if report.findings else 0
        self.recording = report.traces[self.source]

    def _worst(self) -> Device | None:
        blamed = [(finding.trace, finding.device) for finding in self.report.findings[:1]]
        return min(
            self.report.devices,
            key=lambda gpu: ((gpu.trace, gpu.device) not in blamed, not gpu.kernel_count),
            default=None,
        )

    def process(self, capture: Capture) -> str:
        """Name the process that a capture is of."""
        recording = capture.report.traces[0] if capture.report else None
        rank = recording.rank if capture.rank is None and recording else capture.rank
        parts = [rank is not None and f"rank {rank}", capture.host, capture.pid and f"pid {capture.pid}"]
        return ", ".join(filter(None, parts)) or (recording.file if recording else "the upload")

    def place(self, source: int, device: int | None) -> str:
        """Name the process and GPU that a finding is about."""
        parts = [
            self.process(self.captures[source]) if len(self.captures) > 1 else "",
            "" if device is None else f"GPU {device}",
        ]
        return ", ".join(filter(None, parts))

    def breakdown(self, device: Device) -> list[tuple[str, float, float]]:
        """Return (kind, where it starts, its share) for each piece of a bar of the time judged."""
        usage, start, pieces = self.report.judged(device), 0.0, []
        for key in _BREAKDOWN:
            share = getattr(usage, f"{key}_us") / (usage.span_us or 1)
            pieces.append((key, start, share))
            start += share
        return pieces

    def account(self, device: Device) -> list[tuple[str, bool, float, float, float | None]]:
        """Return (name, whether it is lost, time, share, time in a step) for each part that takes any time."""
        whole = sum(device.account_us.values())
        return [
            (name, part in LOSSES, us, us / whole, device.step_account_us.get(part))
            for part, name in PARTS.items()
            if (us := device.account_us.get(part))
        ]

    def timeline(self) -> dict[str, Any]:
        """Return what the timeline's script needs."""
        return {
            "sources": [
                f"{API}/traces/{self._id}/captures/{capture.number}/timeline" for capture in self.captures
            ],
            "marks": [
                {"number": number, "source": finding.trace, "start": finding.start_us, "end": finding.end_us}
                for number, findings in enumerate(self.patterns, 1)
                for finding in findings
            ],
        }
