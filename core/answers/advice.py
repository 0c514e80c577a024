"""Advice on a job or workflow, as the API gives it. docs/jobs.md says when each kind is given."""

from typing import Literal

from msgspec import Struct


class Advice(Struct, kw_only=True):
    kind: Literal["smaller_gpu", "idle_hours", "slow_gpu", "no_tensor_cores"]  # Which kind of advice it is
    text: str  # What was seen and what to do, in words
    # The most that following it would have saved over the time looked at (null if the figures do not show it)
    saving_gpu_hours: float | None = None
    # The same in money (null if that is unknown, or the hours have no price)
    saving_cost: float | None = None
