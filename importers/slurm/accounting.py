"""Answers who a Slurm job was, and which job had all of a node's GPUs, from a dump that may be replaced."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import tzinfo
from functools import lru_cache
from pathlib import Path

from ...collectors.owners.claims import is_default_job_name
from ...collectors.owners.jobs import UNNAMED
from ...core.errors import BadInput
from ...core.hostlist import expand
from ...core.intervals import Interval, merged, outside
from ...core.records import Owner
from ...core.times import HOUR, MINUTE
from ...core.wire.batch import clean_owner
from .sacct import COMMAND, Dump, Run

_SLACK_S = 15 * MINUTE  # a job's label outlasts it by its epilog and a scrape
_SLACK_WITHOUT_ZONE_S = 15 * HOUR

NodeHold = tuple[int, int, Owner]  # from, to, and by whom


class Accounting:
    """A `sacct` dump. `zone` is that of its times, if they are not Unix times."""

    def __init__(self, path: Path, zone: tzinfo | None = None) -> None:
        self.path, self._zone = path, zone
        self._version: tuple[int, int] | None = None
        self.reload()

    def reload(self) -> bool:
        """Read the file if it has changed, and return whether it had. A faulty one leaves the last in use."""
        stat = self.path.stat()
        version = (stat.st_mtime_ns, stat.st_size)
        if version == self._version or (self._version and not self.path.is_file()):
            return False
        self._version = version
        self.dump = Dump(self.path, self._zone)
        self._dumped_at = int(stat.st_mtime)
        self._by_id: dict[str, list[Run]] = defaultdict(list)
        for run in self.dump.runs:
            for name in filter(None, (run.job, run.alias)):
                self._by_id[name].append(run)
        return True

    def owner(self, job: Owner, host: str, start: int, end: int) -> Owner | None:
        """Name a job that was seen on a host in a period, or return None if the dump does not single it out."""
        slack = _SLACK_WITHOUT_ZONE_S if self.dump.lacks_zone else _SLACK_S
        runs = [
            run
            for run in self._by_id.get(job.job, ())
            if (run.start or 0) - slack < end and (run.end is None or start < run.end + slack)
        ]
        # Numbers repeat between clusters, and Prometheus may know a cluster or a host by another name.
        on_host = [run for run in runs if node_name(host) in _nodes(run.nodes)]
        in_cluster = [run for run in runs if not (job.cluster and run.cluster) or job.cluster == run.cluster]
        owners = {_owner(run, job.cluster, job.user) for run in on_host or in_cluster}
        return owners.pop() if len(owners) == 1 else None

    def why_not_by_node(self) -> BadInput | None:
        """Say what keeps the dump from being joined by node and time, if anything does."""
        columns = set(self.dump.columns)
        needed = {
            "Start": {"start"},
            "End": {"end", "elapsed", "elapsedraw"},
            "NodeList": {"nodelist"},
            "AllocTRES": {"alloctres", "allocgres", "reqtres"},
        }
        if missing := [name for name, any_of in needed.items() if not any_of & columns]:
            return BadInput(f"{self.path} lacks {', '.join(missing)}", f"dump it with `{COMMAND}`")
        if self.dump.lacks_zone:
            remedy = "give --timezone, or dump it with SLURM_TIME_FORMAT=%s"
            return BadInput(f"the times in {self.path} have no zone", remedy)
        return None

    def whole_nodes(self, gpus: Mapping[str, int], start: int, end: int) -> dict[str, list[NodeHold]]:
        """Give each host's stretches in which one job had all of its GPUs. `gpus` says how many each has."""
        if self.why_not_by_node():
            return {}
        hosts: dict[str, list[str]] = defaultdict(list)
        for host in gpus:
            hosts[node_name(host)].append(host)
        sizes = {node: gpus[names[0]] for node, names in hosts.items() if len(names) == 1}
        runs: dict[str, list[tuple[Interval, Run]]] = defaultdict(list)
        for run in self.dump.runs:
            # Nothing says that a running job went on after the dump.
            if (
                run.gpus
                and run.start is not None
                and run.start < end
                and (run.end or self._dumped_at) > start
            ):
                held = max(start, run.start), min(end, run.end or self._dumped_at)
                for node in _nodes(run.nodes) & sizes.keys():
                    runs[node].append((held, run))
        return {hosts[node][0]: _alone(on_node, sizes, sizes[node]) for node, on_node in runs.items()}


def node_name(host: str) -> str:
    """Give a host's name as Slurm knows it, without its domain."""
    return host if host.replace(".", "").isdecimal() else host.partition(".")[0].lower()


@lru_cache(maxsize=4096)
def _nodes(hostlist: str) -> frozenset[str]:
    return frozenset(map(node_name, expand(hostlist)))


def _alone(runs: list[tuple[Interval, Run]], sizes: Mapping[str, int], size: int) -> list[NodeHold]:
    """List the stretches in which one job had all of a node. Time that the dump gives to two jobs goes to neither."""
    ordered = sorted(dict.fromkeys(runs), key=lambda entry: entry[0])
    contested, latest_end = [], 0
    for (start, end), _ in ordered:
        if start < latest_end:
            contested.append((start, min(end, latest_end)))
        latest_end = max(latest_end, end)
    contested = merged(contested)
    return [
        (*part, _owner(run))
        for held, run in ordered
        if run.gpus >= sum(sizes.get(node, size) for node in _nodes(run.nodes))
        for part in outside(*held, contested)
    ]


def _owner(run: Run, cluster: str = "", user: str = "") -> Owner:
    """Make a run's owner. As in the daemon, a name that everybody's jobs have is told apart by the user."""
    user = run.user or user
    unnamed = f"{user}/{run.name or UNNAMED.value}" if user else run.job
    return clean_owner(
        Owner(
            cluster=cluster or run.cluster,
            scheduler="slurm",
            job=run.job,
            alias=run.alias,
            workflow=unnamed if is_default_job_name(run.name) else run.name,
            user=user,
            team=run.account,
        )
    )
