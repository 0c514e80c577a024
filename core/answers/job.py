"""What the API answers about one job over its whole life. docs/jobs.md defines each figure."""

from datetime import datetime

from msgspec import Struct

from ..figures.starvation import Starvation
from ..figures.verdicts import Verdict
from ..wire.batch import Origin
from .advice import Advice
from .job_load import InputOutput
from .waste import Recoverable, WasteCause


class JobGpuRow(Struct, kw_only=True):
    job: str  # which differs between the tasks of an array
    host: str
    gpu: str | None  # null for all of a host's, in history from before GPUs were kept apart
    index: int | None
    model: str | None
    shared: bool
    gpu_hours: float
    unused_gpu_hours: float
    hung_gpu_hours: float
    gpu_util: float | None
    sm_efficiency: float | None
    tensor_active: float | None
    flop_util: float | None
    sm_clock_mhz: float | None
    throttled: float | None
    peak_memory_mib: int | None
    never_used: bool


class Diagnosis(Struct, kw_only=True):
    trace: str
    created: datetime
    verdict: str
    summary: str
    fix: str | None


class JobDetail(Recoverable, kw_only=True):
    job: str
    alias: str | None
    tasks: int  # more than 1 for an array
    cluster: str | None
    workflow: str
    user: str | None
    team: str | None
    first_seen: datetime
    last_seen: datetime
    running: bool
    awaited_hosts: list[str]  # whose last minutes of the job may be yet to arrive
    judging_before: datetime | None  # after an upgrade: older hours are unknown until they have been judged
    origins: list[Origin]
    currency: str | None
    verdict: Verdict
    gpu_util: float | None
    sm_efficiency: float | None
    tensor_active: float | None
    flop_util: float | None
    dram_active: float | None
    peak_memory_mib: int | None
    # Before any of its GPUs was used, and after the last was. Null if none ever was, or for an array.
    idle_start_s: int | None
    idle_tail_s: int | None
    cause: WasteCause | None  # null if nothing is recoverable
    action: str | None
    exempt: str | None  # the reason, if any of its hours are
    means: dict[str, float | None]
    io: InputOutput | None
    likely_cause: Starvation | None
    diagnosis: Diagnosis | None  # the latest that the caller may read
    advice: list[Advice]
    gpus: list[JobGpuRow]
