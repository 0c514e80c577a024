"""Read HPS's `ps.json`. Numbers and booleans may be quoted, and keys that have no use here are skipped."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from ...core.errors import BadInput, TooLarge

MAX_BYTES = 4 << 20
MAX_WIDTH = 1 << 16

Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[int, Meta(ge=1)]
Some = Meta(min_length=1)


class VolatileDb(Struct):
    """The DRAM tier. Every type is held in this process, and evicts its oldest rows."""

    type: Literal["disabled", "hash_map", "parallel_hash_map", "multi_process_hash_map", "redis_cluster"] = (
        "disabled"
    )
    num_partitions: Positive = 16
    overflow_margin: Annotated[int, Meta(ge=0)] | None = None  # rows a partition
    overflow_policy: Literal["evict_random", "evict_least_used", "evict_oldest"] = "evict_random"
    initial_cache_rate: Share = 1.0
    cache_missed_embeddings: bool = False


class PersistentDb(Struct):
    """The SSD tier, which is the model files themselves."""

    type: Literal["disabled", "rocks_db"] = "disabled"


class Model(Struct, kw_only=True):
    """One entry of `models`: its tables, and how they are cached."""

    model: str = ""
    sparse_files: Annotated[list[str], Some]
    deployed_device_list: Annotated[list[Annotated[int, Meta(ge=0)]], Some]
    embedding_vecsize_per_table: list[Annotated[int, Meta(ge=1, le=MAX_WIDTH)]]
    maxnum_catfeature_query_per_table_per_sample: list[Positive]
    default_value_for_each_table: list[Annotated[float, Meta(ge=-3e38, le=3e38)]]
    embedding_table_names: list[str] = []
    gpucache: bool = True
    gpucacheper: Share = 0.2
    hit_rate_threshold: Annotated[float, Meta(ge=0)] = 0.9
    max_batch_size: Positive = 64
    cache_refresh_percentage_per_iteration: Share = 0.0
    init_ec: bool = True
    embedding_cache_type: Literal["dynamic", "static", "uvm"] = "dynamic"
    use_static_table: bool = False
    num_of_worker_buffer_in_pool: Positive = 1

    @property
    def mode(self) -> Literal["dynamic", "static", "uvm"]:
        return "static" if self.use_static_table else self.embedding_cache_type

    @property
    def names(self) -> list[str]:
        return self.embedding_table_names or [f"sparse_embedding{i}" for i in range(len(self.sparse_files))]

    def default_value(self, table: int) -> float:
        values = self.default_value_for_each_table
        return values[table] if table < len(values) else 0.0


class Config(Struct, kw_only=True):
    """A whole `ps.json`."""

    supportlonglong: bool  # the width of a query's keys in HPS; a key file has 64-bit keys either way
    models: Annotated[list[Model], Some]
    volatile_db: VolatileDb = field(default_factory=lambda: VolatileDb("parallel_hash_map"))
    persistent_db: PersistentDb = field(default_factory=PersistentDb)
    fuse_embedding_table: bool = False


def load_config(path: Path) -> Config:
    """Read and check a `ps.json`."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path} ({error.strerror})", "give the path of a ps.json") from error
    if len(content) > MAX_BYTES:
        raise TooLarge(f"{path} is over {MAX_BYTES >> 20} MiB", "give the ps.json, not a model file")
    try:
        document = _fold_case(json.loads(content))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON ({error})", "correct its syntax") from error
    try:
        config = msgspec.convert(document, Config, strict=False)
    except msgspec.ValidationError as error:
        missing = ", ".join(_missing_keys(document))
        cause = f"add {missing}, which HPS requires too" if missing else str(error).replace("$.", "")
        raise BadInput(cause, "docs/cache-profiler.md lists the keys").at(path) from error
    if fault := _fault(config):
        raise fault.at(path)
    return config


def _missing_keys(document: Any) -> list[str]:
    """List the required keys that are missing, all at once, since configs for older releases of HPS lack several."""

    def lacks(given: Any, kind: type[Struct], prefix: str) -> list[str]:
        required = [each.name for each in msgspec.structs.fields(kind) if each.required]
        return [f"`{prefix}{key}`" for key in required if isinstance(given, dict) and key not in given]

    models = document.get("models") if isinstance(document, dict) else None
    each_model = (
        lacks(model, Model, f"models[{number}].")
        for number, model in enumerate(models if isinstance(models, list) else [])
    )
    return lacks(document, Config, "") + next(filter(None, each_model), [])


def _fold_case(value: Any, key: str = "") -> Any:
    """Put keys and named choices in lower case, and give a choice's usual name for the others that HPS has."""
    if isinstance(value, dict):
        return {name.strip().lower(): _fold_case(each, name.strip().lower()) for name, each in value.items()}
    if isinstance(value, list):
        return [_fold_case(each, key) for each in value]
    if isinstance(value, str) and key not in ("model", "sparse_files", "embedding_table_names"):
        word = value.strip().lower()
        return next((name for name, others in _ALIASES.get(key, {}).items() if word in others), word)
    return value


# From HugeCTR 24.06, HugeCTR/src/hps/inference_utils.cpp.
_ALIASES = {
    "type": {
        "disabled": ("disable", "none"),
        "hash_map": ("hashmap", "hash", "map"),
        "parallel_hash_map": ("parallel_hashmap", "parallel_hash", "parallel_map"),
        "multi_process_hash_map": ("multi_process_hashmap", "multi_process_hash", "multi_process_map"),
        "redis_cluster": ("redis",),
        "rocks_db": ("rocksdb", "rocks"),
    },
    "overflow_policy": {
        "evict_random": ("random",),
        "evict_least_used": ("least_used",),
        "evict_oldest": ("oldest",),
    },
}


def _fault(config: Config) -> BadInput | None:
    if config.fuse_embedding_table:
        return BadInput("`fuse_embedding_table` is true, but each table has its own cache", "set it to false")
    for number, model in enumerate(config.models):
        lists = {
            "embedding_vecsize_per_table": model.embedding_vecsize_per_table,
            "maxnum_catfeature_query_per_table_per_sample": model.maxnum_catfeature_query_per_table_per_sample,
            "embedding_table_names": model.names,
        }
        for key, values in lists.items():
            if len(values) != len(model.sparse_files):
                count = len(model.sparse_files)
                return BadInput(
                    f"`models[{number}].{key}` must have one entry for each of the {count} `sparse_files`",
                    "add or remove entries",
                )
        if len(set(model.names)) < len(model.names):
            return BadInput(
                f"`models[{number}].embedding_table_names` repeats a name", "give each table its own"
            )
        if model.mode == "dynamic" and config.volatile_db.type == config.persistent_db.type == "disabled":
            return BadInput(
                "`volatile_db` and `persistent_db` are both disabled, so misses have no source",
                "give one a `type`",
            )
    return None
