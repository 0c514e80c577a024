"""What the API answers about GPU hours that can be recovered. docs/waste.md defines each figure."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from ..wire.batch import Origin

WasteGrouping = Literal["workflow", "job", "user", "team", "package", "model", "host", "cluster"]
WasteCause = Literal["idle_gpus", "idle_job", "hung", "underfed"]


class Recoverable(Struct, kw_only=True):
    """Hours held, by state. The five states add up to `gpu_hours`."""

    gpu_hours: float
    working_gpu_hours: float
    unused_gpu_hours: float
    hung_gpu_hours: float
    underfed_gpu_hours: float
    unknown_gpu_hours: float
    recoverable_gpu_hours: float  # the unused and hung hours, which are measured, and the next
    estimated_gpu_hours: float  # what the underfed hours would save at 50% efficiency
    # Of the hours that have a price, and null if none has.
    cost: float | None
    recoverable_cost: float | None
    unpriced_gpu_hours: float
    judged_step_s: int | None  # the longest step at which any of the hours was judged

    @property
    def recoverable_share(self) -> float | None:
        return self.recoverable_gpu_hours / self.gpu_hours if self.gpu_hours else None


class WasteRow(Recoverable, kw_only=True):
    name: str | None
    # Each is null when unknown, or when there are several.
    workflow: str | None
    user: str | None
    team: str | None
    cluster: str | None
    cause: WasteCause
    action: str
    origins: list[Origin]


class ExemptRow(Recoverable, kw_only=True):
    reason: str


class Waste(Recoverable, kw_only=True):
    """The figures are of all that jobs held. What is exempt counts as held, and never as recoverable."""

    since: datetime | None
    until: datetime | None
    by: WasteGrouping
    currency: str | None
    ordered_by: Literal["cost", "hours"]
    unallocated_gpu_hours: float  # that nobody is known to hold
    unallocated_cost: float | None
    exempt_gpu_hours: float  # that would be recoverable
    exempt_cost: float | None
    exempt: list[ExemptRow]
    judging_before: datetime | None  # after an upgrade: older hours are unknown until they have been judged
    origins: list[Origin]
    total: int
    rows: list[WasteRow]
