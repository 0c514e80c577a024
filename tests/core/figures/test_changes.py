from random import Random

import pytest

from warpwatch.core.figures.changes import find_shifts


def places(values, ways=None):
    days = [{way: (value, 24)} for value, way in zip(values, ways or "a" * len(values), strict=True)]
    return [shift.place for shift in find_shifts(days, 0.1)]


def test_planted_steps_are_found_to_the_day_in_noise():
    chance = Random(1)
    for _ in range(60):
        first, second = chance.randint(4, 20), chance.randint(30, 56)
        levels = [0.2 if first <= day < second else 0.6 for day in range(60)]
        assert places([level + chance.gauss(0, 0.04) for level in levels]) == [first, second]


@pytest.mark.parametrize("noise", [0.02, 0.1, 0.3])
def test_noise_is_no_change(noise):
    chance = Random(noise)
    assert not any(places([0.4 + chance.gauss(0, noise) for _ in range(45)]) for _ in range(60))


def test_week_ends_a_bad_spell_and_a_small_step_are_no_change():
    assert all(not places([0.8 if (day + first) % 7 < 2 else 0.1 for day in range(30)]) for first in range(7))
    assert not places([0.1] * 12 + [0.7] * 4 + [0.1] * 12)
    assert not places([0.1] * 12 + [0.7] * 2)
    assert not places([0.3] * 12 + [0.35] * 12)


def test_only_days_that_were_measured_alike_are_compared():
    assert not places([0.6] * 10 + [0.1] * 10, "a" * 10 + "b" * 10)
    assert places([0.9, 0.5] * 5 + [0.5, 0.1] * 5, "ab" * 10) == [10]
