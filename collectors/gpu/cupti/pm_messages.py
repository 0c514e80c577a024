"""What the daemon and its CUPTI child say to each other, as lines of JSON.

The daemon sends `dict[uuid, SamplerSetup]`. The child stops sampling every other GPU, then sends one `Answer`
for each of these, in order.
"""

from typing import Literal

from msgspec import Struct

from ....core.errors import WarpwatchError
from ....core.records import Cause
from ..counters import Refusal, Values

Point = tuple[int, float, float]  # time_ns, SM efficiency, active warps
Decoded = tuple[int, int, list[float]]  # start_ns, end_ns, and a number for each metric of the set
Context = Literal["never", "if_needed", "always"]


class SamplerSetup(Struct, frozen=True, kw_only=True):
    """How to sample one GPU. A change to any field starts its sampler afresh."""

    max_warps: int
    interval_s: float = 0.02  # 64 warps for this long at 3 GHz still fit a 32-bit counter
    context: Context = "never"
    metric_set: str = ""  # by default, the first that fits one pass
    series: bool = False
    generation: int = 0
    save_image: str = ""  # a file for the first raw counter image

    @property
    def fast(self) -> bool:
        """Whether it samples more often than usual, as for a trace."""
        return self.interval_s < 0.02


class Answer(Struct, kw_only=True):
    """Means since the last answer for this GPU."""

    uuid: str
    seconds: float = 0.0
    values: Values = {}
    series: list[Point] = []
    refusal: Refusal | None = None


class Refused(WarpwatchError):
    """A sampler cannot start or go on. `refusal` is what the daemon is told."""

    def __init__(self, reason: str, remedy: str = "", *, cause: Cause = "gpu_error") -> None:
        super().__init__(reason, remedy)
        self.refusal = Refusal(cause, reason, remedy)
