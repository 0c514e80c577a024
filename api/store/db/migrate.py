"""Brings a database up to the newest schema."""

from pathlib import Path

import sqlalchemy as sa

from ....core.errors import Unavailable

_FOLDER = Path(__file__).parent.with_name("migrations")


def is_current(connection: sa.Connection) -> bool:
    """Say whether the schema is the newest. A revision is the number that its file's name starts with."""
    known = sorted(path.name[:4] for path in _FOLDER.glob("versions/[0-9]*.py"))
    current = None
    if sa.inspect(connection).has_table("alembic_version"):
        current = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if current is not None and current not in known:
        raise Unavailable(
            f"the database has schema {current}, from a newer warpwatch", "upgrade this installation"
        )
    return current == known[-1]


def migrate(connection: sa.Connection) -> None:
    # Imported late: Alembic would add a fifth to every local command's start-up.
    from alembic import command, config

    if connection.dialect.name == "sqlite":
        # An old SQLite notices only on a query that another process has made tables meanwhile.
        connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").all()
    else:
        # Citus makes no reference table after a step that ran on shards in parallel. PostgreSQL ignores this.
        connection.exec_driver_sql("SET LOCAL citus.multi_shard_modify_mode = 'sequential'")
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    command.upgrade(settings, "head")
