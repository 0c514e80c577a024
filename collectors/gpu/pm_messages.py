"""What the daemon and its CUPTI child say to each other, as lines of JSON.

The daemon sends `dict[uuid, Target]`. The child stops sampling every other GPU, then sends one `Answer`
for each target, in order.
"""

from typing import Literal

from msgspec import Struct

from .counters import Refusal, Values

Point = tuple[int, float, float]  # time_ns, SM efficiency, active warps
Context = Literal["never", "if_needed", "always"]


class Target(Struct, frozen=True, kw_only=True):
    """A change to any field starts that GPU's sampler afresh."""

    max_warps: int
    interval_s: float = 0.05
    context: Context = "never"
    metric_set: str = ""  # by default, the first that fits one pass
    series: bool = False
    generation: int = 0
    save_image: str = ""  # a file for the first raw counter image


class Answer(Struct, kw_only=True):
    """Means since the last answer for this GPU."""

    uuid: str
    seconds: float = 0.0
    values: Values = {}
    series: list[Point] = []
    refusal: Refusal | None = None
    metric_set: str = ""
    has_context: bool = False
