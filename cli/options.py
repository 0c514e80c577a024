"""Options that several commands take."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Since = Annotated[
    str, Option(metavar="TIME", help="A time ago (7d), a date or time (UTC by default), or `all`.")
]
Until = Annotated[
    str | None, Option(metavar="TIME", help="The end of the period, not included. By default now.")
]
Limit = Annotated[int, Option(metavar="N", help="Rows to print.")]
Offset = Annotated[int, Option(metavar="N", help="Rows to skip.")]

Workflow = Annotated[str | None, Option(metavar="NAME", help="Only this workflow.")]
Job = Annotated[str | None, Option(metavar="ID", help="Only this job.")]
Team = Annotated[str | None, Option(metavar="NAME", help="Only this team.")]
User = Annotated[str | None, Option(metavar="NAME", help="Only this user.")]
Package = Annotated[str | None, Option(metavar="NAME", help="Only this image or Python environment.")]
Model = Annotated[str | None, Option(metavar="NAME", help="Only this GPU model.")]
Host = Annotated[str | None, Option(metavar="NAME", help="Only this host.")]
Cluster = Annotated[str | None, Option(metavar="NAME", help="Only this cluster.")]

Port = Annotated[int | None, Option(metavar="PORT", help="The port to listen on.  [default: 8642]")]
Bind = Annotated[
    str | None, Option(metavar="ADDRESS", help="The address to listen on.  [default: 127.0.0.1]")
]
Database = Annotated[
    str | None, Option(metavar="URL", help="An SQLite file or a postgresql:// URL.  [default: in the home]")
]
TlsCert = Annotated[Path | None, Option(metavar="FILE", help="A PEM certificate chain, for HTTPS.")]
TlsKey = Annotated[Path | None, Option(metavar="FILE", help="Its private key.")]
PlainHttp = Annotated[
    bool | None,
    Option("--allow-plain-http", help="State that a proxy or private network protects plain HTTP."),
]

Flush = Annotated[str | None, Option(metavar="DURATION", help="How often to send the sums.  [default: 60s]")]
Interval = Annotated[str | None, Option(metavar="DURATION", help="How often to sample.  [default: 1s]")]
Source = Annotated[
    str | None, Option(metavar="NAME", help="auto, gpm, cupti, dcgm or nvml.  [default: auto]")
]
MetricsPort = Annotated[
    int | None, Option(metavar="PORT", help="Also serve this host's samples to Prometheus, on this port.")
]

FILTERS = {
    "workflow": Workflow,
    "job": Job,
    "team": Team,
    "user": User,
    "package": Package,
    "model": Model,
    "host": Host,
    "cluster": Cluster,
}
Filters = dict[str, str | None]  # under the API's names; None where the option was not given
Command = Callable[..., None]


def with_filters(*, without: str = "") -> Callable[[Command], Command]:
    """Give a command an option for each of `FILTERS`, and pass it their values as its `filters` parameter.

    `without` names a filter that does not apply, or that the command takes as a required argument.
    """
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in FILTERS.items()
        if name != without
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            filters = {option.name: given.pop(option.name) for option in added}
            command(filters=filters, **given)

        # Typer reads a command's options from its signature and annotations.
        parameters = [
            each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for own in inspect.signature(command).parameters.values()
            for each in (added if own.name == "filters" else [own])
        ]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate
