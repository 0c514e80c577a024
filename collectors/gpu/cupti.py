"""SM counters from CUPTI's PM sampling, which runs in one child process that can be replaced."""

import importlib.util
import os
import select
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from .counters import STARTING, Backoff, Refusal, Values
from .pm_messages import Answer, Point, Target
from .profilers import Programs

CHILD = [sys.executable, "-P", "-m", f"{__package__}.pm_child"]
ANSWER_S = 0.5
HUNG_S = 30.0
RETRY_S = 15.0
_STOP_S = 3.0
_FAST_START_S = 10.0
_MOST_POINTS = 100_000
NOT_INSTALLED = Refusal("unsupported", "not installed: add warpwatch's `cupti` extra")


def installed() -> bool:
    return importlib.util.find_spec("cupti") is not None


class Child:
    """At most one request is ever outstanding, so writing to the child never blocks."""

    def __init__(self, *arguments: str) -> None:
        # Ordinals must cover every GPU. Its own session keeps Ctrl-C from ending it mid-call.
        env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        env["OPENBLAS_NUM_THREADS"] = "1"
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [*CHILD, *arguments], 0, None, pipe, pipe, env=env, start_new_session=True
        )
        assert self.process.stdin and self.process.stdout
        self._requests, self._answers = self.process.stdin, self.process.stdout
        self._unread = b""
        self.awaited: list[str] = []
        self.heard_at = self.asked_at = time.monotonic()
        self.ended = False

    def ask(self, targets: dict[str, Target]) -> None:
        self.awaited, self.heard_at, self.asked_at = list(targets), time.monotonic(), time.monotonic()
        with suppress(OSError):  # `listen` notices that it has ended
            self._requests.write(msgspec.json.encode(targets) + b"\n")

    def listen(self, seconds: float) -> Iterator[Answer]:
        deadline, poll = time.monotonic() + seconds, select.poll()
        poll.register(self._answers, select.POLLIN)
        while self.awaited and not self.ended and poll.poll(max(0.0, deadline - time.monotonic()) * 1000):
            chunk = self._answers.read(2**16)
            self.ended, self.heard_at = not chunk, time.monotonic()
            *lines, self._unread = (self._unread + chunk).split(b"\n")
            for line in lines:
                self.awaited.pop(0)
                yield msgspec.json.decode(line, type=Answer)

    def stop(self, seconds: float) -> None:
        """Closing its pipes asks it to stop sampling. A kill can leave the GPU wedged, so that comes last."""
        self._requests.close()
        self._answers.close()
        threading.Thread(target=self._reap, daemon=True).start()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)

    def _reap(self) -> None:
        try:
            self.process.wait(HUNG_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def mean(answers: list[Answer]) -> Values:
    sums: Counter[str] = Counter()
    seconds: Counter[str] = Counter()
    for answer in answers:
        sums.update({name: value * answer.seconds for name, value in answer.values.items()})
        seconds.update(dict.fromkeys(answer.values, answer.seconds))
    return {name: sums[name] / seconds[name] for name in sums}


class Cupti:
    def __init__(self, proc: Path, interval_s: float) -> None:
        self._lock = threading.Lock()
        self._installed = installed()
        self._late_s = interval_s + 2 * ANSWER_S
        self._profilers = Programs(proc)
        self._child: Child | None = None
        self._stopped: list[Child] = []
        self._standing: dict[str, Target] = {}
        self._allowed: dict[str, Target] = {}
        self._fast: list[tuple[float, dict[str, list[Point]]]] = []
        self._answers: dict[str, list[Answer]] = {}
        self._refused: dict[str, tuple[Refusal, Backoff]] = {}
        self._yielding: Refusal | None = None

    @property
    def pids(self) -> list[int]:
        return [child.process.pid for child in (self._child, *self._stopped) if child]

    def read(self, wanted: list[str], allowed: dict[str, Target]) -> dict[str, Values | Refusal]:
        """Means since the last call for each wanted GPU. Only `allowed` ones may be sampled at all."""
        if not self._installed:
            return dict.fromkeys(wanted, NOT_INSTALLED)
        with self._lock:
            self._allowed, self._standing = allowed, {uuid: allowed[uuid] for uuid in wanted}
            self._exchange(ANSWER_S)
            answers, self._answers = self._answers, {}
            return {uuid: mean(answers.get(uuid, [])) or self._why_not(uuid) for uuid in wanted}

    def release(self, uuids: list[str] | None = None) -> None:
        """Let go of these GPUs, or of the library, until the next `read` allows them."""
        with self._lock:
            self._allowed = {u: t for u, t in self._allowed.items() if uuids is not None and u not in uuids}
            self._exchange(ANSWER_S, stop_s=_STOP_S)

    @contextmanager
    def fast(self, uuids: list[str], interval_s: float) -> Iterator[dict[str, list[Point]]]:
        result: dict[str, list[Point]] = {}
        series: dict[str, list[Point]] = {uuid: [] for uuid in uuids if self._installed}
        with self._lock:
            self._fast.append((interval_s, series))
        try:
            self._settle(series)
            yield result
            self._settle(series)
        finally:
            with self._lock:
                self._fast = [entry for entry in self._fast if entry[1] is not series]
                result |= {uuid: points for uuid, points in series.items() if points}
                self._exchange(0)

    def _settle(self, series: dict[str, list[Point]]) -> None:
        """Wait until a request made from now on has been answered. The lock is free between tries."""
        started = time.monotonic()
        while series and time.monotonic() - started < _FAST_START_S:
            with self._lock:
                self._exchange(0.1)
                if not self._child or (not self._child.awaited and self._child.asked_at >= started):
                    return
            time.sleep(0.01)

    def _targets(self) -> dict[str, Target]:
        targets = {uuid: target for uuid, target in self._standing.items() if uuid in self._allowed}
        for interval_s, series in sorted(self._fast, key=lambda entry: -entry[0]):
            for uuid in series.keys() & self._allowed.keys():
                targets[uuid] = replace(self._allowed[uuid], interval_s=interval_s, series=True)
        targets = {u: t for u, t in targets.items() if u not in self._refused or self._refused[u][1].due}
        rivals = self._profilers.running() if targets else {}
        self._yielding = None
        for pid, name in rivals.items():
            self._yielding = Refusal("counters_busy", f"left to {name} (pid {pid}) until it ends")
        return {} if rivals else targets

    def _exchange(self, seconds: float, stop_s: float = 0.0) -> None:
        self._stopped = [child for child in self._stopped if child.process.poll() is None]
        self._listen(0)
        targets = self._targets()
        if not targets:
            return self._stop(stop_s)
        if not self._child and len(self._stopped) < 2:  # a child stuck in the driver survives even a kill
            try:
                self._child = Child()
            except OSError as error:
                return self._refuse(list(targets), Refusal("gpu_error", f"cannot start its process: {error}"))
        if self._child and not self._child.awaited:
            self._child.ask(targets)
            self._listen(seconds)
        return None

    def _listen(self, seconds: float) -> None:
        if not (child := self._child):
            return
        for answer in child.listen(seconds):
            self._take(answer, late=time.monotonic() - child.asked_at > self._late_s)
        if child.awaited and (child.ended or time.monotonic() - child.heard_at > HUNG_S):
            # It answers in order, so the first GPU still awaited is the one to keep out of the next child.
            what = "ended" if child.ended else "hung"
            self._refuse(
                child.awaited[:1], Refusal("gpu_error", f"its process {what}: run `warpwatch selftest`")
            )
            self._stop(0)

    def _take(self, answer: Answer, late: bool) -> None:
        if answer.refusal:
            return self._refuse([answer.uuid], answer.refusal)
        for _, series in self._fast:
            if (points := series.get(answer.uuid)) is not None:
                points += answer.series[: _MOST_POINTS - len(points)]
        if answer.seconds:
            self._refused.pop(answer.uuid, None)
            if not late:
                self._answers.setdefault(answer.uuid, []).append(answer)
        return None

    def _refuse(self, uuids: list[str], why: Refusal) -> None:
        lasting = why.cause in ("unsupported", "no_permission")
        for uuid in uuids:
            _, backoff = self._refused.get(uuid) or (
                why,
                Backoff(RETRY_S * (20 if lasting else 1), 60 * RETRY_S),
            )
            backoff.fail()
            self._refused[uuid] = (why, backoff)

    def _why_not(self, uuid: str) -> Refusal:
        return self._yielding or (self._refused[uuid][0] if uuid in self._refused else STARTING)

    def _stop(self, seconds: float) -> None:
        if self._child:
            self._child.stop(seconds)
            self._stopped.append(self._child)
            self._child = None
