"""Finds out whether CUPTI's sampling holds a GPU's clock down, which would slow every job on it."""

import math

from ..card import RawSample
from ..counters import FAULT_TICKS, Refusal

_BUSY = 0.5
_MARGIN = 1.05  # boost clocks wander by less, and base clocks are further down
_COMPARING = Refusal("starting", "comparing the clock with sampling off")


class ClockCheck:
    """Compares one GPU's clock with sampling on and off.

    If a busy GPU runs slowly for no stated reason, sampling stops for a few ticks to see if that helps.
    """

    def __init__(self) -> None:
        self.refusal: Refusal | None = None
        self._settled = False
        self._sampled_mhz: list[float] = []
        self._ticks_off = 0

    def observe(self, raw: RawSample, sampled: bool) -> None:
        """Take in one tick. `refusal` is then set for as long as CUPTI must stay off this GPU."""
        if self._settled:
            return None
        mhz = raw.values.get("sm_clock_mhz", 0)
        steady = mhz > 0 and raw.values.get("gpu_util", 0) >= _BUSY and not raw.values.get("throttled")
        if self.refusal:
            return self._compare(mhz, steady)
        self._sampled_mhz = [*self._sampled_mhz, mhz] if steady and sampled else []
        if len(self._sampled_mhz) == FAULT_TICKS:
            self._settled = max(self._sampled_mhz) * _MARGIN >= (raw.top_clock_mhz or math.inf)
            self.refusal, self._ticks_off = None if self._settled else _COMPARING, 0
        return None

    def _compare(self, mhz: float, steady: bool) -> None:
        held = max(self._sampled_mhz)
        self._ticks_off += 1
        if mhz > held * _MARGIN:
            reason = f"it slows this GPU from {mhz:.0f} to {held:.0f} MHz"
            self.refusal, self._settled = Refusal("unsupported", reason, "use dcgm-exporter"), True
        elif self._ticks_off == FAULT_TICKS:
            self.refusal, self._settled, self._sampled_mhz = None, steady, []
