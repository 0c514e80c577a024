"""The import table of docs/architecture.md."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from warpwatch.cli.main import MODULES

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "core": set(),
    "probe": set(),
    "collectors": {"core"},
    "analysis": {"core"},
    "daemon": {"core", "collectors", "probe"},
    "api": {"core", "analysis"},
    "dashboards": {"core", "api"},
    "importers": {"core", "collectors", "daemon"},
    "diagnostics": {"core", "collectors", "daemon", "importers"},
    "workloads": {"core", "probe", "analysis"},
}


def imports(path):
    """Each imported name, as its absolute dotted parts."""
    package = ["warpwatch", *path.relative_to(ROOT).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            yield from (
                [*base, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names
            )


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_what_it_may(folder):
    for path in (ROOT / folder).rglob("*.py"):
        ours = {name[1] for name in imports(path) if name[0] == "warpwatch" and name[1:]}
        assert ours <= MAY_IMPORT[folder] | {folder}, path


def sources():
    return [path for folder in (*MAY_IMPORT, "cli") for path in (ROOT / folder).rglob("*.py")]


def test_only_the_store_touches_sqlalchemy_or_a_table():
    for path in sources():
        if not path.is_relative_to(ROOT / "api/store"):
            for name in (
                name for name in imports(path) if not name[-1].isupper()
            ):  # constants are plain values
                assert name[0] not in ("sqlalchemy", "alembic", "psycopg"), path
                assert not (name[:3] == ["warpwatch", "api", "store"] and {"tables", "schema"} & {*name}), (
                    path
                )


def test_the_store_imports_nothing_above_it():
    for path in (ROOT / "api/store").rglob("*.py"):
        assert {name[2] for name in imports(path) if name[:2] == ["warpwatch", "api"]} <= {"store"}, path


def test_no_folder_has_more_than_twenty_modules():
    sizes = Counter(path.parent for path in sources())
    assert {folder: size for folder, size in sizes.items() if size > 20} == {}


def test_tests_mirror_the_source():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    assert {str(folder) for folder in folders if not (ROOT / folder).is_dir()} == {"e2e", "formats"}


def loaded_by(*modules):
    script = (
        f"import sys, {', '.join(f'warpwatch.cli.commands.{name}' for name in modules)}; print(*sys.modules)"
    )
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_the_daemon_imports_nothing_heavy():
    assert not loaded_by(MODULES["daemon"]) & {"numpy", "sqlalchemy", "fastapi", "pydantic", "torch", "rich"}


def test_every_command_loads_without_torch():
    assert "torch" not in loaded_by(*MODULES.values())
