"""Names imported time that is stored already, from a dump that came later."""

from collections.abc import Iterable, Mapping
from functools import partial

from ...core.process.client import Client
from ...core.wire.naming import MOST_JOBS, Named, Naming, Namings, UnnamedJob, WholeHost
from ..stored import patiently
from .accounting import Accounting, NodeHold


def name_stored_jobs(client: Client, accounting: Accounting) -> int:
    """Have the server file the time of jobs that it knows only by number under their names. Return how many."""
    found: list[tuple[int, Naming]] = []
    after = -1
    while jobs := patiently(partial(client.get, "/imports/unnamed", list[UnnamedJob], {"after": after})):
        after = jobs[-1].labels
        for job in jobs:
            owner = accounting.owner(job.owner, job.host, job.first_seen, job.last_seen)
            if owner and owner != job.owner:
                found.append((job.first_seen, Naming(job.labels, owner)))
    # Jobs that ran at the same time have their rows side by side.
    namings = [naming for _, naming in sorted(found, key=lambda entry: entry[0])]
    _send(client, (Namings(jobs=namings[at : at + MOST_JOBS]) for at in range(0, len(namings), MOST_JOBS)))
    return len({naming.owner for naming in namings})


def name_stored_hosts(client: Client, held: Mapping[str, list[NodeHold]]) -> int:
    """Have the server give hosts' time with no owner to the jobs that had all of their GPUs. Return how many."""
    hosts = [WholeHost(host, *stretch) for host, stretches in held.items() for stretch in stretches]
    hosts.sort(key=lambda stretch: stretch.start)
    return _send(
        client, (Namings(hosts=hosts[at : at + MOST_JOBS]) for at in range(0, len(hosts), MOST_JOBS))
    )


def _send(client: Client, requests: Iterable[Namings]) -> int:
    return sum(patiently(partial(client.post, "/imports/names", Named, each)).jobs for each in requests)
