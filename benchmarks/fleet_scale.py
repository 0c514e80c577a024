"""100,000 GPUs over 30 days: `python -m benchmarks.fleet_scale [DATABASE...]`.

To load in minutes, the month comes by the day, except for the hours and minutes that the timed queries read.
Times are medians over HTTP, of requests that each have another period. Needs PostgreSQL and about 5 GB of disk.
"""

import gc
import statistics
import sys
import time
from contextlib import ExitStack
from datetime import date, timedelta
from functools import partial
from multiprocessing import get_context

import sqlalchemy as sa

from benchmarks import fleets
from benchmarks.measure import pss_mib, report
from warpwatch.api.store.db.state import write_state
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.rollups.periods import FOREVER, HORIZON, Horizon
from warpwatch.api.store.usage.labels import set_rules
from warpwatch.api.store.usage.tables import usage
from warpwatch.cli.demo.history import uploads
from warpwatch.cli.demo.server import PRICES
from warpwatch.core.answers.usage import Jobs, Ranking
from warpwatch.core.figures.prices import Exemption, Price
from warpwatch.core.process.client import API
from warpwatch.core.rules import Rules
from warpwatch.core.times import DAY, HOUR, MINUTE

DAYS = 30


def week_ago(fleet):
    """`7d` at its worst: just after midnight, it starts with 23 single hours."""
    return (fleet.now - 7 * DAY) // DAY * DAY + HOUR


