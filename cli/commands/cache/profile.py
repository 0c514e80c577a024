"""`warpwatch cache profile` times a cache as NVIDIA's `hps_profiler` does, and `generate` writes its tables."""

import itertools
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from typer.core import TyperCommand

from ....core.errors import BadInput, WarpwatchError
from ....core.settings import load_settings
from ....core.version import VERSION
from ....core.wire.gpu_sums import GpuSums
from ...command import JsonFlag
from ...render.terminal import print_json, progress, say, warn
from ...render.workloads import print_generated, print_profile, print_sizing
from .options import Device, Seed, option, read_target, require_torch

NO_MODE = (
    "Choose what to time: --embedding_cache, --database_backend, --lookup_session, --refresh_embeddingcache. "
    "Or size a cache from your own --keys."
)
MAX_ROWS = 2**40


class ProfileCommand(TyperCommand):
    """As in HPS, `--histogram` takes several words, and a bad argument exits with 1."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, _join_weights(args))
        except typer.TyperException as error:
            raise BadInput(
                error.format_message().rstrip("."), "see `warpwatch cache profile --help`"
            ) from error


def _join_weights(args: list[str]) -> list[str]:
    joined: list[str] = []
    for word in args:
        if joined and joined[-1].startswith("--histogram=") and not re.match("-[-a-z]", word):
            joined[-1] += f" {word}"
        else:
            joined.append("--histogram=" if word == "--histogram" else word)
    return joined


def profile(
    config: Annotated[Path | None, option("config", "An HPS ps.json. By default, a synthetic table.")] = None,
    embedding_cache: Annotated[bool, option("embedding_cache", "Time the cache's stages.")] = False,
    database_backend: Annotated[bool, option("database_backend", "Time the DRAM and SSD tiers.")] = False,
    lookup_session: Annotated[bool, option("lookup_session", "Time whole lookups.")] = False,
    refresh: Annotated[bool, option("refresh_embeddingcache", "Time refreshes, beside any lookups.")] = False,
    table_size: Annotated[
        int | None, option("table_size", "Keys are drawn below this.  [default: 100000]", min=1, max=MAX_ROWS)
    ] = None,
    num_key: Annotated[int, option("num_key", "Keys in each lookup.", min=1)] = 1000,
    iterations: Annotated[int, option("iterations", "Lookups, warm-up included.", min=1, max=10**7)] = 1000,
    warmup: Annotated[int, option("warmup_iterations", "First samples to leave out.", min=0)] = 0,
    distribution: Annotated[
        str | None, option("distribution", "hotkey (the default), powerlaw or histogram.")
    ] = None,
    powerlaw: Annotated[bool, option("powerlaw", "The same as --distribution powerlaw.")] = False,
    alpha: Annotated[float | None, option("alpha", "The power law's exponent.  [default: 1.2]")] = None,
    percentage: Annotated[
        float | None, option("hot_key_percentage", "Share of keys that are hot.  [default: 0.2]")
    ] = None,
    coverage: Annotated[
        float | None, option("hot_key_coverage", "Share of draws that are hot.  [default: 0.8]")
    ] = None,
    histogram: Annotated[
        str | None, option("histogram", "1 to 20 weights.  [default: 0.4 0.3 0.2 0.1]")
    ] = None,
    concurrency: Annotated[int, option("concurrency", "Threads that share the lookups.", min=1, max=256)] = 1,
    log: Annotated[
        Path | None, option("keys", "Size caches from this key log: NumPy, Parquet or text.")
    ] = None,
    axes: Annotated[str | None, option("axes", "The axes of an array of --keys, such as key,table.")] = None,
    target: Annotated[str | None, option("target", "The hit rate to size for.  [default: 95%]")] = None,
    cache_rows: Annotated[
        int | None, option("cache_rows", "Each table's cache, for --keys.", min=0, max=MAX_ROWS)
    ] = None,
    cache_share: Annotated[
        float | None, option("cache_share", "Or its share of the table.  [default: 0.2]", min=0, max=1)
    ] = None,
    row_bytes: Annotated[
        int | None, option("row_bytes", "A row's size, to give sizes in bytes.", min=1, max=2**20)
    ] = None,
    device: Device = "auto",
    seed: Seed = 0,
    as_json: JsonFlag = False,
    version: Annotated[bool, typer.Option("--version", "-v", help="Print the version.")] = False,
) -> None:
    """Time an embedding cache's stages, with hps_profiler's flags and output, or size one from your own keys."""
    if version:
        return say(f"warpwatch {VERSION}")
    if log:
        drawing = {
            "config": config,
            "distribution": distribution,
            "powerlaw": powerlaw or None,
            "alpha": alpha,
        }
        drawing |= {"hot_key_percentage": percentage, "hot_key_coverage": coverage, "histogram": histogram}
        _refuse(
            drawing, "is for timing drawn keys, not for --keys", "leave it out; --cache_rows sets the size"
        )
        if cache_rows is not None:
            _refuse({"cache_share": cache_share}, "contradicts --cache_rows", "give one of them")
        from ....workloads.cache.key_log import read_key_log
        from ....workloads.cache.sizing import Question, size_caches

        share = Question.cache_share if cache_share is None else cache_share
        question = Question(read_target(target or "95%"), cache_rows, share, table_size, row_bytes, warmup)
        with progress("tables") as advance:
            sizing = size_caches(read_key_log(log, num_key, axes), question, advance)
        if embedding_cache or database_backend or lookup_session or refresh:
            warn("Note: --keys gives hit rates and sizes. Stages are timed only with drawn keys.")
        return print_json(sizing) if as_json else print_sizing(sizing)
    sizes = {"target": target, "cache_rows": cache_rows, "cache_share": cache_share, "row_bytes": row_bytes}
    _refuse(sizes | {"axes": axes}, "needs --keys", "give a key log, or leave it out")
    from ....workloads.cache.keys import PowerLaw, choose_distribution

    name = distribution or ("powerlaw" if powerlaw else None)
    keys = choose_distribution(name, table_size or 100_000, alpha, percentage, coverage, histogram)
    if powerlaw and not isinstance(keys, PowerLaw):
        raise BadInput(f"--powerlaw contradicts --distribution {distribution}", "give one of them")
    if not (embedding_cache or database_backend or lookup_session or refresh):
        return warn(NO_MODE)
    require_torch()
    from ....workloads.cache import profiler
    from ....workloads.cache.stages import GROUPS, Group

    wanted = (database_backend, embedding_cache, refresh, lookup_session)
    groups = frozenset[Group](itertools.compress(GROUPS, wanted))
    plan = profiler.Plan(keys, groups, config, num_key, iterations, warmup, concurrency, seed, device)
    with progress("lookups") as advance:
        result = profiler.profile(plan, advance, _gpu_sums)
    return print_json(result) if as_json else print_profile(result)


def _refuse(options: dict[str, Any], reason: str, remedy: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise BadInput(f"--{name} {reason}", remedy)


def _gpu_sums(uuid: str) -> GpuSums | None:
    from ....daemon.local_socket import request
    from ....probe.link import socket_paths

    for path in dict.fromkeys((load_settings().socket_path, *map(Path, socket_paths()))):
        with suppress(WarpwatchError):
            return msgspec.convert(request(path, {"type": "gpu_sums", "gpu": uuid}, timeout=2), GpuSums)
    return None


def generate_tables(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write the tables and ps.json.")],
    table_size: Annotated[int, option("table_size", "Rows in each table.", min=1, max=MAX_ROWS)] = 100_000,
    width: Annotated[int, option("width", "Values in each row.", min=1, max=1 << 16)] = 16,
    tables: Annotated[int, option("tables", "How many tables.", min=1, max=1000)] = 1,
    sparse: Annotated[bool, option("sparse", "Spread the keys over all 64 bits.")] = False,
    cache_share: Annotated[float, option("cache_share", "Share of rows on the device.", min=0, max=1)] = 0.2,
    dram_rows: Annotated[
        int | None, option("dram_rows", "Bound DRAM, and read the rest from disk.", min=0)
    ] = None,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Write synthetic tables in HPS's format, and a ps.json for them."""
    from ....workloads.cache import generate

    config = generate.synthetic_config(tables, width, cache_share, dram_rows)
    path = generate.generate(folder, config, table_size, sparse, seed)
    if as_json:
        return print_json({"config": str(path), "tables": tables, "rows": table_size, "width": width})
    return print_generated(path, tables, table_size, width)
