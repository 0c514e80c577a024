"""Arranges a trace's report for its page."""

from collections import defaultdict
from typing import Any, NamedTuple

from ..api.store.traces.kernels import kernel_id
from ..core.process.client import API
from ..core.report import LOSSES, PARTS, Device, Finding, Kernel, Report
from ..core.wire.tracing import Capture, Trace

_BREAKDOWN = ("compute", "exposed_communication", "exposed_copy", "stall", "launch_gap", "other_idle")
KERNELS_SHOWN = 15
# A daemon's remedies name the command line's options.
_ON_PAGES = {
    "--force": "only the command line and the API can force such a trace, which may slow the job until it ends",
    "--duration": "trace it again for a short time, without stacks: both are under Options",
}


def remedy_on_page(remedy: str) -> str:
    """Put the remedy of a failed trace in the pages' terms."""
    return next((words for flag, words in _ON_PAGES.items() if flag in remedy), remedy)


class Choice(NamedTuple):
    """What the address asks to see. The first of these that the trace has decides the process and GPU."""

    gpu: int | None  # an index into the report's devices
    capture: int | None  # by its number
    finding: int | None  # as the page numbers them
    kernel: int | None  # by its id


class TraceView:
    breakdown_keys = _BREAKDOWN

    def __init__(self, trace: Trace, report: Report, choice: Choice) -> None:
        self._id, self.report, self.choice = trace.id, report, choice
        self.captures = [capture for capture in trace.captures if capture.report]  # as in report.traces
        by_pattern: dict[str, list[Finding]] = defaultdict(list)
        for finding in report.findings:
            by_pattern[finding.pattern].append(finding)
        self.patterns = list(by_pattern.values())  # each with its worst finding first
        self.source, self.device = self._chosen()
        self.recording, self.capture = report.traces[self.source], self.captures[self.source]

    def _chosen(self) -> tuple[int, Device | None]:
        """The process that the whole page speaks of, and its GPU. By default, those of the worst finding."""
        choice, devices, findings = self.choice, self.report.devices, self.report.findings
        sources = {capture.number: source for source, capture in enumerate(self.captures)}
        if choice.gpu is not None and choice.gpu < len(devices):
            return devices[choice.gpu].trace, devices[choice.gpu]
        if choice.capture in sources:
            source = sources[choice.capture]
        elif choice.finding and 0 < choice.finding <= len(self.patterns):
            findings = self.patterns[choice.finding - 1]
            source = findings[0].trace
        elif having := next((gpu for gpu in devices if any(map(self.is_chosen, gpu.top_kernels))), None):
            return having.trace, having
        elif findings:
            source = findings[0].trace
        else:
            source = next((gpu.trace for gpu in devices if gpu.kernel_count), 0)
        blamed = next((finding.device for finding in findings if finding.trace == source), None)
        own = (gpu for gpu in devices if gpu.trace == source)
        return source, min(own, key=lambda gpu: (gpu.device != blamed, not gpu.kernel_count), default=None)

    def is_chosen(self, kernel: Kernel) -> bool:
        return self.choice.kernel is not None and self.choice.kernel == kernel_id(kernel.name)

    def kernels(self, device: Device) -> list[Kernel]:
        """Return a GPU's top kernels and, wherever it ranks, the one that was asked for."""
        return [
            *device.top_kernels[:KERNELS_SHOWN],
            *filter(self.is_chosen, device.top_kernels[KERNELS_SHOWN:]),
        ]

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
            "address": f"{API}/traces/{self._id}/captures/{self.capture.number}/timeline",
            "wanted": self.choice.finding,
            "marks": [
                {
                    "number": number,
                    "start": finding.start_us,
                    "end": finding.end_us,
                    "blame": finding.blame,
                    "device": finding.device,
                }
                for number, findings in enumerate(self.patterns, 1)
                for finding in findings
                if finding.trace == self.source
            ],
        }
