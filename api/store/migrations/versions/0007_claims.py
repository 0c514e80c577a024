"""Daemons' runs with their GPUs, the hosts of each UUID, hosts' GPU counts, and the servers' clock."""

import json
import time

import sqlalchemy as sa
from alembic import op

from warpwatch.api.store.migrations import postgres  # pyright: ignore[reportMissingImports]
from warpwatch.core.gpu_names import parse_name  # pyright: ignore[reportMissingImports]

revision = "0007"
down_revision = "0006"

TEXTS = ("host", "stream", "gpus", "uuid", "other")
TABLES = {
    "runs": ("host stream start_ms", "end_ms claimed_ms span_ms layout received"),
    "layouts": ("host id", "gpus"),
    "gpu_hosts": ("uuid host", ""),
    "gpu_counts": ("host", "cards most"),
    "twins": ("host other", "last_seen"),
}


def upgrade() -> None:
    tables = {
        name: op.create_table(
            name,
            *(
                sa.Column(
                    column, sa.Text if column in TEXTS else sa.BigInteger, nullable=False, autoincrement=False
                )
                for column in f"{key} {rest}".split()
            ),
            sa.PrimaryKeyConstraint(*key.split()),
            sqlite_with_rowid=False,
        )
        for name, (key, rest) in TABLES.items()
    }
    op.create_index("xids_t", "xids", ["t"])
    for name in ("runs", "gpu_counts"):
        postgres.leave_room_for_updates(name)
    connection = op.get_bind()
    for name, rows in _claims(connection).items():
        op.bulk_insert(tables[name], [dict(zip(tables[name].c.keys(), row, strict=True)) for row in rows])
    op.execute(
        "INSERT INTO twins SELECT DISTINCT a.host, b.host, 0 "
        "FROM gpu_hosts a JOIN gpu_hosts b ON a.uuid = b.uuid AND a.host <> b.host"
    )
    op.execute("DELETE FROM spans WHERE gpu = '' AND host IN (SELECT host FROM layouts)")

    # When the store was last in use, so that a first start under a wrong clock ages nothing.
    now = int(time.time())
    newest = sa.text("SELECT max(t) FROM usage WHERE step = 3600 AND t <= :now")
    clock = json.dumps({"last": connection.scalar(newest, {"now": now}) or now})
    op.bulk_insert(
        sa.table("state", sa.column("key"), sa.column("value")), [{"key": "clock", "value": clock}]
    )


def _claims(connection: sa.Connection) -> dict[str, list[tuple]]:
    """Turn the daemons' spans into runs of the GPUs that their hosts last reported."""
    rows: dict[str, list[tuple]] = {name: [] for name in TABLES}
    named = {tuple(row) for row in connection.execute(sa.text("SELECT DISTINCT host, gpu FROM spans"))}
    statuses = {}
    for host, text in connection.execute(sa.text("SELECT host, status FROM hosts WHERE status IS NOT NULL")):
        statuses[host] = status = json.loads(text)
        layout = {gpu["uuid"]: (gpu["index"], "", None) for gpu in status["gpus"]}
        cards = len({index for index, _, _ in layout.values()})
        named.update((host, gpu) for gpu in layout)
        # Which GPUs it had before is not known, so "" keeps loads off all of them.
        rows["layouts"].append((host, 0, json.dumps(layout | {"": (None, "", None)})))
        rows["gpu_counts"].append((host, cards, cards))
    sampled = connection.execute(
        sa.text("SELECT host, start_ms, end_ms FROM spans WHERE gpu = '' ORDER BY end_ms")
    ).all()
    last = {host: start for host, start, _ in sampled}
    for host, start, claimed in sampled:
        if status := statuses.get(host):
            # A daemon that has not stopped claims two flushes more than it has sampled.
            stopped = status["stopped"] and start == last[host]
            end = claimed if stopped else max(start, claimed - round(status["flush_s"] * 2000))
            rows["runs"].append((host, "", start, end, claimed, start, 0, claimed // 1000))
    rows["gpu_hosts"] = list({(uuid, host) for host, gpu in named for uuid in parse_name(host, gpu).uuids})
    return rows
