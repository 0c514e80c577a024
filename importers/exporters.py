"""What the two known exporters call their metrics, and what their labels say about a GPU and its holder."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..collectors.owners.schedulers.pod_names import names_from_pod
from ..core import dcgm
from ..core.figures.gpu_models import gpu_model, names_model
from ..core.records import NOBODY, Owner
from ..core.text import clean_name
from ..core.wire.batch import clean_owner

UNKNOWN_HOST = "(unknown)"
JOBSTATS = "nvidia_gpu_"
# Before it had the labels `jobid` and `userid`, that exporter gave them as these metrics' values.
JOB_AS_VALUE, USER_AS_VALUE = f"{JOBSTATS}jobId", f"{JOBSTATS}jobUid"


class Counter(NamedTuple):
    """An exporter's metric. Its value divided by `divisor` is our `metric`."""

    metric: str
    divisor: float = 1


# Of two counters for one metric, the first is the better.
COUNTERS = {name: Counter(field.metric, field.divisor) for name, field in dcgm.BY_NAME.items()} | {
    JOBSTATS + name: counter
    for name, counter in {
        "duty_cycle": Counter("gpu_util", 100),
        # The exporter divides these by 100, whatever their names say.
        "graphics_util_percent": Counter("gpu_util"),
        "sm_util_percent": Counter("sm_active"),
        "sm_occupancy_percent": Counter("sm_occupancy"),
        "any_tensor_util_percent": Counter("tensor_active"),
        "dram_bw_util_percent": Counter("dram_active"),
        "fp64_util_percent": Counter("fp64_active"),
        "fp32_util_percent": Counter("fp32_active"),
        "fp16_util_percent": Counter("fp16_active"),
        "pcie_tx_per_sec": Counter("pcie_tx_mib_s", 2**20),
        "pcie_rx_per_sec": Counter("pcie_rx_mib_s", 2**20),
        "nvlink_total_tx_per_sec": Counter("nvlink_tx_mib_s", 2**20),
        "nvlink_total_rx_per_sec": Counter("nvlink_rx_mib_s", 2**20),
        "memory_used_bytes": Counter("memory_used_mib", 2**20),
        "power_usage_milliwatts": Counter("power_w", 1000),
        "temperature_celsius": Counter("temperature_c"),
    }.items()
}

# Some versions give these as 0 for every MIG slice (dcgm-exporter issue 216).
WHOLE_CARDS_ONLY = dcgm.UTILISATION.names

_EXPORTER = re.compile(r"dcgm-exporter|nvidia-dcgm|gpu-(?:prometheus-)?exporter")
_MIG_SLICES = re.compile(r"\b(?:\dc\.)?(\d)g\.\d+gb")
_MIG_IN_MODEL = re.compile(r" MIG .*")
_PORT = re.compile(r":\d+$")
_HOST_LABELS = ("Hostname", "hostname", "kubernetes_node", "node", "nodename", "host", "instance")


class Device(NamedTuple):
    """A whole GPU or a MIG slice."""

    host: str
    gpu: str  # as the store names it; "" if the labels do not say
    card: str  # its card's index on the host
    model: str
    share: float | None  # of its card; None for a slice of unknown size
    instance: str  # a slice's id on its card


def max_warps_of(model_name: str) -> int:
    return model.max_warps if (model := gpu_model(model_name)) else 64


def is_exporter_pod(labels: Mapping[str, str], known: Collection[str] = ()) -> bool:
    """Say whether the label `pod` is the exporter's own, as Prometheus adds it to all that it scrapes from a pod."""
    pod = labels.get("pod", "")
    return (
        pod in known
        or "exported_pod" in labels
        or labels.get("container") == "exporter"  # in NVIDIA's Helm chart
        or _EXPORTER.search(f"{pod} {labels.get('container', '')}") is not None
    )


def device_of(labels: Mapping[str, str], exporter_pods: Collection[str] = ()) -> Device:
    """Work out which GPU a series is about."""
    # Unless it is told its node's name, an exporter in a pod gives the pod's.
    names = [name for label in _HOST_LABELS if (name := labels.get(label))]
    host = next((name for name in names if name not in exporter_pods and not _EXPORTER.search(name)), "")
    host = _PORT.sub("", host or "".join(names[:1])).strip("[]")
    index = _first(labels, "gpu", "ordinal", "minor_number")
    gpu, instance = _first(labels, "UUID", "uuid") or index, labels.get("GPU_I_ID", "")
    model, share = _first(labels, "modelName", "name"), 1.0
    if instance := instance or (gpu if gpu.startswith("MIG-") else ""):
        size = _MIG_SLICES.search(labels.get("GPU_I_PROFILE") or model)
        model = _MIG_IN_MODEL.sub("", model)
        of_card = 4 if names_model("A30", model) or names_model("RTX", model) else 7
        share = min(1.0, int(size[1]) / of_card) or None if size else None
        gpu = f"{gpu}/{instance}" if gpu and not gpu.startswith("MIG-") else gpu
    return Device(clean_name(host), clean_name(gpu), index, clean_name(model), share, instance)


def owner_of(labels: Mapping[str, str], exporter_pods: Collection[str] = ()) -> Owner:
    """Work out who holds a series' GPU. The label `job` is the scrape job, and never counts."""
    cluster = labels.get("cluster", "")
    if (job := _first(labels, "hpc_job", "jobid").strip()) not in ("", "0"):
        return slurm_job(job, cluster, labels.get("userid", ""))
    own = "" if is_exporter_pod(labels, exporter_pods) else labels.get("pod", "")
    if not (pod := _first(labels, "exported_pod", "pod_name") or own):
        return clean_owner(Owner(cluster=cluster)) if cluster else NOBODY
    namespace = _first(labels, "exported_namespace", "pod_namespace", "namespace")
    job, workflow = (f"{namespace}/{name}" if namespace else name for name in names_from_pod(pod))
    return clean_owner(
        Owner(cluster=cluster, scheduler="kubernetes", job=job, workflow=workflow, team=namespace)
    )


def slurm_job(job: str, cluster: str = "", user: str = "") -> Owner:
    """Make the owner of a job of which only the number is known. That stands for its workflow too."""
    return clean_owner(Owner(cluster=cluster, scheduler="slurm", job=job, workflow=job, user=user))


def _first(labels: Mapping[str, str], *names: str) -> str:
    return next((value for name in names if (value := labels.get(name))), "")
