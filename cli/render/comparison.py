"""Prints what a fix changed between two traces."""

from ...analysis.trace.wording import time
from ...core import display
from ...core.report import Change, Comparison
from .diagnosis import fit_labels
from .terminal import fit_screen, paragraph, print_notes, print_table, say

_TIME_LABELS = {
    "exposed_communication": "exposed communication",
    "exposed_copy": "exposed copies",
    "stall": "host stalls",
    "launch_gap": "launch gaps",
    "other_idle": "other idle",
    "outside_span": "outside the GPU's span",
}


def print_comparison(comparison: Comparison) -> None:
    """Print the changes in verdict, time and kernels, with as many kernels as fit one screen."""
    fit_screen(lambda most_kernels: _draw(comparison, most_kernels), range(8, 2, -1))


def _draw(comparison: Comparison, most_kernels: int) -> None:
    before, after = comparison.before, comparison.after
    paragraph(comparison.summary)
    changes = {"Fixed": comparison.fixed, "Remaining": comparison.remaining, "New": comparison.introduced}
    listed = "".join(f" {title}: {', '.join(patterns)}." for title, patterns in changes.items() if patterns)
    paragraph(f"Verdict: {before.verdict or 'none'} before, {after.verdict or 'none'} after.{listed}")
    say()
    times = [
        [_TIME_LABELS.get(t.name, t.name), *_change(t)] for t in comparison.times if t.before_us or t.after_us
    ]
    print_table([f"Per {comparison.per}", ">Before", ">After", ">Change"], times)
    say()
    kernels = comparison.kernels[:most_kernels]
    rows = [
        [
            name,
            *_change(k),
            display.number(k.before_count),
            display.number(k.after_count),
        ]
        for k, name in zip(kernels, fit_labels([k.short_name for k in kernels], 56), strict=True)
    ]
    title = "Kernel" if before.devices or after.devices else "Operator"
    print_table([title, ">Before", ">After", ">Change", ">Runs before", ">Runs after"], rows)
    print_notes(
        [
            f"{side}: {note}"
            for side, report in (("Before", before), ("After", after))
            for note in report.notes
        ]
    )


def _change(change: Change) -> list[str]:
    old, new = change.before_us, change.after_us
    difference = (
        display.DASH if old is None or new is None else f"{'+' if new > old else ''}{time(new - old)}"
    )
    return [time(old), time(new), difference]
