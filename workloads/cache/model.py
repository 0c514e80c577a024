"""Build the caches that a `ps.json` describes."""

import math
from dataclasses import replace
from pathlib import Path

import torch

from ...core.errors import BadInput
from .config import Config, load_config
from .devices import require_memory
from .embedding import EmbeddingCache
from .table import Table

SET_ROWS = 64  # HPS sizes a cache in whole sets


def open_model(
    path: Path | str, model: int = 0, *, device: torch.device | str = "auto", allow_default_rows: bool = False
) -> dict[str, EmbeddingCache]:
    """Open a cache for each of a model's tables, by name.

    `allow_default_rows` applies the model's `hit_rate_threshold`.
    """
    path = Path(path)
    config = load_config(path)
    if model not in range(len(config.models)):
        raise BadInput(f"{path} has no model {model!r}", f"give a number from 0 to {len(config.models) - 1}")
    tables = [
        open_table(config, model, number, path.parent) for number in range(len(config.models[model].names))
    ]
    return {table.name: build_cache(config, model, table, device, allow_default_rows) for table in tables}


def open_table(config: Config, model: int, number: int, folder: Path) -> Table:
    """Map one of a model's tables.

    A relative path is tried from the working directory, as in HPS, and then from `folder`.
    """
    spec = config.models[model]
    written = Path(spec.sparse_files[number]).expanduser()
    try:
        return Table.open(
            written if (written / "key").exists() else folder / written,
            spec.embedding_vecsize_per_table[number],
            name=spec.names[number],
            default=spec.default_value(number),
        )
    except BadInput as error:
        raise error.at(f"`models[{model}].sparse_files[{number}]`") from error


def build_cache(
    config: Config, model: int, table: Table, device: torch.device | str, allow_default_rows: bool
) -> EmbeddingCache:
    """Build and preload the tiers that the config gives a table."""
    spec, volatile = config.models[model], config.volatile_db
    l1_rows = max(1, math.ceil(int(table.rows * spec.gpucacheper) / SET_ROWS)) * SET_ROWS
    if spec.mode != "dynamic":
        return EmbeddingCache(_in_memory(table, table.rows), l1_rows, mode=spec.mode, device=device)
    dram_rows, loaded = _dram_rows(config, table)
    if config.persistent_db.type == "disabled":
        table, dram_rows = _in_memory(table, max(1, loaded)), 0
    elif not volatile.cache_missed_embeddings:
        dram_rows = loaded
    cache = EmbeddingCache(
        table,
        l1_rows if spec.gpucache else 0,
        dram_rows=dram_rows,
        promote=volatile.cache_missed_embeddings,
        hit_rate_threshold=spec.hit_rate_threshold if allow_default_rows else None,
        device=device,
    )
    warm = spec.init_ec and spec.cache_refresh_percentage_per_iteration > 0
    cache.preload(l1_rows if warm else 0, loaded if volatile.cache_missed_embeddings else 0)
    return cache


def _dram_rows(config: Config, table: Table) -> tuple[int, int]:
    """How many rows the DRAM tier may hold, and how many it starts with."""
    volatile = config.volatile_db
    if volatile.type == "disabled":
        return 0, 0
    margin = (
        table.rows if volatile.overflow_margin is None else volatile.overflow_margin * volatile.num_partitions
    )
    return min(table.rows, margin), min(margin, round(table.rows * volatile.initial_cache_rate))


def _in_memory(table: Table, rows: int) -> Table:
    """Keep a table's first rows in DRAM. With no SSD tier behind them, rows that DRAM does not hold are absent."""
    require_memory(rows * table.width * 4, "set `persistent_db` to rocks_db and bound `volatile_db`")
    vectors = table.vectors[:rows] if table.mapping is None else table.vectors[:rows].copy()
    return replace(
        table, vectors=vectors, keys=None if table.keys is None else table.keys[:rows], mapping=None
    )
