"""A pod's job and workflow: what its controller is called, without the generated suffixes."""

import re

from .kubernetes_api import Metadata

_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"  # Kubernetes leaves out vowels and look-alikes
_SUFFIX = f"-{_RANDOM}{{5}}"
_ROLE = "(?:master|worker|launcher|chief|ps|evaluator)"

# The first that fits names the job. In the rest, the pod is a job by itself.
_POD_OF_JOB = [
    re.compile(pattern)
    for pattern in (
        rf"(.+-\d{{8}})(?:-\d+)?{_SUFFIX}",  # CronJob
        rf"(.+)-[a-z0-9]+-\d+-\d+{_SUFFIX}",  # JobSet
        rf"(.+)-\d{{1,5}}{_SUFFIX}",  # indexed Job
        rf"(.+)-{_ROLE}-\d+",  # Kubeflow, Volcano
        rf"(.+)-(?:launcher|head){_SUFFIX}",  # MPIJob, Ray
    )
]
_RAY_WORKER = re.compile(rf"(.+?)-(?:[a-z0-9]+-group|[a-z0-9]+)-worker{_SUFFIX}")
_POD_SUFFIX = re.compile(rf"(?:-{_RANDOM}{{8,10}}{_SUFFIX}|-\d{{1,4}})$")  # Deployment, StatefulSet
# A longer name is cut to make room for its last five characters, and loses the dash before them.
_LONGEST_GENERATED = 63
_CUT_SUFFIX = re.compile(rf"(?:-{_RANDOM}{{0,10}})?{_RANDOM}{{5}}$")
# generateName, a CronJob's minute or a timestamp, and what RayJob adds.
_RUN_SUFFIX = re.compile(rf"(?:(?:-raycluster)?{_SUFFIX}|-\d{{8,}}(?:-\d{{4,6}})?)+$")

# An operator's job outranks the plain Job that it creates.
_JOB_LABELS = (
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "volcano.sh/job-name",
    "ray.io/cluster",
    "workflows.argoproj.io/workflow",
    "batch.kubernetes.io/job-name",
    "job-name",
)


def names_from_pod(pod: str, ray_cluster: str = "", runs_ray: bool = False) -> tuple[str, str]:
    """Work out the job and the workflow from a pod's name alone."""
    if ray_cluster and pod.startswith(ray_cluster):
        return ray_cluster, _recurring(ray_cluster)
    for pattern in (*_POD_OF_JOB, _RAY_WORKER) if runs_ray else _POD_OF_JOB:
        if found := pattern.fullmatch(pod):
            return found[1], _recurring(found[1])
    cut_short = len(pod) == _LONGEST_GENERATED and not _POD_SUFFIX.search(pod)
    return pod, _recurring((_CUT_SUFFIX if cut_short else _POD_SUFFIX).sub("", pod))


def names_from_api(pod: Metadata) -> tuple[str, str, str]:
    """Work out the job, the workflow and the evidence from a pod's labels and owner."""
    for label in _JOB_LABELS:
        if job := pod.labels.get(label):
            return job, _recurring(job), f"the pod's label {label}"
    owner = next((owner for owner in pod.owner_references if owner.controller), None)
    if not owner:
        return *names_from_pod(pod.name), "the pod's name"
    evidence = f"the pod's owner, {owner.kind} {owner.name}"
    if owner.kind in ("ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"):
        return pod.name, owner.name.removesuffix(f"-{pod.labels.get('pod-template-hash')}"), evidence
    return owner.name, _recurring(owner.name), evidence


def _recurring(job: str) -> str:
    return _RUN_SUFFIX.sub("", job) or job
