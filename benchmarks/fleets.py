"""What the store's benchmarks share: fleets, a real server on each database, and a fleet's worth of senders."""

import asyncio
import resource
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from benchmarks.measure import WARPWATCH, cpu_seconds
from tests.support.postgres import Postgres
from warpwatch.api.store.access.tables import tokens
from warpwatch.api.store.access.tokens import digest_of
from warpwatch.api.store.db.database import Store, database_url, is_postgres
from warpwatch.api.store.db.upsert import upsert
from warpwatch.core.process.client import Client
from warpwatch.core.process.home import admin_token, new_secret
from warpwatch.core.settings import Settings
from warpwatch.core.wire.batch import Upload
from warpwatch.workloads.fleet import Fleet
from warpwatch.workloads.fleet.hardware import A100, H100, L40S, Block

DATABASES = ("SQLite", "PostgreSQL")
# Whole GPUs with counters, in mostly small jobs: all that a plain PromQL ranking can weigh correctly.
PLAIN = tuple(
    Block(model, sizes)
    for sizes in ((8,), (4, 2, 1, 1), (1,) * 8, (4, 2, 2), (16,))
    for model in (H100, A100, L40S)
)


def busy_fleet(gpus, days):
    """About four jobs for each GPU-day, and 300 workflows to 1,024 GPUs."""
    return Fleet(gpus, days=days, blocks=PLAIN, tempo=6.5, workflows=gpus * 300 // 1024)


def large_fleet(days):
    """100,000 GPUs of every kind, with about 20,000 label sets a day."""
    return Fleet(100_000, days=days, workflows=9_000)


class Database(NamedTuple):
    name: str
    settings: Settings
    store: Store
    pids: list[int]

    def tidy(self):
        """What autovacuum and checkpoints do in time."""
        with self.store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            postgres = is_postgres(connection)
            connection.exec_driver_sql("VACUUM ANALYZE" if postgres else "PRAGMA wal_checkpoint(TRUNCATE)")

    def table_bytes(self):
        """With their indexes."""
        on_sqlite = "SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) GROUP BY 1"
        on_postgres = "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"
        with self.store.read() as connection:
            return dict(
                connection.exec_driver_sql(on_postgres if is_postgres(connection) else on_sqlite).all()
            )


@contextmanager
def empty_database(name):
    """Durable, as in production."""
    with ExitStack() as stack:
        home, url, pids = Path(stack.enter_context(tempfile.TemporaryDirectory())), "", []
        if name == "PostgreSQL":
            cluster = stack.enter_context(closing(Postgres(shared_buffers="1GB", max_wal_size="4GB")))
            url, pids = cluster.url, [cluster.process.pid]
        settings = Settings(home=home, database=url)
        yield Database(name, settings, stack.enter_context(closing(Store(database_url(settings)))), pids)


class Server(NamedTuple):
    client: Client
    pids: list[int]

    def cpu_s(self):
        return sum(map(cpu_seconds, self.pids))


@contextmanager
def served(database):
    settings = database.settings
    env = {
        "WARPWATCH_HOME": settings.home,
        "WARPWATCH_DATABASE": settings.database,
        "WARPWATCH_CONFIG": "/dev/null",
    }
    command = [WARPWATCH, "serve", "--port", "0"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[2].rstrip(";")
            yield Server(Client(url, admin_token(settings)), [process.pid, *database.pids])
        finally:
            process.terminate()


def enrol(database, hosts):
    secrets = {host: new_secret("host") for host in hosts}
    with database.store.write() as connection:
        upsert(connection, tokens, [(digest_of(s), host, "host", host, 0) for host, s in secrets.items()])
    return secrets


def requests_of(fleet, secrets, minute):
    """Each host's upload of one minute, as it goes over the wire."""
    requests = []
    for host in fleet.hosts:
        body = msgspec.json.encode(Upload(batches=[fleet.batch(host, minute, minute + 60)]))
        head = f"POST /api/v1/ingest HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {secrets[host]}\r\n"
        requests.append(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    return requests


def send_minutes(url, minutes, between=lambda: None):
    """Each host keeps a connection of its own, and a minute is its requests and the seconds to spread them over."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    connections = {}

    async def send(host, request):
        if host not in connections:
            connections[host] = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        reader, writer = connections[host]
        writer.write(request)
        answer = await reader.readuntil(b"}")
        assert b'"stored":1' in answer, answer

    async def send_all():
        for requests, minute_s in minutes:
            started = time.monotonic()
            async with asyncio.TaskGroup() as group:
                for host, request in enumerate(requests):
                    await asyncio.sleep(started + minute_s * host / len(requests) - time.monotonic())
                    group.create_task(send(host, request))
            between()
        for _, writer in connections.values():
            writer.close()

    asyncio.run(send_all())
