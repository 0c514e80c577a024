"""Opens and closes NVML, and reads all cards so that none can hold up the rest."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pynvml
from msgspec.structs import replace

from ...core.display import counted
from ...core.process.backoff import Backoff
from .card import Card, RawSample, ReadOptions, condition_name
from .counters import PAUSED, Condition, Refusal
from .nvml import XidInboxes, code
from .worker import WorkerPool

ANSWER_S = 1.0
OPEN_S = 5.0  # without persistence mode, a GPU takes seconds to wake
_LOAD_S = 20.0  # and the library wakes all of them in turn
_MOST_GPUS = 64
_LIBRARY = "library"  # the key of calls that belong to no card
_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_ALLOW = "give this process access to /dev/nvidia*"
_REMEDY = "look for an Xid in `dmesg`; `warpwatch pause 10m` frees the driver for a reset"
log = logging.getLogger("warpwatch.gpu")


class Driver:
    """The NVML library and the cards that it lists. It reopens the library while any of them fails."""

    def __init__(self, proc: Path, interval_s: float) -> None:
        self._proc = proc
        self._pool = WorkerPool("nvml")
        self._cards: list[Card] = []
        self._open = self._woken = False
        self._retry = Backoff(interval_s, 30 * interval_s)
        self._reload = Backoff(30 * interval_s, 900 * interval_s)
        self._reload.fail()
        self._problem: Condition | None = None
        self._card_problems: dict[int, str] = {}
        self._forbidden: set[int] = set()  # cards that a cgroup or a file mode keeps from this process
        self._most_cards = 0
        self._xid_inboxes: XidInboxes = {}
        self._logged: set[str] = set()

    def connect(self) -> bool:
        """Open the library if need be, and return whether it is open."""
        if not self._open and self._retry.due:
            self._match_cards(self._pool.run({_LIBRARY: self._count}, _LOAD_S)[_LIBRARY])
        return self._open

    def read(self, options: ReadOptions) -> list[RawSample]:
        """Read every GPU. One that fails or hangs is returned with no values."""
        if not self.connect():
            return self.unread(Refusal("gpu_error", "the driver does not answer"))
        calls: dict[object, Callable[[], object]] = {_LIBRARY: self._count}
        calls |= {card: partial(card.read, self._options_for(card, options)) for card in self._cards}
        answers = self._pool.run(calls, ANSWER_S if self._woken else OPEN_S)
        self._woken = True
        raws: dict[str, RawSample] = {}
        self._forbidden = {card.index for card in self._cards if _is_forbidden(card, answers[card])}
        for card in self._cards:
            if card.index in self._forbidden:
                continue
            if isinstance(answer := answers[card], Exception):
                answer = self._fail(card, answer)
            else:
                self._card_problems.pop(card.index, None)
            # When indices shift, a silent card may still carry the UUID that another now answers to.
            raws |= {raw.gpu.uuid: raw for raw in answer if not (raw.failed and raw.gpu.uuid in raws)}
        self._match_cards(answers[_LIBRARY])
        self._log_new_troubles()
        self._reload_if_failing()
        return list(raws.values())

    def unread(self, why: Refusal = PAUSED) -> list[RawSample]:
        """Return every known GPU with no values, and `why` as the reason."""
        return list({raw.gpu.uuid: raw for card in self._cards for raw in _unread(card, why)}.values())

    def release(self) -> bool:
        """Close the library, unless a thread hangs inside it, and return whether it is closed."""
        if self._open and not self._pool.stuck:
            self._pool.run({card: card.close for card in self._cards}, ANSWER_S)
            if not self._pool.stuck:
                self._pool.run({_LIBRARY: self._shut_down}, OPEN_S)
        return not self._open

    def close(self) -> None:
        self.release()
        self._pool.stop()

    def conditions(self) -> list[Condition]:
        """Say how the driver is doing, and then what is wrong with each card."""
        if self._problem:
            return [self._problem]
        return [self._summary(), *filter(None, map(self._trouble, self._cards))]

    def _trouble(self, card: Card) -> Condition | None:
        if reason := self._card_problems.get(card.index):
            return Condition(condition_name(card.index), "failed", reason, _REMEDY)
        return card.mig_trouble()

    def _log_new_troubles(self) -> None:
        lines = {one.line for one in self.conditions() if one.state in ("warning", "failed")}
        for line in sorted(lines - self._logged):
            log.warning("%s", line)
        self._logged = lines

    def _summary(self) -> Condition:
        count = len(self._cards)
        if count < self._most_cards:
            reason = f"the driver lists {count} of the {self._most_cards} GPUs seen earlier"
            return Condition("nvml", "warning", reason, _REMEDY)
        if self._forbidden:
            state = "warning" if len(self._forbidden) < count else "failed"
            return Condition(
                "nvml", state, f"{len(self._forbidden)} of {count} GPUs may not be opened", _ALLOW
            )
        if count:
            return Condition("nvml", "ok", counted(count, "GPU"))
        return Condition("nvml", "no_data", "no NVIDIA GPU found on this host")

    def _count(self) -> int:
        if not self._open:
            pynvml.nvmlInit()
            self._open = True
        return pynvml.nvmlDeviceGetCount()

    def _shut_down(self) -> None:
        self._open = self._woken = False
        pynvml.nvmlShutdown()

    def _match_cards(self, count: int | Exception) -> None:
        """Keep a card for each GPU that the driver lists."""
        if isinstance(count, Exception):
            self._problem = _explain(count, had_gpus=bool(self._cards))
            self._retry.fail()
            return
        self._retry.reset()
        count = min(count, _MOST_GPUS)
        self._problem, self._most_cards = None, max(count, self._most_cards)
        while len(self._cards) < count:
            self._cards.append(Card(len(self._cards), self._proc, self._xid_inboxes))
            self._woken = False
        while len(self._cards) > count:
            card = self._cards.pop()
            self._card_problems.pop(card.index, None)
            self._pool.run({card: card.close}, ANSWER_S)

    def _options_for(self, card: Card, options: ReadOptions) -> ReadOptions:
        """Restart a card's counters after a failure, since their interval covers ticks reported as unmeasured."""
        failed = card.index in self._card_problems
        return replace(options, restart=[gpu.uuid for gpu in card.gpus]) if failed else options

    def _fail(self, card: Card, error: Exception) -> list[RawSample]:
        hung = isinstance(error, TimeoutError)
        what = "does not answer" if hung else f"failed ({error})"
        self._card_problems[card.index] = f"GPU {card.index} {what}"
        raws = _unread(card, Refusal("gpu_error", f"the GPU {what}"))
        return raws if hung else card.with_xids(raws)

    def _reload_if_failing(self) -> None:
        """Reload NVML now and then while GPUs are missing. After a reset or an upgrade, nothing else finds them."""
        if not (self._problem or self._card_problems or len(self._cards) < max(self._most_cards, 1)):
            self._reload.reset()
            self._reload.fail()
        elif self._reload.due:
            self._reload.fail()
            self.release()


def _is_forbidden(card: Card, answer: object) -> bool:
    refused = isinstance(answer, pynvml.NVMLError) and code(answer) == pynvml.NVML_ERROR_NO_PERMISSION
    return refused and not card.gpus


def _unread(card: Card, why: Refusal) -> list[RawSample]:
    return [RawSample(gpu=gpu, values={}, gpm=why, failed=True) for gpu in card.gpus]


def _explain(error: Exception, had_gpus: bool) -> Condition:
    number = code(error) if isinstance(error, pynvml.NVMLError) else None
    if number in _NO_DRIVER and not had_gpus:
        return Condition("nvml", "no_data", "no NVIDIA driver found", effect="no GPU is sampled on this host")
    remedies = {
        pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "reload the driver or reboot, then restart warpwatch",
        pynvml.NVML_ERROR_NO_PERMISSION: _ALLOW,
    }
    remedy = remedies.get(number or 0, "check that `nvidia-smi` works")
    return Condition("nvml", "failed", f"the NVIDIA driver failed ({error})", remedy)
