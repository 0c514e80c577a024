"""A private server, as its users meet it on every route and page."""

import csv
import itertools
import re
import time
from types import SimpleNamespace
from urllib.parse import quote, urlencode

import pytest
import sqlalchemy as sa

from tests.support.batches import batch, send, use
from tests.support.caches import row, table
from tests.support.pages import Visitor, text_of, visitor_of
from tests.support.traces import training
from tests.support.tracing import PlayedDaemon, ended, target, upload
from warpwatch.api.app import ROUTERS
from warpwatch.api.server import serving
from warpwatch.api.store.access import tables
from warpwatch.api.store.access.sight import PrivateStore, Sight, seeing
from warpwatch.api.store.notices.tables import notices
from warpwatch.api.store.usage.tables import labelsets
from warpwatch.core.errors import Forbidden
from warpwatch.core.process.home import admin_token
from warpwatch.core.records import Health
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.access import NewToken
from warpwatch.core.wire.batch import HostStatus
from warpwatch.core.wire.tracing import Trace
from warpwatch.dashboards import site

MARK = "zq"  # in every name of the other user's, and in no id
FIELDS = ("workflow", "job", "user", "team", "package", "cluster")
PEOPLE = {"ann": "ann", "cy": "cy", "other": MARK}  # and the start of their names

# A new route belongs in one of these. If it reads anything but tables of the store, give `fleet` a secret there.
FOR_USERS = """
    GET /api/v1/server, GET /api/v1/rules, POST /api/v1/signin-links, GET /api/v1/names, GET /api/v1/totals,
    GET /api/v1/workflows, GET /api/v1/workflows/{name}, GET /api/v1/comparisons/{name}, GET /api/v1/heatmap,
    GET /api/v1/jobs, GET /api/v1/jobs/{id}, GET /api/v1/waste, GET /api/v1/report, GET /api/v1/caches,
    GET /api/v1/kernels, GET /api/v1/traces, POST /api/v1/traces, POST /api/v1/traces/upload,
    GET /api/v1/traces/{id}, DELETE /api/v1/traces/{id}, GET /api/v1/traces/{id}/captures/{number}/file,
    GET /api/v1/traces/{id}/captures/{number}/timeline, GET /api/v1/notices, GET /api/v1/exemptions,
    POST /api/v1/exemptions, DELETE /api/v1/exemptions/{id}, PATCH /api/v1/traces/{id},
    GET /, GET /me, GET /workflow, GET /job, GET /waste, GET /report, GET /kernels, GET /traces, GET /traces/{id},
    GET /traces/{id}/perfetto, GET /notices, GET /docs, GET /{address}, GET /perfetto/, GET /perfetto/{name},
    GET /open/{version}/{name}, GET /static/{version}/{name},
    GET /signin, POST /signin, GET /signin/openid, GET /signin/callback, POST /signout
"""
REFUSED = """
    GET /api/v1/hosts, GET /hosts, GET /metrics, DELETE /api/v1/hosts/{host}, PUT /api/v1/rules,
    GET /api/v1/tokens, POST /api/v1/tokens, DELETE /api/v1/tokens/{id}, POST /api/v1/enrolments,
    GET /api/v1/sessions, DELETE /api/v1/sessions, DELETE /api/v1/sessions/{id}, POST /api/v1/notices,
    POST /api/v1/ingest, GET /api/v1/spans, GET /api/v1/claims, GET /api/v1/imports/unnamed,
    POST /api/v1/imports/names, POST /api/v1/daemon/targets, GET /api/v1/daemon/orders, POST /api/v1/daemon/claims,
    POST /api/v1/daemon/captures/{id}/{number}/outcome, PUT /api/v1/daemon/captures/{id}/{number}/file
"""


def listed(text):
    return {" ".join(route.split()) for route in text.split(",")}


