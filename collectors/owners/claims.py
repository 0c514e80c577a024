"""What one process says about its job, with the evidence and how much it weighs."""

import re

from msgspec import Struct

# Of two facts about one job, the stronger stands.
PLACEHOLDER, SCRIPT, ON_GPU, TRACKER, SCHEDULER, AUTHORITY = range(6)

_DEFAULT_JOB_NAME = re.compile(
    r"(/usr)?(/bin/)?((ba|z|k|t?c|da|fi)?sh|wrap|interactive|sbatch|salloc|srun|stdin|noname|\(null\)"
    r"|python[\d.]*|torchrun|mpirun|mpiexec|apptainer|singularity|enroot|env)"
    # Open OnDemand's [PORTAL/]sys/dashboard/{sys,dev,usr}/APP. Where "/" is refused, sites use "-" or "_".
    r"|(\S+[/_-])?sys[/_-]dashboard[/_-](sys|dev|usr)[/_-]\S+"
    r"|(spawner-)?jupyterhub(-singleuser|-spawner)?",
    re.IGNORECASE,
)

# Before a scheduler's own folders there may be a pod or container that the scheduler runs in,
# or the way up from a private cgroup namespace. Anything else could be a folder that a user made.
# Slurm in a privileged pod puts its folders beside the container's (`_get_init_cg_path` in cgroup_v2.c).
TRUSTED_PREFIX = (
    r"(?:/\.\.)*(?:/.*?[0-9a-f]{64}(?:\.scope)?)??"
    r"(?:(?:/kubelet)?(?:/kubepods)?(?:/burstable|/besteffort)?/pod[0-9a-f-]{32,36})?"
)


class Fact(Struct, frozen=True, gc=False):
    """The value of one field of `Owner`, with where it was read and how far it is trusted."""

    value: str
    evidence: str
    strength: int = SCHEDULER


class Place(Struct, frozen=True, gc=False):
    """The job that a cgroup path belongs to. Equal for all of that job's processes on a host."""

    scheduler: str
    job: str  # "" in the cgroup of a scheduler's own service
    cgroup: str = ""
    uid: int | None = None


class Claim(Struct, kw_only=True):
    """All that one process shows about its job."""

    place: Place
    facts: dict[str, Fact] = {}  # by field of `Owner`
    overrides: dict[str, Fact] = {}  # for this process alone
    details: dict[str, str | int] = {}
    job_gpus: tuple[str, ...] = ()  # allocated, as `devices.find` spells them
    step_gpus: tuple[str, ...] = ()  # the same, for one step of the job
    shares_gpus: bool = False
    node: str = ""  # the scheduler's name for this host

    def offer(self, field: str, value: str | None, evidence: str, strength: int = SCHEDULER) -> None:
        """Set a fact, unless the value is empty or the field has one that is at least as strong."""
        if value and (field not in self.facts or strength > self.facts[field].strength):
            self.facts[field] = Fact(value, evidence, strength)

    def offer_job_name(self, name: str | None, evidence: str) -> None:
        """Offer a scheduler's job name as the workflow, unless it is a default such as `bash`."""
        if not is_default_job_name(name):
            self.offer("workflow", name, evidence)

    def note(self, **details: str | int | None) -> None:
        """Keep details that `whois` shows, leaving out empty ones."""
        self.details |= {name: value for name, value in details.items() if value is not None and value != ""}


def is_default_job_name(name: str | None) -> bool:
    """Whether a job's name is empty, or one that a scheduler or portal gives to everybody's jobs."""
    return not name or not name.strip() or bool(_DEFAULT_JOB_NAME.fullmatch(name.strip()))


def whole_number(text: str | None) -> int | None:
    """Parse a number of up to 18 digits, or return None."""
    return int(text) if text and len(text) < 19 and text.isdecimal() else None
