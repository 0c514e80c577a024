"""Prints GPU use: the ranking, the list of jobs, and one workflow."""

from ...core import display
from ...core.answers.usage import Comparison, Figures, Job, Jobs, RankedRow, Ranking, WorkflowDetail
from ...core.answers.waste_notes import change_sentence, saving_sentence
from .job_load import print_load
from .terminal import describe_period, origin_note, paragraph, print_table, say, say_if_more, say_no_gpu_time
from .waste import print_advice, print_recoverable

CAUSES_SHOWN = 4
POINTS_SHOWN = 12
FIGURE_HEADERS = (
    ">GPU h",
    ">IDLE h",
    ">UTIL",
    ">SM EFF",
    ">OCC",
    ">WARPS",
    ">TENSOR",
    ">FLOP~",
    ">DRAM",
    ">COVER",
    "VERDICT",
)


def figure_cells(row: Figures) -> list[str]:
    """Format a row's figures, one cell for each of `FIGURE_HEADERS`."""
    return [
        display.hours(row.gpu_hours),
        display.hours(row.idle_gpu_hours),
        *map(display.percent, (row.gpu_util, row.sm_efficiency, row.achieved_occupancy)),
        display.number(row.active_warps),
        *map(display.percent, (row.tensor_active, row.flop_util, row.dram_active, row.coverage)),
        row.verdict,
    ]


def print_ranking(ranking: Ranking, offset: int) -> None:
    """Print the totals, one page of the ranking, and what its threshold leaves out."""
    when = describe_period(ranking.since, ranking.until)
    if not ranking.gpu_hours:
        say_no_gpu_time(ranking.since, ranking.until)
        return
    total, held = display.hours(ranking.gpu_hours), display.hours(ranking.held_gpu_hours)
    say(f"{total} GPU hours {when}, {held} held by jobs{origin_note(ranking.origins)}.")
    say()
    if ranking.rows:
        hours, *others = FIGURE_HEADERS
        print_table([ranking.by.upper(), hours, ">SHARE", *others], map(_ranked_cells, ranking.rows))
    elif ranking.total:
        say(f"--offset {offset} is past the last of {ranking.total:,} rows.")
    else:
        threshold = f" under {display.percent(ranking.below, 1)} warp fill: --all drops the threshold"
        say(f"No {ranking.by} matches{threshold if ranking.below else ''}.")
    say_if_more(ranking.rows, offset, ranking.total)
    _print_left_out(ranking)


def _ranked_cells(row: RankedRow) -> list[str]:
    hours, *others = figure_cells(row)
    name = (row.name or display.DASH) + " (shared GPUs)" * row.shared
    return [name, hours, display.percent(row.gpu_hours_share, 1), *others]


def _print_left_out(ranking: Ranking) -> None:
    if ranking.idle_above_threshold or ranking.unjudged or ranking.saturated:
        say()
    if ranking.saturated:
        largest = ", ".join(
            f"{r.name or display.DASH} ({display.hours(r.gpu_hours)})" for r in ranking.saturated
        )
        more = ranking.saturated_total - len(ranking.saturated)
        say(
            f"Saturated, so left out: {largest}{f' and {more:,} more' * (more > 0)}. --verdict saturated lists them."
        )
    if holders := [
        f"{r.name or display.DASH} ({display.hours(r.idle_gpu_hours)})" for r in ranking.idle_above_threshold
    ]:
        say(f"Most idle GPU hours above the threshold: {', '.join(holders)}.")
    if ranking.unjudged:
        causes = [
            f"{u.model or 'unknown model'}, {u.cause} ({display.hours(u.gpu_hours)})"
            for u in ranking.unjudged
        ]
        listed = "; ".join(causes[:CAUSES_SHOWN]) + "; more in --json" * (len(causes) > CAUSES_SHOWN)
        say(
            f"Not judged, for want of SM counters: {display.hours(ranking.unjudged_gpu_hours)} GPU hours. {listed}."
        )


def print_jobs(answer: Jobs, offset: int) -> None:
    """Print one page of jobs."""
    when = describe_period(answer.since, answer.until)
    if not answer.total:
        say(f"No job matches {when}. `--since all` includes older ones.")
        return
    say(f"Jobs {when}{origin_note(origin for row in answer.rows for origin in row.origins)}.")
    say()
    print_table(
        ["JOB", "WORKFLOW", "USER", ">HOSTS", "LAST SEEN", *FIGURE_HEADERS], map(_job_cells, answer.rows)
    )
    say_if_more(answer.rows, offset, answer.total)


def _job_cells(job: Job) -> list[str]:
    seen = (
        "running, traceable" if job.traceable else "running" if job.running else display.moment(job.last_seen)
    )
    names = [(job.alias or job.job) + " (shared GPUs)" * job.shared, job.workflow, job.user or display.DASH]
    return [*names, str(len(job.hosts)), seen, *figure_cells(job)]


def print_workflow(detail: WorkflowDetail) -> None:
    """Print a workflow's owners, its latest steps, and its load on CPUs and storage."""
    say(f"{detail.name} {describe_period(detail.since, detail.until)}{origin_note(detail.origins)}")
    if not detail.series:
        say("It held no GPU in this period. `--since all` includes older data.")
        return
    facts = {
        "Users": detail.users,
        "Teams": detail.teams,
        "Packages": detail.packages,
        "Models": detail.models,
    }
    for title, names in facts.items():
        if names:
            say(f"{title}: {', '.join(names[:5])}{f' and {len(names) - 5} more' * (len(names) > 5)}")
    say()
    latest = [
        [display.moment(p.time), display.number(p.gpus), *figure_cells(p)]
        for p in detail.series[-POINTS_SHOWN:]
    ]
    step = f"LATEST, BY {display.duration(detail.step_s)}"
    print_table([step, ">GPUS", *FIGURE_HEADERS], [*latest, ["whole period", "", *figure_cells(detail)]])
    say()
    print_recoverable(detail.waste, detail.currency, detail.cause, detail.action)
    print_load(detail.io, detail.means, detail.likely_cause)
    print_advice(detail.advice, detail.currency)
    for change in detail.changes:
        paragraph(change_sentence(change, detail.currency))


def print_before_and_after(comparison: Comparison) -> None:
    """Print a workflow's figures before and after a change, and the difference."""
    before, after = (
        describe_period(p.since, p.until) for p in (comparison.before_period, comparison.after_period)
    )
    say(f"{comparison.name}{origin_note(comparison.origins)}: before is {before}, and after is {after}.")
    say()
    sides = [
        ["before", *figure_cells(comparison.before)],
        ["after", *figure_cells(comparison.after)],
    ]
    print_table(["", *FIGURE_HEADERS], sides)
    efficiency, warps = comparison.change["sm_efficiency"], comparison.change["active_warps"]
    empty = [side for side in ("before", "after") if not getattr(comparison, side).gpu_hours]
    if empty:
        say()
        say(f"No GPU time is stored {' or '.join(empty)} that time, so there is nothing to compare.")
    elif efficiency is not None and warps is not None:
        say()
        say(f"SM efficiency changed by {efficiency * 100:+.1f} points, and active warps by {warps:+.1f}.")
    if comparison.saving:
        paragraph(saving_sentence(comparison.saving))
