import json
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from benchmarks.measure import family
from tests.support.batches import batch, send, use
from tests.support.waiting import wait_for
from warpwatch.cli.demo import server as demo_server
from warpwatch.cli.demo.jobs import JOBS
from warpwatch.core.answers.caches import Caches
from warpwatch.core.answers.usage import Ranking, WorkflowDetail
from warpwatch.core.errors import NotFound, Unavailable
from warpwatch.core.process.client import Client
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.tracing import Kernels, Trace, Traces
from warpwatch.workloads.fleet import Fleet, catalog, traces


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def client_of(demo, home):
    demo.wait_for_line("simulated GPUs")
    return Client(demo.url, (home / "admin.token").read_text().strip())


@pytest.mark.skipif(not find_spec("torch"), reason="install the `workloads` extra")
def test_every_page_has_something_and_the_real_jobs_can_be_traced(start, home, warpwatch):
    demo = start("demo", "--port", 0, env={"OMP_NUM_THREADS": "1"})
    client = client_of(demo, home)
    demo.wait_for_line("Sign in: http://127.0.0.1:")
    ranking = json.loads(warpwatch("top", "--json").stdout)
    assert ranking["origins"] == ["simulated"]
    assert ranking["gpu_hours"] == pytest.approx(256 * 24 * 7, rel=0.01)
    assert client.get(f"/workflows/{catalog.DLRM.name}", WorkflowDetail).likely_cause.cause == "cache_misses"

    def analysed():
        rows = client.get("/traces", Traces).rows
        return rows if all(row.state in ("done", "failed") for row in rows) else None

    made_up = wait_for(analysed, step=0.5)
    assert [(row.state, row.origin) for row in made_up] == [("done", "simulated")] * len(traces.STEP_OF)
    assert client.get("/kernels", Kernels).rows

    def caches_of(workflow):
        try:
            return client.get("/caches", Caches, {"workflow": workflow}).rows
        except NotFound:
            return []

    assert all(table.curve for table in caches_of(catalog.DLRM.name))
    wait_for(lambda: all(map(caches_of, JOBS)), timeout=120, step=0.5)
    with pytest.raises(NotFound, match=r"is simulated.*demo-dlrm"):
        client.post("/traces", Trace, {"workflow": catalog.DLRM.name})
    asked = client.post("/traces", Trace, {"workflow": "demo-dlrm"})
    trace = client.get(f"/traces/{asked.id}", Trace, {"wait_s": 50})
    assert (trace.state, trace.captures[0].method) == ("done", "probe"), trace.reason

    children = family(demo.pid)[1:]
    assert len(children) >= len(JOBS)
    demo.kill()
    wait_for(lambda: not any(map(is_running, children)))


def test_it_samples_real_gpus_and_never_mixes_with_real_data(nvml, gpu_job, start, home, warpwatch, tmp_path):
    nvml[0].set(pids=[gpu_job(WARPWATCH_WORKFLOW="mine").pid], gpu_util=0.9, sm_active=0.5, sm_occupancy=0.05)
    real = {"WARPWATCH_DATABASE": str(tmp_path / "real.db"), "WARPWATCH_TRACE_DIR": str(tmp_path / "real")}
    (home / "demo").mkdir(parents=True)
    (home / "demo/demo.lock").touch()
    (home / "demo/warpwatch.db").write_text("left by an earlier run")
    demo = start("demo", "--port", 0, "--gpus", 8, "--no-jobs", env=real)
    client = client_of(demo, home)
    [row] = wait_for(lambda: client.get("/workflows", Ranking, {"workflow": "mine"}).rows, step=0.5)
    assert row.origins == ["live"]
    with pytest.raises(Unavailable, match="is a demo"):
        send(client, batch(use("from another daemon")))
    assert "a demo already runs" in warpwatch("demo", "--port", 0, check=False).stderr
    demo.stop()
    assert not any(Path(path).exists() for path in (*real.values(), home / "warpwatch.db", home / "spool"))


def test_a_folder_that_is_not_the_demos_is_left_alone(home):
    (home / "demo").mkdir(parents=True)
    (home / "demo/slides.txt").write_text("mine")
    with pytest.raises(Unavailable, match="holds other files"):
        demo_server.run_demo(load_settings(port=0), 8, with_jobs=False)
    assert [path.name for path in (home / "demo").iterdir()] == ["slides.txt"]


def test_the_fleet_catches_up_with_the_clock(server):
    class Once:
        is_set, wait = staticmethod(lambda: False), staticmethod(lambda _: True)

    fleet = Fleet(16, now=time.time() - 180)
    demo_server.keep_moving(fleet, server, Once())
    ranking = server.get("/workflows", Ranking)
    assert 3 <= round(ranking.gpu_hours * 60 / 16) <= (time.time() - fleet.now) // 60
