"""Rate matrix, convolution and attention operators against the GPU's peak."""

import numpy as np

from ....core.figures.gpu_peaks import Peaks, gpu_peaks
from ....core.report import OperatorRate
from ..activity import Activity
from ..host import described_by, round_us
from ..model import Call
from .classes import uses_tensor_cores
from .flops import Cost, cost_of, element_type

MOST_RATES = 100


def rate_operators(activity: Activity) -> list[OperatorRate]:
    """Rate each operator and shape by the time of all the kernels that it launched, longest total first."""
    trace, events = activity.trace, activity.events
    owner = described_by(trace, events)
    rows = np.flatnonzero(activity.compute & (owner >= 0))
    if not len(rows):
        return []
    detail, length = trace.host.detail[owner[rows]], activity.length[rows]
    totals = np.bincount(detail, length)
    calls = np.bincount(trace.host.detail[np.flatnonzero(np.bincount(owner[rows]))])
    shortest_first = np.argsort(length, kind="stable")
    main_kernel = np.zeros(len(totals), dtype=int)
    main_kernel[detail[shortest_first]] = events.name[rows][shortest_first]
    peaks, rates = gpu_peaks(activity.gpu.name), []
    for number in np.argsort(-totals, kind="stable").tolist():
        if totals[number] < 1e-3 or len(rates) == MOST_RATES:
            break
        if isinstance(call := trace.details[number], Call) and (cost := cost_of(call)):
            kernel = trace.names[main_kernel[number]]
            rates.append(_rate(call, cost, kernel, int(calls[number]), float(totals[number]), peaks))
    return rates


def _rate(
    call: Call, cost: Cost, kernel: str, count: int, total_us: float, peaks: Peaks | None
) -> OperatorRate:
    precision, size = element_type("".join(call.types[cost.typed_input : cost.typed_input + 1]))
    # The fp32 kernels of memory-efficient attention run on TF32 from Ampere on.
    if precision == "fp32" and (uses_tensor_cores(kernel) or ("fmha_cutlass" in kernel and "sm80" in kernel)):
        precision = "tf32"
    tflop_s = cost.flops * cost.unmasked * count / total_us / 1e6
    gb_s = size and cost.elements * size * count / total_us / 1e3
    peak = peaks and peaks.tflop_s(precision)
    return OperatorRate(
        name=call.operator,
        kind=cost.kind,
        shape=cost.shape,
        precision=precision,
        causal=cost.unmasked < 1,
        count=count,
        total_us=round_us(total_us),
        flops=float(cost.flops),
        bytes=size and float(cost.elements * size),
        tflop_s=round(tflop_s, 4),
        gb_s=gb_s and round(gb_s, 3),
        peak_tflop_s=peak or None,
        peak_gb_s=peaks.memory_gb_s if peaks else None,
        compute_share=round(tflop_s / peak, 6) if peak else None,
        bandwidth_share=round(gb_s / peaks.memory_gb_s, 6) if peaks and gb_s else None,
    )
