"""Tell from a kernel's name what kind of work it does."""

import re
from functools import lru_cache

import numpy as np

from ..model import KERNEL, Column, Trace, once_per_trace
from ..names import function_path

CLASSES = ("matrix", "attention", "elementwise", "other", "communication", "copies")
MATRIX, ATTENTION, ELEMENTWISE, OTHER, COMMUNICATION, COPIES = range(len(CLASSES))
WHOLE_GRAPH = "CUDA graph"  # starts the name of a graph that was recorded without its kernels

_COMMUNICATION_LIBRARY = re.compile(r"[nr]ccl|cross_device_reduce|deep_ep|multimem_all_reduce", re.IGNORECASE)
# The collectives of DeepEP, FlashInfer, vLLM, SGLang, TensorRT-LLM, AITER, NVSHMEM and symmetric memory.
_COLLECTIVE = re.compile(
    r"(?<!sm)all_?(?:reduce|gather|to_?all|2all)|reduce_?scatter|quick_?reduce|moe_?(?:a2a|comm)|mscclpp"
    r"|(?:nv|roc)shmem|dpsk::ep|deepep|\b(?:inter|intra)node\w*::|\bpplx|\bmori::|userbuffers_|symmetric_memory",
    re.IGNORECASE,
)
_PRODUCT = (
    r"(?<!fb)gem[mv]|matmul|(?<![a-z])(?:add|b|badd)?b?mm(?![a-z])|[hxw]mma|cublas|nvjet|marlin|machete"
    r"|conv(?!er)|[wd]grad|fprop|winograd|triton_tem|fused_moe|cijk_"
)
_ATTENTION = r"attention|attn|flash|fmha|sdpa"
_TUNED = re.compile(
    rf"{_PRODUCT}|{_ATTENTION}|cutlass(?!::\w+_t\b)|cudnn|fft|cusolver|cusparse|magma|miopen|rocblas|hipblas"
    r"|aiter|(?<![a-z])ck(?:::|_tile)|^(?:void )?(?:maxwell|pascal|volta|turing|ampere|hopper|sm\d+)_",
    re.IGNORECASE,
)
# The first that matches wins. Inductor names a fused kernel after its neighbours too, `addmm` among them.
_BY_NAME = [
    (kind, re.compile(pattern, re.IGNORECASE))
    for kind, pattern in (
        (
            ELEMENTWISE,
            r"^triton_(?:poi|red|per|for)_|elementwise_kernel|_and_cache|^(?:loop|input)_\w*fusion",
        ),
        (ATTENTION, rf"{_ATTENTION}|(?<![a-z])mla(?![a-z])|Batch(?:Prefill|Decode)With"),
        (MATRIX, rf"{_PRODUCT}|[sh]\d*cudnn|splitKreduce|im\dd?2?col"),
        (
            ELEMENTWISE,
            r"elementwise|pointwise|reduce_kernel|norm|softmax|\bbn_|multi_tensor_apply|CatArray|dropout|pool(?!ed)"
            r"|act_and_mul|[sg][ie]lu|relu|rotary|rope|transpose|nchwToNhwc|nhwcToNchw|quant|cvt_|GammaBeta",
        ),
    )
]
_WRAPPER = re.compile(r"(?:^|::)(?:Kernel2?|device_kernel|kentry|kernel)$")
_TENSOR_CORES = re.compile(
    r"tensorop|wmma|gmma|tf32|[shi](?:884|1688|16816|161616)|nvjet|tensor\d+x", re.IGNORECASE
)
_PLAIN_CORES = re.compile(
    r"(?<![a-z0-9])[sh](?:gemm|cudnn)|simt_[sh]|_ffma|(?:dgrad|wgrad_alg\d)\w*_engine<float|^Cijk_\w{9}_S_?B_(?!.*_MI\d)"
)


def is_tuned(name: str) -> bool:
    """Say whether a kernel or operator is the kind that vendors' libraries have already tuned."""
    # CuTe's Python DSL puts this before the name of a kernel that its user wrote.
    return not name.startswith("kernel_cutlass_") and _TUNED.search(name[:4096]) is not None


def uses_tensor_cores(name: str) -> bool | None:
    """Say whether a matrix kernel runs on tensor cores, or None if its name does not tell."""
    name = name[:4096]
    if "_ffma" not in name and _TENSOR_CORES.search(name):
        return True
    return False if _PLAIN_CORES.search(name) else None


@lru_cache(maxsize=4096)
def kernel_class(name: str) -> int:
    """Return a kernel's index in `CLASSES`."""
    path = function_path(name)
    text = name[:4096] if _WRAPPER.search(path) else path
    kind = next((kind for kind, pattern in _BY_NAME if pattern.search(text)), OTHER)
    if path.startswith("triton_") and kind != OTHER:
        return kind
    fused_with_a_product = kind == MATRIX and "gemm" in path.lower()
    if _COMMUNICATION_LIBRARY.search(name) or (_COLLECTIVE.search(path) and not fused_with_a_product):
        return COMMUNICATION
    return kind


@once_per_trace
def event_classes(trace: Trace) -> dict[int, Column]:
    """Return the class of each event of each GPU."""
    by_name = np.full(len(trace.names), OTHER, dtype=np.int8)
    for name in trace.kernel_names:
        by_name[name] = kernel_class(trace.names[name])
    return {
        device: np.where(events.kind == KERNEL, by_name[events.name], np.int8(COPIES))
        for device, events in trace.gpus.items()
    }
