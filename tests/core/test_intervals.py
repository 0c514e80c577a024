from hypothesis import given
from hypothesis import strategies as st

from warpwatch.core.intervals import common, cut, length, merged, outside

interval = st.tuples(st.integers(0, 60), st.integers(1, 20)).map(lambda pair: (pair[0], sum(pair)))


def points(intervals):
    return [point for start, end in intervals for point in range(start, end)]


@given(interval, st.lists(interval, max_size=6), st.integers(1, 9))
def test_the_arithmetic_agrees_with_sets_of_points(one, others, unit):
    own, taken = set(range(*one)), set(points(others))
    assert points(merged(others)) == sorted(taken)
    assert length(merged(others)) == len(taken)
    assert points(outside(*one, merged(others))) == sorted(own - taken)
    assert points(common([one], merged(others))) == sorted(own & taken)
    assert points(cut(*one, unit)) == sorted(own)
    assert all(start // unit == (end - 1) // unit for start, end in cut(*one, unit))
