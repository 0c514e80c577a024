"""What every source of SM counters hands back."""

from msgspec import Struct

from ...core.records import Cause

Values = dict[str, float]  # keyed by `Reading`'s field names
LASTING = 5  # ticks after which a fault is no passing one


class Refusal(Struct, frozen=True):
    """Why a source has no counters for a GPU, and what to do about it."""

    cause: Cause
    detail: str


STARTING = Refusal("starting", "starting")
PAUSED = Refusal("paused", "paused")


class Mean:
    """Time-weighted means, each over the time that its own value was known."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._sums: dict[str, tuple[float, float]] = {}

    def add(self, values: Values, seconds: float) -> None:
        self.seconds += seconds
        for name, value in values.items():
            total, known_s = self._sums.get(name, (0.0, 0.0))
            self._sums[name] = (total + value * seconds, known_s + seconds)

    def values(self) -> Values:
        return {name: total / known_s for name, (total, known_s) in self._sums.items() if known_s}
