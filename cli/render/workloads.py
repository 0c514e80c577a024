"""Prints the results of the example workloads: a cache's profile or sizing, generated tables and a training run."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.display import duration, number, percent, size
from .terminal import print_table, say, warn

if TYPE_CHECKING:  # they load torch or numpy
    from ...workloads.cache.profiler import Profile
    from ...workloads.cache.sizing import Sizing, TableSizing
    from ...workloads.dlrm.train import Training

CURVE_SIZES = 10


def print_profile(result: "Profile") -> None:
    """Print each stage's times, then a summary on standard error.

    Standard output holds only what hps_profiler printed, so that its parsers keep working.
    """
    say("*** Measurement Results ***")
    for index, stage in enumerate(result.stages):
        title, figures = stage.lines()
        say(title if index else f"  {title}")
        say(figures)
    warn(
        f"Table {result.table} on {result.device}: {result.l1_rows:,} of {result.rows:,} rows cached, "
        f"{number(result.keys_per_s, 0)} keys/s, {result.default_rows:,} default rows served, "
        f"{size(result.read_bytes)} read from disk."
    )
    if gpu := result.gpu:
        warn(
            f"GPU over {gpu.seconds:.0f} s: utilisation {percent(gpu.gpu_util)}, SM efficiency "
            f"{percent(gpu.sm_efficiency)}, warp fill {percent(gpu.warp_fill, 1)}, memory bandwidth "
            f"{percent(gpu.dram_active)}, {number(gpu.memory_used_mib, 0)} MiB used."
        )
    for warning in result.warnings:
        warn(f"Note: {warning}")


def print_sizing(result: "Sizing") -> None:
    """Print each table's hit rate, its miss-ratio curve, and the size that the target needs."""
    say(f"Read as {result.layout}.")
    say("Each table has its own LRU cache, which starts empty. A key counts once a batch.")
    say()
    lines = [
        [
            table.name,
            *(
                f"{count:,}"
                for count in (table.batches, table.distinct_keys, table.lookups, table.cache_rows)
            ),
            percent(table.hit_rate, 1),
            number(table.curve.rows, 0),
        ]
        for table in result.tables
    ]
    if len(lines) > 1:
        sums = [f"{result.lookups:,}", f"{result.cache_rows:,}", percent(result.hit_rate, 1)]
        lines.append(["(all)", "", "", *sums, number(result.target_rows, 0)])
    counts = [">BATCHES", ">DISTINCT KEYS", ">LOOKUPS", ">CACHE ROWS"]
    print_table(["TABLE", *counts, ">HIT RATE", f">ROWS FOR {result.target * 100:g}%"], lines)
    say()
    say("Miss ratio by cache rows:")
    doublings = (max(table.curve.points[-1].rows for table in result.tables) - 1).bit_length()
    sizes = [2**power for power in range(doublings + 1)][-CURVE_SIZES:]
    curves = [[table.name, *(_miss_ratio(table, rows) for rows in sizes)] for table in result.tables]
    print_table(["TABLE", *(f">{rows:,}" for rows in sizes)], curves)
    say()
    for table in result.tables:
        say(f"{table.name}: {table.curve.advice}.")


def _miss_ratio(table: "TableSizing", rows: int) -> str:
    """Format the miss ratio of a cache of this size.

    A curve has a point at each power of two, and is flat after its last.
    """
    return percent(1 - max(point.hit_rate for point in table.curve.points if point.rows <= rows), 1)


def print_generated(path: Path, tables: int, table_size: int, width: int) -> None:
    """Print what was written, and the command that profiles it."""
    say(f"Wrote {path} and {tables} x {table_size:,} rows of {width} values. To profile the last table:")
    say(
        f"warpwatch cache profile --config {shlex.quote(str(path))} --table_size {table_size} --embedding_cache"
    )


def print_trained(result: "Training") -> None:
    """Print a training run's speed, loss and hit rate."""
    say(
        f"{result.steps:,} steps of {result.batch_size:,} synthetic samples on {result.device} in "
        f"{duration(result.seconds)}: {number(result.samples_per_s, 0)} samples/s."
    )
    say(
        f"Loss {number(result.first_loss, 4)} at first, {number(result.last_loss, 4)} at last. "
        f"L1 hit rate {percent(result.l1_hit_rate, 1)}."
    )
