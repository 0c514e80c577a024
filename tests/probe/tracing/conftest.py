from contextlib import closing

import pytest

from tests.support.tracing import Bench


@pytest.fixture
def bench(home):
    with closing(Bench(home / "run/probe.sock")) as opened:
        yield opened
