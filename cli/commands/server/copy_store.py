"""`warpwatch copy-store` copies the store to another database."""

from contextlib import closing
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Option

from ....core.settings import load_settings
from ...command import new_app
from ...render.admin import print_copied
from ...render.terminal import progress

app = new_app()


@app.command()
def copy_store(
    target: Annotated[
        str, Argument(metavar="URL", help="An empty database: postgresql://USER@HOST/NAME, or a file.")
    ],
    database: Annotated[str | None, Option(help="The store to copy.  [default: this home's]")] = None,
) -> None:
    """Copy the whole store, to move from SQLite to PostgreSQL or to make a backup. The source may be in use."""
    from ....api.store.copying import copy
    from ....api.store.db.database import Store, database_url

    settings = load_settings(database=database)
    with (
        closing(Store(database_url(settings), create=False)) as source,
        closing(Store(database_url(replace(settings, database=target)))) as destination,
        progress("Copying") as advance,
    ):
        count = copy(source, destination, advance)
    print_copied(count, str(destination.engine.url))