def every_route():
    routes = [route for router in (*ROUTERS, *site.ROUTERS) for route in router.routes]
    return {f"{method} {route.path_format}" for route in routes for method in route.methods - {"HEAD"}}


def names_of(start):
    return {field: f"{start}-{field}" for field in FIELDS}


def client_of(server, user):
    return server.with_token(server.post("/tokens", NewToken, {"role": "user", "subject": user}).token)


@pytest.fixture
def fleet(store, tmp_path):
    """Three users on one host, each with one of everything. The other user also runs a workflow named as ann's."""
    settings = load_settings(port=0, private=True)
    with serving(settings, site.ROUTERS) as address:
        admin, at = address.client(admin_token(settings)), int(time.time()) // 60 * 60 - 3600
        owners = [names_of(start) for start in PEOPLE.values()]
        owners.append(names_of(MARK) | {"workflow": "ann-workflow", "job": "ann-job"})
        fault = Health(collector="owners", state="failed", detail="cannot read zq-job")
        uses = [
            use(at=at, gpu=str(n), gpu_util=0.0, sm_active=0.0, sm_occupancy=0.0, **own)
            for n, own in enumerate(owners)
        ]
        caches = [row(at, table(f"{own['user']}-table", l1=(1, 9)), **own) for own in owners]
        send(admin, batch(*uses, caches=caches, status=HostStatus(version="1", health=[fault])))
        targets = [target(10 + n, **own) for n, own in enumerate(owners)]
        daemon = PlayedDaemon(admin, "node1", *targets, target(20, "zq-unstored", "zq-new", "zq-user"))
        rules = {
            "rename": [{"match": "zq-old", "workflow": "zq-workflow"}],
            "teams": {"cy-user": "vision", "zq-user": "zq-team"},
            "leads": {"vision": ["lee"], "zq-team": ["zq-lead"], "": ["ann-user"]},
            "exempt": [{"reason": "zq-reason", "until": "2099-01-01", "workflow": "zq-workflow"}],
        }
        admin.call("PUT", "/rules", dict, body=rules)
        users = {name: client_of(admin, f"{start}-user") for name, start in PEOPLE.items()}
        traces, exemptions = {}, {}
        for name in ("ann", "other"):
            start, recording = PEOPLE[name], training()
            with recording.step():
                recording.run(f"{start}-kernel", 9000)
            # Both count toward the kernels of one workflow's name.
            traces[name] = upload(
                users[name], recording.write(tmp_path / "t.json"), workflow="ann-workflow"
            ).id
            wanted = {"reason": f"{start}-why", "until": "1d", "workflow": f"{start}-workflow"}
            exemptions[name] = users[name].post("/exemptions", dict, wanted | {"job": None})["id"]
            texts = dict.fromkeys(("id", "user", "recipient", "subject", "body"), f"{start}-user")
            with store.write() as connection:
                fixed = {"kind": "now", "state": "sent", "team": "", "problem": "", "details": "{}"}
                times = {"created": at, "attempts": 1, "attempted": at, "due": at}
                connection.execute(notices.insert().values(**texts, **fixed, **times))
        yield SimpleNamespace(
            admin=admin,
            lee=client_of(admin, "lee"),
            daemon=daemon,
            traces=traces,
            exemptions=exemptions,
            **users,
        )


