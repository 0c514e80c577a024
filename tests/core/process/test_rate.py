from warpwatch.core.process.rate import RateLimit


def test_each_key_has_its_burst_and_pays_its_debt(monkeypatch):
    now = 0
    monkeypatch.setattr("warpwatch.core.process.rate.time.monotonic", lambda: now)
    limit = RateLimit(per_s=2, burst=3)
    assert [limit.spend("a") for _ in range(4)] == [True, True, True, False]
    assert limit.spend("b", 10)
    now = 1
    assert [limit.spend("a") for _ in range(3)] == [True, True, False]
    assert not limit.spend("b")
    now = 4
    assert limit.spend("b")
