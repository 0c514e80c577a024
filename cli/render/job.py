"""Prints one job on one screen."""

from ...core import display
from ...core.answers.job import JobDetail, JobGpuRow
from ...core.answers.waste_notes import hours_and_cost, limits
from .job_load import print_load
from .terminal import origin_note, paragraph, print_table, say
from .waste import print_advice, print_recoverable

GPUS_SHOWN = 16
HOSTS_NAMED = 3


def print_job(job: JobDetail) -> None:
    """Print who ran it and when, what it held and lost, its GPUs, and what to do."""
    owner = ", ".join(filter(None, (job.workflow, job.user, job.team, job.cluster)))
    tasks = f", an array of {job.tasks:,} tasks" * (job.tasks > 1)
    say(f"Job {job.alias or job.job}{tasks}: {owner}{origin_note(job.origins)}")
    length = display.duration((job.last_seen - job.first_seen).total_seconds())
    end = "still running" if job.running else f"to {display.moment(job.last_seen)} UTC"
    held = hours_and_cost(job.gpu_hours, job.cost, job.currency, partial=bool(job.unpriced_gpu_hours))
    paragraph(
        f"From {display.moment(job.first_seen)} UTC, {end} ({length}). It held {held}. Verdict: {job.verdict}."
    )
    print_recoverable(job, job.currency, job.cause, job.action)
    idle = {"at the start": job.idle_start_s, "up to now" if job.running else "at the end": job.idle_tail_s}
    if spells := [f"{display.duration(seconds)} {when}" for when, seconds in idle.items() if seconds]:
        say(f"All its GPUs were unused for {' and '.join(spells)}.")
    say()
    _print_gpus(job)
    print_load(job.io, job.means, job.likely_cause)
    if found := job.diagnosis:
        paragraph(
            f"Trace {found.trace} of {display.moment(found.created)} UTC: {found.verdict}. "
            f"{found.summary} {found.fix or ''}"
        )
    print_advice(job.advice, job.currency)
    notes = [f"Exempt: {job.exempt}."] * bool(job.exempt) + limits(job)
    if job.awaited_hosts:
        more = " and others" * (len(job.awaited_hosts) > HOSTS_NAMED)
        notes.append(
            f"The last minute may be yet to arrive from {', '.join(job.awaited_hosts[:HOSTS_NAMED])}{more}."
        )
    for note in notes:
        paragraph(note)


def _print_gpus(job: JobDetail) -> None:
    """Print the job's GPUs, or of too many, those with the most unused and hung time."""
    worst = sorted(
        range(len(job.gpus)), key=lambda at: -job.gpus[at].unused_gpu_hours - job.gpus[at].hung_gpu_hours
    )
    rows = [
        [gpu.job] * (job.tasks > 1) + _cells(gpu)
        for gpu in map(job.gpus.__getitem__, sorted(worst[:GPUS_SHOWN]))
    ]
    total = [*[""] * (job.tasks > 1), "all", "", *_figures(job), ""]
    figures = [">HELD h", ">UNUSED", ">HUNG", ">UTIL", ">SM EFF", ">TENSOR", ">FLOP~", ">PEAK MEMORY"]
    print_table([*["TASK"] * (job.tasks > 1), "HOST", "GPU", *figures, ""], [*rows, total])
    if len(job.gpus) > GPUS_SHOWN:
        say(
            f"{len(job.gpus) - GPUS_SHOWN:,} more GPUs, with no more unused or hung time than these, are in --json."
        )


def _cells(gpu: JobGpuRow) -> list[str]:
    name = (gpu.gpu or "all") if gpu.index is None else str(gpu.index)
    return [gpu.host, name + " (shared)" * gpu.shared, *_figures(gpu), "never used" * gpu.never_used]


def _figures(row: JobGpuRow | JobDetail) -> list[str]:
    return [
        *map(display.hours, (row.gpu_hours, row.unused_gpu_hours, row.hung_gpu_hours)),
        *map(display.percent, (row.gpu_util, row.sm_efficiency, row.tensor_active, row.flop_util)),
        display.size(None if row.peak_memory_mib is None else row.peak_memory_mib * 2**20),
    ]
