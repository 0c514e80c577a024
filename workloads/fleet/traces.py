"""Made-up traces of the simulated fleet's resident workflows, each of which shows what its counters suggest."""

from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

import msgspec

from . import catalog

STEPS = 4
LAUNCH_US = 7
_GPU = {
    "id": 0,
    "name": "Simulated GPU",
    "computeMajor": 9,
    "computeMinor": 0,
    "numSms": 132,
    "maxThreadsPerMultiprocessor": 2048,
    "regsPerMultiprocessor": 65536,
    "sharedMemPerMultiprocessor": 233472,
}


class Op(NamedTuple):
    """An operator that starts GPU work, or with no kernel one that keeps the host busy."""

    name: str
    us: float
    kernel: str = ""
    blocks: int = 2112
    registers: int = 64


_GEMM = Op("aten::addmm", 420, "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64", 528, 168)
_CONVOLUTION = Op("aten::cudnn_convolution", 520, "sm90_xmma_fprop_implicit_gemm_bf16bf16_nhwc", 1056, 128)
_ATTENTION = Op("aten::_flash_attention_forward", 610, "flash_fwd_kernel", 1056, 232)
_NORM = Op("aten::native_layer_norm", 90, "vectorized_layer_norm_kernel")
_RELU = Op("aten::relu", 60, "vectorized_elementwise_kernel", 8192, 24)
_ADAM = Op("Optimizer.step#AdamW.step", 900, "multi_tensor_apply_kernel", 640, 48)
_ALL_REDUCE = Op("c10d::allreduce_", 1500, "ncclDevKernel_AllReduce_Sum_bf16_RING_LL", 24, 96)
_ROW_COPY = Op("aten::copy_", 2, "Memcpy HtoD (Pageable -> Device)")
_LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"

STEP_OF = {
    catalog.DLRM: [
        Op("aten::embedding_bag", 800, "EmbeddingBag_updateOutputKernel_sum_mean", 1024, 40),
        *[_ROW_COPY] * 1500,
        *[_GEMM, _RELU] * 8,
        _ADAM,
    ],
    catalog.DETECTION: [Op(_LOADER, 34_000), *[_CONVOLUTION, _NORM, _RELU] * 26, _ADAM],
    catalog.SPEECH: [Op(_LOADER, 52_000), *[_CONVOLUTION, _GEMM, _ATTENTION, _NORM] * 12, _ADAM],
    catalog.GRAPH: [
        *[Op("aten::scatter_add_", 700, "scatter_gather_kernel", 40, 32), _GEMM, _GEMM] * 14,
        _ADAM,
    ],
    catalog.POLICY: [_GEMM._replace(us=4, blocks=8), _RELU._replace(us=2, blocks=4)] * 700,
    catalog.PRETRAINING: [*[_NORM, _GEMM, _ATTENTION, _GEMM, _RELU, _GEMM] * 32, _ALL_REDUCE, _ADAM],
}


def timeline(workflow: catalog.Workflow, rank: int) -> bytes:
    """Make up a trace in torch.profiler's format."""
    return msgspec.json.encode(
        {
            "deviceProperties": [_GPU],
            "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": workflow.gpus},
            "traceEvents": list(_events(STEP_OF[workflow], Random(rank))),
        }
    )


def _events(step: list[Op], rng: Random) -> Iterator[dict[str, Any]]:
    host = gpu = 1_000_000.0
    for number in range(STEPS):
        began = host
        for call, op in enumerate(step, 1 + number * len(step)):
            us = op.us * rng.uniform(0.96, 1.04)
            if op.kernel:
                gpu = max(gpu, host + LAUNCH_US)
                yield from _launch(op, call, host, gpu, us)
                host, gpu = host + LAUNCH_US + 5, gpu + us
            else:
                yield _event("user_annotation", op.name, host, us)
                host += us
        yield _event("cuda_runtime", "cudaDeviceSynchronize", host, max(gpu - host, 0))
        host = max(host, gpu)
        yield _event("user_annotation", f"ProfilerStep#{number}", began, host - began)


def _launch(op: Op, call: int, host: float, gpu: float, us: float) -> Iterator[dict[str, Any]]:
    copy = op.kernel.startswith("Memcpy")
    geometry = {
        "grid": [op.blocks, 1, 1],
        "block": [256, 1, 1],
        "registers per thread": op.registers,
        "shared memory": 0,
    }
    facts = {"device": 0, "stream": 7, "correlation": call} | ({"bytes": 512} if copy else geometry)
    yield _event("cpu_op", op.name, host, LAUNCH_US + 3)
    api = "cudaMemcpyAsync" if copy else "cudaLaunchKernel"
    yield _event("cuda_runtime", api, host + 1, LAUNCH_US - 1) | {"args": {"correlation": call}}
    yield _event("gpu_memcpy" if copy else "kernel", op.kernel, gpu, us) | {"pid": 0, "tid": 7, "args": facts}


def _event(category: str, name: str, start: float, us: float) -> dict[str, Any]:
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": 1,
        "ts": round(start, 3),
        "dur": round(us, 3),
    }


def block_events(seconds: int = 4) -> bytes:
    """Make up blkparse text: small random reads, one at a time for each worker, beside a growing log."""
    rng, events = Random(0), []
    for pid, name, flags, sectors, pause_us in (
        *((2000 + worker, "pt_data_worker", "R", 32, 300) for worker in range(2)),
        (1999, "python", "W", 1024, 50_000),
    ):
        us, sector = rng.randrange(pause_us), 900_000_000
        while us < seconds * 1_000_000:
            sector = sector + sectors if flags == "W" else rng.randrange(10**7, 7 * 10**7) * 8
            done = us + round(rng.lognormvariate(6.3, 0.4))
            request = f"{flags} {sector} + {sectors}"
            events += [(us, f"{pid} D {request} [{name}]"), (done, f"0 C {request} [0]")]
            us = done + rng.randrange(pause_us)
    lines = (f"259,0 0 {place} {us / 1e6:.9f} {rest}\n" for place, (us, rest) in enumerate(sorted(events), 1))
    return "".join(lines).encode()
