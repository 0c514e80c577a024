import gzip
import os
import re
import threading
from pathlib import Path

import pytest

from tests.support.traces import training
from warpwatch.analysis.trace import analyze
from warpwatch.analysis.trace.readers import load
from warpwatch.analysis.trace.readers.reader import NotATrace

DOCS = Path(__file__).parents[4] / "docs" / "analyze.md"
MARKS = b"# marks\n0,100,main\n10,70,work\n"


@pytest.fixture
def documented_reader(monkeypatch):
    code = re.findall(r"```python\n(.*?)```", DOCS.read_text().partition("## Adding a reader")[2], re.DOTALL)[
        0
    ]
    module = {"__name__": f"{load.__package__}.marks", "__package__": load.__package__}
    exec(code, module)
    monkeypatch.setattr(load, "READERS", (module["MarksReader"](), *load.READERS))


@pytest.mark.parametrize("content", [MARKS, gzip.compress(MARKS)], ids=["plain", "gzip"])
def test_content_chooses_the_reader(documented_reader, tmp_path, content):
    (tmp_path / "misnamed.json").write_bytes(content)
    [recording] = analyze(tmp_path / "misnamed.json").traces
    assert [(op.name, op.self_us) for op in recording.top_operators] == [("work", 70), ("main", 30)]


def test_a_folder_is_searched_for_every_readers_files(documented_reader, tmp_path):
    (tmp_path / "a.marks").write_bytes(MARKS)
    training().write(tmp_path / "b.json")
    assert [Path(trace.file).name for trace in analyze(tmp_path).traces] == ["a.marks", "b.json"]


def test_a_refusal_names_every_reader(documented_reader, tmp_path):
    (tmp_path / "table").write_text("a,b\n")
    with pytest.raises(NotATrace) as refusal:
        analyze(tmp_path / "table")
    assert refusal.value.reason.endswith("(it is not JSON in UTF-8, SQLite or a log of marks)")
    assert refusal.value.at("rank 0").remedy.endswith("jax.profiler.trace or the marks logger")


def test_a_pipe_loses_nothing_to_being_recognised(tmp_path):
    path, pipe = training(steps=200).write(tmp_path / "trace.json"), tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True).start()
    assert analyze(pipe).devices == analyze(path).devices
