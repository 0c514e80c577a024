import msgspec
import numpy as np
import pytest
import torch

from tests.support.caches import lru_hit_rate
from warpwatch.core.figures.cache_curve import build_curve
from warpwatch.core.wire.cache import Reuse
from warpwatch.probe.reuse import ReuseSampler
from warpwatch.workloads.cache.keys import HotKey, PowerLaw


def curve_of(batches, target=0.95, row_bytes=64, **options):
    sampler = ReuseSampler(**options)
    for batch in batches:
        sampler.observe(torch.from_numpy(batch))
    assert len(sampler._stack) <= sampler._most
    return build_curve([msgspec.convert(sampler.settle(), Reuse)], target, row_bytes)


def test_single_keys_give_the_exact_curve():
    batches = list(np.random.default_rng(0).integers(0, 40, (500, 1)))
    points = curve_of(batches).points
    assert [point.hit_rate for point in points] == pytest.approx(
        [lru_hit_rate(batches, p.rows) for p in points]
    )


STREAMS = {
    "power law": lambda random, _: PowerLaw(630_000).draw(random, 2000),
    "hot keys, spread over 64 bits": lambda random, _: HotKey(200_000, 0.05).draw(random, 1000) << 40,
    "a hot set that moves": lambda random, step: (
        PowerLaw(10**6, 1.05).draw(random, 1500) + step // 50 * 10**6
    ),
}


@pytest.mark.parametrize("stream", STREAMS)
def test_a_sampled_curve_is_within_a_hundredth_of_a_real_lru(stream):
    random = np.random.default_rng(0)
    batches = [STREAMS[stream](random, step) for step in range(300)]
    curve = curve_of(batches, tracked_keys=20_000)
    assert curve.sample_rate < 1
    for point in [point for point in curve.points if point.rows >= 1024][::14]:
        assert point.hit_rate == pytest.approx(lru_hit_rate(batches, point.rows), abs=0.01)


def test_a_loop_needs_room_for_all_its_keys():
    batches = [np.arange(start, start + 1000) for start in range(0, 20_000, 1000)] * 25
    curve = curve_of(batches, tracked_keys=2000)
    assert curve.reachable and 20_000 <= curve.rows <= 22_000 and curve.bytes == curve.rows * 64
    assert curve.advice.startswith("95% hits need about 1.")
    assert max(point.hit_rate for point in curve.points if point.rows < 18_000) < 0.01


def test_first_sightings_can_make_a_target_unreachable():
    curve = curve_of([np.arange(100), np.arange(100)], row_bytes=None)
    assert (curve.reachable, curve.rows, curve.best_hit_rate) == (False, None, 0.5)
    assert "unreachable" in curve.advice and "50.0% of lookups are first sightings" in curve.advice


def test_no_keys_give_no_curve():
    sampler = ReuseSampler()
    sampler.observe(torch.empty(0, dtype=torch.int64))
    assert sampler.settle() is None
