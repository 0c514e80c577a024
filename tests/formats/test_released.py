"""What each release stored still opens whole. A release's samples never change, and all their figures are made up.

| In its folder | Is |
|---|---|
| `store.sql`, `home/` | A dump of the SQLite store, and the other files of the server's home |
| `*-sums.json` | Spooled batches of the host node1, unzipped |
| `recording.csv`, `rules.toml`, `warpwatch.toml` | A recording, and files that an operator wrote |
| `expected.json` | The time at which to look, and parts of the answers that must then be given |
"""

import gzip
import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from tests.support.pages import Visitor
from tests.support.waiting import wait_for
from warpwatch.api.server import serving
from warpwatch.cli.commands.server.rules import read_rules
from warpwatch.core.process.home import admin_token, advertise
from warpwatch.core.settings import load_settings
from warpwatch.daemon.sender import Sender
from warpwatch.daemon.spool import Spool
from warpwatch.dashboards import site

each_release = pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name
)


def expected_of(release):
    return json.loads((release / "expected.json").read_text())


def check(found, expected, place):
    """A later release may add fields, but no rows."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            check(found[name], value, f"{place} {name}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for number, value in enumerate(expected):
            check(found[number], value, f"{place} {number}")
    else:
        assert found == (pytest.approx(expected) if isinstance(expected, float) else expected), place


def restore(release, home):
    (home / "spool/waiting").mkdir(parents=True)
    if (release / "home").exists():
        shutil.copytree(release / "home", home, dirs_exist_ok=True)
    with closing(sqlite3.connect(home / "warpwatch.db")) as database:
        database.executescript((release / "store.sql").read_text())
    for batch in release.glob("*-sums.json"):
        (home / f"spool/waiting/{batch.name}.gz").write_bytes(gzip.compress(batch.read_bytes()))


@each_release
def test_its_store_spool_and_recording_open(release, home, warpwatch, monkeypatch):
    expected, real_time = expected_of(release), time.time
    behind_s = real_time() - expected["now"]  # or traces, sessions and notices would expire
    monkeypatch.setattr(time, "time", lambda: real_time() - behind_s)
    restore(release, home)
    settings = load_settings(port=0)
    with serving(settings, site.ROUTERS) as address, advertise(settings, address):
        admin = address.client(admin_token(settings))
        with closing(Spool(home / "spool", 1 << 20)) as spool:
            Sender(spool, admin, "node1").close(60)
        warpwatch("replay", release / "recording.csv")
        wait_for(lambda: not admin.get("/waste", dict, {"since": "all"})["judging_before"])

        for path, answer in expected["answers"].items():
            check(json.loads(admin.request("GET", path).data), answer, path)
        for visit in expected["visits"]:
            port = admin.url.rpartition(":")[2]  # a cookie's name has it
            headers = {name: value.format(port=port) for name, value in visit["headers"].items()}
            assert Visitor(admin.url).request("GET", visit["path"], headers).status == visit["status"], visit
    with closing(sqlite3.connect(home / "warpwatch.db")) as database:
        for query, rows in expected["queries"].items():
            check(database.execute(query).fetchall(), rows, query)


@each_release
def test_its_rules_and_settings_are_read(release, monkeypatch):
    expected = expected_of(release)
    check(msgspec.to_builtins(read_rules(release / "rules.toml")), expected["answers"]["/rules"], "rules")
    monkeypatch.setenv("WARPWATCH_CONFIG", str(release / "warpwatch.toml"))
    check(msgspec.structs.asdict(load_settings()), expected["settings"], "settings")
