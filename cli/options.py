"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

Since = Annotated[str, Option(help="A time ago (7d), a date or time (UTC by default), or `all`.")]
Until = Annotated[str | None, Option(help="The end of the period, not included. By default now.")]
Limit = Annotated[int, Option(help="Rows to print.")]
Offset = Annotated[int, Option(help="Rows to skip.")]

Workflow = Annotated[str | None, Option(help="Only this workflow.")]
Job = Annotated[str | None, Option(help="Only this job.")]
Team = Annotated[str | None, Option(help="Only this team.")]
User = Annotated[str | None, Option(help="Only this user.")]
Package = Annotated[str | None, Option(help="Only this image or Python environment.")]
Model = Annotated[str | None, Option(help="Only this GPU model.")]
Host = Annotated[str | None, Option(help="Only this host.")]
Cluster = Annotated[str | None, Option(help="Only this cluster.")]

Port = Annotated[int | None, Option(help="The port to listen on.  [default: 8642]")]
Bind = Annotated[str | None, Option(help="The address to listen on.  [default: 127.0.0.1]")]
Database = Annotated[
    str | None, Option(help="An SQLite file or a postgresql:// URL.  [default: in the home]")
]
TlsCert = Annotated[Path | None, Option(help="A PEM certificate chain, for HTTPS.")]
TlsKey = Annotated[Path | None, Option(help="Its private key.")]
PlainHttp = Annotated[
    bool | None,
    Option("--allow-plain-http", help="State that a proxy or private network protects plain HTTP."),
]

Flush = Annotated[str | None, Option(help="How often to send the sums.  [default: 60s]")]
Interval = Annotated[str | None, Option(help="How often to sample.  [default: 1s]")]
Source = Annotated[str | None, Option(help="auto, gpm, cupti, dcgm or nvml.  [default: auto]")]
MetricsPort = Annotated[
    int | None, Option(help="Also serve this host's samples to Prometheus, on this port.")
]
