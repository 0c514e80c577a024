"""Builds and runs a command's Typer app, and turns usage errors into one line."""

import sys
from typing import Annotated

import typer

from ..core.text import either, printable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON, as the API returns it.")]
CsvFlag = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
_ONLY_SETTINGS = ("--server", "--token", "--home", "--config", "--database")  # often tried as flags


def new_app(help: str | None = None) -> typer.Typer:
    """Make a Typer app with plain help text and no shell completion."""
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
        print(f"warpwatch: {printable(_explain(error, name))}", file=sys.stderr)
        status = 2
    sys.exit(status if isinstance(status, int) else 0)


def _explain(error: typer.TyperException, name: str) -> str:
    cause = " ".join(error.format_message().splitlines()).rstrip(".")
    flag = getattr(error, "option_name", "")
    if cause.startswith("No such option") and flag in _ONLY_SETTINGS:
        return f"`{name}` has no {flag}: set WARPWATCH_{flag[2:].upper()} instead"
    context = getattr(error, "ctx", None)
    if cause == "Missing command" and context:
        return f"`{context.command_path}` needs a command: add {either(list(context.command.commands))}"
    return f"{cause}: see `{context.command_path if context else f'warpwatch {name}'} --help`"
