"""Supplies the clock or the GPU that a log's rows lack, from its rounds: each lists every GPU once."""

from collections.abc import Hashable, Iterable

from ...core.errors import BadInput
from .table import Notes


class Rounds:
    """Follows one file's rounds. Without the user's word on their times or their size, it refuses."""

    def __init__(self, start_s: float | None, step_s: float | None, gpus: int | None, notes: Notes) -> None:
        self._start_s, self._step_s, self._gpus, self._notes = start_s, step_s, gpus, notes
        self._rows = self._round = 0
        self._in_round: set[Hashable] = set()

    def gpus(self, rows: int) -> list[str]:
        """Number the next rows' GPUs."""
        if not self._gpus:
            raise self._lacks(
                "do not say which GPU they are", "--gpus N if each round lists N in one order", "gpu"
            )
        first, self._rows = self._rows, self._rows + rows
        return [str(row % self._gpus) for row in range(first, self._rows)]

    def times(self, gpus: Iterable[Hashable]) -> list[int]:
        """Give the next rows' times, in Unix microseconds. A round ends where a GPU comes again."""
        if self._start_s is None or self._step_s is None:
            raise self._lacks("have no date and time", "--start TIME and --step DURATION", "timestamp")
        times = []
        for gpu in gpus:
            if gpu in self._in_round:
                self._round += 1
                self._in_round.clear()
            self._in_round.add(gpu)
            times.append(round((self._start_s + self._round * self._step_s) * 1000) * 1000)
        return times

    def _lacks(self, what: str, flags: str, column: str) -> BadInput:
        log = self._notes.better_log
        otherwise = f"log with {log}" if log else f"name the column with --column THEIRS={column}"
        return BadInput(f"its rows {what}", f"give {flags}, or {otherwise}")