def load_month(database, fleet):
    by_day, by_hour = Horizon(FOREVER, FOREVER), Horizon(FOREVER, 0)
    edge, last_minutes = week_ago(fleet) - HOUR, fleet.now - 4 * MINUTE
    for start, end, step, horizon in (
        (fleet.start, edge, DAY, by_day),
        (edge, edge + DAY, HOUR, by_hour),
        (edge + DAY, last_minutes // HOUR * HOUR, DAY, by_day),
        (last_minutes // HOUR * HOUR, last_minutes, HOUR, by_hour),
        (0, 0, MINUTE, Horizon(last_minutes // HOUR * HOUR, 0)),
    ):
        with database.store.write() as connection:
            write_state(connection, HORIZON, horizon)
        for upload in uploads(fleet.batches(start, end, step)):
            ingest(database.store, [upload])


def load_side_by_side(databases, fleet):
    loaders = [get_context("fork").Process(target=load_month, args=(each, fleet)) for each in databases]
    for database in databases:
        database.store.close()  # no connection may cross a fork
    for loader in loaders:
        loader.start()
    for loader in loaders:
        loader.join()
        assert loader.exitcode == 0


def set_prices_and_exemptions(database, client):
    """A price that changes within the month, and an exempt team, workflow and job."""
    first, second, *_ = client.get("/workflows", Ranking, {"since": "30d", "all": True}).rows
    [job] = client.get("/jobs", Jobs, {"since": "30d", "workflow": second.name, "limit": 1}).rows
    today = date.today()
    exempt = ({"team": first.team}, {"workflow": first.name}, {"job": job.job})
    rules = Rules(
        price=[*PRICES.price, Price(per_hour=2.1, model="H100", since=today - timedelta(10))],
        exempt=[Exemption(reason="a benchmark", until=today, **each) for each in exempt],
    )
    set_rules(database.store, rules)
    return second


def questions(workflow, job):
    """Each one's address, and its target in milliseconds."""
    api = {
        "top": ("/workflows?", 50),
        "waste": ("/waste?", 75),
        "top by host": ("/workflows?by=host&", 200),
        "all jobs": ("/jobs?", 200),
        "top by team": ("/workflows?by=team&", 500),
        "top of one team": (f"/workflows?team={workflow.team}&", 500),
        "top of one user": (f"/workflows?user={workflow.user or ''}&", 500),
        "waste by team": ("/waste?by=team&", 500),
        "waste by host": ("/waste?by=host&", 500),
        "waste by job": ("/waste?by=job&", 500),
        "a large workflow": (f"/workflows/{workflow.name}?", 500),
        "its jobs": (f"/jobs?workflow={workflow.name}&", 500),
        "its heat map": (f"/heatmap?workflow={workflow.name}&", 500),
        "kernels": ("/kernels?", 500),
    }
    undated = {"the month's report": "/report", "a large job": f"/jobs/{job.job}", "hosts": "/hosts"}
    pages = {"Fleet": "/?", "Waste": "/waste?", "Workflow": f"/workflow?workflow={workflow.name}&"}
    return (
        {what: (f"{API}{path}since=%dd", target) for what, (path, target) in api.items()}
        | {what: (API + path, 500) for what, path in undated.items()}
        | {f"the {what} page": (f"{path}since=%dd", 500) for what, path in pages.items()}
        | {"the Report page": ("/report", 500)}
    )


def time_queries(database, fleet):
    with database.store.read() as connection:
        yesterday = (usage.c.step == DAY, usage.c.t == fleet.now // DAY * DAY - DAY)
        report("Label sets a day", connection.scalar(sa.select(sa.func.count()).where(*yesterday)))
    with fleets.served(database) as server:
        workflow = set_prices_and_exemptions(database, server.client)
        [job] = server.client.get("/jobs", Jobs, {"since": "30d", "workflow": workflow.name, "limit": 1}).rows
    with fleets.served(database) as server:

        def ms(path, days=None):
            return once(
                partial(server.client.request, "GET", path % days if "%d" in path else path, prefix="")
            )

        for what, (path, target) in questions(workflow, job).items():
            first = ms(path, DAYS)
            # How many day rows a period takes depends on the weekday that it starts on.
            times = [ms(path, days) for days in range(DAYS + 3, DAYS - 6, -1) if days != DAYS]
            again = statistics.median(ms(path, days) for days in range(DAYS, DAYS - 7, -1))
            what = (
                f"{database.name}: {what} (first {first:,.0f}, a new period {statistics.median(times):,.0f})"
            )
            report(what, again, "ms", at_most=target)
        worst = f"{API}/workflows?since={week_ago(fleet)}"
        report(f"{database.name}: top of 7 days at its worst hour (first {ms(worst):,.0f})", ms(worst), "ms")
        report(f"{database.name}: the server's memory", pss_mib(server.pids[0]), "MiB")


def once(action):
    started = time.perf_counter()
    action()
    return (time.perf_counter() - started) * 1000


def time_under_ingest(database, server, fleet):
    """A hurried first minute opens the connections. The second takes 48 s, as daemons spread their sends."""
    secrets, processes = fleets.enrol(database, fleet.hosts), get_context("fork")
    minutes = [
        (fleets.requests_of(fleet, secrets, fleet.now - ago * MINUTE), seconds)
        for ago, seconds in ((4, 12), (3, 48))
    ]
    warm = processes.Event()
    sender = processes.Process(target=fleets.send_minutes, args=(server.client.url, minutes, warm.set))
    sender.start()
    rank = partial(server.client.request, "GET", "/workflows", params={"since": "30d"})
    assert rank() and warm.wait(300)
    times = []
    while sender.join(1) or sender.is_alive():
        times.append(once(rank))
    assert sender.exitcode == 0
    report(f"{database.name}: 30-day ranking while ingest runs", statistics.median(times), "ms", at_most=1000)
    report(f"{database.name}: the slowest of those {len(times)}", max(times), "ms")


def main(names):
    gc.disable()  # in this process only, which would spend a third of the load walking the fleet
    fleet = fleets.large_fleet(DAYS)
    with ExitStack() as stack:
        databases = [stack.enter_context(fleets.empty_database(name)) for name in names]
        load_side_by_side(databases, fleet)
        for database in databases:
            database.tidy()
            time_queries(database, fleet)
            with fleets.served(database) as server:
                time_under_ingest(database, server, fleet)


if __name__ == "__main__":
    main(sys.argv[1:] or fleets.DATABASES)
