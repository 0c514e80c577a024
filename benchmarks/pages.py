"""The dashboards in Chromium, at 5,000 GPUs and 30 days: `python -m benchmarks.pages [SQLite|PostgreSQL]`.

A page is usable once its tables are parsed and its own script has run. Charts follow, and are timed until every one
in the window is drawn. Times are medians from the start of navigation, with scripts cached unless it says otherwise.
"""

import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import fleets
from benchmarks.measure import report
from tests.support.pages import LAPTOP, chromium, sign_in
from tests.support.traces import GEMM, TraceBuilder
from tests.support.tracing import upload
from warpwatch.cli.demo.history import load_history
from warpwatch.core.answers.usage import Jobs, Ranking
from warpwatch.dashboards.links import url
from warpwatch.workloads.fleet import Fleet, catalog

GPUS, DAYS, EVENTS = 5000, 30, 500_000
VISITS = 5

_TIMES = """() => {
  const inWindow = (chart) => chart.getBoundingClientRect().top < innerHeight;
  const charts = [...document.querySelectorAll("[data-figure], [data-timeline]")].filter(inWindow);
  const [{ responseEnd, domContentLoadedEventEnd }] = performance.getEntriesByType("navigation");
  const ready = domContentLoadedEventEnd && charts.every((chart) => "drawn" in chart.dataset);
  return ready && [responseEnd, domContentLoadedEventEnd, charts.length ? performance.now() : 0];
}"""
# A key for every frame, in bursts with pauses, so that detail arrives while the view moves.
_FRAMES = """async () => {
  const canvas = document.querySelector(".lanes canvas"), gaps = [];
  for (const burst of "wwww dddd wwww aaaa wwww dddd wwww dddd ssss aaaa ssss dddd ssss ssss".split(" ")) {
    for (const key of [...burst, ...Array(8)]) {
      const before = performance.now();
      if (key) canvas.dispatchEvent(new KeyboardEvent("keydown", { key }));
      await new Promise(requestAnimationFrame);
      gaps.push(performance.now() - before);
    }
  }
  return gaps;
}"""


def large_trace():
    trace = TraceBuilder()
    while len(trace.events) < EVENTS:
        with trace.step():
            trace.host("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 30_000)
            for layer in range(100):
                with trace.within(f"layer{layer}"):
                    for kernel in range(12):
                        trace.run(f"{GEMM}_{layer % 10}_{kernel}", 4 + 3 * kernel, stream=7 + kernel % 3)
    return trace


def pages_of(client, trace_id):
    largest = client.get("/workflows", Ranking, {"since": "30d", "all": True}).rows[0]
    job = client.get("/jobs", Jobs, {"since": "30d", "limit": 1}).rows[0]
    return {
        "Fleet": "/?since=30d",
        "Fleet, 7 days": "/",
        "Fleet by host": "/?since=30d&by=host",
        "Waste by job": "/waste?since=30d&by=job",
        "Report": "/report",
        "Largest workflow": url("/workflow", workflow=largest.name, since="30d"),
        "Largest workflow, by host": url("/workflow", workflow=largest.name, since="30d", rows="host"),
        "Workflow with caches": url("/workflow", workflow=catalog.DLRM.name, since="30d", at="9d"),
        "Largest job": url("/job", job=job.job),
        "Kernels": "/kernels?since=30d",
        "Hosts": "/hosts",
        f"Trace of {EVENTS:,} events": f"/traces/{trace_id}",
    }


def visit(page, address):
    assert page.goto(address, wait_until="commit").ok
    return page.wait_for_function(_TIMES, polling=10).json_value()


def time_pages(browser, client, pages):
    page = browser.new_page(viewport=LAPTOP)
    sign_in(page, client)
    for name, path in pages.items():
        visit(page, client.url + path)
        visits = [visit(page, client.url + path) for _ in range(VISITS)]
        answered, usable, charts = map(statistics.median, zip(*visits, strict=True))
        report(f"{name}: usable (the server's answer at {answered:.0f} ms)", usable, "ms", at_most=1000)
        if charts:
            report(f"{name}: charts drawn", charts, "ms", at_most=1000)
    gaps = page.evaluate(_FRAMES)
    report("Timeline, zooming and panning: median frame", statistics.median(gaps), "ms")
    report(
        "Timeline, zooming and panning: 95th percentile",
        statistics.quantiles(gaps, n=20)[-1],
        "ms",
        at_most=34,
    )
    first = browser.new_page(viewport=LAPTOP, extra_http_headers={"Authorization": f"Bearer {client.token}"})
    report("Fleet, nothing cached: usable", visit(first, client.url + pages["Fleet"])[1], "ms")


def main():
    with ExitStack() as stack:
        database = stack.enter_context(fleets.empty_database(sys.argv[1] if sys.argv[1:] else "SQLite"))
        load_history(database.store, Fleet(GPUS, days=DAYS))
        database.tidy()
        client = stack.enter_context(fleets.served(database)).client
        file = large_trace().write(Path(stack.enter_context(tempfile.TemporaryDirectory()), "trace.json.gz"))
        trace = upload(client, file, workflow=catalog.DLRM.name)
        time_pages(stack.enter_context(chromium()), client, pages_of(client, trace.id))


if __name__ == "__main__":
    main()
