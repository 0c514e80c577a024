"""Reads a user's log of embedding keys, from NumPy, Parquet or text, into each table's keys and batches."""

import csv
import re
import zlib
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from ...core.errors import BadInput, TooLarge, Unavailable
from ...core.text import clean_name
from .key_columns import Column, array_column, check_count, parquet_columns, role_of
from .key_text import text_columns

MAX_TABLES = 10_000
ONLY_TABLE = "keys"
USUAL_AXES = {1: ("key",), 2: ("batch", "key"), 3: ("batch", "table", "key")}
FORMATS = "docs/cache-profiler.md describes key logs"


class TableLog(NamedTuple):
    """One table's keys in the order of their use, and the batch of each, which never falls."""

    keys: np.ndarray
    batches: np.ndarray


class KeyLog(NamedTuple):
    """Each table's log, by name, and in words how the file was understood."""

    tables: dict[str, TableLog]
    layout: str


def read_key_log(path: Path, batch_rows: int = 1000, axes: str | None = None) -> KeyLog:
    """Read a key log. One that marks no batches is cut into `batch_rows` rows each.

    `axes` names the axes of an array, or of text without a header, such as "key,table".
    """
    named = tuple(word.strip().lower() for word in axes.split(",")) if axes else None
    if named and not (len(set(named)) == len(named) and "key" in named and set(named) <= set(USUAL_AXES[3])):
        raise BadInput(
            f"--axes is {axes!r}", "name each axis once, from batch, table and key, as in key,table"
        )
    try:
        log = _read(path, batch_rows, named)
        if not (tables := {name: table for name, table in log.tables.items() if len(table.keys)}):
            raise BadInput("it has no keys", FORMATS)
    except (BadInput, TooLarge, Unavailable) as error:
        raise error.at(path) from error
    except UnicodeError as error:
        raise BadInput(f"{path} is not NumPy, Parquet or UTF-8 text", "save it as one of those") from error
    except (OSError, EOFError, ValueError, BadZipFile, csv.Error, zlib.error) as error:
        raise BadInput(
            f"cannot read {path} ({getattr(error, 'strerror', None) or error})", FORMATS
        ) from error
    return KeyLog(tables, log.layout)


