import pytest


@pytest.fixture
def fake_host(tmp_path):
    from tests.support.fake_host import FakeHost

    return FakeHost(tmp_path / "host")


@pytest.fixture
def attribution_for(fake_host, monkeypatch):
    """Makes an Attribution of `fake_host` that waits long enough for a busy test machine."""
    from warpwatch.collectors.owners import attribution

    monkeypatch.setattr(attribution, "PATIENCE", 30.0)
    return lambda **settings: attribution.Attribution(fake_host.settings(**settings))
