import threading
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from warpwatch.core.process import backoff
from warpwatch.core.process.backoff import Backoff


def test_the_wait_doubles_up_to_its_limit_and_starts_over_after_a_reset(monkeypatch):
    clock = SimpleNamespace(now=100, monotonic=lambda: clock.now)
    monkeypatch.setattr(backoff, "time", clock)
    retry = Backoff(2, 10)

    def wait_after_failure():
        failed_at = clock.now
        retry.fail()
        while not retry.due:
            clock.now += 1
        return clock.now - failed_at

    assert retry.due
    assert [wait_after_failure() for _ in range(5)] == [2, 4, 8, 10, 10]
    retry.fail()
    retry.reset()
    assert retry.due
    assert wait_after_failure() == 2


@given(st.floats(0.01, 10), st.floats(10, 1000))
def test_a_sleep_lasts_from_half_of_the_wait_to_all_of_it(first_s, longest_s):
    retry, slept = Backoff(first_s, longest_s), []
    for failures in range(20):
        retry.sleep(SimpleNamespace(wait=slept.append))
        wait_s = min(first_s * 2**failures, longest_s)
        assert wait_s / 2 <= slept[-1] <= wait_s


def test_a_stop_ends_a_sleep():
    stop = threading.Event()
    assert not Backoff(0.001, 1).sleep(stop)
    stop.set()
    assert Backoff(3600, 3600).sleep(stop)
