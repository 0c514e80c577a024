"""Numbers the GPUs and holders that one answer's series are about."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from ...core.records import Owner
from ..exporters import UNKNOWN_HOST, Device, device_of, owner_of
from ..slurm.accounting import node_name
from .client import Labels


class Holders:
    """A holder is one owner, or nobody, on one GPU. Series that differ only in other labels have the same one."""

    def __init__(self, exporter_pods: Collection[str]) -> None:
        self._exporter_pods = exporter_pods
        self.devices: list[Device] = []  # by GPU
        self.gpus: list[int] = []  # by holder
        self.owners: list[Owner] = []  # by holder
        self.unusable: set[Device] = set()  # with no identity, or of unknown size
        self._gpu_numbers: dict[tuple[str, ...], int] = {}
        self._numbers: dict[tuple[int, Owner], int] = {}
        self._by_labels: dict[tuple, int | None] = {}

    def of_series(self, labels: Labels) -> int | None:
        """Give a series' holder, or None if its time cannot be charged."""
        labels.pop("__name__", None)
        key = (*labels, *labels.values())
        if key not in self._by_labels:
            gpu = self.gpu_of_series(labels)
            self._by_labels[key] = (
                None if gpu is None else self.of(gpu, owner_of(labels, self._exporter_pods))
            )
        return self._by_labels[key]

    def gpu_of_series(self, labels: Labels) -> int | None:
        device = device_of(labels, self._exporter_pods)
        if not device.gpu or not device.share:
            self.unusable.add(device)
            return None
        if device.instance and device.card:  # the two exporters name a slice differently
            key = (node_name(device.host), device.card, device.instance)
        else:
            key = (device.gpu,) if device.gpu.startswith(("GPU-", "MIG-")) else (device.host, device.gpu)
        if key not in self._gpu_numbers:
            self._gpu_numbers[key] = len(self.devices)
            self.devices.append(device._replace(host=device.host or UNKNOWN_HOST))
        return self._gpu_numbers[key]

    def of(self, gpu: int, owner: Owner) -> int:
        if (gpu, owner) not in self._numbers:
            self._numbers[gpu, owner] = len(self.owners)
            self.gpus.append(gpu)
            self.owners.append(owner)
        return self._numbers[gpu, owner]

    def owned(self) -> np.ndarray:
        """Say of each holder whether it is somebody."""
        return np.array([bool(owner.workflow) for owner in self.owners])

    def gpus_by_host(self) -> dict[str, list[int]]:
        hosts = defaultdict(list)
        for gpu, device in enumerate(self.devices):
            hosts[device.host].append(gpu)
        return hosts

    def gpu_counts(self) -> dict[str, int]:
        """Count each host's GPUs as Slurm does. An index shows GPUs that the exporter leaves out."""
        return {host: self._count(gpus) for host, gpus in self.gpus_by_host().items()}

    def _count(self, gpus: list[int]) -> int:
        devices = [self.devices[gpu] for gpu in gpus]
        sliced = {device.card for device in devices if device.instance}
        units = sum(bool(device.instance) or device.card not in sliced for device in devices)
        return max([units, *(int(d.card) + 1 for d in devices if d.card.isdecimal() and len(d.card) < 4)])
