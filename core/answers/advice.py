"""Advice on a job or workflow, as the API gives it. docs/jobs.md says when each kind is given."""

from typing import Literal

from msgspec import Struct


class Advice(Struct, kw_only=True):
    kind: Literal["smaller_gpu", "idle_hours", "slow_gpu", "no_tensor_cores"]
    text: str
    # What following it would have saved over the time looked at, where the figures show that.
    saving_gpu_hours: float | None = None
    saving_cost: float | None = None
