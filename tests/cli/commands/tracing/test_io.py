import json

import pytest

from tests.support.block_traces import blkparse_line, request, text_of


@pytest.fixture
def traces(tmp_path):
    reads = [event for n in range(60) for event in request(n * 50_000, n * 1024, 1024, name="\x1b[2Jloader")]
    (tmp_path / "train.txt").write_text(text_of(reads))
    (tmp_path / "preprocess.txt").write_text(text_of(request(0, 0, 2560, flags="W"), blkparse_line))
    return tmp_path / "train.txt", tmp_path / "preprocess.txt"


def test_files_print_side_by_side(warpwatch, traces):
    output = warpwatch("io", *traces, "--slices").stdout
    rows = [line.split() for line in output.splitlines()]
    assert rows[0] == ["train", "preprocess"]
    assert ["Read", "payload,", "KiB", "512", "(100%)", "-"] in rows
    assert ["Write", "payload,", "KiB", "-", "1280", "(100%)"] in rows
    assert ["1", "10.5", "0.0", "0.0"] in rows
    assert "\x1b" not in output


def test_json_is_a_report_or_a_list_of_them(warpwatch, traces, home):
    report = json.loads(warpwatch("io", traces[0], "--json", "--slice", "500ms").stdout)
    (device,) = report["devices"]
    assert (device["read"]["sequential_volume_pct"], device["write"]["payload_mode_kib"]) == (100, None)
    assert len(device["slices"]["read_mb_s"]) == 6
    assert [r["file"] for r in json.loads(warpwatch("io", *traces, "--json").stdout)] == [
        t.name for t in traces
    ]
    assert not home.exists()


def test_a_missing_file_gets_one_line(warpwatch, tmp_path):
    result = warpwatch("io", tmp_path / "none.txt", check=False)
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "none.txt" in result.stderr
