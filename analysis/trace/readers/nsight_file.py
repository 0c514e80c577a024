"""Open Nsight Systems' SQLite export safely, and copy it without the job's environment."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from isal import igzip

from ....core.errors import BadInput
from ...compressed import GZIP_MAGIC, ExpandedFile
from .nsight import ACTIVITY, MAGIC

# All that the analysis reads. Other tables hold the environment, command lines and the job's output.
TABLES = (
    *(ACTIVITY + kind for kind in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE", "RUNTIME", "OVERHEAD")),
    "NVTX_EVENTS",
    "ThreadNames",
    "TARGET_INFO_GPU",
    "TARGET_INFO_CUDA_DEVICE",
    "TARGET_INFO_SESSION_START_TIME",
)
STRINGS = "StringIds"
_STRING_COLUMNS = {"nameId", "textId", "demangledName", "shortName", "mangledName"}


class Export:
    """An open export. Any table or column may be absent, by Nsight's version and what it recorded."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        # A view or a virtual table would run the file's own code.
        stored = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
        self.columns = {
            table: {row[1] for row in database.execute(f"PRAGMA table_info({table})")}
            for table in {name for (name,) in stored} & {*TABLES, STRINGS}
        }

    def has(self, table: str, *columns: str) -> bool:
        """Say whether the file has this table, with these columns."""
        return table in self.columns and self.columns[table].issuperset(columns)

    def number(self, table: str, column: str, missing: int = -1) -> str:
        """Return the SQL for a column as a whole number."""
        return f'ifnull("{column}" | 0, {missing})' if self.has(table, column) else str(missing)

    def rows(self, table: str, *columns: str) -> list[tuple]:
        """Return these columns of a small table, or nothing if one is absent."""
        query = f"SELECT {', '.join(columns)} FROM {table}"
        return self.database.execute(query).fetchall() if self.has(table, *columns) else []

    def string(self, number: int) -> str:
        """Return the text that a number stands for."""
        query = f"SELECT CAST(value AS TEXT) FROM {STRINGS} WHERE id = ?"
        found = self.has(STRINGS, "id", "value") and self.database.execute(query, (number,)).fetchone()
        return (found and found[0]) or "unnamed"


@contextmanager
def open_export(file: ExpandedFile) -> Iterator[Export]:
    """Open an export to read. One that is gzipped or comes through a pipe is first written out."""
    with ExitStack() as stack:
        path = Path(os.path.realpath(file.path))
        if not _opens_in_place(path, file.max_bytes):
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="warpwatch-"))
            try:
                copy.writelines(file)
                copy.flush()
            except OSError as error:
                reason = f"cannot expand {file.path} ({error.strerror})"
                raise BadInput(reason, "make room in the temporary folder, or set TMPDIR") from error
            path = Path(copy.name).absolute()
        try:
            database = stack.enter_context(closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)))
            database.text_factory = lambda text: text.decode(errors="replace")
            database.execute("PRAGMA trusted_schema = OFF")
            yield Export(database)
        except sqlite3.Error as error:
            reason = f"{file.path} is a damaged or incomplete SQLite file ({error})"
            raise BadInput(reason, "copy it again, or run `nsys export --type sqlite` again") from error


def _opens_in_place(path: Path, max_bytes: int) -> bool:
    if not (os.access(path, os.R_OK) and path.is_file() and path.stat().st_size <= max_bytes):
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def copy_without_environment(path: str, target: Path) -> None:
    """Write an export again, gzipped if it was, with only what the analysis reads. Do nothing for another file."""
    with closing(ExpandedFile(path)) as file, tempfile.TemporaryDirectory(prefix="warpwatch-") as folder:
        if not file.head().startswith(MAGIC):
            return
        _copy_tables(file, plain := Path(folder, "export"))
        with open(path, "rb") as original:
            opener = igzip.IGzipFile if original.read(2) == GZIP_MAGIC else open
        with plain.open("rb") as source, opener(target, "wb") as copy:
            shutil.copyfileobj(source, copy)


def _copy_tables(file: ExpandedFile, target: Path) -> None:
    """A new file keeps nothing in free pages. Strings that only other tables use are left behind too."""
    with open_export(file) as export:
        database, used = export.database, ["SELECT NULL"]
        database.execute("ATTACH ? AS clean", (target.absolute().as_uri(),))
        database.execute("PRAGMA clean.journal_mode = OFF")
        for table in filter(export.has, TABLES):
            database.execute(f"CREATE TABLE clean.{table} AS SELECT * FROM main.{table}")
            used += [
                f"SELECT {column} FROM main.{table}" for column in export.columns[table] & _STRING_COLUMNS
            ]
        database.execute(f"CREATE TABLE clean.{STRINGS} (id INTEGER PRIMARY KEY, value TEXT)")
        if export.has(STRINGS, "id", "value"):
            wanted = f"SELECT id, value FROM main.{STRINGS} WHERE id IN ({' UNION '.join(used)})"
            database.execute(f"INSERT OR IGNORE INTO clean.{STRINGS} {wanted}")
        database.commit()
