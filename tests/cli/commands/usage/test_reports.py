"""What commands print, and what a newcomer's mistakes get."""

import csv
import json
import os
import socket
import subprocess
import sys

import pytest

from tests.support.batches import START, batch, send, use
from warpwatch.cli.main import MODULES
from warpwatch.core.errors import BadInput

NAME = '[red]=1+1, "q"/..'


@pytest.fixture
def fleet(server):
    low = use(NAME, 120, user="u1", gpu_util=1.0, sm_active=0.25, sm_occupancy=0.05)
    full = use("full", 60, gpu="1", sm_active=0.75, sm_occupancy=0.5)
    send(server, batch(low, full, use("..", 30, gpu="2", model="T4", cause="unsupported", gpu_util=0.9)))
    return server


def test_top_prints_a_table_and_what_it_left_out(fleet, warpwatch):
    lines = warpwatch("top", "--since", "all").stdout.splitlines()
    assert lines[0] == "3.50 GPU hours over all time, 3.50 held by jobs."
    assert " ".join(lines[3].split()) == f"{NAME} 2.00 57.1% 1.50 100% 25% 20% 3.2 - - - 100% underfed"
    assert lines[5] == "Most idle GPU hours above the threshold: full (0.25)."
    assert "0.50 GPU hours. T4, unsupported" in lines[6]
    assert "--since all" in warpwatch("top").stdout


def test_json_is_the_apis_answer_and_csv_keeps_names_as_text(fleet, warpwatch):
    for command, path in (("top", "/workflows"), ("jobs", "/jobs")):
        answer = fleet.request("GET", path, params={"since": "all"}).json()
        assert json.loads(warpwatch(command, "--since", "all", "--json").stdout) == answer
    assert "different workflows" in warpwatch("jobs", NAME, "--workflow", "other", check=False).stderr
    (row,) = csv.DictReader(warpwatch("jobs", NAME, "--since", "all", "--csv").stdout.splitlines())
    assert (row["workflow"], row["gpu_hours"], row["tensor_active"], row["hosts"]) == (
        NAME,
        "2.0",
        "",
        "node1",
    )


def test_a_workflow_of_any_name_can_be_shown_and_compared(fleet, warpwatch):
    assert "Models: T4" in warpwatch("workflow", "..", "--since", "all").stdout
    assert "changed by +0.0 points" in warpwatch("workflow", NAME, "--compare", START + 1800).stdout


def test_rules_and_tokens(fleet, warpwatch, tmp_path):
    (tmp_path / "rules.toml").write_text(
        "[[rename]]\nmatch = '.*1.*'\nworkflow = 'sweep'\n[teams]\nu1 = 'vision'"
    )
    warpwatch("rules", "set", tmp_path / "rules.toml")
    assert "vision" in warpwatch("rules", "show").stdout
    viewer = {"WARPWATCH_SERVER": fleet.url, "WARPWATCH_TOKEN": warpwatch("token", "create", "mine").stdout}
    assert "sweep" in warpwatch("top", "--since", "all", "--team", "vision", env=viewer).stdout
    warpwatch("token", "revoke", "mine")
    assert "does not accept the token" in warpwatch("top", env=viewer, check=False).stderr


def test_mistakes_get_one_line_with_the_remedy(warpwatch, home, tmp_path):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
        nobody_home = {"WARPWATCH_SERVER": f"http://127.0.0.1:{port}"}
        mistakes = [
            (["top"], {}, "reach the system service"),
            (["tpo"], {}, "did you mean 'top'?"),
            (["top"], nobody_home | {"WARPWATCH_TOKEN": "x"}, "check that the server is running"),
            (["top"], nobody_home, "needs a token"),
            (["top"], {"WARPWATCH_SERVER": "fleet:8642"}, "like https://"),
            (["top", "--colour"], {}, "warpwatch top --help"),
            (["top", "--server", "x"], {}, "set WARPWATCH_SERVER instead"),
            (["token"], {}, "add create, list or revoke"),
            (["up", "--source", "gmp"], {}, "use auto, gpm, cupti, dcgm or nvml"),
            (["daemon"], {}, "set WARPWATCH_SERVER"),
            (["up", "--flush", "soon"], {}, "--flush: 'soon' is not a duration"),
            (["replay", "missing.csv"], {}, "no recording at missing.csv"),
            (["pause"], {}, "no daemon answers"),
            (["serve", "--port", port], {}, "choose another with --port"),
            (["serve"], {"WARPWATCH_HOME": "/proc/none"}, "set WARPWATCH_HOME"),
            (
                ["serve", "--port", 0, "--database", f"postgresql://u:hidden@/db?host={tmp_path}"],
                {},
                "cannot open the",
            ),
        ]
        for arguments, env, remedy in mistakes:
            result = warpwatch(*arguments, env=env, check=False)
            assert (result.returncode > 0, result.stderr.count("\n"), remedy in result.stderr) == (
                True,
                1,
                True,
            ), result
            assert "hidden" not in result.stderr
    assert not (home / "warpwatch.db").exists()


def test_a_second_up_is_told_where_the_first_runs(server, warpwatch):
    refused = warpwatch("up", "--port", 0, check=False)
    assert (refused.returncode, refused.stdout) == (1, "") and f"at {server.url}" in refused.stderr


def test_a_daemon_with_the_wrong_token_asks_for_a_join_token(server, start):
    daemon = start("daemon", env={"WARPWATCH_TOKEN": "ww_join_wrong"})
    assert "--role join" in daemon.wait_for_line("batches stay spooled")


def test_a_misspelt_parameter_is_refused(server):
    with pytest.raises(BadInput, match="did you mean 'since'"):
        server.request("GET", "/workflows", params={"sinc": "1h"})


def test_a_jobs_python_path_does_not_reach_run_itself(warpwatch, tmp_path):
    (tmp_path / "msgspec.py").write_text("raise ImportError('built for another Python')")
    assert warpwatch("run", "--", "echo", "ran", env={"PYTHONPATH": str(tmp_path)}).stdout == "ran\n"


def test_help_lists_every_command(warpwatch):
    assert set(MODULES) <= set(warpwatch("--help").stdout.split())


def test_top_takes_options_as_typed_and_says_when_a_page_is_past_the_end(fleet, warpwatch):
    printed = warpwatch("top", "--since", "all", "--by", "User", "--verdict", "IDLE, underfed", "--offset", 5)
    assert "past the last of 1 rows" in printed.stdout


def test_another_users_home_is_named_as_such(home):
    home.mkdir(mode=0)
    without_roots_powers = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (not os.geteuid())
    command = [*without_roots_powers, sys.executable, "-m", "warpwatch.cli", "top"]
    result = subprocess.run(command, capture_output=True, text=True)
    home.chmod(0o700)
    assert "is another user's: set WARPWATCH_HOME" in result.stderr
