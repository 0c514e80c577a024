"""The filters that the reporting commands share."""

import importlib
import json

import pytest
from typer.testing import CliRunner

from tests.support.batches import batch, send, use
from warpwatch.cli.main import MODULES
from warpwatch.cli.options import FILTERS
from warpwatch.core.process.client import Client

# Each command, its route, and the filter that it has no option for.
COMMANDS = [
    ("top", "/workflows", ""),
    ("workflow by-workflow", "/workflows/{name}", "workflow"),
    ("jobs", "/jobs", ""),
    ("kernels", "/kernels", ""),
    ("cache stats", "/caches", "model"),
]


def run(words):
    name, *arguments = words.split()
    app = importlib.import_module(f"warpwatch.cli.commands.{MODULES[name]}").app
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


@pytest.mark.parametrize(("command", "route", "without"), COMMANDS)
def test_commands_and_routes_agree_on_the_filters(server, monkeypatch, command, route, without):
    paths = server.request("GET", "/openapi.json", prefix="").json()["paths"]
    assert set(FILTERS) <= {each["name"] for each in paths[f"/api/v1{route}"]["get"]["parameters"]}
    wanted = {name: f"by-{name}" for name in FILTERS if name != without}
    assert {name for name in FILTERS if f"--{name} " in run(f"{command} --help")} == set(wanted)

    sent = {}

    def note_and_stop(_client, _path, _reply, params):
        sent.update(params)
        raise SystemExit

    monkeypatch.setattr(Client, "get", note_and_stop)
    run(" ".join([command, *(f"--{name} {value}" for name, value in wanted.items())]))
    assert {name: sent[name] for name in FILTERS if name in sent} == wanted


@pytest.mark.parametrize(("option", "hours"), [("", 3), ("--model T4", 1), ("--package torch:2", 2)])
def test_a_filter_selects_the_same_hours_in_every_command(server, option, hours):
    send(server, batch(use("w", 120, package="torch:2"), use("w", 60, gpu="1", model="T4")))
    top, workflow, kernels, jobs = (
        json.loads(run(f"{command} {option} --since all --json"))
        for command in ("top", "workflow w", "kernels", "jobs")
    )
    assert top["gpu_hours"] == workflow["gpu_hours"] == kernels["gpu_hours"] == hours
    assert sum(job["gpu_hours"] for job in jobs["rows"]) == hours
