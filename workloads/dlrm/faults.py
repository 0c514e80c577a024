"""Six ways to put centred logarithms of the dense features on the device: a good one, and five anti-patterns.

All give the same values, so a fault changes a job's speed and never its loss.
"""

import math
from collections.abc import Callable

import torch

Prepare = Callable[[torch.Tensor, torch.device], torch.Tensor]


def prepare(counts: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy the batch in one piece and transform it on the device, which is the good way."""
    return _centred(counts.to(device, non_blocking=True).log1p())


def _centred(logs: torch.Tensor) -> torch.Tensor:
    return logs - logs.mean(0)


def copy_sample_by_sample(counts: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy each sample to the device on its own."""
    on_device = torch.empty_like(counts, device=device)
    for sample in range(len(counts)):
        on_device[sample].copy_(counts[sample])
    return _centred(on_device.log1p())


def transform_in_python(counts: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Take the logarithms in a Python loop while the device waits."""
    logs = torch.tensor([[math.log1p(count) for count in sample] for sample in counts.tolist()])
    return _centred(logs.to(device, non_blocking=True))


def sum_in_one_block(counts: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Take the mean by a running sum down the rows, which gives each of the 13 columns a single thread."""
    logs = counts.to(device, non_blocking=True).log1p()
    tall = logs.double().repeat(math.ceil(2**17 / len(logs)), 1)
    return logs - (tall.cumsum(0)[-1] / len(tall)).float()


def replicate_with_strides(counts: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Make a large transposing copy, whose neighbouring threads read addresses a whole batch apart."""
    logs = counts.to(device, non_blocking=True).log1p()
    copies = logs.repeat(math.ceil(2 ** (20 if logs.is_cpu else 25) / logs.numel()), 1, 1)
    return _centred(copies.permute(1, 2, 0).contiguous()[..., 0])


def launch_sample_by_sample(counts: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Launch a kernel for each sample."""
    logs = counts.to(device, non_blocking=True, copy=True)
    for sample in range(len(logs)):
        logs[sample].log1p_()
    return _centred(logs)


# By the name of the finding that a trace of each should get.
FAULTS: dict[str, Prepare] = {
    "tiny_memcpys": copy_sample_by_sample,
    "cpu_bound": transform_in_python,
    "few_blocks": sum_in_one_block,
    "dominant_kernel": replicate_with_strides,
    "too_little_work": launch_sample_by_sample,
}
