"""Compare two reports of the same job."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ...core.report import Change, Comparison, KernelChange, Report, Usage
from .names import labels
from .verdict import main_devices
from .wording import time

TIMES = (
    "busy",
    "compute",
    "exposed_communication",
    "exposed_copy",
    "idle",
    "stall",
    "launch_gap",
    "other_idle",
)
MOST_KERNELS = 200
LEAST_SHARED = 0.8  # of the work, for two traces to have the same shapes
SAME_GRID = 1.1  # the largest ratio of a kernel's mean grids


class _Side:
    """One report's figures, as means over its GPUs for a step or a whole trace."""

    def __init__(self, report: Report, per_step: bool) -> None:
        self.report, self.gpus = report, main_devices(report)
        self.per_step = per_step
        self.steps = [(trace.steps or 1) if per_step else 1 for trace in report.traces]
        spreads = [trace.step_spread_us for trace in report.traces if trace.step_spread_us is not None]
        self.spread = sum(spreads) / len(spreads) if spreads else None
        lengths = [(trace.step_us or 0) if per_step else trace.window_us for trace in report.traces]
        self.length = sum(lengths) / len(lengths)
        self.totals, self.counts, self.short_names = defaultdict(float), defaultdict(float), {}
        for name, short_name, total, count, weight in self._work():
            self.totals[name] += total * weight
            self.counts[name] += count * weight
            self.short_names[name] = short_name
        self.complete = bool(self.gpus) and all(
            sum(kernel.count for kernel in gpu.top_kernels) == gpu.kernel_count for gpu in self.gpus
        )

    def _work(self) -> Iterator[tuple[str, str, float, float, float]]:
        for gpu in self.gpus:
            weight = 1 / self.steps[gpu.trace] / len(self.gpus)
            for k in gpu.top_kernels:
                if self.per_step and k.step_us is not None:
                    yield k.name, k.short_name, k.step_us, k.step_count or 0, 1 / len(self.gpus)
                else:
                    yield k.name, k.short_name, k.total_us, k.count, weight
        for trace, steps in zip([] if self.gpus else self.report.traces, self.steps, strict=False):
            weight = 1 / steps / len(self.steps)
            yield from ((op.name, op.name, op.self_us, op.count, weight) for op in trace.top_operators)

    def _stretches(self) -> Iterator[tuple[Usage, float]]:
        for gpu in self.gpus:
            timed = self.report.traces[gpu.trace].timed_steps
            if self.per_step and gpu.timed and timed:
                yield gpu.timed, timed
            else:
                yield self.report.judged(gpu), self.steps[gpu.trace]

    def batches(self) -> Counter[str]:
        return sum((Counter(trace.step_kinds) for trace in self.report.traces), Counter())

    def shapes(self) -> Counter[str]:
        flops: Counter[str] = Counter()
        for rate in (rate for gpu in self.gpus for rate in gpu.operators):
            flops[rate.shape] += round(rate.flops * rate.count)
        return flops

    def grids(self) -> dict[str, float]:
        """The grids that follow from the size of the data, and not from the tuning of the job's own kernels."""
        kernels = (kernel for gpu in self.gpus for kernel in gpu.top_kernels)
        return {
            k.name: k.blocks for k in kernels if k.blocks and k.kind in ("matrix", "attention", "elementwise")
        }

    def time(self, name: str) -> float | None:
        times = [getattr(usage, f"{name}_us") / steps for usage, steps in self._stretches()]
        return round(sum(times) / len(times), 3) if times else None

    def outside_interval(self) -> float | None:
        judged_us = self.time("span")
        return None if judged_us is None else round(max(0, self.length - judged_us), 3)

    def figure(self, figures: dict[str, float], name: str) -> float | None:
        """A kernel that is missing from a shortened list may still have run."""
        return round(figures[name], 3) if name in figures else 0 if self.complete else None


def compare(before: Report, after: Report) -> Comparison:
    """Say what changed: per step where every trace marks its steps, and otherwise per trace."""
    per_step = all(trace.steps and trace.step_us for trace in before.traces + after.traces)
    old, new = _Side(before, per_step), _Side(after, per_step)
    names = old.short_names | new.short_names
    if old.gpus and new.gpus:
        names = labels(names)
    kernels = [
        KernelChange(
            name=name,
            short_name=short_name,
            before_us=old.figure(old.totals, name),
            after_us=new.figure(new.totals, name),
            before_count=old.figure(old.counts, name),
            after_count=new.figure(new.counts, name),
        )
        for name, short_name in names.items()
    ]
    kernels.sort(key=lambda kernel: -abs((kernel.after_us or 0) - (kernel.before_us or 0)))
    length = Change(
        name="step" if per_step else "window", before_us=round(old.length, 3), after_us=round(new.length, 3)
    )
    had, has = (
        list(dict.fromkeys(finding.pattern for finding in report.findings)) for report in (before, after)
    )
    spread = max((side.spread for side in (old, new) if side.spread is not None and per_step), default=None)
    within_spread = None if spread is None else abs(old.length - new.length) <= spread
    differ = _shapes_differ(old, new)
    summary = _summary(old.length, new.length, per_step)
    if within_spread:
        summary += f" That is within the steps' own spread of {time(spread)}, so it shows no change."
    elif per_step and spread is None:
        summary += " Too few steps were timed to tell how much they vary."
    if differ:
        summary += (
            " The shapes differ, so the two may not do the same work: compare the time for each sample."
        )
    return Comparison(
        summary=summary,
        within_spread=within_spread,
        shapes_differ=differ,
        per="step" if per_step else "trace",
        speedup=round(old.length / new.length, 4) if per_step else None,
        times=[
            length,
            *(Change(name=name, before_us=old.time(name), after_us=new.time(name)) for name in TIMES),
            Change(name="outside_span", before_us=old.outside_interval(), after_us=new.outside_interval()),
        ],
        kernels=kernels[:MOST_KERNELS],
        fixed=[pattern for pattern in had if pattern not in has],
        remaining=[pattern for pattern in had if pattern in has],
        introduced=[pattern for pattern in has if pattern not in had],
        before=before,
        after=after,
    )


def _shapes_differ(old: _Side, new: _Side) -> bool | None:
    """By an engine's batches, by recorded shapes, or else by the grids of the kernels that both ran."""
    for mine, theirs in ((old.batches(), new.batches()), (old.shapes(), new.shapes())):
        if mine and theirs:
            shared = [
                sum(side[key] for key in mine.keys() & theirs.keys()) / side.total()
                for side in (mine, theirs)
            ]
            # A fix may swap some operators for others. Another batch size changes nearly all.
            return max(shared) < LEAST_SHARED
    before, after = old.grids(), new.grids()
    if not (both := [name for name in before if name in after]):
        return None
    resized = [name for name in both if not 1 / SAME_GRID <= before[name] / after[name] <= SAME_GRID]
    return sum(old.totals[name] for name in resized) > sum(old.totals[name] for name in both) / 2


def _summary(old: float, new: float, per_step: bool) -> str:
    if not per_step:
        return (
            f"Steps are not marked in both, so these figures are for the whole traces ({time(old)} and "
            f"{time(new)}) and compare only if both did the same work."
        )
    ratio = max(old, new) / min(old, new)
    change = "about the same" if ratio < 1.01 else f"{ratio:.2f} times {'faster' if new < old else 'slower'}"
    return f"A step went from {time(old)} to {time(new)}: {change}."
