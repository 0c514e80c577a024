"""SM counters from a dcgm-exporter on this host, which owns them wherever it profiles."""

import re
import time
from collections.abc import Iterable

import urllib3

from ...core.dcgm import BY_NAME, GRAPHICS_ENGINE, to_metrics
from ...core.process.backoff import Backoff
from .card import RawSample
from .counters import BUSY_UTIL, NO_SM_FIELDS, Refusal, Values
from .worker import Worker

STALE_S = 100.0  # over three of the exporter's default collections
LARGEST_PAGE = 8 * 2**20
_ANSWER_S = 1.0
# prometheus_client's parser takes longer for one page than everything else in a tick.
_LINE = re.compile(r"^(DCGM_FI_\w+)\{(.*)\}[ \t]+(\S+)", re.MULTILINE)
_LABEL = re.compile(r'(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"')
_COUNTERS = {name for name in BY_NAME if name.startswith("DCGM_FI_PROF_")}
_WANTED = _COUNTERS | {
    name for name, field in BY_NAME.items() if field.metric == "gpu_util"
}  # NVML has the rest
# A full 3g instance beside a 1g reads 33% (DCGM issues 138 and 248), and others read over 100% (issue 152).
_MIXED_SIZES = Refusal(
    "suspect", "DCGM misreads MIG instances of different sizes on one card", "use one size on each card"
)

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

    def read(self, raws: Iterable[RawSample]) -> dict[str, Values | Refusal]:
        """Scrape the exporter, and return each GPU's counters or why there are none."""
        page = self._worker.call(self._fetch, _ANSWER_S) if self._retry.due else None
        if isinstance(page, Exception):
            self._retry.fail()
            why = str(page) if isinstance(page, ValueError) else type(page).__name__
            self._failure = Refusal(
                "gpu_error", f"cannot read the exporter ({why})", "start it or correct dcgm_url"
            )
        if not isinstance(page, dict):
            return {raw.gpu.uuid: self._failure for raw in raws}
        self._retry.reset()
        now, before = time.monotonic(), self._changed
        self._changed = {
            key: before[key] if key in before and before[key][0] == fields else (fields, now)
            for key, fields in page.items()
        }
        return {raw.gpu.uuid: self._values(raw, now) for raw in raws}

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

    def _values(self, raw: RawSample, now: float) -> Values | Refusal:
        gpu = raw.gpu
        key = (gpu.parent, str(gpu.instance)) if gpu.parent else (gpu.uuid, "")
        if key not in self._changed:
            return Refusal(
                "unsupported", "the exporter does not list this GPU", "dcgm_url must name this host's"
            )
        fields, changed_at = self._changed[key]
        if _COUNTERS.isdisjoint(fields):
            return NO_SM_FIELDS
        if raw.mixed_sizes:
            return _MIXED_SIZES
        values = to_metrics({name: fields[name] for name in _WANTED & fields.keys()}, mig=bool(gpu.parent))
        # Dead counters on a busy GPU would pass for a hung job. With SM activity, the sensor catches them.
        engine_idle = any(fields.get(name) == 0 for name in GRAPHICS_ENGINE.names)
        if engine_idle and "sm_active" not in values and values["gpu_util"] >= BUSY_UTIL:
            return Refusal("suspect", "the exporter's counters read 0 while kernels run", "restart it")
        if now - changed_at > STALE_S and any(values.values()):
            return Refusal("suspect", "the exporter keeps serving the same values", "restart it")
        return values
