"""Matrix products and convolutions run on the GPU's plain cores, although it has tensor cores."""

import re

import numpy as np

from ....core import display
from ....core.figures.gpu_peaks import gpu_peaks
from ....core.report import Finding
from ..activity import Activity
from ..kernels import heaviest_kernel, label, longest_run
from ..wording import share, time
from ..work.classes import MATRIX, uses_tensor_cores
from ..work.operators import rate_operators

LEAST_OF_TIME = 0.2
USUAL_OF_PEAK = 0.5  # assumed where no shapes were recorded
LEAST_MEAN_US = 20  # a shorter product is bound by its launch or by memory

_BEFORE_VOLTA = re.compile(r"^(?:cudnn_\w*?)?(?:maxwell|pascal)_")
_HALF = re.compile(r"hgemm|hcudnn|simt_h|fp16|bf16|_f16")
_MIXED = {"torch": "torch.autocast", "jax": "bfloat16 arrays"}
_TF32 = {"torch": 'torch.set_float32_matmul_precision("high")', "jax": 'jax_default_matmul_precision="high"'}


def check(activity: Activity) -> Finding | None:
    """Report matrix kernels that leave the tensor cores idle, if they take much of the time."""
    trace, gpu, name = activity.trace, activity.gpu, activity.events.name
    if 0 < gpu.compute_major < 7 or "GTX" in (gpu.name or ""):
        return None
    matrix = activity.compute & (activity.classes == MATRIX)
    totals, counts = (np.bincount(name[matrix], w, len(trace.names)) for w in (activity.length[matrix], None))
    plain = np.zeros(len(trace.names), dtype=bool)
    for number in np.flatnonzero((counts > 0) & (totals >= LEAST_MEAN_US * counts)).tolist():
        plain[number] = uses_tensor_cores(trace.names[number]) is False and not _BEFORE_VOLTA.search(
            trace.names[number]
        )
    rows = matrix & plain[name]
    running = activity.union(rows)
    if running < LEAST_OF_TIME * activity.span:
        return None
    kernel, runs = heaviest_kernel(activity, rows, activity.length[rows])
    is_half, peaks = _HALF.search(kernel.short_name) is not None, gpu_peaks(gpu.name)
    figures = {"time_share": running / activity.span}
    evidence = (
        f"{'Half-precision' if is_half else 'fp32'} matrix kernels that use no tensor cores take {time(running)} "
        f"({share(running, activity.span)} of the time)."
    )
    if rates := [r for r in rate_operators(activity) if r.precision == "fp32" and r.kind != "attention"]:
        figures["tflop_s"] = sum(r.tflop_s * r.total_us for r in rates) / sum(r.total_us for r in rates)
        evidence += f" They reach {display.number(figures['tflop_s'])} TFLOP/s."
    if peaks:
        evidence += (
            f" This GPU peaks at {peaks.fp32:g} TFLOP/s that way, and at {peaks.fp16:g} on tensor cores."
        )
    # Tensor cores at their peak would still need a part of the time.
    reached = min(figures.get("tflop_s", USUAL_OF_PEAK * peaks.fp32), peaks.fp32) if peaks else 0
    saving = running * (1 - reached / peaks.fp16) if peaks else running
    where, source = longest_run(activity, runs, kernel), activity.source_of_events(activity.length * rows)
    fix = _fix(activity, is_half, kernel.name)
    return activity.finding("no_tensor_cores", evidence, label(kernel), where, fix, saving, source, **figures)


def _fix(activity: Activity, is_half: bool, kernel: str) -> str:
    if is_half:
        return "The precision is low already: make every matrix dimension and channel count a multiple of 8."
    framework, gpu = activity.trace.metadata.framework, activity.gpu
    mixed = _MIXED.get(framework, "16-bit inputs")
    if gpu.compute_major == 7 or (not gpu.compute_major and kernel.startswith(("volta", "turing"))):
        return (
            f"Use fp16 ({mixed}, with loss scaling), the only float type that this GPU's tensor cores take."
        )
    if gpu.warp_size == 64:
        return f"Use bf16 ({mixed}), and check that accuracy holds."
    tf32 = _TF32.get(framework, "CUBLAS_TF32_TENSOR_OP_MATH")
    if framework == "torch" and re.search("cudnn|conv|grad|fprop", kernel):
        tf32 = "torch.backends.cudnn.allow_tf32 = True"
    return f"Enable TF32 ({tf32}) or use bf16 ({mixed}), and check that accuracy holds."
