"""The shipped configuration, alert rules and Grafana dashboard, against a real Prometheus."""

import json
import re
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from tests.support.batches import batch, send
from tests.support.prometheus import Prometheus, needs_prometheus
from tests.support.waiting import wait_for
from warpwatch.api.store.db.database import Store, database_url
from warpwatch.cli.demo.history import load_history
from warpwatch.core.records import Health
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.batch import HostStatus
from warpwatch.workloads.fleet import Fleet, catalog

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/prometheus/alerts.yml"
pytestmark = needs_prometheus


@pytest.fixture
def fleet(server):
    fleet = Fleet(days=1)
    with closing(Store(database_url(load_settings()))) as store:
        load_history(store, fleet, minutes_for=600)
    broken = HostStatus(version="1", health=[Health(collector="nvml", state="failed")])
    send(server, batch(host="broken", status=broken))
    return fleet


@pytest.fixture
def prometheus(server, fleet, tmp_path):
    config = yaml.safe_load((ALERTS.parent / "prometheus.yml").read_text())
    [job] = config["scrape_configs"]
    job |= {"scrape_interval": "1s", "static_configs": [{"targets": [server.url.removeprefix("http://")]}]}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    (tmp_path / "warpwatch.token").write_text(server.token)
    shutil.copy(ALERTS, tmp_path)
    with closing(Prometheus(tmp_path / "prometheus.yml", tmp_path / "data")) as running:
        wait_for(lambda: running.query("warpwatch_fleet_gpus"), step=0.5)
        yield running


def test_every_query_of_the_dashboard_and_the_alerts_finds_what_it_should(prometheus, fleet):
    def ask(query):
        # A minute ahead, so that a subquery has a step after the first scrape.
        query = re.sub(r"\$(cluster|team)", ".*", query).replace("$__range", "1m").replace(">= 55", ">= 1")
        return prometheus.query(query, time=time.time() + 60)

    def names(label, rows):
        return {labels[label] for labels, _ in rows}

    dashboard = json.loads((ROOT / "dashboards/grafana.json").read_text())
    panels = {panel["title"]: [ask(t["expr"]) for t in panel["targets"]] for panel in dashboard["panels"]}
    assert [title for title, answers in panels.items() if not all(answers)] == []
    funnel = [value for [(_, value)] in panels["From installed to active warps"]]
    assert funnel == sorted(funnel, reverse=True)
    assert funnel[0] == pytest.approx(256 - 8)  # less the silent host's
    low = names("workflow", panels["Low-occupancy workflows"][0])
    assert catalog.DLRM.name in low and not {catalog.PRETRAINING.name, catalog.LEGACY.name} & low
    for variable in dashboard["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        assert prometheus.get(f"label/{label}/values", **{"match[]": metric})

    [group] = prometheus.get("rules")["groups"]
    alerts = {rule["name"].removeprefix("Warpwatch"): ask(rule["query"]) for rule in group["rules"]}
    idle = {labels["workflow"]: value for labels, value in alerts.pop("IdleAllocation")}
    assert idle[catalog.IDLE_RANKS.name] == 12 and catalog.PRETRAINING.name not in idle
    assert {name: names("host", rows) for name, rows in alerts.items()} == {
        "SilentHost": {fleet.silent_host},
        "FailedCollector": {"broken"},
        "Xid": {fleet.silent_host},
        "Down": set(),
    }


def test_an_idle_allocation_alerts_after_an_hour_even_if_it_is_small_or_wakes_briefly(tmp_path):
    [rule, *_] = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
    unused_and_hung = {
        "missed-scrape": ("8x30 stale 8x40", "0x71"),
        "slice": ("0.14x71", "0x71"),
        "wakes": ("1x30 0 1x40", "0x71"),
        "stuck": ("0x71", "4x71"),
        "train": ("8x30 0x9 8x30", "0x71"),
    }
    fired = [
        {
            "exp_labels": {"workflow": name, **rule["labels"]},
            "exp_annotations": rule["annotations"]
            | {"summary": f"{name} has held {gpus} unused or hung GPUs for an hour"},
        }
        for name, gpus in (("missed-scrape", 8.0), ("slice", 0.1), ("wakes", 1.0), ("stuck", 4.0))
    ]
    case = {
        "interval": "1m",
        "input_series": [
            {"series": f'warpwatch_workflow_{state}_gpus{{workflow="{name}"}}', "values": values}
            for name, both in unused_and_hung.items()
            for state, values in zip(("unused", "hung"), both, strict=True)
        ],
        "alert_rule_test": [
            {"eval_time": moment, "alertname": rule["alert"], "exp_alerts": alerts}
            for moment, alerts in (("50m", []), ("65m", fired))
        ],
    }
    (tmp_path / "case.yml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [case]}))
    result = subprocess.run(
        ["promtool", "test", "rules", tmp_path / "case.yml"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
