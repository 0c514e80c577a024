import re

from tests.support.batches import batch, send, use
from tests.support.pages import visitor_of
from tests.support.tracing import PlayedDaemon, target
from warpwatch.core.wire.tracing import Trace


def test_an_arrays_page_shows_its_tasks_traces_and_a_tasks_page_its_own(database, server):
    aliases = {"41": "40_1", "42": "40_2", "402": "400_2"}
    send(server, batch(*(use("w", gpu=job, job=job, alias=aliases[job], user="ann") for job in aliases)))
    PlayedDaemon(server, "node1", *(target(int(job), "w", job, alias=aliases[job]) for job in aliases))
    traces = {job: server.post("/traces", Trace, {"job": job}).id for job in aliases}
    for asked, jobs in {"40": ["41", "42"], "41": ["41"], "40_2": ["42"]}.items():
        page = visitor_of(server).page("/job", job=asked)
        assert set(re.findall(r'href="/traces/(\w+)"', page)) == {traces[job] for job in jobs}
