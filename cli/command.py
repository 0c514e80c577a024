"""What every command module starts from."""

import sys
from typing import Annotated

import typer

from ..core.text import printable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON, as the API returns it.")]
CsvFlag = Annotated[bool, typer.Option("--csv", help="Print CSV.")]


def new_app(help: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=help,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def invoke(app: typer.Typer, name: str, arguments: list[str]) -> None:
    """Run a command, and exit with its status. A usage error gets one line, like any other."""
    try:
        status = app(arguments, prog_name=f"warpwatch {name}", standalone_mode=False)
    except typer.TyperException as error:
        cause = printable(" ".join(error.format_message().splitlines()).rstrip("."))
        print(f"warpwatch: {cause}: see `warpwatch {name} --help`", file=sys.stderr)
        status = 2
    sys.exit(status if isinstance(status, int) else 0)
