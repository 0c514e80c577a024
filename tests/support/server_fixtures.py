"""Databases, servers and long-running commands for tests."""

import os
import subprocess
import sys
import uuid
from contextlib import closing

import pytest

from tests.support.postgres import Postgres, programs
from tests.support.waiting import wait_for

NAMED_CLUSTER = os.environ.get("WARPWATCH_TEST_DATABASE")


@pytest.fixture(scope="session")
def postgres_cluster():
    if NAMED_CLUSTER:
        yield NAMED_CLUSTER
    elif not programs():
        pytest.skip("install PostgreSQL, or name a cluster in WARPWATCH_TEST_DATABASE")
    else:
        with closing(Postgres(fsync="off")) as cluster:
            yield cluster.url


@pytest.fixture
def postgres_url(postgres_cluster):
    """An empty schema of its own."""
    import psycopg

    schema = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_cluster, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        yield f"{postgres_cluster}{'&' if '?' in postgres_cluster else '?'}options=-csearch_path%3D{schema}"
        if NAMED_CLUSTER:
            connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, monkeypatch):
    """Runs the test once on each database, which WARPWATCH_DATABASE then names."""
    if request.param == "postgres":
        monkeypatch.setenv("WARPWATCH_DATABASE", request.getfixturevalue("postgres_url"))
    return request.param


@pytest.fixture
def store(database):
    from warpwatch.api.store.db.database import Store, database_url
    from warpwatch.core.settings import load_settings

    settings = load_settings()
    settings.make_home()
    with closing(Store(database_url(settings))) as opened:
        yield opened


@pytest.fixture
def server(request):
    """The admin's client of a real server in this process, which commands find too. Add `database` to run on both."""
    from warpwatch.api.server import serving
    from warpwatch.core.process.home import admin_token, advertise
    from warpwatch.core.settings import load_settings

    if "database" in request.fixturenames:
        request.getfixturevalue("database")
    settings = load_settings(port=0)
    with serving(settings) as address, advertise(settings, address):
        yield address.client(admin_token(settings))


class Service(subprocess.Popen):
    """A command in the background, with its output in `log`."""

    def __init__(self, arguments, log_path, env, command=(sys.executable, "-m", "warpwatch.cli"), **options):
        self._log_path = log_path
        with log_path.open("w") as log:
            command = [*command, *map(str, arguments)]
            super().__init__(command, stdout=log, stderr=log, env=os.environ | env, **options)

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_for_line(self, text):
        wait_for(lambda: text in self.log or self.poll() is not None)
        assert text in self.log, self.log
        return next(line for line in self.log.splitlines() if text in line)

    @property
    def url(self):
        return self.wait_for_line("Serving on ").split()[2].rstrip(";")

    def stop(self):
        self.terminate()
        assert self.wait(60) == 0, self.log


@pytest.fixture
def start(tmp_path):
    """`start("up", "--port", 0, env={...})` gives a `Service` that ends with the test."""
    services = []

    def run(*arguments, env=None, **options):
        services.append(Service(arguments, tmp_path / f"service{len(services)}.log", env or {}, **options))
        return services[-1]

    yield run
    for service in reversed(services):
        service.terminate()
        try:
            service.wait(20)
        except subprocess.TimeoutExpired:
            service.kill()
            service.wait()
        print(service.log)


@pytest.fixture
def gpu_job():
    """`gpu_job(WARPWATCH_WORKFLOW="x")` starts an idle process, to list on a simulated GPU."""
    jobs = []

    def run(user=None, **env):
        jobs.append(subprocess.Popen(["sleep", "600"], env=env, user=user, start_new_session=True))
        return jobs[-1]

    yield run
    for job in jobs:
        job.kill()
        job.wait()
