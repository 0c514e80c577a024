"""`warpwatch traces` lists, shows, downloads, uploads, corrects and deletes stored traces."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import urllib3
from typer import Argument, Context, Option

from ....core import display
from ....core.errors import BadInput, NotFound, TooLarge, Unavailable
from ....core.process.client import API, Client
from ....core.text import clean_name
from ....core.wire.tracing import (
    MAX_TRACE_BYTES,
    Capture,
    IoCapture,
    Trace,
    TraceChange,
    Traces,
    TraceSummary,
)
from ... import options
from ...command import CsvFlag, JsonFlag, new_app
from ...connect import connect
from ...render.terminal import print_csv, print_json, progress, say
from ...render.trace import print_traces
from .following import report_trace, trace_path, wait_for

app = new_app()
Id = Annotated[str, Argument(metavar="ID", help="A trace's id.")]


@app.callback(invoke_without_command=True)
def traces(
    context: Context,
    workflow: options.Workflow = None,
    job: options.Job = None,
    user: options.User = None,
    since: options.Since = "all",
    until: options.Until = None,
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """List stored traces, newest first."""
    if context.invoked_subcommand:
        return
    filters = {"workflow": workflow, "job": job, "user": user, "since": since, "until": until}
    with connect() as client:
        found = client.get("/traces", Traces, filters | {"limit": limit, "offset": offset})
    if as_json:
        print_json(found)
    elif as_csv:
        print_csv(found.rows, TraceSummary, first="id")
    else:
        print_traces(found, offset)


@app.command()
def show(
    trace_id: Id,
    no_wait: Annotated[bool, Option("--no-wait", help="Do not wait for it to end.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print a trace's diagnosis."""
    with connect() as client:
        trace = client.get(trace_path(trace_id), Trace)
        report_trace(trace if no_wait else wait_for(client, trace), as_json)


@app.command()
def download(
    trace_id: Id, folder: Annotated[Path, Option("--output", "-o", help="The folder to save in.")] = Path()
) -> None:
    """Save a trace's files, which Perfetto and `warpwatch analyze` open."""
    with connect() as client:
        trace = wait_for(client, client.get(trace_path(trace_id), Trace))
        if not (parts := [part for part in [*trace.captures, *trace.io] if part.file]):
            raise NotFound(f"trace {trace.id} has no file", f"`warpwatch traces show {trace.id}` says why")
        folder.mkdir(parents=True, exist_ok=True)
        for part in parts:
            say(str(_save(client, part, folder)))


def _save(client: Client, part: Capture | IoCapture, folder: Path) -> Path:
    response = client.request("GET", (part.file or "").removeprefix(API), stream=True)
    path = folder / Path(response.headers["content-disposition"].split('"')[1]).name
    try:
        with path.open("wb") as file:
            shutil.copyfileobj(response, file)
    except urllib3.exceptions.HTTPError as error:
        path.unlink()
        raise Unavailable(f"the download from {client.url} broke off", "try again") from error
    return path


@app.command()
def upload(
    file: Annotated[Path, Argument(help="A PyTorch, JAX or Nsight SQLite trace, plain or gzipped.")],
    workflow: Annotated[str | None, Option(help="The workflow whose kernels it shows.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Store and diagnose a trace made elsewhere."""
    if not file.is_file():
        raise BadInput(f"{file} is not a file", "give one trace, such as trace.json.gz")
    if file.stat().st_size > MAX_TRACE_BYTES:
        raise TooLarge(
            f"{file} is larger than {display.size(MAX_TRACE_BYTES)}", "gzip it, or use `warpwatch analyze`"
        )
    params = {"workflow": workflow, "name": clean_name(file.name)}
    with connect() as client:
        response = client.request(
            "POST",
            "/traces/upload",
            params=params,
            content=_chunks(file),
            content_type="application/octet-stream",
        )
        report_trace(wait_for(client, msgspec.json.decode(response.data, type=Trace)), as_json)


def _chunks(file: Path) -> Iterator[bytes]:
    size = file.stat().st_size
    with file.open("rb") as content, progress(f"Uploading {clean_name(file.name)}") as advance:
        while chunk := content.read(1 << 20):
            yield chunk
            advance(content.tell() / max(size, content.tell()))


@app.command()
def edit(
    trace_id: Id,
    workflow: Annotated[str, Option(help="The workflow whose kernels it shows, or '' for none.")],
    as_json: JsonFlag = False,
) -> None:
    """Correct the workflow of an uploaded trace."""
    with connect() as client:
        trace = client.call("PATCH", trace_path(trace_id), Trace, body=TraceChange(clean_name(workflow)))
    if as_json:
        print_json(trace)
    else:
        say(f"Trace {trace.id} now belongs to {trace.workflow or 'no workflow'}.")


@app.command()
def delete(trace_id: Id) -> None:
    """Remove a trace and its files."""
    with connect() as client:
        say(f"Deleted trace {client.call('DELETE', trace_path(trace_id), Trace).id}.")
