"""Reads the output of `sacct -P` by its header, with any columns in any order."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, tzinfo
from itertools import chain, islice
from pathlib import Path
from sys import intern

from msgspec import Struct

from ...core.errors import BadInput
from ..recording.timestamps import Timestamps
from ..text_file import MOST_TITLE_LINES, TextFile

COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct -aXDP -S now-31days -E now "
    "-o JobIDRaw,JobID,Cluster,User,Account,Start,End,AllocTRES,NodeList,JobName"
)
# sacct does not escape its delimiter, and these may hold it.
_FREE_TEXT = {"jobname", "comment", "admincomment", "constraints", "submitline", "workdir", "extra"}
_JOB = re.compile(r"[0-9]+(?:[_+][0-9]+)?")
_STEP = re.compile(rf"{_JOB.pattern}\.\S+")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:[.,'’\s][0-9]{3})+")
_PENDING = re.compile(r"[0-9]+_\[")
_GPUS = re.compile(r"(?:^|,)(?:gres/)?gpu(:[^=,]+)?[=:]([0-9]{1,9})(?=,|$)")
_NO_TIME = {"", "none", "unknown"}
_ELAPSED = re.compile(r"(?:([0-9]+)-)?(?:([0-9]+):)?([0-9]+):([0-9]+)")


class Run(Struct, frozen=True, gc=False):
    """One run of a job. A requeued job has several."""

    job: str
    alias: str  # 48220_7, where that differs
    cluster: str
    user: str
    account: str
    name: str
    start: int | None  # Unix seconds; None if the dump lacks them
    end: int | None  # None while it runs
    gpus: int  # on all of its nodes
    nodes: str


class Dump:
    """The runs in a file. Where it tells which of them had GPUs, the others are left out."""

    def __init__(self, path: Path, zone: tzinfo | None = None) -> None:
        self.skipped_lines = 0
        self.fault = ""  # the first time that could not be read
        self.runs: list[Run] = []
        self.columns: list[str] = []
        self._times = Timestamps(zone or UTC)
        self._short_ids: set[str] = set()  # of the jobs so far whose steps look like grouped numbers
        try:
            self._read(TextFile(path))
        except BadInput as error:
            raise error.at(path) from None
        except csv.Error as error:
            raise BadInput(f"{path} is not valid CSV ({error})", f"dump it with `{COMMAND}`") from None
        self.lacks_zone = zone is None and self._times.needed_zone

    def _read(self, file: TextFile) -> None:
        others: list[Run] = []
        has_steps = False
        # A job's SubmitLine or comment may be in any encoding.
        for row in self._rows(file.lines(errors="replace")):
            readings = {found for cells in self._readings(row) if (found := self._run(cells))}
            if len(readings) == 1:
                run, has_gres = readings.pop()
                if has_gres:
                    self.runs.append(run)
                    others.clear()
                elif not self.runs:
                    others.append(run)
            elif not self._never_ran(row):
                is_step = any(map(_STEP.fullmatch, row))
                has_steps |= is_step
                self.skipped_lines += not (is_step or any(map(_PENDING.match, row)))
        self.runs += others
        if (self.skipped_lines or has_steps) and not self.runs:
            why = f" ({self.fault})" if self.fault else ""
            raise BadInput(f"none of its lines is a job that can be read{why}", f"dump them with `{COMMAND}`")

    def _rows(self, lines: Iterator[str]) -> Iterator[list[str]]:
        for line in islice(lines, MOST_TITLE_LINES):
            for delimiter in "|\t;,":
                header = list(map(_column, line.split(delimiter)))
                if len(header) > 1 and {"jobid", "jobidraw"} & {*header}:
                    self.columns = header
                    if delimiter == "|" and '"' not in line:  # as sacct writes it, without quoting
                        rows = (line.split("|") for line in lines)
                    else:
                        rows = chain.from_iterable(csv.reader([line], delimiter=delimiter) for line in lines)
                    for row in rows:
                        cells = list(map(str.strip, row))
                        if any(cells) and (cells[0][:1].isdigit() or list(map(_column, cells)) != header):
                            yield cells
                    return
        raise BadInput("no header names the columns JobID and others, with | between", f"use `{COMMAND}`")

    def _readings(self, row: list[str]) -> Iterator[dict[str, str]]:
        """Yield the ways in which a row's cells fit the header."""
        extra = len(row) - len(self.columns)
        if extra == 0:
            yield dict(zip(self.columns, row, strict=True))
        for at, name in enumerate(self.columns if extra > 0 else ()):
            if name in _FREE_TEXT:
                cells = [*row[:at], "|".join(row[at : at + extra + 1]), *row[at + extra + 1 :]]
                yield dict(zip(self.columns, cells, strict=True))

    def _never_ran(self, row: list[str]) -> bool:
        return any(cells.get("start", "-").lower() in _NO_TIME for cells in self._readings(row))

    def _run(self, cells: dict[str, str]) -> tuple[Run, bool] | None:
        job = self._job_id(cells.get("jobidraw") or cells.get("jobid", ""), cells)
        if not _JOB.fullmatch(job) or cells.get("start", "-").lower() in _NO_TIME:
            return None
        with suppress(BadInput):
            start, end = self._moment(cells.get("start", "")), self._moment(cells.get("end", ""))
            if start is not None and "end" not in cells and (elapsed := _elapsed(cells)) is not None:
                end = start + elapsed
            resources = cells.get("alloctres") or cells.get("allocgres") or cells.get("reqtres", "")
            alias = _ungrouped(cells.get("jobid", job))
            names = (intern(cells.get(name, "")) for name in ("cluster", "user", "account", "jobname"))
            cluster, user, account, name = names
            user, nodes = user or _ungrouped(cells.get("uid", "")), intern(cells.get("nodelist", ""))
            gpus = _gpus(resources)
            run = Run(
                job, alias if alias != job else "", cluster, user, account, name, start, end, gpus, nodes
            )
            return run, bool(gpus) or "gres/" in resources
        return None

    def _job_id(self, cell: str, cells: dict[str, str]) -> str:
        """Give a row's id without thousands separators, unless `48.228` is step 228 of job 48.

        A step has no user, and follows its job.
        """
        before, dot, _ = cell.rpartition(".")
        if dot and before.isdecimal():
            is_step = not cells["user"] if "user" in cells else before in self._short_ids
            return cell if is_step else _ungrouped(cell)
        if len(cell) <= 3:
            self._short_ids.add(cell)
        return _ungrouped(cell)

    def _moment(self, cell: str) -> int | None:
        try:
            return None if cell.lower() in _NO_TIME else self._times.seconds(cell)
        except BadInput as error:
            self.fault = self.fault or f"{cell[:40]!r} {error.reason}"
            raise


def _column(cell: str) -> str:
    return re.sub(r'[\s"_]', "", cell).lower()


def _ungrouped(cell: str) -> str:
    """Take out the thousands separators that a spreadsheet has put into a whole number."""
    return re.sub("[^0-9]", "", cell) if _GROUPED.fullmatch(cell) else cell


def _gpus(resources: str) -> int:
    """Count the GPUs among resources. Typed counts, such as `gres/gpu:a100=2`, repeat the plain one."""
    found = _GPUS.findall(resources)
    return next((int(count) for kind, count in found if not kind), sum(int(count) for _, count in found))


def _elapsed(cells: dict[str, str]) -> int | None:
    if re.fullmatch("[0-9]{1,10}", raw := _ungrouped(cells.get("elapsedraw", ""))):
        return int(raw)
    if found := _ELAPSED.fullmatch(cells.get("elapsed", "")[:20]):
        days, hours, minutes, seconds = map(int, found.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return None