def requests_for(route, names, ids):
    """Yield (path, body) for one route: bare, in each grouping and format, and with each of these names."""
    method, template = route.split()
    choices = {
        "name": [names["workflow"]],
        "id": [ids[0] if "traces" in route else ids[1] if "exemptions" in route else names["job"]],
    }
    keys = re.findall(r"{(\w+)}", template)
    for values in itertools.product(*(choices.get(key, ["0"]) for key in keys)):
        path = template.format(**dict(zip(keys, map(quote, values), strict=True)))
        if route == "POST /api/v1/traces":
            yield from ((path, {key: names[key]}) for key in ("workflow", "job"))
        elif route == "PATCH /api/v1/traces/{id}":
            yield path, {"workflow": names["workflow"]}
        elif route == "POST /api/v1/exemptions":
            yield from (
                (path, {"reason": "r", "until": "1d", key: names[key]}) for key in ("workflow", "job")
            )
        elif method != "GET" or route.startswith(
            ("GET /signin", "GET /perfetto", "GET /open", "GET /static", "GET /docs")
        ):
            yield f"{path}?workflow={names['workflow']}", None
        else:
            month = {"month": time.strftime("%Y-%m", time.gmtime(time.time() - 1800))}
            queries = [
                {},
                *({key: names[key]} for key in FIELDS),
                {"host": "node1", "workflow": names["workflow"]},
            ]
            if names["user"] == "ann-user":
                queries += [{"by": by} for by in ("job", "user", "team", "package", "cluster", "host")]
                queries += [
                    {"format": "csv"},
                    {"format": "csv", "workflow": "ann-workflow"},
                ]
            for query in queries:
                needed = {"at": "30m"} if "comparisons" in route else month if "report" in route else {}
                yield f"{path}?{urlencode(query | needed)}", None


def walk(client, names, ids):
    """Give each request's answer. A session is used where it can be, since it may send any parameter."""
    browser = Visitor(client.url)
    browser.submit("/signin", token=client.token)
    answers = {}
    for route in sorted(
        every_route() & listed(FOR_USERS), key=lambda route: (route[:3] != "GET", route[:3] == "DEL", route)
    ):
        method = route.split()[0]
        for number, (path, body) in enumerate(requests_for(route, names, ids)):
            visitor = browser if method == "GET" else visitor_of(client)
            response = visitor.request(method, path, json=body)
            assert response.status < 500, (path, response.data)
            text = re.sub(
                r"code=[\w-]+", "", response.data.decode(errors="replace")
            )  # which may hold any letters
            answers[route, number] = response.status, text
    return answers


def test_every_route_is_known_here():
    assert every_route() - listed(FOR_USERS) - listed(REFUSED) == set()


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)  # the next test compares figures on both
def test_no_route_or_page_names_another_user(fleet):
    ids = {name: (fleet.traces[name], fleet.exemptions[name]) for name in ("ann", "other")}
    own = walk(fleet.ann, names_of("ann"), ids["ann"])
    # Names that are one letter off are what suggestions are made for.
    near = walk(fleet.ann, names_of("zz"), ids["other"])
    assert [key for key, (_, text) in [*own.items(), *near.items()] if f"{MARK}-" in text] == []
    seen = "".join(text for _, text in own.values())
    for name in (*names_of("ann").values(), "ann-kernel", "ann-user-table", "ann-why"):
        assert name in seen
    assert "cy-user" not in seen

    # Asked for by its exact name, what is another's is answered like what does not exist.
    exact = walk(fleet.ann, names_of(MARK), ids["other"])
    assert {key: status for key, (status, _) in exact.items()} == {
        key: status for key, (status, _) in near.items()
    }
    for key, (status, text) in exact.items():
        if status >= 400 and "/api/" in key[0]:
            assert text.replace("zq-", "zz-") == near[key][1], key
        assert not re.search("zq-(kernel|user-table|why|reason|unstored|lead|old)", text), key
    assert fleet.other.get(f"/traces/{ids['other'][0]}", Trace).state == "done"
    assert "zq-kernel" in visitor_of(fleet.other).page("/api/v1/kernels")  # though ann has deleted her trace

    for route in every_route() & listed(REFUSED):
        method, path = route.split()
        assert visitor_of(fleet.ann).request(method, re.sub("[{}]", "", path)).status == 403, route


