"""The manual's links, commands, flags, variables and TOML are the product's."""

import importlib
import re
import tomllib
from functools import cache
from pathlib import Path

import pytest
from typer.main import get_command

from warpwatch.cli.commands.server.rules import read_rules
from warpwatch.cli.main import MODULES
from warpwatch.core.settings import Settings, load_settings

ROOT = Path(__file__).parent.parent
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.S | re.M)
OTHER_TOOLS_FLAGS = {"--cuda-graph-trace", "--hpc-job-mapping-dir", "--mail-type"}
NOT_SETTINGS = {"config", "workflow", "team", "probe", "corpus", "test_database"}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def prose(page):
    return FENCE.sub("", page.read_text())


def examples(page, *languages):
    return [text for language, text in FENCE.findall(page.read_text()) if language in languages]


def quoted(page):
    return [" ".join(text.split()) for text in re.findall(r"`([^`]+)`", prose(page))]


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Each local link's file and anchor."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page.resolve(), anchor


@cache
def command(name):
    return get_command(importlib.import_module(f"warpwatch.cli.commands.{MODULES[name]}").app)


def flags(*commands):
    parameters = [parameter for one in commands for parameter in one.params]
    return {"--help", *(flag for one in parameters for flag in one.opts + one.secondary_opts)}


def subcommands(group):
    return getattr(group, "commands", {})


def unknown_words(name, *words):
    """Those of a command line that the command does not take."""
    if name not in MODULES:
        return [name]
    chosen = command(name)
    if subcommands(chosen) and words and words[0].isalpha():
        chosen = subcommands(chosen).get(words[0])
        if chosen is None:
            return [words[0]]
    return [word for word in words if re.match(r"--?[a-z]", word) and word.split("=")[0] not in flags(chosen)]


def command_lines(page):
    """The words after `warpwatch`, which the prose may leave out before a flag."""
    lines = "\n".join(examples(page, "sh")).replace("\\\n", "").splitlines()
    lines += re.findall(r"^\$ (.*)", "\n".join(examples(page, "console")), re.M)
    for text in quoted(page):
        lines.append(f"warpwatch {text}" if text.split()[0] in MODULES and " --" in text else text)
    for line in lines:
        unquoted = re.sub(r'"[^"]*"', "TEXT", line).partition(" #")[0]
        for part in re.split(r" (?:--|&&?|\||>) ", unquoted):
            if found := re.fullmatch(r"(?:[A-Z_]+=\S+ |sudo )*warpwatch ([a-z].*)", part.strip()):
                yield found[1].split()


@each([*MANUAL, ROOT / "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), path


def test_the_readme_links_every_page():
    assert {page.resolve() for page in MANUAL[1:]} <= {path for path, _ in links(MANUAL[0])}


@each(MANUAL)
def test_commands_take_the_flags_shown(page):
    assert [(words, unknown) for words in command_lines(page) if (unknown := unknown_words(*words))] == []
    groups = list(map(command, MODULES))
    known = flags(*groups, *(one for group in groups for one in subcommands(group).values()))
    alone = {re.split(r"[ =]", text)[0] for text in quoted(page) if re.match(r"--[a-z]", text)}
    assert alone - known - OTHER_TOOLS_FLAGS == set()


def test_stale_commands_are_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "`top --al` and `warpwatch rank`\n```sh\n"
        "A=1 warpwatch run --name x -- warpwatch cache tune &  # --fine\nwarpwatch token list \\\n  --role\n```\n"
    )
    found = [word for words in command_lines(page) for word in unknown_words(*words)]
    assert found == ["--name", "tune", "--role", "--al", "rank"]


@each(MANUAL)
def test_variables_exist(page):
    named = {name.lower() for name in re.findall(r"\bWARPWATCH_([A-Z_]+)", page.read_text())}
    assert named - NOT_SETTINGS - set(Settings.__struct_fields__) == set()


@each([page for page in MANUAL if examples(page, "toml")])
def test_toml_loads_as_settings_or_rules(page, tmp_path, monkeypatch):
    file = tmp_path / "example.toml"
    monkeypatch.setenv("WARPWATCH_CONFIG", str(file))
    for text in examples(page, "toml"):
        file.write_text(text)
        if tomllib.loads(text).keys() & set(Settings.__struct_fields__):
            load_settings()
        else:
            read_rules(file)
