import itertools

import pytest

from warpwatch.analysis.trace import analyze


@pytest.fixture
def report_of(tmp_path):
    """Analyse builders as the ranks of one job."""
    numbers = itertools.count()
    return lambda *traces: analyze(*(trace.write(tmp_path / f"{next(numbers)}.json") for trace in traces))