def _read(path: Path, batch_rows: int, axes: tuple[str, ...] | None) -> KeyLog:
    if path.is_dir():
        return _from_columns(parquet_columns(path), batch_rows)
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _from_columns(parquet_columns(path), batch_rows)
    if magic == b"\x93NUM":
        array = np.load(path, mmap_mode="r")
        if array.dtype.names:
            return _from_columns({name: array_column(array[name]) for name in array.dtype.names}, batch_rows)
        return _from_array(array, ONLY_TABLE, batch_rows, axes)
    if magic == b"PK\3\4":
        with np.load(path) as archive:
            check_count(sum(member.file_size for member in archive.zip.infolist()) // 8)
            return _from_arrays({name: np.asarray(archive[name]) for name in archive.files}, batch_rows, axes)
    found = text_columns(path)
    return (
        _from_lines(found, batch_rows, axes)
        if isinstance(found, Column)
        else _from_columns(found, batch_rows)
    )


def _from_lines(lines: Column, batch_rows: int, axes: tuple[str, ...] | None) -> KeyLog:
    lengths = np.bincount(lines.rows)
    if lengths.max(initial=1) == 1 or axes == ("key",):
        return _from_array(lines.values, ONLY_TABLE, batch_rows, None)
    if not axes and lengths.max() <= 3:
        raise BadInput(
            "its lines have up to three numbers, which could be columns or a batch's keys",
            "add a header such as batch,table,key, or give --axes batch,key",
        )
    if axes in (None, USUAL_AXES[2]):
        return KeyLog({ONLY_TABLE: TableLog(lines.values, lines.rows)}, "a batch on each line")
    if lengths.min() != lengths.max():
        raise BadInput("its lines have different numbers of keys", "make them equal, or add a header")
    return _from_array(lines.values.reshape(len(lengths), -1), ONLY_TABLE, batch_rows, axes)


def _from_arrays(arrays: dict[str, np.ndarray], batch_rows: int, axes: tuple[str, ...] | None) -> KeyLog:
    if "offsets" in map(str.lower, arrays):
        raise BadInput(
            "its `offsets` could mark bags, tables or batches",
            "give arrays `batch` and `table` with an entry a key",
        )
    if len(arrays) > 1 and any(map(role_of, arrays)):
        if len({array.shape for array in arrays.values()}) > 1:
            raise BadInput(
                f"its arrays {', '.join(arrays)} differ in shape", "give each an entry for every key"
            )
        return _from_columns({name: array_column(array) for name, array in arrays.items()}, batch_rows)
    logs = [_from_array(array, clean_name(name), batch_rows, axes) for name, array in arrays.items()]
    tables = {name: table for log in logs for name, table in log.tables.items()}
    return KeyLog(tables, "; ".join(dict.fromkeys(log.layout for log in logs)))


def _from_array(array: np.ndarray, name: str, batch_rows: int, axes: tuple[str, ...] | None) -> KeyLog:
    if not axes and array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif not axes and array.ndim == 2 and array.shape[1] <= 3:
        raise BadInput(
            f"its rows have {array.shape[1]} numbers, which could be columns or a batch's keys",
            "name the columns as the arrays of an .npz, or give --axes batch,key or key,table",
        )
    axes = axes or USUAL_AXES.get(array.ndim)
    if not axes or len(axes) != array.ndim:
        raise BadInput(
            f"its keys have shape {array.shape}", "give one to three axes, and --axes a name for each"
        )
    layout = f"an array of {' x '.join(axes)}" + (
        "" if "batch" in axes else f", in batches of {batch_rows:,} (--num_key)"
    )
    check_count(array.size)
    array = array.transpose([axes.index(axis) for axis in ("table", "batch", "key") if axis in axes])
    parts = array if "table" in axes else [array]
    _check_tables(len(parts))
    tables = {}
    for number, part in enumerate(parts):
        if (column := array_column(part)) is None:
            raise BadInput(f"its {array.dtype} values are not exact integers", "save the keys as int64")
        batches = column.rows // max(1, part.shape[-1] if "batch" in axes else batch_rows)
        tables[f"{name}[{number}]" if "table" in axes else name] = TableLog(column.values, batches)
    return KeyLog(tables, layout)


def _check_tables(count: int) -> None:
    if count > MAX_TABLES:
        raise TooLarge(
            f"it has {count:,} tables, and the most is {MAX_TABLES:,}", "check which column or axis is which"
        )


def _from_columns(columns: dict[str, Column | None], batch_rows: int) -> KeyLog:
    roles = {role: _column_for(role, columns) for role in USUAL_AXES[3]}
    rows = max((int(each.rows[-1]) + 1 for each in columns.values() if each and len(each.rows)), default=0)
    batch, table, key = (
        _usable(name, columns[name], role, rows) if name else None for role, name in roles.items()
    )
    if table and not key:
        raise BadInput(
            f"none of its columns ({', '.join(columns)}) is called `key`", "rename the one with the keys"
        )
    others = {name: column for name, column in columns.items() if name not in roles.values()}
    if batch:
        batch_of_row, batches = _batch_numbers(batch), f"batches from column {roles['batch']}"
    elif key and key.has_lists:
        batch_of_row, batches = np.arange(rows), "a batch in each row"
    else:
        batch_of_row, batches = None, f"batches of {batch_rows:,} rows (--num_key)"
    if not key:
        parts, keys = {name: column for name, column in others.items() if column}, "a table in each column"
    else:
        parts, keys = (
            _by_table(key, table) if table else {ONLY_TABLE: key},
            f"keys from column {roles['key']}",
        )
    tables = {}
    for name, part in parts.items():
        own_rows = np.arange(len(part.rows)) if key else part.rows
        numbers = own_rows // batch_rows if batch_of_row is None else batch_of_row[part.rows]
        tables[clean_name(name)] = _in_batch_order(name, part.values, numbers)
    unused = ", ".join(name for name, column in others.items() if key or not column)
    return KeyLog(tables, clean_name(f"{keys}, {batches}" + f", and without {unused}" * bool(unused)))


def _column_for(role: str, columns: dict[str, Column | None]) -> str | None:
    names = [name for name in columns if role_of(name) == role]
    names = [name for name in names if role in name.lower()] or names
    if len(names) > 1:
        raise BadInput(
            f"columns {' and '.join(names)} could each hold the {role}", f"call just one of them `{role}`"
        )
    return names[0] if names else None


def _usable(name: str, column: Column | None, role: str, rows: int) -> Column:
    if column is None:
        raise BadInput(f"column {name} has neither exact integers nor text", "save it as int64")
    if role != "key" and (column.has_lists or len(column.values) != rows):
        raise BadInput(f"column {name} has empty cells or lists", f"give each row one {role}")
    return column


def _batch_numbers(batch: Column) -> np.ndarray:
    """Number each row's batch. Batches named by text keep the order in which they first come."""
    if batch.names is None:
        return batch.values
    words = [name for name in batch.names if not re.fullmatch(r"-?\d{1,18}", name)]
    if not words:
        return np.array(list(map(int, batch.names)), np.int64)[batch.values]
    if 2 * len(words) < len(batch.names):
        raise BadInput(f"batch {words[0]!r} is no number, as the others are", "correct or remove its rows")
    return np.unique(batch.values, return_index=True)[1][batch.values]


def _by_table(key: Column, table: Column) -> dict[str, Column]:
    of_key = table.values[key.rows]
    order = of_key.argsort(kind="stable")
    numbers, starts = np.unique(of_key[order], return_index=True)
    _check_tables(len(numbers))
    names = [table.names[number] if table.names else str(number) for number in numbers]
    return {
        name: Column(key.values[at], key.rows[at])
        for name, at in zip(names, np.split(order, starts[1:]), strict=False)
    }


def _in_batch_order(name: str, keys: np.ndarray, batches: np.ndarray) -> TableLog:
    if (batches[1:] >= batches[:-1]).all():
        return TableLog(keys, batches)
    numbers, stretches = np.unique(batches[np.append(True, batches[1:] != batches[:-1])], return_counts=True)
    if stretches.max() > 1:
        raise BadInput(
            f"batch {numbers[stretches.argmax()]} of table {name} comes back after other batches",
            "give one rank's log, sorted by batch, with the batches numbered on through all epochs",
        )
    order = batches.argsort(kind="stable")
    return TableLog(keys[order], batches[order])
