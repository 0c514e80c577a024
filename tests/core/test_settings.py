import re
from pathlib import Path

import pytest

from warpwatch.core.errors import BadInput, Unavailable
from warpwatch.core.settings import Settings, load_settings, misspelt_variables


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPWATCH_CONFIG", str(tmp_path / "warpwatch.toml"))
    return tmp_path / "warpwatch.toml"


def test_flags_beat_variables_which_beat_the_file(config, monkeypatch):
    config.write_text(
        '\ufeffPort = 1\nflush = "2m"\ncluster = "file"\nkeep-minutes = "1h"\ntrace_every = "6h"'
    )
    monkeypatch.setenv("WARPWATCH_PORT", "2")
    monkeypatch.setenv("WARPWATCH_CLUSTER", "variable")
    settings = load_settings(port=3, cluster=None)
    assert (settings.port, settings.cluster, settings.flush) == (3, "variable", 120)
    assert (settings.keep_minutes, settings.trace_every) == (3600, 21600)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("flsh = '1s'", "flsh in .* did you mean 'flush'"),
        ("port = 70000", "port in .*65535"),
        ("source = 'gpn'", "source in .*gpn"),
        ("flush = 'soon'", "flush in .*not a duration"),
        ("flush = 0", "flush in"),
        ("port = ", "cannot read the settings"),
    ],
)
def test_a_bad_setting_is_named(config, text, message):
    config.write_text(text)
    with pytest.raises(BadInput, match=message):
        load_settings()


def test_a_settings_origin_goes_in_front_of_the_reason():
    with pytest.raises(BadInput) as refused:
        load_settings(flush="soon")
    assert refused.value.reason == "--flush: 'soon' is not a duration"
    assert refused.value.remedy.startswith("give a number and a unit")


def test_a_misspelt_variable_is_noticed_but_a_jobs_own_is_not(monkeypatch):
    for name in ("SEVER", "WORKFLOW", "TEAM", "CORPUS", "TEST_DATABASE"):
        monkeypatch.setenv(f"WARPWATCH_{name}", "x")
    assert misspelt_variables() == ["WARPWATCH_SEVER is not a setting: did you mean 'WARPWATCH_SERVER'?"]


def test_a_usual_file_is_passed_over_only_if_it_is_missing_or_closed(tmp_path, monkeypatch):
    monkeypatch.delenv("WARPWATCH_CONFIG", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr("warpwatch.core.settings.SYSTEM_CONFIG", tmp_path / "system.toml")
    (tmp_path / "system.toml").write_text('cluster = "east"')
    assert load_settings().cluster == "east"
    (tmp_path / "warpwatch/warpwatch.toml").mkdir(parents=True)
    with pytest.raises(BadInput, match="cannot read the settings"):
        load_settings()


def test_the_home_is_private(home):
    assert load_settings().make_home().stat().st_mode & 0o777 == 0o700
    (home / "file").touch()
    with pytest.raises(Unavailable, match="set WARPWATCH_HOME"):
        load_settings(home=str(home / "file/below")).make_home()


def test_every_setting_is_documented():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert set(re.findall(r"(?m)^\| `([a-z_]+)`", manual)) == set(Settings.__struct_fields__)


@pytest.mark.parametrize("name", ["keep_minutes", "keep_hours", "keep_traces"])
def test_retention_needs_a_unit(name):
    with pytest.raises(BadInput, match="a number and a unit"):
        load_settings(**{name: 9600})
