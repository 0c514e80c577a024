"""A real, throw-away Prometheus on loopback, which always runs on a configuration of the caller's."""

import re
import shutil
import subprocess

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


def parse(page):
    """{name: [(labels, value)]} of a `/metrics` page, without the names' prefix."""
    return {
        family.name.removeprefix("warpwatch_"): [(sample.labels, sample.value) for sample in family.samples]
        for family in text_string_to_metric_families(page.decode())
    }


def lint(page):
    result = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, b"")
