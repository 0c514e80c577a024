"""The GPU time that a store holds, as it tells a load, and which of it falls on a given GPU."""

from collections import defaultdict

from msgspec import Struct

from ..gpu_names import Directory, GpuName, Layout, names_in, parse_name
from ..intervals import Interval, merged

CLAIMED_FLUSHES = 2  # that a running daemon's span reaches past its last sample


class Claim(Struct, array_like=True):
    """Stored time, in Unix milliseconds, of one GPU that a load named or of all the GPUs of a daemon."""

    host: str  # The host that it is stored under
    # A load's name for one GPU, or a daemon's GPUs by name, each with its index, MIG card and GPU instance id
    gpu: str | Layout
    times: list[Interval]  # The start and end of each stored stretch


class ClaimIndex:
    """Finds the claims on a GPU, whatever they call it and its host."""

    def __init__(self, claims: list[Claim]) -> None:
        self._directory = Directory()
        self._of_host: dict[str, list[tuple[GpuName, list[Interval]]]] = defaultdict(list)
        for claim in claims:
            if isinstance(claim.gpu, str):
                names = [parse_name(claim.host, claim.gpu)]
            else:
                names = names_in(claim.host, claim.gpu).values()
                self._directory.learn(names)
            self._of_host[claim.host] += [(name, claim.times) for name in names]
        self._hosts: dict[str, set[str]] = defaultdict(set)
        for host, entries in self._of_host.items():
            for uuid in (uuid for name, _ in entries for uuid in self._directory.uuids(name)):
                self._hosts[uuid].add(host)

    def on(self, host: str, gpu: str) -> list[Interval]:
        """List the time that is, or may be, stored for a host's GPU, merged."""
        wanted = parse_name(host, gpu)
        hosts = {host}.union(*(self._hosts.get(uuid, ()) for uuid in self._directory.uuids(wanted)))
        return merged(
            interval
            for each in hosts
            for name, times in self._of_host.get(each, ())
            if self._directory.overlap(wanted, name) is not False
            for interval in times
        )
