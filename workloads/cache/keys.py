"""Draw keys from the HPS profiler's distributions. Keys run from 0 to `table_size - 1`."""

import math
from dataclasses import dataclass

import numpy as np

from ...core.errors import BadInput

MAX_BINS = 20


@dataclass(frozen=True)
class PowerLaw:
    """A continuous power law, rounded. It is not Zipf's: key 0 gets only half a step."""

    table_size: int
    alpha: float = 1.2

    def __post_init__(self) -> None:
        if not 0 <= self.alpha <= 100:
            raise BadInput(f"--alpha is {self.alpha}", "give a number from 0 to 100, such as 1.2")

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        uniform, power = random.random(count), 1 - self.alpha
        if abs(power) < 1e-9:  # the limit of the general form
            drawn = float(self.table_size) ** uniform
        else:
            drawn = (1 + uniform * (self.table_size**power - 1)) ** (1 / power)
        return np.rint(drawn).astype(np.int64).clip(1, self.table_size) - 1


@dataclass(frozen=True)
class HotKey:
    """Draws a set share of keys from a small hot range, and the rest from the others."""

    table_size: int
    percentage: float = 0.2
    coverage: float = 0.8

    def __post_init__(self) -> None:
        for flag, share in (("--hot_key_percentage", self.percentage), ("--hot_key_coverage", self.coverage)):
            if not 0 <= share <= 1:
                raise BadInput(f"{flag} is {share}", "give a fraction from 0 to 1, such as 0.2")

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        last = self.table_size - 1
        border = int(last * self.percentage)
        hot = random.random(count) < self.coverage
        return random.integers(np.where(hot, 0, border), np.where(hot, border, last), endpoint=True)


@dataclass(frozen=True)
class Histogram:
    """Equal ranges of keys, each drawn with its weight."""

    table_size: int
    weights: tuple[float, ...] = (0.4, 0.3, 0.2, 0.1)

    def __post_init__(self) -> None:
        if not (
            0 < len(self.weights) <= MAX_BINS and min(self.weights) >= 0 and 0 < sum(self.weights) < math.inf
        ):
            raise BadInput(
                f"--histogram takes 1 to {MAX_BINS} weights, none negative and not all zero",
                "try 0.4 0.3 0.2 0.1",
            )

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        width = (self.table_size - 1) // len(self.weights)
        bins = random.choice(len(self.weights), count, p=np.divide(self.weights, sum(self.weights)))
        return bins * width + random.integers(0, width, count, endpoint=True)


Distribution = PowerLaw | HotKey | Histogram


def choose_distribution(
    name: str | None,
    rows: int,
    alpha: float | None,
    percentage: float | None,
    coverage: float | None,
    weights: str | None,
) -> Distribution:
    """Build the distribution that is named, or else the one whose flags were given."""
    if name is None and percentage is None and coverage is None:
        name = "histogram" if weights is not None else "powerlaw" if alpha is not None else None
    match (name or "hotkey").lower().replace("_", "").replace("-", ""):
        case "powerlaw":
            return PowerLaw(rows) if alpha is None else PowerLaw(rows, alpha)
        case "hotkey":
            given = {"percentage": percentage, "coverage": coverage}
            return HotKey(rows, **{field: value for field, value in given.items() if value is not None})
        case "histogram":
            return Histogram(rows) if weights is None else Histogram(rows, _numbers(weights))
    raise BadInput(f"{name!r} is not a --distribution", "use hotkey, powerlaw or histogram")


def _numbers(weights: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, weights.replace(",", " ").split()))
    except ValueError:
        raise BadInput(
            f"--histogram is {weights.strip()!r}", "give weights, such as 0.4 0.3 0.2 0.1"
        ) from None
