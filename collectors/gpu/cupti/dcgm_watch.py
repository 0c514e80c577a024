"""Finds out whether DCGM has a claim on this host's counters.

The counters have one owner, and dcgm-exporter exits when it cannot get them (`collector_factory.go`). Its
packaged unit does not restart it after that. So they must also be free while it is starting or between runs.
"""

import time
from contextlib import suppress
from urllib.parse import quote

from ....core.settings import Settings
from ....core.times import DAY
from ..counters import Refusal
from .access import MONITORS, ProgramFinder

REMEMBER_S = 7 * DAY
RECHECK_S = 30.0
# An enabled unit or a pod shows that it is to run, before it has first done so.
_SIGNS = (("etc/systemd/system", "*.wants/*dcgm*"), ("var/log/pods", "*_*dcgm*_*"))
_REMEDY = "`warpwatch doctor` says how to read them from dcgm-exporter"


class DcgmWatch:
    """Watches for DCGM, and keeps a mark in the home so that it is remembered after a reboot."""

    def __init__(self, settings: Settings, *, passive: bool = False) -> None:
        self._root, self._passive = settings.host_root, passive
        self._programs = ProgramFinder(settings.host_root / "proc", MONITORS)
        self._mark = settings.home / f"dcgm-seen-{quote(settings.host, safe='')}"  # hosts may share a home
        self._unmarked_at = 0.0  # when it last ran, if the mark could not be written
        self._checked_at = -RECHECK_S
        self._found = ""

    def evidence(self) -> str:
        """Say what shows that DCGM runs here, lately ran or is to run, or return "" if nothing does."""
        due = time.monotonic() - self._checked_at >= RECHECK_S
        if due:
            self._checked_at, self._found = time.monotonic(), self._running() or self._on_disk()
        elif not self._found:
            self._found = self._running()
        return self._found

    def refusal(self) -> Refusal | None:
        """Return why CUPTI must leave the counters alone, if it must."""
        found = self.evidence()
        return Refusal("counters_busy", f"left to DCGM, since {found}", _REMEDY) if found else None

    def _running(self) -> str:
        if not (names := sorted(set(self._programs.running().values()))):
            return ""
        if not self._passive:
            try:
                self._mark.touch()
            except OSError:
                self._unmarked_at = time.time()
        return f"{names[0]} runs here"

    def _on_disk(self) -> str:
        for folder, pattern in _SIGNS:
            with suppress(OSError):
                for path in (self._root / folder).glob(pattern):
                    return f"{path} exists"
        with suppress(OSError):
            if time.time() - self._mark.stat().st_mtime < REMEMBER_S:
                return f"it ran here lately (remove {self._mark} if it is gone for good)"
        return "it ran here lately" if time.time() - self._unmarked_at < REMEMBER_S else ""
