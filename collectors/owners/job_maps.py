"""Folders in which a prolog writes each GPU's jobs: dcgm-exporter's and jobstats'."""

import glob
import os
import re

from msgspec import Struct

from ..procfs import list_folder, read_text
from .claims import Place, whole_number
from .host import Host
from .schedulers.table import locate

JOBSTATS = "/run/gpustat"
_FILE = re.compile(r"\d+(\.\d+)?|(GPU|MIG)-[\w-]+")
_JOB = re.compile(r"\w[\w.+\[\]-]{0,127}")
_SLURM_ROOTS = (
    "*.slice/*slurmstepd.scope",
    "freezer/slurm*",
    "devices/slurm*",
    "cpuset/slurm*",
    "memory/slurm*",
)


class Mapped(Struct, frozen=True):
    """A job as a job map names it."""

    job: str
    uid: int | None


class JobMaps:
    """Reads the host's job maps."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._folders = [str(host.path(JOBSTATS))]
        if named := host.settings.job_map_dir:
            self._folders += {str(named), str(host.path(str(named)))}

    def allocations(self) -> dict[Mapped, set[str]]:
        """Read the names of each job's GPUs."""
        jobs: dict[Mapped, set[str]] = {}
        for folder in self._folders:
            for name in filter(_FILE.fullmatch, list_folder(folder)):
                for job in self._read(f"{folder}/{name}"):
                    # Only jobstats writes a uid, and its numbers are Slurm's, not NVML's.
                    by_slurm = job.uid is not None and name.isdecimal()
                    jobs.setdefault(job, set()).add(f"slurm:{name}" if by_slurm else name)
        return {
            job: {n for n in names if n.startswith(("GPU-", "MIG-"))} or names for job, names in jobs.items()
        }

    def _read(self, path: str) -> list[Mapped]:
        try:
            if not os.path.isfile(path) or os.path.getmtime(path) < self._host.boot_time:
                return []
        except OSError:
            return []
        lines = (line.split() for line in read_text(path, limit=16384).lstrip("\ufeff").splitlines())
        return [Mapped(w[0], whole_number("".join(w[1:2]))) for w in lines if w and _JOB.fullmatch(w[0])]

    def slurm_cgroups(self) -> dict[str, Place] | None:
        """Find the jobs that have a cgroup, by number or SLUID, or return None on a node where Slurm makes none."""
        base = str(self._host.path("/sys/fs/cgroup"))
        roots = [root for pattern in _SLURM_ROOTS for root in glob.glob(pattern, root_dir=base)]
        paths = (
            f"/{root if root.endswith('.scope') else root.partition('/')[2]}/{job}"
            for root in roots
            for job in glob.glob("*" if root.endswith(".scope") else "uid_*/job_*", root_dir=f"{base}/{root}")
        )
        return {place.job: place for path in paths if (place := locate((path,)))} if roots else None
