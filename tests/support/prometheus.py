"""A real, throw-away Prometheus or VictoriaMetrics on loopback, always on a configuration of the caller's."""

import json
import re
import shutil
import socket
import subprocess
from collections import defaultdict

import msgspec
import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import wait_for

needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="install Prometheus")


class Prometheus:
    def __init__(self, config, data, *options):
        self._log = data.with_suffix(".log")
        places = [
            f"--config.file={config}",
            f"--storage.tsdb.path={data}",
            "--web.listen-address=127.0.0.1:0",
        ]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(["prometheus", *places, *options], stderr=log)
        try:
            wait_for(lambda: "Server is ready" in self._log.read_text() or self.process.poll() is not None)
            assert self.process.poll() is None, self._log.read_text()
            port = wait_for(
                lambda: re.search(r'"Listening on" address=127.0.0.1:(\d+)', self._log.read_text())
            )
        except BaseException:
            self.close()
            raise
        self.url = f"http://127.0.0.1:{port[1]}"

    def get(self, path, **fields):
        answer = urllib3.request("GET", f"{self.url}/api/v1/{path}", fields=fields, timeout=120).json()
        assert answer["status"] == "success", answer
        return answer["data"]

    def query(self, query, **fields):
        return [
            (row["metric"], float(row["value"][1]))
            for row in self.get("query", query=query, **fields)["result"]
        ]

    def close(self):
        self.process.kill()
        self.process.wait()


def prometheus_with(series, folder, *options):
    """A Prometheus that holds these series, each a name, labels and {Unix seconds: value}, and scrapes nothing."""
    by_name = defaultdict(list)
    for name, labels, samples in series:
        labelled = name + "{" + ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items()) + "}"
        by_name[name] += (f"{labelled} {value} {moment}\n" for moment, value in sorted(samples.items()))
    (folder / "samples").write_text("".join(map("".join, by_name.values())) + "# EOF\n")
    (folder / "empty.yml").write_text("{}")
    backfill = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=1000h"]
    subprocess.run([*backfill, folder / "samples", folder / "data"], check=True, capture_output=True)
    return Prometheus(folder / "empty.yml", folder / "data", "--storage.tsdb.retention.time=20y", *options)


class VictoriaMetrics:
    """One that holds these series, as for `prometheus_with`."""

    def __init__(self, series, folder, *options):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        self.url, log = f"http://{address}", folder / "victoria.log"
        places = [f"-storageDataPath={folder}/victoria", f"-httpListenAddr={address}", "-retentionPeriod=20y"]
        with log.open("w") as file:
            self.process = subprocess.Popen(["victoria-metrics", *places, *options], stderr=file)
        try:
            wait_for(lambda: "starting http server" in log.read_text() or self.process.poll() is not None)
            assert self.process.poll() is None, log.read_text()
            self.add(series)
        except BaseException:
            self.close()
            raise

    def add(self, series):
        lines = (
            msgspec.json.encode(
                {
                    "metric": {"__name__": name, **labels},
                    "timestamps": [round(moment * 1000) for moment in samples],
                    "values": list(samples.values()),
                }
            )
            + b"\n"
            for name, labels, samples in series
        )
        patient = {"timeout": 3600, "retries": urllib3.Retry(connect=8, backoff_factor=0.05)}
        assert urllib3.request("POST", f"{self.url}/api/v1/import", body=lines, **patient).status == 204
        urllib3.request("GET", f"{self.url}/internal/force_flush", **patient)

    close = Prometheus.close


def parse(page):
    """{name: [(labels, value)]} of a `/metrics` page, without the names' prefix."""
    return {
        family.name.removeprefix("warpwatch_"): [(sample.labels, sample.value) for sample in family.samples]
        for family in text_string_to_metric_families(page.decode())
    }


def lint(page):
    result = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, b"")
