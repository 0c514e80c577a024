"""Prints what an import found and loaded."""

from collections.abc import Iterator

from ...core import display
from ...core.display import counted
from ...core.times import MINUTE, to_datetime
from ...importers.exporters import COUNTERS, JOBSTATS
from ...importers.prometheus.history import STEP_S, Imported
from ...importers.slurm.accounting import Accounting
from .terminal import describe_period, paragraph

_WOULD_TELL = {
    "sm_active": "how much of a busy GPU is really at work",
    "sm_occupancy": "which workflows `top` should rank",
    "dram_active": "which jobs hang",
    "tensor_active": "which jobs use the tensor cores",
}
_OWNERS = {"slurm": "Slurm's jobs", "kubernetes": "pods"}


def print_imported(result: Imported, accounting: Accounting | None) -> None:
    """Print the fleet that was found, the hours loaded and left out, and what would tell more."""
    when = describe_period(to_datetime(result.since or 0), to_datetime(result.until or 0))
    owners = " and ".join(_OWNERS[name] for name in result.schedulers)
    paragraph(
        f"Found {' and '.join(result.exporters)} at {result.url}: {counted(result.gpus, 'GPU')} on "
        f"{counted(result.hosts, 'host')} {when}{f', held by {owners}' if owners else ''}. "
        f"{display.hours(result.gpu_hours)} GPU hours imported."
    )
    for note in (*_left_out(result), *_about_owners(result, accounting), *_about_counters(result)):
        paragraph(note, "  ", "  ")


def _left_out(result: Imported) -> Iterator[str]:
    hours = {
        "were already stored, and are skipped": result.skipped_gpu_hours,
        "fall in gaps, and are charged to nobody": result.gap_gpu_hours,
        "are idle with no known holder, and count as unallocated": result.unheld_gpu_hours,
        "are busy with no known holder, and count as (unattributed)": result.unattributed_gpu_hours,
    }
    yield from (f"{display.hours(amount)} GPU hours {what}." for what, amount in hours.items() if amount)
    if result.unusable_gpus:
        yield (
            f"Left out: {counted(result.unusable_gpus, 'GPU')} whose series lack the labels UUID and gpu, "
            "or on MIG GPU_I_PROFILE."
        )
    if result.step_s > STEP_S:
        yield f"Samples are far apart, so states are judged from means of {result.step_s // MINUTE} minutes."


def _about_owners(result: Imported, accounting: Accounting | None) -> Iterator[str]:
    if result.renamed_jobs:
        yield f"The dump named the stored time of {counted(result.renamed_jobs, 'job')}."
    if result.joined_since:
        yield (
            "No series has a job's label, so for time that is stored already the dump reaches back only as far as "
            f"`keep_minutes`, to about {to_datetime(result.joined_since):%Y-%m-%d %H:%M} UTC. Stored time before "
            "that keeps the owners that it has. To name it too, import into a new store with --sacct."
        )
    if accounting and accounting.dump.skipped_lines:
        why = f": {accounting.dump.fault}" if accounting.dump.fault else ""
        yield f"{counted(accounting.dump.skipped_lines, 'line')} of {accounting.path} could not be read{why}."
    if result.unnamed_jobs:
        remedy = f"A dump that covers more than {accounting.path}" if accounting else "--sacct FILE"
        yield f"Known only by number: {counted(result.unnamed_jobs, 'job')}. {remedy} names them, now or later."
    if not result.schedulers:
        yield (
            "No series names a job or pod. For owners, start dcgm-exporter with --kubernetes or "
            "--hpc-job-mapping-dir. --sacct FILE names jobs that had whole nodes, but of the time that is stored "
            "by now only the last `keep_minutes`: for all of it, import into a new store with the dump."
        )


def _about_counters(result: Imported) -> Iterator[str]:
    of_dcgm = "dcgm-exporter" in result.exporters
    for metric, use in _WOULD_TELL.items():
        if metric not in result.metrics:
            names = (name for name, counter in COUNTERS.items() if counter.metric == metric)
            name = next(name for name in names if name.startswith(JOBSTATS) != of_dcgm)
            yield f"The counter {name} is missing. It would tell {use}."
