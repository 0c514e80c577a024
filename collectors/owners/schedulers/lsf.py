"""IBM Spectrum LSF."""

import re

from ..claims import TRUSTED_PREFIX, Claim, Place, whole_number
from ..devices import listed, uuids_in
from ..host import HostReader, Process

_PATH = re.compile(rf"({TRUSTED_PREFIX}/lsf/[^/]+/job\.(\d+(?:\[\d+\])?)\.[\d.]+)(?:/|$)")
_ARRAY_SUFFIX = re.compile(r"\[[\d,:-]+\](%\d+)?$")
SERVICES = ("lsfd", "lsfd-sbatchd", "lsfd-res")


def locate(path: str) -> Place | None:
    """Return the LSF job that a cgroup path belongs to, if any."""
    return Place("lsf", found[2], found[1]) if (found := _PATH.match(path)) else None


def adopt(process: Process, reader: HostReader, in_service: bool) -> str:
    """Return the job of a process that LSF started outside any job's cgroup, or ""."""
    job = _job_in(process.environ)
    return job if job and (in_service or reader.descends_from(process, "sbatchd")) else ""


def describe(claim: Claim, process: Process, reader: HostReader) -> None:
    """Add the job's cluster, name, project and GPUs to the claim."""
    environ, place = process.environ, claim.place
    if place.cgroup:
        claim.offer("cluster", place.cgroup.split("/")[-2], f"cgroup {place.cgroup}")
    number, bracket, _ = place.job.partition("[")
    claim.note(parent=bracket and number)
    if _job_in(environ) != place.job:
        return
    # With no name given, LSF uses the command line, whose arguments must not be stored.
    name = _ARRAY_SUFFIX.sub("", environ.get("LSB_JOBNAME", ""))
    if len(name.split()) == 1:
        claim.offer_job_name(name, "LSB_JOBNAME")
    if environ.get("LSB_PROJECT_NAME") != "default":
        claim.offer("team", environ.get("LSB_PROJECT_NAME"), "LSB_PROJECT_NAME")
    by_minor = tuple(f"nvidia{minor}" for minor in listed(environ.get("CUDA_VISIBLE_DEVICES_ORIG")))
    claim.job_gpus = uuids_in(environ.get("CUDA_VISIBLE_DEVICES")) or by_minor


def _job_in(environ: dict[str, str]) -> str:
    number, index = whole_number(environ.get("LSB_JOBID")), whole_number(environ.get("LSB_JOBINDEX"))
    return "" if not number else f"{number}[{index}]" if index else str(number)
