"""NVML's life cycle, and reading all cards so that none can hold up the rest."""

import time
from functools import partial
from pathlib import Path

import pynvml
from msgspec.structs import replace

from ...core.records import Health
from .card import Card, Orders, Raw
from .counters import PAUSED, Backoff, Refusal
from .nvml import code
from .worker import Worker

ANSWER_S = 1.0
OPEN_S = 5.0  # without persistence mode, a GPU takes seconds to wake
_TURN_S = 0.005  # cards go one after another, which is cheapest, unless one takes longer than this
_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_REMEDY = "look for an Xid in `dmesg`; `warpwatch pause 10m` frees the driver for a reset"


class Driver:
    def __init__(self, proc: Path, interval_s: float) -> None:
        self._proc = proc
        self._control = Worker("nvml")
        self._cards: list[tuple[Card, Worker]] = []
        self._retired: list[Worker] = []
        self._open = False
        self._retry = Backoff(interval_s, 30 * interval_s)
        self._reload = Backoff(30 * interval_s, 900 * interval_s)
        self._reload.fail()
        self._problem: Health | None = None
        self._card_problems: dict[int, str] = {}
        self._most_cards = 0
        self._woken = False

    def connect(self) -> bool:
        """Open the library if need be, and follow the number of GPUs."""
        if not self._open and not self._retry.due:
            return False
        count = self._control.call(self._count, ANSWER_S if self._open else OPEN_S)
        if isinstance(count, Exception):
            self._problem = _explain(count, had_gpus=bool(self._cards))
            self._retry.fail()
            return self._open
        self._retry.reset()
        self._problem, self._most_cards = None, max(count, self._most_cards)
        while len(self._cards) < count:
            self._cards.append((Card(len(self._cards), self._proc), Worker(f"gpu{len(self._cards)}")))
            self._woken = False
        while len(self._cards) > count:
            card, worker = self._cards.pop()
            self._card_problems.pop(card.index, None)
            worker.call(card.close, ANSWER_S)
            worker.stop()
            self._retired.append(worker)
        return True

    def read(self, orders: Orders) -> list[Raw]:
        if not self.connect():
            return self.silent(Refusal("gpu_error", "the driver does not answer"))
        answers = self._ask_cards(orders)
        raws: dict[str, Raw] = {}
        for (card, _), answer in zip(self._cards, answers, strict=True):
            if isinstance(answer, Exception):
                answer = self._fail(card, answer)
            else:
                self._card_problems.pop(card.index, None)
            # When indices shift, a silent card may still carry the UUID that another now answers to.
            raws |= {raw.gpu.uuid: raw for raw in answer if not (raw.failed and raw.gpu.uuid in raws)}
        self._reload_if_failing()
        return list(raws.values())

    def silent(self, why: Refusal = PAUSED) -> list[Raw]:
        """Every known GPU, with nothing read."""
        return list({raw.gpu.uuid: raw for card, _ in self._cards for raw in _silent(card, why)}.values())

    def release(self) -> bool:
        """Close the library, which is not safe while a thread hangs inside it."""
        self._retired = [worker for worker in self._retired if worker.stuck]
        if self._open and not self._stuck():
            deadline = time.monotonic() + ANSWER_S
            for worker in [worker for card, worker in self._cards if worker.start(card.close)]:
                worker.result(deadline)
            if not self._stuck():
                self._control.call(self._shut_down, OPEN_S)
                self._woken = False
        return not self._open

    def close(self) -> None:
        self.release()
        for worker in (self._control, *(worker for _, worker in self._cards)):
            worker.stop()

    def health(self) -> list[Health]:
        if self._problem:
            return [self._problem]
        count = len(self._cards)
        if count < self._most_cards:
            detail = f"the driver lists {count} of the {self._most_cards} GPUs seen earlier: {_REMEDY}"
            summary = Health(collector="nvml", state="warning", detail=detail)
        elif count:
            summary = Health(collector="nvml", state="ok", detail=f"{count} GPU{'s' * (count > 1)}")
        else:
            summary = Health(collector="nvml", state="no_data", detail="no NVIDIA GPU found on this host")
        problems = sorted(self._card_problems.items())
        return [
            summary,
            *(Health(collector=f"gpu{at}", state="failed", detail=text) for at, text in problems),
        ]

    def _count(self) -> int:
        if not self._open:
            pynvml.nvmlInit()
            self._open = True
        return pynvml.nvmlDeviceGetCount()

    def _shut_down(self) -> None:
        self._open = False
        pynvml.nvmlShutdown()

    def _stuck(self) -> bool:
        return any(worker.stuck for worker in (self._control, *self._retired, *(w for _, w in self._cards)))

    def _ask_cards(self, orders: Orders) -> list[list[Raw] | Exception]:
        answers: list[list[Raw] | Exception] = []
        slow = []
        for card, worker in self._cards:
            # After a failure, the open interval reaches back over ticks already reported as unmeasured.
            own = (
                replace(orders, restart=[g.uuid for g in card.gpus])
                if card.index in self._card_problems
                else orders
            )
            started = worker.start(partial(card.read, own))
            answers.append(worker.result(time.monotonic() + _TURN_S) if started else TimeoutError())
            if started and isinstance(answers[-1], TimeoutError):
                slow.append((card.index, worker))
        deadline = time.monotonic() + (ANSWER_S if self._woken else OPEN_S)
        self._woken = True
        for index, worker in slow:
            answers[index] = worker.result(deadline)
        return answers

    def _fail(self, card: Card, error: Exception) -> list[Raw]:
        hung = isinstance(error, TimeoutError)
        what = "does not answer" if hung else f"failed ({error})"
        self._card_problems[card.index] = f"GPU {card.index} {what}: {_REMEDY}"
        raws = _silent(card, Refusal("gpu_error", f"the GPU {what}"))
        return raws if hung else card.with_xids(raws)

    def _reload_if_failing(self) -> None:
        """After a reset or a driver upgrade, only a fresh start of the library finds the GPUs again."""
        if not (self._problem or self._card_problems or len(self._cards) < max(self._most_cards, 1)):
            self._reload.reset()
            self._reload.fail()
        elif self._reload.due:
            self._reload.fail()
            self.release()


def _silent(card: Card, why: Refusal) -> list[Raw]:
    return [Raw(gpu=gpu, values={}, gpm=why, failed=True) for gpu in card.gpus]


def _explain(error: Exception, had_gpus: bool) -> Health:
    number = code(error) if isinstance(error, pynvml.NVMLError) else None
    if number in _NO_DRIVER and not had_gpus:
        detail = "no NVIDIA driver found, so no GPU is sampled on this host"
        return Health(collector="nvml", state="no_data", detail=detail)
    remedies = {
        pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "reload the driver or reboot, then restart warpwatch",
        pynvml.NVML_ERROR_NO_PERMISSION: "give this process access to /dev/nvidia*",
    }
    remedy = remedies.get(number or 0, "check that `nvidia-smi` works")
    return Health(collector="nvml", state="failed", detail=f"the NVIDIA driver failed ({error}): {remedy}")
