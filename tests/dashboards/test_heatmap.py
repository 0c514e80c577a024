import pytest

from tests.support.batches import START, batch, send, use
from warpwatch.api.reports import heatmap
from warpwatch.api.reports.heatmap import Heatmap
from warpwatch.core.errors import BadInput, NotFound
from warpwatch.core.wire.batch import GpuStatus, HostStatus


def heat(server, **query):
    return server.get("/heatmap", Heatmap, {"workflow": "w", "since": "all"} | query)


def test_cells_are_time_weighted_and_unknown_stays_null(database, server):
    status = HostStatus(
        version="1", gpus=[GpuStatus("a", 1, "H100", "gpm"), GpuStatus("b", 0, "H100", "gpm")]
    )
    uses = [
        use("w", 0.25, gpu="a", sm_active=0.2),
        use("w", 0.75, at=START + 15, gpu="a", sm_active=1.0),
        use("w", 1, at=START + 60, gpu="a", gpu_util=0.5),
        use("w", 1, at=START + 180, gpu="a", sm_active=0.8),
        use("w", 4, gpu="b", sm_active=0.0),
        use("w", 4, gpu="c", sm_active=0.1, job="another"),
        use("other", 4, gpu="d", sm_active=1.0),
    ]
    send(server, batch(*uses, status=status))
    found = heat(server)
    rows = {row.gpu: (row.index, row.values, row.lagging) for row in found.rows}
    assert rows == {
        "a": (1, [0.8, None, None, 0.8], False),
        "b": (0, [0] * 4, True),
        "c": (None, [0.1] * 4, False),
    }
    assert (found.step_s, found.times[0].timestamp(), found.origins) == (60, START, ["live"])
    assert [row.values for row in heat(server, by="host", job="w-1").rows] == [[0.4, 0, 0, 0.4]]
    assert heat(server, figure="gpu_util").rows[-1].values == [None, 0.5, None, None]
    assert heat(server, since=START + 86400).rows == []


def test_a_large_job_shows_its_latest_stretch_and_keeps_its_idle_ranks(server, monkeypatch):
    send(server, batch(*(use("w", 180, gpu=str(n), sm_active=0.9 * (n != 7)) for n in range(8))))
    monkeypatch.setattr(heatmap, "MOST_ROWS", 3)
    monkeypatch.setattr(heatmap, "MOST_GPU_MINUTES", 8 * 90)
    found = heat(server)
    assert (found.total, [row.gpu for row in found.rows]) == (8, ["0", "1", "7"])
    assert (found.since.timestamp(), found.until.timestamp()) == (START + 90 * 60, START + 180 * 60)
    assert [row.values for row in heat(server, by="host").rows] == [[0.7875] * 3]


def test_idle_ranks_do_not_depend_on_the_figure_shown(server):
    ranks = {"0": (0.9, 0.5), "1": (0.9, 0.0), "2": (0.0, 0.0)}
    send(
        server,
        batch(*(use("w", gpu=n, sm_active=sm, tensor_active=tensor) for n, (sm, tensor) in ranks.items())),
    )
    send(server, batch(*(use("blind", gpu=n, gpu_util=util) for n, (util, _) in ranks.items()), host="other"))
    for workflow in ("w", "blind"):
        for figure in ("sm_efficiency", "tensor_active", "gpu_util"):
            found = heat(server, workflow=workflow, figure=figure)
            assert ([row.gpu for row in found.rows if row.lagging], found.lagging_total) == (["2"], 1)


@pytest.mark.parametrize(("job", "later"), [("", 0), ("requeued", 3600)])
def test_unrelated_runs_are_not_each_others_ranks(server, job, later):
    send(
        server,
        batch(use("w", job=job, sm_active=0.9), use("w", at=START + later, gpu="1", job=job, sm_active=0.1)),
    )
    assert [row.lagging for row in heat(server).rows] == [False, False]


def test_a_period_that_ends_in_a_long_pause_shows_the_run_before_it(server):
    send(server, batch(*(use("w", 2, at=START + hour * 3600, job="", sm_active=0.5) for hour in (0, 40))))
    assert [row.values for row in heat(server, until=START + 35 * 3600).rows] == [[0.5, 0.5]]


def test_refusals(server):
    with pytest.raises(BadInput, match="one workflow or job"):
        heat(server, workflow=None)
    with pytest.raises(NotFound, match="no workflow 'w'"):
        heat(server)
