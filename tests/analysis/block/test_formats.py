import gzip
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.block_traces import Event, blkparse_line, ftrace_line, nvme_line, request, text_of
from warpwatch.analysis.block import characterize
from warpwatch.analysis.block.words import Words
from warpwatch.core.errors import BadInput

EVENTS = (
    request(0, 2**34, 1024)
    + request(100, 64, flags="W", pid=7, name="a [b]: c/0-1")
    + request(200, 2**34 + 1024)
)
TEXT = text_of(EVENTS)
FORMS = {
    "blkparse": text_of(EVENTS, blkparse_line) + "CPU1 (259,0):\n Reads Queued: 2, 516KiB\n",
    "old kernel": re.sub(r"([RW]) \d+ \(\)", r"\1 0 ()", text_of(EVENTS, lambda e: ftrace_line(e, ""))),
    "trace-cmd": "cpus=2\n" + TEXT.replace(" .....", "").replace("issue: ", "issue:      "),
    "perf script": re.sub(r"-(\d+ +\[001]) \.+", r" \1", TEXT).replace("block_rq", "block:block_rq"),
    "process ids": re.sub(r"-(\d+) +\[001]", r"-9\1  (  \1) [001]", TEXT),
    "no process ids": TEXT.replace(" [001]", " (-------) [001]"),
    "forgotten name": TEXT.replace("loader-", " <...>-"),
    "windows": "\ufeff" + TEXT.replace("\n", "\r\n\r\n"),
    "carriage returns": "# tracer: nop\r" + TEXT.replace("\n", "\r"),
    "tabs and no last newline": TEXT.replace(": block", ":\tblock").strip(),
    "other events": TEXT + TEXT.replace("rq_issue", "io_start").replace("rq_complete", "rq_insert"),
    "commented out": TEXT + "# " + TEXT.splitlines()[0],
}


@pytest.fixture
def read(tmp_path):
    def run(content, **options):
        (tmp_path / "trace").write_bytes(content.encode() if isinstance(content, str) else content)
        return characterize(tmp_path / "trace", **options)

    return run


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_report(read, form):
    result = read(FORMS[form])
    assert result == read(TEXT)
    processes = [(p.pid, p.name, p.requests) for p in result.devices[0].processes]
    assert processes == [(100, "loader", 2), (7, "a [b]: c/0-1", 1)]


def test_a_task_whose_name_starts_with_a_digit_is_not_blkparse(read):
    result = read(FORMS["trace-cmd"].replace("loader", "7z"))
    assert (result.devices[0].processes[0].name, result.unreadable_lines) == ("7z", 0)


def test_a_passed_through_command_moves_no_data(read):
    line = ftrace_line(Event(300, "D", 0, 0, "N")).replace("()", "(12 00 00 00 24 00)")
    result = read(TEXT + line)
    assert (result.devices[0].other_requests, result.unreadable_lines) == (1, 0)


def test_nvme_events_pair_by_queue_and_command(read):
    first, second = request(0, 800, 256, latency=90), request(10, 1600, 256, latency=20, flags="W", error=2)
    lines = [nvme_line(event, queue, 7, 8) for event, queue in zip(first + second, (1, 1, 2, 2), strict=True)]
    admin = "nvme-9 [000] .... 5000.1: nvme_setup_cmd: nvme0: qid=0, cmdid=6 cmd=(nvme_admin_identify cns=1)"
    text = "\n".join([lines[0], lines[2], lines[3], lines[1], admin])
    result = read(text, lba_bytes=4096)
    (disk,) = result.devices
    assert (disk.device, disk.read.bytes, disk.read.latency_us.max, disk.errors) == ("nvme0n1", 2**17, 90, 1)
    assert [(queue.queue, queue.requests) for queue in disk.queues] == [(1, 1), (2, 1)]
    assert not result.warnings
    assert "assume 512" in read(text).warnings[0]
    assert read(f"# device nvme0n1 nvme0n1 logical_block_size=4096\n{text}").devices[0].read == disk.read


def test_block_and_nvme_events_of_one_disk_count_once(read):
    (disk,) = read(text_of(EVENTS, lambda e: f"{nvme_line(e, 3, lba_sectors=8)}\n{ftrace_line(e)}")).devices
    assert (disk.device, disk.name, disk.read) == ("259,0", "nvme0n1", read(TEXT).devices[0].read)
    assert [(q.queue, q.requests, q.bytes) for q in disk.queues] == [
        (3, 3, disk.read.bytes + disk.write.bytes)
    ]


def test_devices_are_kept_apart(read):
    devices = read(text_of(EVENTS + request(1, 2**34, 1024, device="8,16"))).devices
    assert [(d.device, d.read.requests, d.queue_depth_max) for d in devices] == [
        ("259,0", 2, 1),
        ("8,16", 1, 1),
    ]


@pytest.mark.parametrize(
    "remark",
    [
        "# entries-in-buffer/entries-written: 6/1240   #P:2",
        "CPU:1 [LOST 1234 EVENTS]",
        "CPU:1 [1234 EVENTS DROPPED]",
        "Skips: 2 forward (1,234 -  99.5%)",
    ],
)
def test_lost_events_are_reported(read, remark):
    result = read(f"{remark}\n{TEXT}")
    assert result.lost_events == 1234 and "1,234 events were lost" in result.warnings[0]


def test_a_cut_file_keeps_what_precedes_the_cut(read):
    result = read(TEXT[:-14])
    assert (result.unreadable_lines, result.devices[0].unmatched_issues) == (1, 1)
    result = read(gzip.compress(TEXT.encode())[:-8])
    assert result.events == 6 and "cut short" in result.warnings[0]


def test_lines_may_span_blocks(read):
    events = [event for n in range(8000) for event in request(n * 100, n * 8)]
    reads = read(gzip.compress(text_of(events).encode(), 1)).devices[0].read
    assert (reads.requests, reads.sequential_streams) == (8000, 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no block events"),
        (b"timestamp,gpu\n1,0\n", "no block events"),
        (b"\x07tae\0\0\0\0", "blkparse -i"),
        (TEXT.encode("utf-16"), "UTF-16"),
        (b"x" * 3 * 2**20, "longer than"),
        (text_of(request(9 * 10**6, 0)) + TEXT, "back in time"),
    ],
    ids=range(6),
)
def test_bad_input_names_the_cause(read, content, cause):
    with pytest.raises(BadInput, match=cause):
        read(content)


def test_a_quiet_recording_is_no_error(read):
    result = read("# tracer: nop\n")
    assert not result.devices and "No block requests" in result.warnings[0]


@given(st.sampled_from([TEXT, FORMS["blkparse"], text_of(EVENTS, nvme_line)]), st.data())
def test_damage_never_crashes_it(tmp_path_factory, text, data):
    at = data.draw(st.integers(0, len(text)))
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_text(
        text[:at]
        + data.draw(st.text("09 +.:[]\n-", max_size=20))
        + text[at + data.draw(st.integers(0, 40)) :]
    )
    try:
        assert 0 < characterize(path).events <= 6
    except BadInput as error:
        assert "back in time" in str(error)


@given(
    st.lists(st.text("0123456789/:aé", min_size=1, max_size=18) | st.integers(0, 10**17).map(str), min_size=1)
)
def test_numbers_read_as_int_reads_them(texts):
    expected = [int(text) if text.isdecimal() and len(text) <= 16 else -1 for text in texts]
    assert Words(" ".join(texts).encode()).number(np.arange(len(texts))).tolist() == expected
