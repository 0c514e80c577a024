"""What the API answers about GPU hours that can be recovered. docs/waste.md defines each figure."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from ..wire.batch import Origin

WasteGrouping = Literal["workflow", "job", "user", "team", "package", "model", "host", "cluster"]
WasteCause = Literal["idle_gpus", "idle_job", "hung", "underfed"]


class Recoverable(Struct, kw_only=True):
    """Hours held, by state. The five states add up to `gpu_hours`."""

    gpu_hours: float  # GPU hours that jobs held, used or not
    working_gpu_hours: float  # GPU hours at 50% efficiency or more, or in which the hardware was the limit
    unused_gpu_hours: float  # GPU hours in which nothing ran
    hung_gpu_hours: float  # GPU hours in a hang, or a long wait for another rank
    underfed_gpu_hours: float  # GPU hours in use, but under 50% efficiency
    # GPU hours that have not been judged, for want of readings or just after an upgrade
    unknown_gpu_hours: float
    # Unused and hung GPU hours, which are measured, and the estimate for underfed ones (without exempt hours)
    recoverable_gpu_hours: float
    # An estimate: what underfed hours would save at 50% efficiency (part of `recoverable_gpu_hours`)
    estimated_gpu_hours: float
    cost: float | None  # What the held hours that have a price cost, in `currency` (null if none has)
    recoverable_cost: float | None  # The cost of the recoverable hours that have a price (null if none has)
    unpriced_gpu_hours: float  # Held GPU hours that have no price, and are in no cost
    # The longest step at which any of the hours was judged, in seconds (null if none was)
    judged_step_s: int | None

    @property
    def recoverable_share(self) -> float | None:
        return self.recoverable_gpu_hours / self.gpu_hours if self.gpu_hours else None


class WasteRow(Recoverable, kw_only=True):
    name: str | None  # As in RankedRow
    workflow: str | None  # The workflow (null if there are several)
    user: str | None  # As in RankedRow
    team: str | None  # As in RankedRow
    cluster: str | None  # The cluster (null if it has no name, or if there are several)
    cause: WasteCause | None  # As in WorkflowDetail
    action: str | None  # As in WorkflowDetail
    origins: list[Origin]  # As in Ranking


class ExemptRow(Recoverable, kw_only=True):
    reason: str  # The reason that its exemptions give. Its figures are as if they were not exempt


class Waste(Recoverable, kw_only=True):
    """The figures are of all that jobs held. What is exempt counts as held, and never as recoverable."""

    since: datetime | None  # As in Dated
    until: datetime | None  # As in Dated
    by: WasteGrouping  # As in Ranking
    currency: str | None  # The unit of every cost, from the rules (null if they name none)
    ordered_by: Literal["cost", "hours"]  # `cost` where all recoverable hours have a price
    unallocated_gpu_hours: float  # GPU hours that nobody is known to hold (not part of `gpu_hours`)
    unallocated_cost: float | None  # The cost of those that have a price (null if none has)
    exempt_gpu_hours: float  # GPU hours that would be recoverable if they were not exempt
    exempt_cost: float | None  # The cost of the exempt hours that have a price (null if none has)
    exempt: list[ExemptRow]  # The exempt time, by reason
    # After an upgrade, hours before this are unknown until they have been judged (null if none is waiting)
    judging_before: datetime | None
    origins: list[Origin]  # As in Ranking
    total: int  # As in Ranking
    # A page of the groups with something to recover, largest first. By workflow, each user's is a row
    rows: list[WasteRow]
