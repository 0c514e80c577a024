"""Other tools' files, clean and as users save them."""

import json
from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpwatch.core.errors import BadInput
from warpwatch.core.figures.metrics import BY_NAME
from warpwatch.importers.charging import BatchMaker
from warpwatch.importers.recording.reader import Hints, Reader
from warpwatch.importers.recording.timestamps import parse_zone

T = 1_774_942_200  # 2026-03-31T07:30Z
BERLIN = parse_zone("Europe/Berlin")
# In each, two GPUs are 20% and 80% busy at three moments 10 s apart.
ROUNDS = [(second, gpu, 20 + 60 * gpu) for second in (0, 10, 20) for gpu in (0, 1)]


def lines(header, row):
    return header + "".join(row.format(s=f"{s:02}", t=T + s, gpu=gpu, u=u, f=u / 100) for s, gpu, u in ROUNDS)


def answer(name="DCGM_FI_DEV_GPU_UTIL", **more):
    labels = {"__name__": name, "job": "gpus"} if name else {}
    result = [
        {
            "metric": labels | {"gpu": str(gpu)} | more,
            "values": [[T + s, str(u)] for s, g, u in ROUNDS if g == gpu],
        }
        for gpu in (0, 1)
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}}, indent=1)


SMI_HEADER = "timestamp, index, name, utilization.gpu [%], utilization.memory [%], power.draw [W]\n"
SMI = lines(SMI_HEADER, "2026/03/31 09:30:{s}.000, {gpu}, NVIDIA L40S, {u} %, 5 %, [Not Supported]\n")
NO_INDEX = lines("timestamp, utilization.gpu [%]\n", "2026/03/31 09:30:{s}.000, {u}\n")
DMON = lines(
    "#Date  Time  gpu  pwr  sm\n#YYYYMMDD HH:MM:SS Idx W %\n", " 20260331  09:30:{s}  {gpu}  -  {u}\n"
)
DCGMI = lines("#Entity  GRACT  GPUTL \nID \n", "GPU {gpu}  0.990  {u} \nGPU-I 1{gpu}  N/A  N/A\n")
GRAFANA = '"Time","GPU 0","GPU 1"\r\n' + "".join(f"2026-03-31 09:30:{s:02},20%,80%\r\n" for s in (0, 10, 20))
LEGENDS = ",".join(f'"DCGM_FI_DEV_GPU_UTIL{{gpu=""{gpu}"", job=""x""}}"' for gpu in (0, 1))
CLOCK = Hints(start_s=T, step_s=10)
LOCAL = Hints(zone=BERLIN)
NAMED = Hints(["value=gpu_util"], BERLIN)
FILES = {
    "nvidia-smi": (SMI, LOCAL),
    "nvidia-smi in a loop": (SMI.replace("]\n2026", f"]\n{SMI_HEADER}2026"), LOCAL),
    "nvidia-smi, killed": (SMI + "2026/03/31 09:30:30.000, 0, NVI", LOCAL),
    "nvidia-smi, with semicolons": (SMI.replace(", ", ";"), LOCAL),
    "nvidia-smi with no index": (NO_INDEX, Hints(zone=BERLIN, gpus=2)),
    "nvidia-smi with no clock": (lines("index, utilization.gpu [%]\n", "{gpu}, {u} %\n"), CLOCK),
    "dmon": (DMON, LOCAL),
    "dmon, twice and killed": (DMON + DMON + " 20260331  09:3", LOCAL),
    "dmon with no clock": (lines("# gpu  pwr  sm\n# Idx W %\n", "  {gpu}  90  {u}\n"), CLOCK),
    "dmon, from tail": (DMON.split("%\n")[1] + DMON.split("%\n")[0] + "%\n", LOCAL),
    "dcgmi": (DCGMI, CLOCK),
    "dcgmi, from a terminal": (DCGMI.replace("#Entity", "\0\0\x1b[1m#Entity\x1b[0m"), CLOCK),
    "query_range, from curl -i": ("HTTP/1.1 200 OK\n\n" + answer(), Hints()),
    "query_range": (answer(), Hints()),
    "query_range, several": (answer("DCGM_FI_PROF_GR_ENGINE_ACTIVE") + answer() + answer("up"), Hints()),
    "query_range of a function": (answer(""), Hints(["value%=gpu_util"])),
    "Grafana": (GRAFANA, NAMED),
    "Grafana, by column": (GRAFANA, Hints(["GPU 0=gpu_util", "gpu 1=gpu_util"], BERLIN)),
    "Grafana for Excel": ("sep=,\r\n" + GRAFANA, Hints(["*=gpu_util"], BERLIN)),
    "Grafana, German": (GRAFANA.replace(",", ";").replace("0%", "0,0 %"), NAMED),
    "Grafana, raw": (f"Time,{LEGENDS}\n" + "".join(f"{T + s}000,20,80\n" for s in (0, 10, 20)), Hints()),
    "Grafana, old": (lines("Series;Time;Value\n", '"GPU {gpu}";"2026-03-31T07:30:{s}Z";{f}\n'), NAMED),
    "Grafana, with Time last and a mean": (
        '"GPU 0","GPU 1",Mean,Time\n' + "".join(f"20%,80%,50%,{T + s}000\n" for s in (0, 10, 20)),
        NAMED,
    ),
    "Grafana, old, in another order": (lines("Value;Series;Time\n", "{f};GPU {gpu};{t}\n"), NAMED),
    "a column called time": (lines("Time,GPU,gpu_util\n", "2026-03-31 09:30:{s},{gpu},{f}\n"), LOCAL),
    "time and one metric": (lines("time,busy\n", "{t},{u}\n"), Hints(["busy%=gpu_util"], gpus=2)),
    "a job called time": (lines("timestamp,gpu,workflow,gpu_util\n", "{t},{gpu},time,{f}\n"), Hints()),
    "any table": (
        lines("busy,when,card,gpu\n", "{u},{t}.0,{gpu},H100\n"),
        Hints(["busy%=gpu_util", "when=timestamp", "card=gpu"]),
    ),
    "a metric in each row": (
        lines("timestamp,gpu,gpu_util,power_w\n", "{t},{gpu},{f},\n{t},{gpu},,90\n"),
        Hints(),
    ),
    "the owner in one of them": (
        lines("timestamp,gpu,job,gpu_util,power_w\n", "{t},{gpu},,{f},\n{t},{gpu},7,,90\n"),
        Hints(),
    ),
}
SAVED = {
    "as it is": lambda text: text,
    "on Windows": lambda text: "\ufeff" + text.replace("\r\n", "\n").replace("\n", "\r\n"),
    "with empty lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "with a title": lambda text: text if text.startswith("{") else f"GPU log of 31 March\n{text}",
}


@pytest.fixture
def batches(tmp_path):
    def read(content, hints):
        (tmp_path / "log").write_text(content, newline="")
        return list(BatchMaker(lambda *_: [], "n1", "").batches(Reader(tmp_path / "log", hints).blocks(id)))

    return read


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", FILES)
def test_each_gives_the_same_figures(batches, name, saved):
    (batch,) = batches(SAVED[saved](FILES[name][0]), FILES[name][1])
    assert [(span.gpu, span.start_ms, span.end_ms) for span in batch.spans] == [
        (gpu, T * 1000, (T + 20) * 1000) for gpu in "01"
    ]
    assert [(row.gpu_us, row.sums[0]) for row in batch.rows] == [(20e6, 4e6), (20e6, 16e6)]
    assert not any(charge.shared for charge in batch.charges)


@pytest.mark.parametrize(
    ("content", "hints", "message"),
    [
        (SMI, Hints(), "has no time zone: .*--timezone"),
        (DMON, Hints(), "--timezone"),
        (GRAFANA, Hints(["value=gpu_util"]), "--timezone"),
        ("when,gpu\n2026-03-31 09:30:00,0\n", Hints(["when=timestamp"]), "--timezone"),
        ("time,gpu\n2026-03-31 09:30:00,0\n", Hints(), "--timezone"),
        ("", Hints(), "it is empty"),
        (NO_INDEX, LOCAL, "--gpus N .*--query-gpu=timestamp,uuid,index"),
        (DCGMI, Hints(step_s=1), "--start TIME and --step"),
        (lines("#Time gpu sm\n", " 09:30:{s} {gpu} {u}\n"), LOCAL, "--step.*dmon -o DT"),
        (DCGMI.replace("GPU 0", "GPU-I 0").replace("GPU 1", "GPU-I 1"), CLOCK, "only MIG instances"),
        (GRAFANA, LOCAL, "does not name its metric: .*--column"),
        (GRAFANA.replace("GPU 1", "GPU 0"), NAMED, "two columns are for 'GPU 0'"),
        (answer(""), Hints(), "--column value="),
        (answer().replace('"gpu"', '"card"'), Hints(), "which GPU"),
        (answer().replace("matrix", "vector"), Hints(), "query_range"),
        (answer()[:-9], Hints(), "not whole JSON"),
        (SMI, Hints(["usage=gpu_util"], BERLIN), "no column 'usage'"),
        (SMI, Hints(["name=modle"]), "did you mean 'model'"),
    ],
    ids=range(18),
)
def test_what_a_file_lacks_is_asked_for(batches, content, hints, message):
    with pytest.raises(BadInput, match=message):
        batches(content, hints)


def test_a_log_runs_on_through_the_hour_that_clocks_repeat(batches):
    times = [f"{hour:02}:{minute}0" for hour in (1, 2, 2, 3) for minute in range(6)]
    log = "timestamp, index, utilization.gpu [%]\n" + "".join(
        f"2026/10/25 {t}:00.000, 0, 5 %\n" for t in times
    )
    assert sum(row.gpu_us for batch in batches(log, LOCAL) for row in batch.rows) == 230 * 60e6


@pytest.mark.parametrize("cell", ["48227", "48227.0", '"48,227"', "48\xa0227"])
def test_a_jobs_number_survives_a_spreadsheet(batches, cell):
    (batch,) = batches(lines("timestamp,gpu,job\n", "{t},{gpu}," + cell + "\n"), Hints())
    assert {charge.owner.job for charge in batch.charges} == {"48227"}


def test_a_saved_series_is_named_as_an_imported_one(batches):
    labels = {
        "pod": "nvidia-dcgm-exporter-k7x2p",
        "exported_pod": "asr-worker-0",
        "exported_namespace": "speech",
    }
    slices = {"GPU_I_ID": "3", "GPU_I_PROFILE": "2g.20gb", "Hostname": "n7", "modelName": "NVIDIA A100"}
    (batch,) = batches(answer("DCGM_FI_DEV_FB_USED", **labels, **slices), Hints())
    assert (batch.host, batch.charges[0].gpu, batch.charges[0].owner.workflow) == ("n7", "0/3", "speech/asr")
    assert batch.rows[0].gpu_us == pytest.approx(20e6 * 2 / 7)
    assert batch.rows[0].peaks[0] == 20
    assert batch.rows[0].sums[BY_NAME["gpu_util"].id] is None


@given(
    st.sampled_from(sorted(FILES)),
    st.integers(0, 400),
    st.integers(0, 9),
    st.text('01.,;-"{[ \n\0%', max_size=4),
)
def test_a_damaged_file_loads_or_is_refused(batches, name, at, length, other):
    content, hints = FILES[name]
    try:
        loaded = batches(content[:at] + other + content[at + length :], hints)
    except BadInput as error:
        assert "\n" not in str(error)
    else:
        assert all(row.gpu_us > 0 for batch in loaded for row in batch.rows)


FLAGS = {
    "smi-no-index.csv": ["--gpus", 2],
    "dcgmi-dmon.txt": ["--start", "2026-03-31 09:30", "--step", "1s"],
    "other-names.csv": ["--column", "stage=workflow"],
    "grafana-joined.csv": ["--column", "value=sm_active"],
}


def test_the_collected_files_give_their_expected_figures(corpus, server, warpwatch):
    expected = json.loads((corpus / "imports/expected.json").read_text())["files"]
    for name, figures in expected.items():
        if "gpu_seconds" in figures:
            host = "gpu-w3" if name.endswith(".json") else name
            flags = ["--host", host, "--timezone", UTC, *FLAGS.get(name, [])]
            warpwatch("replay", corpus / "imports" / name, *flags)
            asked = {"since": "all", "all": True, "by": "host", "host": host}
            (row,) = server.get("/workflows", dict, asked)["rows"]
            assert row["gpu_hours"] * 3600 == pytest.approx(figures["gpu_seconds"], abs=0.05), name
            row["sm_occupancy"] = row["warp_fill"]
            for figure in {"gpu_util", "sm_efficiency", "sm_occupancy", "tensor_active"} & figures.keys():
                assert row[figure] == pytest.approx(figures[figure], abs=1e-4), (name, figure)