def test_whose_figures_each_caller_gets(fleet, warpwatch):
    def users(client):
        return sorted((job["user"], job["running"]) for job in client.get("/jobs", dict)["rows"])

    assert users(fleet.ann) == [("ann-user", True)] and users(fleet.lee) == [("cy-user", True)]
    viewer = fleet.admin.with_token(fleet.admin.post("/tokens", NewToken, {"role": "viewer"}).token)
    assert users(viewer) == users(fleet.admin) and {"zq-user", "ann-user"} < dict(users(viewer)).keys()

    fleet.cy.post("/exemptions", dict, {"reason": "cy-why", "until": "1d", "job": "cy-job"})
    period = {"since": "all"}
    for client, filters in ((fleet.ann, {"user": "ann-user"}), (fleet.lee, {"team": "vision"})):
        for path in ("/waste", "/workflows", "/jobs", "/caches"):
            assert client.get(path, dict, period) == fleet.admin.get(path, dict, period | filters), path
    totals, whole = fleet.ann.get("/totals", dict, period), fleet.admin.get("/waste", dict, period)
    assert totals["gpu_hours"] == 4 and totals == {name: whole[name] for name in totals}
    assert fleet.lee.get("/rules", dict)["teams"] == {"cy-user": "vision"}

    with pytest.raises(Forbidden):  # a lead reads the team's figures, and no more
        fleet.lee.post("/traces", Trace, {"job": "cy-job"})
    printed = warpwatch("top", env={"WARPWATCH_SERVER": fleet.lee.url, "WARPWATCH_TOKEN": fleet.lee.token})
    assert "cy-workflow" in printed.stdout and "only your own work and team vision's" in printed.stderr
    assert "only your own work." in visitor_of(fleet.ann).text("/")
    fleet.admin.call("PUT", "/rules", dict, body={"teams": {"cy-user": "vision"}})
    assert users(fleet.lee) == []


def test_an_export_says_whose_work_it_covers(fleet, warpwatch, tmp_path):
    month = time.strftime("%Y-%m", time.gmtime(time.time() - 1800))
    as_lee = {"WARPWATCH_SERVER": fleet.lee.url, "WARPWATCH_TOKEN": fleet.lee.token}
    printed = warpwatch("report", "--month", month, "--csv", env=as_lee).stdout
    assert printed == visitor_of(fleet.lee).page("/report", month=month, format="csv").lstrip("\ufeff")
    assert [row["only_work_of"] for row in csv.DictReader(printed.splitlines())] == ["lee and team vision"]
    assert "only_work_of" not in visitor_of(fleet.admin).page("/report", month=month, format="csv")
    warpwatch("report", "--month", month, "-o", tmp_path / "r.html", env=as_lee)
    assert "Only the work of lee and team vision" in text_of((tmp_path / "r.html").read_text())


def test_a_user_still_traces_their_own_job(fleet, tmp_path):
    asked = fleet.ann.post("/traces", Trace, {"job": "ann-job"})
    (order,) = fleet.daemon.claim()
    fleet.daemon.deliver(order, training().write(tmp_path / "own.json"))
    assert order.pid == 10 and ended(fleet.ann, asked.id).state == "done"


def test_a_query_is_filtered_however_it_names_a_table(store):
    private = PrivateStore(store)
    with private.write() as connection:
        for number, user in enumerate(("ann", "bob")):
            names = {column.name: "" if isinstance(column.type, sa.Text) else 0 for column in labelsets.c}
            connection.execute(labelsets.insert().values(names | {"id": number, "user": user}))
    twin = labelsets.alias()
    queries = [
        sa.select(labelsets.c.user),
        sa.select(twin.c.user).join(labelsets, labelsets.c.id >= 0),
        sa.select(sa.select(labelsets.c.user).cte().c.user),
        sa.select(sa.select(sa.func.max(labelsets.c.user)).scalar_subquery()),
    ]
    for user, query in itertools.product(("ann", "bob"), queries):
        with seeing(Sight(user)), private.read() as connection:
            assert connection.scalars(query).all() == [user]
    with seeing(Sight("ann")), private.read() as connection, pytest.raises(Forbidden):
        connection.execute(tables.sessions.select())
