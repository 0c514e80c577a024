"""A probe with no history."""

import pytest


@pytest.fixture
def meters(monkeypatch):
    """The probe's cache module, empty and with no link to a daemon. `reports()` takes what it would send."""
    import msgspec

    from warpwatch.core.wire.cache import TableReport
    from warpwatch.probe import cache

    def reports():
        message = msgspec.json.decode(cache.wire.encode(cache.next_message() or {"tables": []}))
        return {report.name: report for report in msgspec.convert(message["tables"], list[TableReport])}

    monkeypatch.setattr(cache, "_meters", {})
    monkeypatch.setattr(cache, "_reporting", True)
    monkeypatch.setattr(cache, "reports", reports, raising=False)
    return cache
