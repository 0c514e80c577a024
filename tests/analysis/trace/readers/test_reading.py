import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.traces import GEMM, TraceBuilder, training
from warpwatch.analysis import compressed
from warpwatch.analysis.trace import analyze
from warpwatch.analysis.trace.readers import chrome_json
from warpwatch.analysis.trace.readers.load import load
from warpwatch.core.errors import BadInput, TooLarge

DOCUMENT = training(loader_us=8000).document()
TEXT = json.dumps(DOCUMENT, indent=1).encode()


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("reading") / "trace"

    def write(content):
        path.write_bytes(content)
        return path

    return write


@pytest.fixture(scope="module")
def clean(file_of):
    return analyze(file_of(TEXT))


def backwards(value):
    if isinstance(value, dict):
        return {key: backwards(value[key]) for key in reversed(value)}
    return [backwards(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("chunk", [97, 2**18])
@pytest.mark.parametrize(
    "content",
    [
        json.dumps(DOCUMENT, separators=(",", ":")).encode(),
        json.dumps(DOCUMENT, sort_keys=True, indent="\t", separators=(" , ", " : ")).encode(),
        json.dumps(backwards(DOCUMENT)).encode(),
        json.dumps(DOCUMENT).replace('{"ph"', '{"extra": [{"id": 1}, {"name": "}], \\""}], "ph"').encode(),
        b"\xef\xbb\xbf\n" + TEXT.replace(b"\n", b"\r\n") + b"\n\n",
        gzip.compress(TEXT),
        gzip.compress(TEXT[:999]) + gzip.compress(TEXT[999:]) + b"\0\0",
    ],
    ids=["compact", "sorted", "backwards", "unknown keys", "windows", "gzip", "gzip members"],
)
def test_layout_makes_no_difference(file_of, clean, monkeypatch, content, chunk):
    monkeypatch.setattr(compressed, "CHUNK_BYTES", chunk)
    assert analyze(file_of(content)) == clean


def test_the_oldest_format(file_of, clean):
    old = {"kernel": "Kernel", "cuda_runtime": "Runtime", "cpu_op": "Operator", "user_annotation": "Operator"}
    events = [
        {**e, "cat": old[e["cat"]], "tid": "stream 7" if e["cat"] == "kernel" else str(e["tid"])}
        for e in reversed(DOCUMENT["traceEvents"])
    ]
    report = analyze(file_of(json.dumps([*events, {}]).encode()))
    assert (report.findings[0].blame, report.notes) == (clean.findings[0].blame, [])
    assert report.devices[0].host_late_us == clean.devices[0].host_late_us
    assert report.devices[0].top_kernels[0].operator == "aten::mm"


def test_begin_and_end_events(file_of):
    marks = [("B", "main", 0), ("B", "work", 10), ("E", "work", 80), ("E", "main", 100), ("E", "stray", 100)]
    events = [{"ph": phase, "name": name, "ts": time, "pid": 1, "tid": 1} for phase, name, time in marks]
    operators = analyze(file_of(json.dumps(events).encode())).traces[0].top_operators
    assert [(op.name, op.self_us) for op in operators] == [("work", 70), ("main", 30)]


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("fault", "name"),
    [
        (rb'"C:\Users\new\x.py(3): f"', r"C:\Users\new\x.py(3): f"),
        (b'"<string>(1): say "hi", twice"', '<string>(1): say "hi", twice'),
        (b'"two\nlines\x01"', "two\nlines\x01"),
        (b'"caf\xe9"', "caf\ufffd"),
        (b'"pg", "Process Group Description": , "Ranks": "[0]"', "pg"),
        (b'"fast", "bandwidth": inf', "fast"),
        (b'"scalars", "Inputs": [1, inf, -nan, NaN]', "scalars"),
        (rb'"caf\udce9 \ud83d\ude00"', r"caf\udce9 " + "\U0001f600"),
        (b'"dims", "Inputs": ["a\\d", "b\tc"]', "dims"),
    ],
)
def test_kinetos_invalid_json_is_repaired(file_of, fault, name, last):
    trace = training()
    trace.event("python_function", "FAULT", 10, 5)
    trace.events.insert(len(trace.events) if last else 3, trace.events.pop())
    loaded = load(
        file_of(json.dumps(backwards(trace.document()), indent=1).encode().replace(b'"FAULT"', fault))
    )
    recording = loaded.recording
    assert (recording.events, recording.repaired_events, recording.dropped_events) == (
        len(trace.events),
        1,
        0,
    )
    assert name in loaded.names and not recording.truncated and loaded.metadata.gpus


def test_an_unreadable_event_is_dropped_and_counted(file_of, clean):
    report = analyze(file_of(TEXT.replace(b'"cat": "kernel",', b'"cat" "kernel" [', 2)))
    assert report.devices[0].kernel_count == clean.devices[0].kernel_count - 2
    assert report.notes[0].startswith("Dropped 2 unreadable events")


def test_an_event_outlives_arguments_beyond_repair(file_of, clean):
    report = analyze(file_of(TEXT.replace(b'"args": {}', b'"args": {"Inputs": ["", ""linear""]}')))
    assert report.traces[0].repaired_events == TEXT.count(b'"args": {}') > 0
    assert report.findings == clean.findings


@pytest.mark.parametrize("junk", [b"\nWARNING: buffer full\n", b"null,", b"7, [1],"])
def test_junk_between_events_costs_no_event(file_of, clean, junk):
    report = analyze(file_of(TEXT.replace(b"\n  },", b"\n  }," + junk, 5)))
    assert (report.traces[0].events, report.traces[0].dropped_events) == (clean.traces[0].events, 5)


@pytest.mark.parametrize("junk", [b",{}", b',{"id": 1}'])
def test_endless_junk_after_the_events_is_refused(file_of, monkeypatch, junk):
    monkeypatch.setattr(chrome_json, "MAX_JUNK", 100)
    with pytest.raises(TooLarge, match="in a row"):
        analyze(file_of(TEXT[: TEXT.rindex(b"\n ]")] + junk * 200))


@pytest.mark.parametrize("fault", [b'"Process Group Description": ,', b'"name": "a "b" \\d",'])
def test_invalid_metadata_keeps_the_rank(file_of, fault):
    text = json.dumps(training(rank=3, world_size=4).document()).encode()
    [recording] = analyze(file_of(text.replace(b'"rank"', fault + b'"rank"'))).traces
    assert (recording.rank, recording.damaged_metadata) == (3, True)


def test_impossible_times_are_dropped_and_odd_arguments_ignored(report_of):
    trace = training()
    trace.event("kernel", GEMM, 10, -5, 0, 7)
    trace.event("kernel", GEMM, 1e300, 5, 0, 7)
    trace.event(
        "kernel",
        "odd",
        10,
        5,
        0,
        7,
        grid="grid(4,)",
        block=[[1], 2, 3],
        stream="0x0",
        bytes={},
        correlation=[],
    )
    report = report_of(trace)
    assert (report.traces[0].dropped_events, report.devices[0].kernel_count) == (2, 21)


def test_log_lines_in_the_metadata(file_of, clean):
    log = b'WARNING:2024-04-03 18:51:36 "CUPTI" stopped early\n'
    report = analyze(file_of(TEXT.replace(b'   "numSms"', log + b'   "numSms"')))
    assert report.devices == clean.devices and "metadata" in report.notes[0]


@given(st.integers(1500, len(TEXT) - 1))
def test_a_truncated_file_keeps_every_whole_event(file_of, length):
    [recording] = analyze(file_of(TEXT[:length])).traces
    assert recording.truncated
    assert recording.events == TEXT[TEXT.index(b"traceEvents") : length].count(b"\n  }")


def test_a_truncated_gzip_file(file_of, clean):
    packed = gzip.compress(TEXT, 0)
    report = analyze(file_of(packed[: len(packed) // 2]))
    assert 0 < report.devices[0].kernel_count < clean.devices[0].kernel_count
    assert "truncated" in report.notes[0]


@given(st.integers(600, len(TEXT) - 60), st.binary(max_size=6), st.integers(0, 20))
def test_damage_costs_only_the_events_that_it_touches(file_of, place, noise, removed):
    [recording] = analyze(file_of(TEXT[:place] + noise + TEXT[place + removed :])).traces
    assert recording.events >= len(DOCUMENT["traceEvents"]) - 2


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"timestamp,gpu\n1,0\n", "not JSON"),
        (TEXT.decode().encode("utf-16"), "UTF-8"),
        (b'{"nodes": []}', "traceEvents"),
        (b"[]", "no whole trace event"),
        (b"[" + b"1," * 10**6 + b"1]", "no whole trace event"),
        (b"[" + b'{"id": 1},' * 10**5 + b"{}]", "no whole trace event"),
        (b"[" + b"{}," * 10**6, "no whole trace event"),
        (b"[" * 10**6, "no whole trace event"),
        (b"\x1f\x8b" + b"junk" * 9, "damaged gzip"),
    ],
    ids=range(10),
)
def test_what_is_not_a_trace_is_refused(file_of, content, reason):
    with pytest.raises(BadInput, match=reason):
        analyze(file_of(content))


def test_size_limits(file_of, monkeypatch):
    for content in (TEXT, gzip.compress(TEXT)):
        with pytest.raises(TooLarge, match="size limit"):
            analyze(file_of(content), max_bytes=len(TEXT) - 1)
    monkeypatch.setattr(chrome_json, "MAX_VALUE_BYTES", 2**19)
    with pytest.raises(TooLarge, match="without a trace event"):
        analyze(file_of(gzip.compress(b'{"traceEvents": [{"name": "' + b"x" * 2**22)))


def test_a_bomb_is_refused_long_before_the_limit(file_of):
    read = []
    with pytest.raises(TooLarge):
        for chunk in compressed.ExpandedFile(file_of(gzip.compress(bytes(2**23)) * 2000)):
            read.append(len(chunk))
    assert sum(read) < 2**27


def test_a_capture_of_a_sleeping_job_is_a_trace(report_of):
    report = report_of(TraceBuilder().captured(end=500_000))
    assert (report.verdict, report.traces[0].window_us) == (None, 500_000)


def test_a_folder_skips_other_files_and_reports_progress(tmp_path):
    with pytest.raises(BadInput, match="no traces"):
        analyze(tmp_path)
    for rank in range(2):
        training(rank=rank, world_size=2).write(tmp_path / f"rank{rank}.pt.trace.json.gz")
    (tmp_path / "config.json").write_text('{"lr": 1}')
    done = []
    report = analyze(tmp_path, progress=done.append)
    assert [(gpu.trace, gpu.rank) for gpu in report.devices] == [(0, 0), (1, 1)]
    assert "config.json" in report.notes[0]
    assert done == sorted(done) and done[-1] == 1
