"""Turns the arrays or Parquet columns of a key log into integers that are equal where the cells are."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import BadInput, TooLarge, Unavailable

MAX_KEYS = 200_000_000
ROLES = {
    "key": r"keys?|key_?ids?|ids?|index|indices",
    "table": r"(table|feature)s?(_?(name|id|index))?",
    "batch": r"(batch|step|iteration|iter)(_?(id|idx|index|number|no))?",
}


class Column(NamedTuple):
    """The values of a column. An empty cell has none, and a list has several."""

    values: np.ndarray
    rows: np.ndarray  # of each value
    names: list[str] | None = None  # what the values stand for, unless they are the cells' own numbers
    has_lists: bool = False


def role_of(name: str) -> str | None:
    """Say whether a column of that name holds keys, tables or batches."""
    plain = re.sub(r"[\s-]+", "_", name.strip().lower())
    return next((role for role, pattern in ROLES.items() if re.fullmatch(pattern, plain)), None)


def check_count(keys: int) -> None:
    """Refuse a log that is too long."""
    if keys > MAX_KEYS:
        raise TooLarge(f"it has over {MAX_KEYS:,} values", "give a shorter stretch of the log")


def array_column(array: np.ndarray) -> Column | None:
    """Flatten an array of integers, whole floats or text. Return None for anything else."""
    check_count(array.size)
    values, rows = array.reshape(-1), np.arange(array.size)
    if array.dtype.kind in "SU":
        names, values = np.unique(values, return_inverse=True)
        return Column(values, rows, names.astype(str).tolist())
    if array.dtype.kind == "f":
        rows = rows[~np.isnan(values)]
        values = values[rows]
        if (values != values.round()).any() or (abs(values) > 2.0 ** (np.finfo(array.dtype).nmant + 1)).any():
            return None
    return Column(values.astype(np.int64), rows) if array.dtype.kind in "iuf" else None


def parquet_columns(path: Path) -> dict[str, Column | None]:
    """Read a Parquet file, or a folder of them. A column that cannot hold keys is None."""
    try:
        import pyarrow
        import pyarrow.dataset
    except ImportError as error:
        raise Unavailable("Parquet needs pyarrow", "install warpwatch with the `workloads` extra") from error
    try:
        files = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
        check_count(files.count_rows())
        table = files.to_table()
    except pyarrow.ArrowException as error:
        raise BadInput(f"it cannot be read as Parquet ({error})", "write it again") from error
    # pandas keeps its row numbers in columns of this name.
    named = (name for name in table.column_names if not name.startswith("__index_level_"))
    return {name: _arrow_column(table[name].combine_chunks()) for name in named}


def _arrow_column(cells: Any) -> Column | None:
    import pyarrow

    rows = np.arange(len(cells))
    if has_lists := hasattr(cells, "flatten") and hasattr(cells.type, "value_field"):
        rows, cells = rows.repeat(cells.value_lengths().fill_null(0).to_numpy()), cells.flatten()
    rows, cells = rows[cells.is_valid().to_numpy(zero_copy_only=False)], cells.drop_null()
    if pyarrow.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if re.search("^(large_)?(string|binary)", str(cells.type)):
        coded = cells.dictionary_encode()
        return Column(
            coded.indices.to_numpy().astype(np.int64),
            rows,
            list(map(str, coded.dictionary.to_pylist())),
            has_lists,
        )
    column = array_column(cells.to_numpy(zero_copy_only=False))
    return column and Column(column.values, rows[column.rows], None, has_lists)
