"""Generate synthetic HPS models: tables of random rows and their `ps.json`."""

import shutil
from pathlib import Path

import msgspec
import numpy as np

from ...core.display import size
from ...core.errors import BadInput
from .config import Config, Model, PersistentDb, VolatileDb
from .table import write_table


def synthetic_config(
    tables: int, width: int, cache_share: float = 0.2, dram_rows: int | None = None
) -> Config:
    """Configure a cold cache that always returns true rows, as the HPS manual's hit rates need."""
    model = Model(
        model="synthetic",
        sparse_files=[f"table{number}" for number in range(tables)],
        deployed_device_list=[0],
        embedding_vecsize_per_table=[width] * tables,
        maxnum_catfeature_query_per_table_per_sample=[26] * tables,
        default_value_for_each_table=[0.0] * tables,
        embedding_table_names=[f"table{number}" for number in range(tables)],
        gpucacheper=cache_share,
        hit_rate_threshold=1.1,
        max_batch_size=4096,
        cache_refresh_percentage_per_iteration=0.2,
        init_ec=False,
        num_of_worker_buffer_in_pool=2,
    )
    if dram_rows is None:
        return Config(supportlonglong=True, models=[model])
    volatile = VolatileDb("hash_map", 1, dram_rows, "evict_oldest", cache_missed_embeddings=True)
    return Config(
        supportlonglong=True, models=[model], volatile_db=volatile, persistent_db=PersistentDb("rocks_db")
    )


def generate(folder: Path, config: Config, rows: int, sparse: bool, seed: int) -> Path:
    """Write the config's tables, and return the path of the config."""
    model, path = config.models[0], folder / "ps.json"
    for taken in (path, *(folder / name for name in model.sparse_files)):
        if taken.exists():
            raise BadInput(f"{taken} exists already", "name another folder, or delete it")
    folder.mkdir(parents=True, exist_ok=True)
    needed = sum(rows * (8 + 4 * width) for width in model.embedding_vecsize_per_table)
    if needed > (free := shutil.disk_usage(folder).free):
        raise BadInput(
            f"the tables need {size(needed)} but {folder} has {size(free)} free", "lower --table_size"
        )
    for number, (name, width) in enumerate(
        zip(model.sparse_files, model.embedding_vecsize_per_table, strict=True)
    ):
        keys = np.arange(rows)
        write_table(folder / name, _scatter(keys) if sparse else keys, width, [seed, number])
    path.write_bytes(msgspec.json.format(msgspec.json.encode(config)) + b"\n")
    return path


def _scatter(keys: np.ndarray) -> np.ndarray:
    """Spread keys over all 64 bits. Each step is one to one, so they stay distinct."""
    mixed = (keys.view(np.uint64) + np.uint64(1)) * np.uint64(0xD1342543DE82EF95)
    return (mixed ^ (mixed >> np.uint64(32))).view(np.int64)
