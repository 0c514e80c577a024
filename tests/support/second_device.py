"""A stand-in for a GPU's memory: real values, but torch's rules against mixing devices.

Under `SecondDevice()`, tensors sent to `DEVICE` keep their data. Mixing one with a host tensor raises, as
`.numpy()` does. It has no streams, and applies to the current thread only.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")


class _Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, _types, args=(), kwargs=None):
        return _run(operator, args, kwargs or {})


class SecondDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        return _run(operator, args, kwargs or {})


def _run(operator, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    remote = any(isinstance(tensor, _Remote) for tensor in tensors)
    may_mix = operator in (torch.ops.aten.copy_.default, torch.ops.aten.index.Tensor)
    if remote and not may_mix and any(tensor.is_cpu and tensor.dim() for tensor in tensors):
        raise RuntimeError(f"{operator} got tensors on two devices")
    if kwargs.get("device") is not None:
        remote, kwargs = kwargs["device"] == DEVICE, kwargs | {"device": torch.device("cpu")}
    args, kwargs = tree_map_only(_Remote, lambda tensor: tensor.held, (args, kwargs))
    result = operator(*args, **kwargs)
    return tree_map_only(torch.Tensor, _Remote, result) if remote else result
