"""Keeps a table of sums in fewer bytes on PostgreSQL, behind a view with the table's name and columns.

PostgreSQL gives every number its type's full width, and a null only one bit. So in the table behind the view:

- a sum of 0 is null, and `measured` tells it from an unknown one;
- a sum has a 32-bit column, and a 64-bit one for when it does not fit;
- the two sums that usually equal the states' time hold only their difference from it;
- a GPU has a number on its host in place of its name.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ....core.figures.metrics import BY_NAME

SLOTS = "gpu_slots"
# A host's minute rows share an entry of their index. A unique one would take a quarter of their bytes.
MINUTES_INDEX = ("t", "labels", "host")
_SUFFIX = "_narrow"
_STATES = ("working_us", "unused_us", "hung_us", "underfed_us")
_LESS_STATES = ("gpu_us", "flop_known_us")
# These are mostly 0, so they do without a 32-bit column. Past 72 columns, each row's header takes 8 bytes more.
_SELDOM = (*_LESS_STATES, "hung_us", "spare_us", "fp64_active", "ipc", "throttled", "network_fs")
_KINDS = {"host": "text", "judged_minutes": "smallint"}
_KINDS |= dict.fromkeys(("step", "gpu", "measured", "peak_memory_used_mib"), "integer")


def kind_of(column: str) -> str:
    """Give the type of a column behind a view."""
    return "integer" if column.endswith("_32") else _KINDS.get(column, "bigint")


def is_behind_view(table: str) -> bool:
    """Say whether a table of the database, or a partition, is one that only a view should read."""
    return table == SLOTS or _SUFFIX in table


@dataclass(frozen=True)
class Narrow:
    """The SQL for one view and the table behind it. Stored rows depend on it, so a change needs a migration."""

    view: str
    keys: tuple[str, ...]
    extremes: tuple[str, ...]  # the least or greatest of something, which are kept as they are
    sums: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.view + _SUFFIX

    def shown(self, row: str, column: str) -> str:
        """Give one of the view's columns, from a stored row."""
        if column == "gpu":
            return f"(SELECT name FROM {SLOTS} AS slots WHERE slots.host = {row}.host AND slot = {row}.gpu)"
        if column not in self.sums:
            return f"{row}.{column}"
        if column in BY_NAME:
            return f"CASE WHEN {row}.measured & {1 << BY_NAME[column].id} <> 0 THEN {_read(row, column)} END"
        parts = (column, *_STATES) if column in _LESS_STATES else (column,)
        return f"({' + '.join(_read(row, part) for part in parts)})"

    def stored(self, given: Collection[str]) -> dict[str, str]:
        """Give the stored columns, from some of the view's columns in a row called `given`."""
        columns = {name: f"given.{name}" for name in (*self.keys, *self.extremes) if name in given}
        for name in self.sums:
            if name in given:
                parts = (name, *_STATES) if name in _LESS_STATES else (name,)
                columns |= _split(name, " - ".join(f"given.{part}" for part in parts))
        return columns

    def insert(self, given: Collection[str], source: str) -> str:
        columns = self.stored(given)
        names, values = ", ".join(columns), ", ".join(columns.values())
        return f"INSERT INTO {self.name} AS old ({names}) SELECT {values} FROM {source}"

    def on_conflict(self, merges: Mapping[str, str]) -> str:
        changes = {}
        for name, how in merges.items():
            if name in self.sums:
                changes |= _split(name, f"{_read('old', name)} + {_read('excluded', name)}")
            else:
                changes[name] = how.format(old=f"old.{name}", new=f"excluded.{name}")
        listed = ", ".join(f"{name} = {value}" for name, value in changes.items())
        return f"ON CONFLICT ({', '.join(self.keys)}) DO UPDATE SET {listed}"


def _read(row: str, name: str) -> str:
    return f"COALESCE({row}.{name}, 0)" if name in _SELDOM else f"COALESCE({row}.{name}_32, {row}.{name}, 0)"


def _split(name: str, value: str) -> dict[str, str]:
    if name in _SELDOM:
        return {name: f"NULLIF({value}, 0)"}
    return {
        name: f"CASE WHEN {value} >> 31 <> 0 THEN {value} END",
        f"{name}_32": f"CASE WHEN {value} >> 31 = 0 THEN NULLIF({value}, 0) END",
    }
