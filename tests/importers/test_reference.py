"""Random recordings, against the rules of docs/recordings.md applied one row at a time."""

import csv
import gzip
import random
from collections import Counter, defaultdict

import pytest

from warpwatch.core.answers.usage import Ranking
from warpwatch.importers.recording import table
from warpwatch.importers.replay import replay

MEANS = {"gpu_util": "gpu_util", "sm_efficiency": "sm_active", "warp_fill": "sm_occupancy"}
NAMES = ["plain", "a,b", 'say "hi"', "NA", "naïve 模型", "<b>", "#1", "007"]


def recording(chance):
    """GPUs of two models with steps of their own, gaps, job changes, sharing and missing values."""
    rows = []
    for host, gpu in ((host, gpu) for host in "xy" for gpu in "012"):
        step, warps = chance.choice([1, 1, 10, 60, 90]), chance.choice([48, 64])
        moment = 1_774_942_200 + chance.randrange(3600)
        for number in range(chance.randrange(40, 120)):
            if not number % 15:
                holders = chance.choice([[1], [1], [0.25, 0.75], [3 / 7]])
                workflows = chance.sample([*NAMES, ""], len(holders))
            moment += 5000 if number % 37 == 36 else round(step * chance.uniform(0.8, 1.6), 3)
            for workflow, share in zip(workflows, holders, strict=True):
                active = chance.random()
                values = {"gpu_util": active, "sm_active": active * 0.9, "sm_occupancy": active * 0.2}
                place = {"timestamp": round(moment, 3), "host": host, "gpu": gpu, "max_warps": warps}
                known = {name: value if chance.random() > 0.1 else "" for name, value in values.items()}
                rows.append(place | {"share": share, "workflow": workflow} | known)
    return sorted(rows, key=lambda row: row["timestamp"])


def reference(rows):
    sums, moments = defaultdict(Counter), defaultdict(list)
    for row in rows:
        seen = moments[row["host"], row["gpu"]]
        seen += [row["timestamp"]] * (seen[-1:] != [row["timestamp"]])
        if len(seen) > 1 and seen[-1] - seen[-2] < 4000:
            seconds, own = (seen[-1] - seen[-2]) * row["share"], sums[row["workflow"]]
            own["seconds"] += seconds
            for name in (name for name in MEANS.values() if row[name] != ""):
                own.update({name: row[name] * seconds, f"{name} seconds": seconds})
            own["warps"] += (row["sm_occupancy"] or 0) * row["max_warps"] * seconds
    return {
        workflow: {figure: own[name] / own[f"{name} seconds"] for figure, name in MEANS.items()}
        | {"gpu_hours": own["seconds"] / 3600, "active_warps": own["warps"] / own["sm_occupancy seconds"]}
        for workflow, own in sums.items()
    }


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_parts_in_any_order_add_up_to_the_whole(seed, server, tmp_path, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(table, "BLOCK_ROWS", chance.choice([13, 4096]))
    rows = recording(chance)
    some = [row for row in rows if (row["host"], row["gpu"]) != ("x", "1")]
    start, end = (some[len(some) * third // 3]["timestamp"] for third in (1, 2))
    middle = [row for row in some if start <= row["timestamp"] <= end]
    results = []
    for part in (middle, chance.sample(rows, len(rows)) if seed % 2 else rows, rows):
        with gzip.open(tmp_path / "r.csv.gz", "wt", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(part)
        results.append(replay(tmp_path / "r.csv.gz", server))

    expected = reference(rows)
    ranking = server.get("/workflows", Ranking, {"since": "all", "all": True})
    hours = sum(figures["gpu_hours"] for figures in expected.values())
    assert [ranking.gpu_hours, results[2].skipped_gpu_hours] == pytest.approx([hours, hours])
    assert (results[1].skipped_gpu_hours, results[2].gpu_hours) == (pytest.approx(results[0].gpu_hours), 0)
    assert {row.name for row in ranking.rows} == expected.keys() - {""}
    for row in ranking.rows:
        assert {name: getattr(row, name) for name in expected[row.name]} == pytest.approx(
            expected[row.name], rel=1e-5
        )
