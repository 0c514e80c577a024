"""Small synthetic traces in Kineto's format. Times are microseconds.

trace = TraceBuilder()
for step in range(5):
    with trace.step():
        trace.run("sm90_xmma_gemm", 2000, operator="aten::mm")
        trace.host("decode_images", 8000)
trace.write(tmp_path / "trace.json.gz")
"""

import gzip
import itertools
import json
import sqlite3
from contextlib import closing, contextmanager

BASE_TIME_NS = 1_750_000_000 * 10**9
START_US = 5_000_000.0
GEMM = "sm80_xmma_gemm_f32f32_tn_n_tilesize128x128x32"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*, unsigned long, ncclWork*)"

A100 = {
    "name": "Simulated A100",
    "computeMajor": 8,
    "computeMinor": 0,
    "numSms": 108,
    "warpSize": 32,
    "maxThreadsPerMultiprocessor": 2048,
    "regsPerMultiprocessor": 65536,
    "sharedMemPerMultiprocessor": 167936,
}
MI300 = {"name": "Simulated MI300X", "computeMajor": 9, "computeMinor": 4, "numSms": 304, "warpSize": 64}


class TraceBuilder:
    """Plays a host thread that launches work, and GPU streams that run it in order."""

    def __init__(self, gpu=A100, gpus=1, rank=None, world_size=None):
        self.now = 0.0
        self.events = []
        self.metadata = {"schemaVersion": 1, "baseTimeNanoseconds": BASE_TIME_NS}
        if gpu:
            self.metadata["deviceProperties"] = [{"id": number, **gpu} for number in range(gpus)]
        if rank is not None:
            self.metadata["distributedInfo"] = {"backend": "nccl", "rank": rank, "world_size": world_size}
        self._free_at = {}
        self._ids, self._steps = itertools.count(1), itertools.count()

    def event(self, category, name, start, length, pid=100, tid=100, **args):
        times = {"ts": round(START_US + start, 3), "dur": round(length, 3)}
        self.events.append(
            {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, **times, "args": args}
        )

    def host(self, name, length, category="user_annotation", **args):
        self.event(category, name, self.now, length, **args)
        self.now += length

    @contextmanager
    def within(self, name, category="user_annotation", **args):
        start = self.now
        yield
        self.event(category, name, start, self.now - start, **args)

    @contextmanager
    def step(self):
        with self.within(f"ProfilerStep#{next(self._steps)}"):
            yield
            self.synchronize()

    def synchronize(self, call="cudaDeviceSynchronize"):
        self.host(call, max([self.now, *self._free_at.values()]) - self.now, "cuda_runtime")

    def run(self, name, length, *, blocks=1080, threads=256, registers=32, shared=0, args=None, **how):
        geometry = {"grid": [blocks, 1, 1], "block": [threads, 1, 1]} if blocks else {}
        resources = {"registers per thread": registers, "shared memory": shared}
        self._launch("kernel", name, length, geometry | resources | (args or {}), **how)

    def copy(self, size, length=2, name="Memcpy HtoD (Pageable -> Device)", operator="aten::copy_", **how):
        sized = {} if size is None else {"bytes": size}
        self._launch("gpu_memcpy", name, length, sized, operator=operator, call="cudaMemcpyAsync", **how)

    def _launch(
        self,
        category,
        name,
        length,
        args,
        operator="aten::op",
        call="cudaLaunchKernel",
        launch=5,
        device=0,
        stream=7,
        inputs=None,
    ):
        """With `call=None`, the launch is missing from the trace."""
        correlation = next(self._ids)
        if call:
            with self.within(operator, "cpu_op", **(inputs or {})):
                self.host(call, launch, "cuda_runtime", correlation=correlation)
        start = max(self.now, self._free_at.get((device, stream), 0))
        self._free_at[device, stream] = start + length
        place = {"device": device, "stream": stream, "correlation": correlation}
        self.event(category, name, start, length, device, stream, **place, **args)

    def counter(self, name, time, value, device=0):
        self.events.append(
            {"ph": "C", "name": name, "pid": device, "ts": START_US + time, "args": {"value": value}}
        )

    def captured(self, start=0, end=None, **more):
        """Mark the trace as warpwatch's own capture of a window."""
        start_ns, end_ns = (BASE_TIME_NS + round((START_US + t) * 1000) for t in (start, end or self.now))
        self.metadata["warpwatch"] = {"window_start_ns": start_ns, "window_end_ns": end_ns, **more}
        return self

    def document(self):
        return {**self.metadata, "traceEvents": self.events}

    def write(self, path, **dump_options):
        text = json.dumps(self.document(), **dump_options).encode()
        path.write_bytes(gzip.compress(text, 1) if path.suffix == ".gz" else text)
        return path


def training(steps=4, loader_us=0, gemm_us=2000, all_reduce_us=0, **options):
    """A healthy training loop, unless its loader is slow or its collectives long."""
    trace = TraceBuilder(**options)
    for _ in range(steps):
        with trace.step():
            trace.host("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", loader_us)
            for _ in range(5):
                trace.run(GEMM, gemm_us, operator="aten::mm")
            if all_reduce_us:
                trace.run(ALL_REDUCE, all_reduce_us, blocks=8, operator="c10d::allreduce_")
    return trace


def nsight_export(path, kernels=10, secret="hunter2"):
    """Two processes with a GPU each and the same correlation ids. The second is late by 3 ms for each kernel."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript("""
            CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
            CREATE TABLE META_DATA_CAPTURE (name, value);
            CREATE TABLE TARGET_INFO_GPU (id, name, smCount, maxWarpsPerSm, maxRegistersPerSm, maxShmemPerSm,
                computeMajor, computeMinor);
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, correlationId, globalPid,
                demangledName, gridX, gridY, gridZ, blockX, blockY, blockZ, registersPerThread,
                staticSharedMemory, dynamicSharedMemory);
            CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
            CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, globalTid);
        """)

        def add(table, *row):
            database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)

        for number, text in enumerate([GEMM, "cudaLaunchKernel_v7000", "decode", f"TOKEN={secret}"]):
            add("StringIds", number, text)
        add("META_DATA_CAPTURE", "PROCESS_0:ENVIRONMENT_VARIABLE", f"TOKEN={secret}")
        for gpu in range(2):
            add("TARGET_INFO_GPU", gpu, "Simulated A100", 108, 64, 65536, 167936, 8, 0)
            pid = 1 << 48 | (50 + gpu) << 24
            for n in range(kernels):
                at = n * (1_000_000 + gpu * 3_000_000)
                geometry = (1080, 1, 1, 256, 1, 1, 32, 0, 0)
                add("CUPTI_ACTIVITY_KIND_KERNEL", at + 9000, at + 1_009_000, gpu, 7, n, pid, 0, *geometry)
                add("CUPTI_ACTIVITY_KIND_RUNTIME", at + 1000, at + 9000, pid + 1, n, 1)
                text = f"aten::mm, seq = {n}, op_id = {n}, sizes = [[1000, 1000], [1000, 1000]]"
                add("NVTX_EVENTS", at, at + 10_000, 59, text, None, pid + 1)
                if gpu:
                    add("NVTX_EVENTS", at + 1_100_000, at + 3_900_000, 59, None, 2, pid + 1)
        database.commit()
    return path
