"""One rank reaches the collectives late, and the others wait for it.

A collective ends on every rank at once, so it is shortest on the rank that arrives last. Comparing mean
lengths needs neither synchronised clocks nor windows that line up.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ....core.report import Finding, Kernel, Operator, Report
from ..wording import share, time

LEAST_WAIT = 0.1  # of the time
LEAST_OF_COLLECTIVES = 0.3
LEAST_EXPOSED = 0.2  # of the time, for a rank to be bound by communication

_HOST = "host code between launches"
_HOST_PATTERNS = ("cpu_bound", "host_sync", "recompile", "warm_up")

FIX = (
    "Even out the ranks' work (shard sizes, sequence lengths, logging on one rank). If the work is equal, "
    "check this rank's host and GPU for throttling, busy CPUs or slow storage."
)


class Member(NamedTuple):
    """One GPU of a job, or one process of a job that has none."""

    trace: int
    device: int | None
    rank: int | None
    start_us: float
    span_us: float
    window_us: float
    exposed_us: float
    collectives: dict[str, Kernel] | dict[str, Operator]
    work: dict[str, float]  # time by what could be blamed

    @property
    def calls(self) -> int:
        return sum(collective.count for collective in self.collectives.values())

    @property
    def own_us_per_call(self) -> float:
        return (self.window_us - self.exposed_us) / self.calls


def check(report: Report) -> list[Finding]:
    """Report each rank that the others wait for."""
    members = [member for member in _members(report) if member.collectives]
    ranks = {(m.trace, m.device) if m.rank is None else m.rank for m in members}
    one_job = len({report.traces[m.trace].world_size for m in members}) == 1
    if not one_job or (len(ranks) < 2 and len({m.trace for m in members}) > 1) or len(members) < 2:
        return []
    means, work = defaultdict(list), defaultdict(list)
    for member in members:
        for name, collective in member.collectives.items():
            means[name].append(collective.total_us / collective.count)
        for name, total in member.work.items():
            work[name].append(total / member.calls)
    # Each median leans to the side of the ranks that are on time, in case half are late.
    usual_mean = {name: _high_median(times) for name, times in means.items() if len(times) > len(members) / 2}
    usual_work = {
        name: _low_median(times + [0] * (len(members) - len(times))) for name, times in work.items()
    }
    usual_own = _low_median([member.own_us_per_call for member in members])
    usual_exposed = _high_median([member.exposed_us / member.calls for member in members])
    findings = []
    for member in members:
        shared = [(c, usual_mean[name]) for name, c in member.collectives.items() if name in usual_mean]
        mine, theirs = sum(c.total_us for c, _ in shared), sum(c.count * mean for c, mean in shared)
        wait = min(theirs - mine, usual_exposed * member.calls, member.window_us)
        # Otherwise the others merely began recording, and waiting, sooner.
        works_longer = (member.own_us_per_call - usual_own) * member.calls >= wait / 2
        if works_longer and wait > max(LEAST_WAIT * member.span_us, LEAST_OF_COLLECTIVES * theirs):
            excess = {name: total - usual_work[name] * member.calls for name, total in member.work.items()}
            findings.append(_finding(report, member, mine, theirs, wait, excess))
    return findings


def _low_median(times: list[float]) -> float:
    return sorted(times)[(len(times) - 1) // 2]


def _high_median(times: list[float]) -> float:
    return sorted(times)[len(times) // 2]


def _members(report: Report) -> Iterator[Member]:
    pipelined = any(finding.pattern == "pipeline_bubble" for finding in report.findings)
    for gpu in report.devices:
        judged, key = report.judged(gpu), (gpu.trace, gpu.device)
        work = defaultdict(float, {_HOST: gpu.window.host_late_us})
        for kernel in gpu.top_kernels:
            work[kernel.short_name] += 0 if kernel.communication else kernel.total_us
        # A pipeline's stages wait unequally by design.
        talking = (k for k in gpu.top_kernels if k.communication and not (pipelined and "SendRecv" in k.name))
        collectives = {kernel.name: kernel for kernel in talking}
        times = judged.start_us, judged.span_us, gpu.window.span_us, judged.exposed_communication_us
        yield Member(*key, gpu.rank, *times, collectives, work)
    if not report.devices:
        for index, trace in enumerate(report.traces):
            collectives = {operator.name: operator for operator in trace.host_collectives}
            waiting = min(trace.window_us, sum(operator.total_us for operator in trace.host_collectives))
            work = {op.name: op.self_us for op in trace.top_operators if op.name not in collectives}
            yield Member(
                index, None, trace.rank, 0, trace.window_us, trace.window_us, waiting, collectives, work
            )


def _finding(
    report: Report, member: Member, mine: float, theirs: float, wait: float, excess: dict[str, float]
) -> Finding:
    blame = max(excess, key=excess.__getitem__, default=_HOST)
    if member.device is None and excess.get(blame, 0) < wait / 4:
        blame = _HOST
    start, end, source = member.start_us, member.start_us + member.span_us, None
    for own in report.findings:
        if (own.trace, own.device) == member[:2] and (
            own.pattern in _HOST_PATTERNS if blame == _HOST else blame in own.blame
        ):
            blame, start, end, source = own.blame, own.start_us, own.end_us, own.source
            break
    return Finding(
        pattern="straggler",
        evidence=f"The last to reach the collectives is {report.place(member.trace, member.device)}: they "
        f"take {time(mine)} there and {time(theirs)} on the other ranks, which wait for "
        f"{share(wait, member.window_us)} of the recording.",
        figures={"collective_us": round(mine, 3), "others_collective_us": round(theirs, 3)},
        blame=blame,
        source=source,
        start_us=start,
        end_us=end,
        fix=FIX,
        max_saving_us=round(wait, 3),
        max_saving_share=round(wait / (member.span_us if wait <= member.span_us else member.window_us), 6),
        device=member.device,
        trace=member.trace,
        rank=member.rank,
    )
