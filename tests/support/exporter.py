"""The simulated fleet as dcgm-exporter and `sacct` would show it."""

from collections import defaultdict

from warpwatch.core import dcgm
from warpwatch.core.figures.metrics import BY_NAME
from warpwatch.workloads.fleet.hardware import BLOCKS, HALVES, gpu_index

# An exporter cannot show that a pod has half of a GPU while nobody has the rest.
SHOWABLE_BLOCKS = tuple(block for block in BLOCKS if block.parts != HALVES)
STOCK = (203, 1001, 1004, 1005, 1009, 1010, 252, 155, 150, 100)  # fields that are on by default
_PROFILES = {"0": "4g.40gb", "1": "2g.20gb", "2": "1g.10gb"}


def exporter_series(batches, fields=STOCK, interval_s=30, renamed_at=float("inf")):
    """Yield (name, labels, samples). From `renamed_at` on, fields and the host's label have their new names."""
    chosen = [(field, BY_NAME[field.metric]) for field in dcgm.FIELDS if field.id in fields]
    for batch in batches:
        series = defaultdict(dict)
        for row in batch.rows:
            first = row.minute + -row.minute % interval_s + 7
            for field, metric in chosen if first < row.end else ():
                total = row.sums[metric.id] if metric.id < len(row.sums) else None
                on_mig = "-mig" in batch.charges[row.charge].gpu
                has_counters = row.sums[BY_NAME["sm_active"].id] is not None
                if (
                    total is not None
                    and (field.id != 203 or not on_mig)
                    and (field.id != 1001 or has_counters)
                ):
                    value = total / metric.scale / row.gpu_us * field.divisor
                    samples = series[field, row.charge, row.minute >= renamed_at]
                    samples.update(dict.fromkeys(range(first, row.end, interval_s), value))
        for (field, charge, new), samples in series.items():
            yield field.names[-new], _labels(batch.host, batch.charges[charge], new), samples


def _labels(host, charge, new):
    card, _, part = charge.gpu.partition("-mig")
    labels = {
        "job": "gpus",
        "instance": f"{host}:9400",
        "hostname" if new else "Hostname": host,
        "gpu": str(gpu_index(card)),
        "UUID": card,
        "modelName": charge.model,
    }
    if part:
        labels |= {"GPU_I_ID": str(int(part) + 1), "GPU_I_PROFILE": _PROFILES[part]}
    owner = charge.owner
    if owner.cluster == "serve":
        labels |= {"pod": f"nvidia-dcgm-exporter-{host}", "namespace": "gpu-operator"}
        if owner.job:
            labels |= {
                "exported_pod": f"{owner.workflow}-{owner.job:0>8}-x7k2p",
                "exported_namespace": owner.team,
            }
    elif owner.job:
        labels["hpc_job"] = owner.job
    return labels


def sacct_dump(batches):
    """What `sacct -P` says of the batches' Slurm jobs."""
    times, gpus = defaultdict(list), defaultdict(set)
    for batch in batches:
        for row in batch.rows:
            charge = batch.charges[row.charge]
            if charge.owner.scheduler == "slurm":
                seen = times[charge.owner]
                seen[:] = min([*seen[:1], row.minute]), max([*seen[1:], row.end])
                gpus[charge.owner].add((batch.host, charge.gpu))
    lines = ["JobIDRaw|User|Account|Start|End|AllocTRES|NodeList|JobName"]
    for owner, (start, end) in times.items():
        nodes = ",".join(sorted({host for host, _ in gpus[owner]}))
        resources = f"cpu=8,gres/gpu={len(gpus[owner])},mem=64G"
        lines.append(
            f"{owner.job}|{owner.user}|{owner.team}|{start}|{end}|{resources}|{nodes}|{owner.workflow}"
        )
    return "\n".join(lines) + "\n"
