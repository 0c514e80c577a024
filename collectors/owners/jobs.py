"""One job on this host, named by the strongest facts that its processes show."""

from collections.abc import Callable

from msgspec import Struct

from ...core.records import Owner
from .claims import ON_GPU, PLACEHOLDER, TRACKER, Claim, Fact, Place
from .devices import MAX_LISTED

UNNAMED = Fact("(unnamed)", "no process of the job shows a name", PLACEHOLDER)
# These pass to the next process when the one that gave them ends.
_FOLLOWING = ("workflow", "package")

MAX_OWNERS = 64  # remembered; each set of overrides makes one

ProcessKey = tuple[int, int]  # a pid and its start time


class _Held(Struct, gc=False):
    fact: Fact
    weight: tuple[int, bool]  # its strength, then whether every read behind it had returned
    source: ProcessKey


class Job:
    """Merges the claims of a job's processes into one owner."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.processes: dict[ProcessKey, None] = {}  # an ordered set of its processes, oldest first
        self.shares_gpus = False
        self.node = ""
        self._uid = place.uid
        self.idle_overrides: dict[str, Fact] = {}
        self._idle_source: ProcessKey | None = None
        self.whole_gpus: frozenset[str] = frozenset()  # as against those of its steps
        self._step_gpus: frozenset[str] = frozenset()
        self._held: dict[str, _Held] = {}
        self._charged_as: Fact | None = None
        self._owners: dict[tuple[Fact, ...], Owner] = {}

    @property
    def gpus(self) -> frozenset[str]:
        """The GPUs that its processes' variables say it was allocated."""
        return self.whole_gpus or self._step_gpus

    @property
    def named(self) -> bool:
        """Whether its workflow has a name that reading more processes is unlikely to improve."""
        return "workflow" in self._held and self._held["workflow"].weight[0] >= ON_GPU

    def add_claim(
        self,
        claim: Claim,
        source: ProcessKey,
        on_gpu: bool,
        complete: bool,
        alive: Callable[[ProcessKey], bool],
    ) -> None:
        """Take in one process's claim, keeping the stronger fact for each field."""
        for field, fact in claim.facts.items():
            follows = field in _FOLLOWING
            weight = (max(fact.strength, ON_GPU) if on_gpu and follows else fact.strength, complete)
            held = self._held.get(field)
            if held and weight == held.weight and fact != held.fact and follows:
                replaces = held.source == source or not alive(held.source)
            elif held and weight == held.weight and field == "team":
                # The oldest process has the scheduler's own word; its children may have edited theirs.
                replaces = source[::-1] < held.source[::-1]
            else:
                replaces = not held or weight > held.weight
            if replaces:
                self._held[field] = _Held(fact, weight, source)
                self._owners.clear()
        if on_gpu and (self._idle_source in (None, source) or not alive(self._idle_source)):
            self.idle_overrides, self._idle_source = claim.overrides, source
        elif not self._idle_source:
            self.idle_overrides = self.idle_overrides or claim.overrides
        self.whole_gpus = self.whole_gpus or frozenset(claim.job_gpus)
        if len(self._step_gpus) < MAX_LISTED:
            self._step_gpus = self._step_gpus.union(claim.step_gpus)
        self.shares_gpus |= claim.shares_gpus
        self.node = self.node or claim.node

    def value_of(self, field: str) -> str:
        """Return the value that the job's processes give a field, or ""."""
        return self._held[field].fact.value if field in self._held else ""

    def overrule(self, field: str, fact: Fact) -> None:
        """Replace a fact that the job's processes gave with one that was learnt elsewhere."""
        self._held[field] = _Held(fact, (fact.strength, True), self._held[field].source)
        self._owners.clear()

    def facts(self, overrides: dict[str, Fact]) -> dict[str, Fact]:
        """Return the job's facts by field of `Owner`, with one process's overrides on top."""
        facts = {field: held.fact for field, held in self._held.items() if held.fact.value}
        if (
            self._charged_as
            and self._charged_as.value != facts["job"].value
            and self.place.scheduler == "slurm"
        ):
            facts.setdefault("alias", facts["job"])  # a number learnt late must not split the job
            facts["job"] = self._charged_as
        workflow = facts.setdefault("workflow", UNNAMED)
        if workflow.strength < TRACKER and "user" in facts:
            facts["workflow"] = Fact(
                f"{facts['user'].value}/{workflow.value}", f"its user and {workflow.evidence}"
            )
        # Nobody may bill another team than the scheduler's account or namespace.
        if "team" in facts or self.place.scheduler == "kubernetes":
            overrides = {field: fact for field, fact in overrides.items() if field != "team"}
        return facts | overrides

    def charge(self, overrides: dict[str, Fact]) -> Owner:
        """Return the owner to charge, which fixes the job's id from then on."""
        key = tuple(overrides.values())
        if key not in self._owners:
            if len(self._owners) >= MAX_OWNERS:
                self._owners.clear()
            self._owners[key] = owner_from(self.facts(overrides))
            if not self._charged_as and self._held["job"].weight[1]:
                self._charged_as = self._held["job"].fact
        return self._owners[key]

    def admits(self, uid: int | None) -> bool:
        """Whether this user's processes may join. A job with no user takes the first that asks."""
        self._uid = uid if self._uid is None else self._uid
        return uid == self._uid

    def answers_to(self, job: str) -> bool:
        """Whether this is the job's id or alias."""
        return job in (self.place.job, self.value_of("job"), self.value_of("alias"))


def owner_from(facts: dict[str, Fact]) -> Owner:
    """Make an `Owner` of the facts' values."""
    return Owner(**{field: fact.value for field, fact in facts.items()})
