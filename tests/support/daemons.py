"""A daemon's batches for any stretch of time, from the daemon's own batcher and simulated ticks."""

import itertools

from msgspec.structs import replace

from tests.support.batches import START, use
from warpwatch.core.records import Gpu, GpuSample, Reading
from warpwatch.core.settings import Settings
from warpwatch.core.wire.batch import Mark
from warpwatch.daemon.batcher import Batcher
from warpwatch.daemon.sampler import Share, Tick

CARDS = [Gpu(uuid=f"GPU-{n}c3a9f10-0000-4000-8000-00000000000a", index=n, model="H100") for n in range(8)]
_runs = itertools.count()


def instances(card, count=2):
    return [
        replace(
            card, uuid=f"MIG-{n}{card.uuid[5:-1]}{card.index}", parent=card.uuid, instance=n, share=1 / count
        )
        for n in range(1, count + 1)
    ]


def daemon_run(host, start_s, end_s, gpus=CARDS[:1], *, flush=60, stopped=True, released=False, at=START):
    """`gpus` may be a function of the second. A `released` daemon sends format 1, which names no MIG parent."""
    batcher, batches = Batcher(Settings(host=host, flush=flush)), []
    for second in range(start_s, end_s):
        now, samples, shares = at + second, [], []
        for gpu in gpus(second) if callable(gpus) else gpus:
            charge, _, _, gpu_us, values = use("w", 1 / 60, gpu=gpu.uuid, share=gpu.share, gpu_util=0.5)
            seen = replace(gpu, parent="", instance=None) if released else gpu
            samples.append(GpuSample(gpu=seen, source="nvml", reading=Reading()))
            shares.append(Share(charge, gpu.share, gpu_us, values))
        batcher.take(Tick(now * 10**6, (now + 1) * 10**6, samples, {}, shares))
        if second + 1 == end_s or (now + 1) % flush == 0:
            batches += batcher.drain([], stopped=stopped and second + 1 == end_s)
    stream = f"run{next(_runs)}"
    return [
        replace(each, mark=Mark(stream, number), version=1 if released else each.version)
        for number, each in enumerate(batches, 1)
    ]
