"""SM counters from a dcgm-exporter on this host, which owns them wherever it profiles."""

import re
import time
from collections.abc import Iterable

import urllib3

from ...core.process.backoff import Backoff
from ...core.records import Gpu
from .counters import Refusal, Values
from .worker import Worker

FIELDS = {
    "PROF_GR_ENGINE_ACTIVE": ("gpu_util", 1),
    "DEV_GPU_UTIL": ("gpu_util", 100),  # wins where there are both, since it outlives a fault in the counters
    "PROF_SM_ACTIVE": ("sm_active", 1),
    "PROF_SM_OCCUPANCY": ("sm_occupancy", 1),
    "PROF_PIPE_TENSOR_ACTIVE": ("tensor_active", 1),
    "PROF_DRAM_ACTIVE": ("dram_active", 1),
    "PROF_PIPE_FP64_ACTIVE": ("fp64_active", 1),
    "PROF_PIPE_FP32_ACTIVE": ("fp32_active", 1),
    "PROF_PIPE_FP16_ACTIVE": ("fp16_active", 1),
    "PROF_PCIE_TX_BYTES": ("pcie_tx_mib_s", 2**20),
    "PROF_PCIE_RX_BYTES": ("pcie_rx_mib_s", 2**20),
    "PROF_NVLINK_TX_BYTES": ("nvlink_tx_mib_s", 2**20),
    "PROF_NVLINK_RX_BYTES": ("nvlink_rx_mib_s", 2**20),
}
STALE_S = 100.0  # over three of the exporter's default collections
LARGEST_PAGE = 8 * 2**20
_ANSWER_S = 1.0
# prometheus_client's parser takes longer for one page than everything else in a tick.
_LINE = re.compile(r"^DCGM_FI_(\w+)\{(.*)\}[ \t]+(\S+)", re.MULTILINE)
_LABEL = re.compile(r'(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"')
_NO_FIELDS = "add DCGM_FI_PROF_SM_ACTIVE and DCGM_FI_PROF_SM_OCCUPANCY to the exporter's counters file"

Key = tuple[str, str]  # a card's UUID, and a MIG instance's id or ""


def parse(page: str) -> dict[Key, dict[str, float]]:
    """Parse an exporter's page into every field of every GPU. A shared GPU's are repeated for each pod."""
    found: dict[Key, dict[str, float]] = {}
    keys: dict[str, Key] = {}
    for field, labels, number in _LINE.findall(page):
        if labels not in keys:
            named = dict(_LABEL.findall(labels))
            keys[labels] = (named.get("UUID") or named.get("uuid", ""), named.get("GPU_I_ID", ""))
        try:
            found.setdefault(keys[labels], {}).setdefault(field, float(number))
        except ValueError:
            continue
    return found


class Dcgm:
    """Scrapes one exporter, and notices when its values go stale."""

    def __init__(self, url: str, interval_s: float) -> None:
        url = url if "://" in url else f"http://{url}"
        self._url = url if url.rstrip("/").count("/") > 2 else url.rstrip("/") + "/metrics"
        self._http = urllib3.PoolManager(retries=False, timeout=5 * _ANSWER_S)
        self._worker = Worker("dcgm")
        self._retry = Backoff(interval_s, 10 * interval_s)
        self._failure = Refusal("gpu_error", "")
        self._changed: dict[Key, tuple[dict[str, float], float]] = {}

    def read(self, gpus: Iterable[Gpu]) -> dict[str, Values | Refusal]:
        """Scrape the exporter, and return each GPU's counters or why there are none."""
        page = self._worker.call(self._fetch, _ANSWER_S) if self._retry.due else None
        if isinstance(page, Exception):
            self._retry.fail()
            why = str(page) if isinstance(page, ValueError) else type(page).__name__
            self._failure = Refusal(
                "gpu_error", f"cannot read the exporter ({why})", "start it or correct dcgm_url"
            )
        if not isinstance(page, dict):
            return {gpu.uuid: self._failure for gpu in gpus}
        self._retry.reset()
        now, before = time.monotonic(), self._changed
        self._changed = {
            key: before[key] if key in before and before[key][0] == fields else (fields, now)
            for key, fields in page.items()
        }
        return {gpu.uuid: self._values(gpu, now) for gpu in gpus}

    def close(self) -> None:
        self._worker.stop()
        self._http.clear()

    def _fetch(self) -> dict[Key, dict[str, float]]:
        with self._http.request("GET", self._url, preload_content=False) as response:
            page = response.read(LARGEST_PAGE + 1)
        if response.status != 200:
            raise ValueError(f"HTTP {response.status}")
        if len(page) > LARGEST_PAGE:
            raise ValueError(f"a page of over {LARGEST_PAGE >> 20} MiB")
        return parse(page.decode(errors="replace"))

    def _values(self, gpu: Gpu, now: float) -> Values | Refusal:
        key = (gpu.parent, str(gpu.instance)) if gpu.parent else (gpu.uuid, "")
        if key not in self._changed:
            return Refusal(
                "unsupported", "the exporter does not list this GPU", "dcgm_url must name this host's"
            )
        fields, changed_at = self._changed[key]
        values = {name: fields[field] / scale for field, (name, scale) in FIELDS.items() if field in fields}
        if "sm_active" not in values and "sm_occupancy" not in values:
            return Refusal("unsupported", _NO_FIELDS)
        if now - changed_at > STALE_S and any(values.values()):
            return Refusal("suspect", "the exporter keeps serving the same values", "restart it")
        return values
