import pytest

from tests.support.batches import batch, use
from warpwatch.api.reports.caches import describe_caches
from warpwatch.api.reports.heatmap import heatmap
from warpwatch.api.reports.jobs import list_jobs
from warpwatch.api.reports.workflows import compare, describe_workflow
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.rollups.periods import Period
from warpwatch.api.store.usage.sums import Selection
from warpwatch.core.errors import NotFound
from warpwatch.core.wire.batch import Upload

REPORTS = (
    list_jobs,
    describe_caches,
    describe_workflow,
    lambda *given: compare(*given, Period()),
    lambda *given: heatmap(*given, "warp_fill", "gpu"),
    lambda *given: heatmap(*given, "warp_fill", "host"),
)
REFUSALS = {
    Selection(workflow="train"): ("there is no workflow 'train'", "did you mean 'vision/train'?"),
    Selection(workflow="zzz"): ("there is no workflow 'zzz'", "`warpwatch top --all --since all` lists them"),
    Selection(workflow="vision/train", job="9"): (
        "no job matches workflow 'vision/train', job '9'",
        "`warpwatch jobs --since all` lists them",
    ),
}


def test_every_report_refuses_an_unknown_name_alike(store):
    ingest(store, [Upload(batches=[batch(use("vision/train", 1))])])
    with store.read() as connection:
        for selection, expected in REFUSALS.items():
            for report in REPORTS:
                with pytest.raises(NotFound) as refusal:
                    report(connection, selection, Period())
                assert (refusal.value.reason, refusal.value.remedy) == expected
        for report in (list_jobs, describe_caches):
            assert report(connection, Selection(team="nobody"), Period()).rows == []
