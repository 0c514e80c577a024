"""Classify and shorten kernels' names."""

import re

from ...core.text import printable

LONGEST_SHORT_NAME = 72

_COMMUNICATION = ("nccl", "rccl", "cross_device_reduce", "deep_ep", "multimem_all_reduce")
_TUNED = re.compile(
    r"(?<!fb)gem[mv]|matmul|(?<![a-z])(?:add|b|badd)?b?mm(?![a-z])|[hxw]mma|cutlass(?!::\w+_t\b)|cublas|nvjet"
    r"|marlin|machete|cudnn|conv(?!er)|[wd]grad|fprop|winograd|fft|cusolver|cusparse|magma|triton_tem"
    r"|fused_moe|attention|attn|flash|fmha|sdpa|cijk_|miopen|rocblas|hipblas|aiter|(?<![a-z])ck(?:::|_tile)"
    r"|^(?:void )?(?:maxwell|pascal|volta|turing|ampere|hopper|sm\d+)_",
    re.IGNORECASE,
)
_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\{[^{}]*\}")
# PyTorch runs hundreds of operations through a few templates, whose arguments say which.
_TEMPLATE = re.compile(r"elementwise_kernel|^reduce_kernel|multi_tensor_apply|^Kernel2?$|^device_kernel$")
_OPERATION = re.compile(
    r"\b(?:\w*Functor\w*|\w+_kernel(?:_cuda|_impl)?|\w+Kernel\w*|\w+Ops?|\w+_functor|cutlass_\w+)\b"
)
_WRAPPER = re.compile(r"^(?:gpu_kernel|[AB]Unary|Binary(?:Op)?Functor$|Reduce(?:Op)?$)|elementwise_kernel")


def is_communication(name: str) -> bool:
    """Say whether a kernel is a collective or other traffic between GPUs."""
    name = name.lower()
    return any(part in name for part in _COMMUNICATION)


def is_tuned(name: str) -> bool:
    """Say whether a kernel or operator is the kind that vendors' libraries have already tuned."""
    return _TUNED.search(name) is not None


def short_name(name: str) -> str:
    """Strip a kernel's name of its return type, namespaces, template arguments and parameters."""
    name = bare = name[:4096]
    if name.startswith("void ") or "::" in name or name.endswith(")"):
        for _ in range(32):
            bare, removed = _BRACKETS.subn("", bare)
            if not removed:
                break
        path = re.split("[<(]", bare)[0].removeprefix("void ").strip().split("::")
        bare = "::".join(path[-2:] if path[-1] == "kernel" else path[-1:]) or name
    if _TEMPLATE.search(bare):
        operations = _OPERATION.findall(name.partition("<")[2])
        bare += next((f"<{found}>" for found in operations if not _WRAPPER.search(found)), "")
    return printable(bare if len(bare) <= LONGEST_SHORT_NAME else bare[: LONGEST_SHORT_NAME - 1] + "…")
