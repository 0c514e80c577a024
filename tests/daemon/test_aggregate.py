from hypothesis import given
from hypothesis import strategies as st

from warpwatch.core.records import Owner
from warpwatch.core.wire.batch import Charge
from warpwatch.daemon.aggregate import MOST_OWNERS_PER_USER, Aggregator, OwnerLimit

CHARGE = Charge("0", Owner(workflow="w"))


@given(st.integers(0, 10**10), st.integers(1, 10**10), st.floats(0, 1))
def test_an_interval_keeps_all_its_time_within_its_own_minutes(start_us, length_us, share):
    sums = Aggregator()
    sums.add(CHARGE, start_us, start_us + length_us, round(length_us * share), (0.5,))
    _, rows = sums.drain()
    assert sum(row.gpu_us for row in rows) == round(length_us * share)
    assert all(
        start_us - 60e6 < row.minute * 1e6 < start_us + length_us and row.gpu_us <= 60e6 + 1 for row in rows
    )
    assert sums.drain() == ([], [])


def test_a_users_excess_names_fold_into_one_and_spare_other_users():
    limit = OwnerLimit()
    flood = {
        limit.apply(Charge("0", Owner(workflow=f"w{n}", job=str(n), user="u1"))).owner for n in range(1000)
    }
    assert len(flood) == MOST_OWNERS_PER_USER + 1
    assert Owner(workflow="(other)", user="u1") in flood
    assert limit.apply(Charge("0", Owner(workflow="mine", user="u2"))).owner.workflow == "mine"
