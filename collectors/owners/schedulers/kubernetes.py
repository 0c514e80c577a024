"""Kubernetes: the pod from its cgroup, names from the node, and more from the API server if there is one."""

import re

from ...procfs import list_folder
from ..claims import AUTHORITY, PLACEHOLDER, SCHEDULER, Claim, Place
from ..host import HostReader, Process
from .pod_names import names_from_api, names_from_pod

_UID = r"[0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12}"
_PATH = re.compile(rf"((?:/\.\.|.*?kubepods).*?pod({_UID})(?:\.slice)?)(?:/|$|(:))")
_CONTAINER = re.compile(r"[0-9a-f]{64}")


def locate(path: str) -> Place | None:
    """Return the pod that a cgroup path belongs to, if any."""
    if not (found := _PATH.match(path)):
        return None
    # With mixed cgroup drivers, each container has a folder and the pod has none.
    return Place("kubernetes", found[2].replace("_", "-"), "" if found[3] else found[1])


def describe(claim: Claim, process: Process | None, reader: HostReader) -> None:
    """Add the pod's job, workflow, namespace and image to the claim."""
    uid, environ = claim.place.job, process.environ if process else {}
    paths = [path for path in process.cgroups if locate(path)] if process else []
    claim.facts.pop("job", None)
    claim.offer("job", uid, "the pod's UID", PLACEHOLDER)
    claim.note(pod_uid=uid, sub_job=environ.get("RAY_JOB_ID"))
    claim.note(container_id=next((ids[-1] for path in paths if (ids := _CONTAINER.findall(path))), None))
    folders = reader.read_bounded(("pod log", uid), lambda: _log_folders(reader, uid), keep=20)
    for folder in folders or ():
        namespace, name, _ = folder.split("_")
        names = names_from_pod(name, environ.get("RAY_CLUSTER_NAME", ""), "RAY_JOB_ID" in environ)
        _add_names(claim, namespace, name, names, f"/var/log/pods/{folder}", SCHEDULER)
    pods = reader.host.pods
    if pods and (pod := reader.read_bounded(("pod", uid), lambda: pods.get(uid), keep=20)):
        job, workflow, evidence = names_from_api(pod.metadata)
        _add_names(claim, pod.metadata.namespace, pod.metadata.name, (job, workflow), evidence, AUTHORITY)
        claim.offer("package", pod.gpu_image, "the pod's image, from the API server", AUTHORITY)


def _log_folders(reader: HostReader, uid: str) -> list[str]:
    folders = list_folder(reader.host.path("/var/log/pods"))
    return [folder for folder in folders if folder.split("_")[2:] == [uid]]


def _add_names(
    claim: Claim, namespace: str, pod: str, names: tuple[str, str], why: str, strength: int
) -> None:
    claim.offer("job", f"{namespace}/{names[0]}", why, strength)
    claim.offer("workflow", f"{namespace}/{names[1]}", why, strength)
    claim.offer("team", namespace, "the pod's namespace")
    claim.note(namespace=namespace, pod=pod)
