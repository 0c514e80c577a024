"""Prints the hit rates that jobs report for their embedding caches."""

from ...core.answers.caches import CacheFigures, Caches, CacheTable
from ...core.display import DASH, duration, number, percent
from ...core.wire.cache import TIERS
from .terminal import describe_period, origin_note, print_table, say, say_if_more

MOST_STAGES = 6
MOST_NAMES = 3


def print_caches(answer: Caches, offset: int) -> None:
    """Print one page of caches, with their hit rates, stage times and advised sizes."""
    when = describe_period(answer.since, answer.until)
    if not answer.total:
        say(f"No cache counters match {when}. docs/cache-telemetry.md shows how a job reports them.")
        return
    say(f"Embedding caches of {answer.workflow or 'every workflow'} {when}{origin_note(answer.origins)}.")
    _print_figures(answer)
    say_if_more(answer.rows, offset, answer.total)


def _print_figures(answer: Caches) -> None:
    whole = answer.aggregate
    efficiency = "not measured" if answer.sm_efficiency is None else percent(answer.sm_efficiency, 1)
    cost = (
        ""
        if answer.miss_time_share is None
        else f" and misses took {percent(answer.miss_time_share, 1)} of the time"
    )
    say(f"In the same minutes, SM efficiency was {efficiency}{cost}.")
    say()
    tiers = [tier for tier in TIERS if tier in whole.tiers or tier != "l2"]
    stages = [stage.name for stage in whole.stages[:MOST_STAGES]]
    named = [(_name(answer, row), row) for row in answer.rows]
    headers = ["CACHE", ">TABLES", ">RANKS", ">LOOKUPS", *(f">{tier.upper()}" for tier in tiers), ">OVERALL"]
    lines = [[name, *_cells(row, tiers, stages)] for name, row in [*named, ("(all)", whole)]]
    print_table([*headers, *(f">{name}" for name in stages)], lines)
    notes = [f"{name} combines {', '.join(row.tables)}." for name, row in named if _hides_tables(row)]
    if uncached := [name for name, row in named if not row.has_cache]:
        notes.append(f"These tables have no cache, and so no hit rates: {', '.join(uncached)}.")
        if any(not row.has_cache and row.lookups is None for row in answer.rows):
            notes.append(
                "`warpwatch.probe.fbgemm_curves.watch(model)` counts their lookups, and sizes a cache."
            )
    if whole.default_rows:
        notes.append(f"{whole.default_rows:,} keys got a default row instead of their own.")
    if curves := [(name, row.curve) for name, row in named if row.curve]:
        notes.append("Sizes, estimated for an LRU cache from the latest ranks' whole runs:")
        notes += [f"  {name}: {curve.advice}{_skipped(curve.skipped_batches)}." for name, curve in curves]
    for line in ["", *notes] if notes else ():
        say(line)


def _name(answer: Caches, row: CacheTable) -> str:
    return row.name if answer.workflow is not None else f"{row.workflow}: {row.name}"


def _hides_tables(row: CacheTable) -> bool:
    return bool(row.tables) and (len(row.tables) > MOST_NAMES or "+".join(row.tables) != row.name)


def _skipped(batches: int) -> str:
    return f" ({batches:,} batches were not sampled)" if batches else ""


def _cells(row: CacheFigures, tiers: list[str], stages: list[str]) -> list[str]:
    means = {stage.name: stage.mean_ms / 1000 for stage in row.stages}
    return [
        str(len(row.tables) or DASH),
        f"{row.ranks:,}" + (f" in {row.jobs:,} jobs" if row.jobs > 1 else ""),
        number(row.lookups, 0),
        *(percent(getattr(row, f"{tier}_hit_rate"), 1) for tier in (*tiers, "overall")),
        *(duration(means.get(name)) for name in stages),
    ]
