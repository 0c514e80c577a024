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
    job: str  # The job's alias, or else its id. It differs between the tasks of an array
    host: str  # The host of the GPU
    # The GPU's UUID, or its name in a load (null for all of a host's, in history from before GPUs were kept apart)
    gpu: str | None
    index: int | None  # The GPU's index on its host (null if unknown)
    model: str | None  # The GPU's model (null if unknown)
    shared: bool  # As in RankedRow
    gpu_hours: float  # As in Figures
    unused_gpu_hours: float  # As in Recoverable
    hung_gpu_hours: float  # As in Recoverable
    gpu_util: float | None  # As in Figures
    sm_efficiency: float | None  # As in Figures
    tensor_active: float | None  # As in Figures
    flop_util: float | None  # As in Figures
    sm_clock_mhz: float | None  # The mean SM clock, in MHz (null if not measured)
    # Share of time in which power or heat held the clocks down (0 to 1; null if not measured)
    throttled: float | None
    peak_memory_mib: int | None  # As in JobDetail
    never_used: bool  # Whether the job is known never to have used this GPU


class Diagnosis(Struct, kw_only=True):
    trace: str  # The trace's id
    created: datetime  # As in TraceSummary
    verdict: str  # The first finding's pattern, `healthy` or `inconclusive`
    summary: str  # As in Report
    fix: str | None  # What its first finding says to do (null without a finding)


class JobDetail(Recoverable, kw_only=True):
    job: str  # The job's id, or the array's
    alias: str | None  # As in Job
    tasks: int  # How many jobs this covers: more than 1 for an array
    cluster: str | None  # As in Job
    workflow: str  # As in Job
    user: str | None  # As in Job
    team: str | None  # As in RankedRow
    first_seen: datetime  # As in Job
    last_seen: datetime  # As in Job
    running: bool  # As in Job
    awaited_hosts: list[str]  # Hosts whose last minutes of the job may be yet to arrive
    judging_before: datetime | None  # As in Waste
    origins: list[Origin]  # As in Ranking
    currency: str | None  # As in Waste
    verdict: Verdict  # As in Figures
    gpu_util: float | None  # As in Figures
    sm_efficiency: float | None  # As in Figures
    tensor_active: float | None  # As in Figures
    flop_util: float | None  # As in Figures
    dram_active: float | None  # As in Figures
    peak_memory_mib: int | None  # The most GPU memory in use in any sample (MiB on one GPU; null if unknown)
    # Seconds before any of its GPUs was used (null if none is known to have been, or for an array)
    idle_start_s: int | None
    idle_tail_s: int | None  # Seconds after the last use of any of its GPUs (null likewise)
    cause: WasteCause | None  # As in WorkflowDetail
    action: str | None  # As in WorkflowDetail
    exempt: str | None  # The reason, if any of its hours are exempt (else null)
    means: dict[str, float | None]  # As in WorkflowDetail
    io: InputOutput | None  # As in WorkflowDetail
    likely_cause: Starvation | None  # As in WorkflowDetail
    diagnosis: Diagnosis | None  # That of its latest trace that the caller may read (null if there is none)
    advice: list[Advice]  # As in WorkflowDetail
    gpus: list[JobGpuRow]  # Each GPU that it held, by host and index
