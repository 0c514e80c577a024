"""Reads a few hours of a fleet's history: who held each GPU when, and what its counters read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from json import dumps
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...core.figures.metrics import BY_NAME, GPU_UTIL, METRICS, PEAKS
from ...core.figures.states import EFFICIENT, UNUSED
from ...core.times import MINUTE
from ..exporters import JOB_AS_VALUE, USER_AS_VALUE, slurm_job
from ..slurm.accounting import Accounting
from ..stored import StoredTime
from .client import Prometheus, Series
from .holders import Holders
from .queries import Era, window
from .windows import Counts, Pieces, Timeline, changes, place, windows_between_samples


class HeldTime(NamedTuple):
    """Time that is not stored yet. Each array has an entry for each piece."""

    pieces: Pieces  # with the holder of the series that measured it
    charged: np.ndarray  # the holder that it is charged to
    gpu_us: np.ndarray
    tenants: np.ndarray  # how many hold the GPU


class Chunk:
    """One period, in windows of `step` seconds. Making one asks only which series have samples."""

    def __init__(self, prometheus: Prometheus, era: Era, start: int, end: int, step: int) -> None:
        self._prometheus, self._era = prometheus, era
        self.start, self.end, self.step = start, end, step
        self._windows = (end - start) // step + 2  # with a neighbour on each side
        self._timeline = Timeline((end - start) * 1000)
        answer = prometheus.query_range(era.samples(step), start, end + step, step)
        self.holders = Holders(self._exporter_pods(answer))
        self._counts = self._without_sliced_cards(list(self._counts_in(answer)))
        self.points = sum(len(series.times) for series in answer)
        self.stored_us = 0
        self.seen: Pieces | None = None  # each GPU's time once, stored or not

    def __bool__(self) -> bool:
        return bool(self._counts)

    def needed_step(self) -> int:
        """Give the seconds that a window must last for each to have a sample."""
        return self.step * windows_between_samples(self._counts, np.array(self.holders.gpus), self._windows)

    def scrape_interval(self) -> float:
        """Give the usual time between scrapes, as far as the fullest windows show it."""
        most: dict[object, float] = defaultdict(float)
        for series in self._counts:
            most[series.target] = max(most[series.target], series.samples.max())
        return self.step / float(np.median(list(most.values())))

    def held(self, stored: StoredTime, accounting: Accounting | None) -> HeldTime:
        """Split the time that is not stored yet between its holders."""
        timeline, holders = self._timeline, self.holders
        pieces = place(self._counts, np.array(holders.gpus), self._windows, self.step * 1000)
        overlays = [self._pieces(self._stored(stored)), self._pieces(self._jobs_in_values())]
        if accounting:
            overlays.append(self._pieces(self._whole_nodes(accounting)))
        for over in overlays:
            pieces = timeline.cut_by(pieces, over)
        pieces, owned = timeline.apart(pieces), holders.owned()
        # A series with no owner says nothing where another names one.
        stretch, named = timeline.stretches(pieces), owned[pieces.holder]
        pieces = pieces.where(named | (np.bincount(stretch, named)[stretch] == 0))
        stretch = timeline.stretches(pieces)
        tenants = np.bincount(stretch)[stretch]
        shares = np.array([device.share for device in holders.devices])
        gpu_us = np.rint((pieces.end - pieces.start) * 1000 * shares[pieces.gpu] / tenants).astype(int)
        self.seen = pieces.where(changes(stretch))
        fresh = timeline.covering(pieces, overlays[0]) < 0
        self.stored_us = int(gpu_us[~fresh].sum())
        charged = pieces.holder
        for over in overlays[1:]:
            found = timeline.covering(pieces, over)
            charged = np.where((found >= 0) & ~owned[charged], found, charged)
        return HeldTime(pieces.where(fresh), charged[fresh], gpu_us[fresh], tenants[fresh])

    def values(self, pieces: Pieces) -> tuple[dict[int, np.ndarray], list[np.ndarray]]:
        """Fetch each piece's means, by metric id, and its `PEAKS`. Unknown is NaN."""
        window_of = pieces.start // (self.step * 1000) + 1
        keys, of_piece = np.unique(pieces.holder * self._windows + window_of, return_inverse=True)
        first, last = (self.start + int(edge) * self.step for edge in (window_of.min(), window_of.max()))

        def fetch(metric: str, function: str) -> np.ndarray:
            found = np.full(len(keys), np.nan)
            query = self._era.values(metric, function, self.step)
            answer = self._prometheus.query_range(query, first, last, self.step) if query else []
            known = [(s, holder) for s in answer if (holder := self.holders.of_series(s.labels)) is not None]
            if known:
                holder = np.repeat(
                    [holder for _, holder in known], [len(series.times) for series, _ in known]
                )
                key = holder * self._windows + self._window_at(np.concatenate([s.times for s, _ in known]))
                values = np.concatenate([series.values for series, _ in known])
                at = np.minimum(np.searchsorted(keys, key), len(keys) - 1)
                # DCGM marks what it could not read with a huge value.
                usable = (keys[at] == key) & (values >= 0) & (values <= BY_NAME[metric].most * (1 + 1e-9))
                found[at[usable]] = np.minimum(values[usable], BY_NAME[metric].most)
            return found[of_piece]

        means = {BY_NAME[metric].id: fetch(metric, "avg_over_time") for metric in self._era.metrics}
        if GPU_UTIL in means and (mixed := self._beside_other_sizes(pieces.gpu, window_of)).any():
            # DCGM scales such a slice's counters wrongly (its issue 248), so a busy one can look underfed.
            doubted = mixed & (means[GPU_UTIL] >= UNUSED) & (means[GPU_UTIL] < EFFICIENT)
            for metric_id, values in means.items():
                values[doubted & (METRICS[metric_id].most == 1)] = np.nan
        return means, [fetch(metric.name, "max_over_time") for metric in PEAKS]

    def _beside_other_sizes(self, gpus: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """Mark the windows of GPUs that are dcgm-exporter's slices, on a card with a slice of another size."""
        devices = self.holders.devices
        sizes: dict[tuple[str, str], dict[float | None, np.ndarray]] = defaultdict(dict)
        for series in self._counts:
            device = devices[self.holders.gpus[series.holder]]
            if device.instance and not device.gpu.startswith("MIG-"):
                of_card = sizes[device.host, device.card]
                of_card.setdefault(device.share, np.zeros(self._windows, bool))[series.windows] = True
        mixed = np.zeros((len(devices), self._windows), bool)
        for gpu, device in enumerate(devices):
            if device.instance and (of_card := sizes.get((device.host, device.card))):
                mixed[gpu] = np.sum(list(of_card.values()), axis=0) > 1
        return mixed[gpus, windows]

    def _window_at(self, times: np.ndarray) -> np.ndarray:
        return np.rint((times - self.start) / self.step).astype(int)

    def _exporter_pods(self, answer: list[Series]) -> set[str]:
        """Find the exporters' own pods. The labels that Prometheus adds to a target's series are also on its `up`."""
        pods = {series.labels.get("pod", "") for series in answer if "exported_pod" in series.labels}
        pods.add("")
        doubted = [series.labels for series in answer if series.labels.get("pod", "") not in pods]
        for job in {labels.get("job", "") for labels in doubted}:
            selector = f'up{{job={dumps(job, ensure_ascii=False)},pod!=""}}'
            pods |= {*self._prometheus.label_values("pod", selector, self.start, self.end)}
        return pods - {""}

    def _counts_in(self, answer: list[Series]) -> Iterator[Counts]:
        if not answer:
            return
        windows = self._window_at(np.concatenate([series.times for series in answer]))
        samples = np.concatenate([series.values for series in answer])
        usable = np.flatnonzero((samples > 0) & (windows >= 0) & (windows < self._windows))
        edges = np.searchsorted(usable, np.cumsum([0, *(len(series.times) for series in answer)])).tolist()
        windows, samples = windows[usable], samples[usable]
        for (labels, _, _), (first, after) in zip(answer, pairwise(edges), strict=True):
            if (holder := self.holders.of_series(labels)) is not None and first < after:
                target = labels.get("job"), labels.get("instance")
                yield Counts(holder, target, windows[first:after], samples[first:after])

    def _without_sliced_cards(self, counts: list[Counts]) -> list[Counts]:
        """Leave out the windows of a card in MIG mode, which jobstats' exporter shows beside its slices."""
        devices = [self.holders.devices[self.holders.gpus[series.holder]] for series in counts]
        sliced = defaultdict(lambda: np.zeros(self._windows, bool))
        for device, series in zip(devices, counts, strict=True):
            if device.instance:
                sliced[device.host, device.card][series.windows] = True
        kept = []
        for device, series in zip(devices, counts, strict=True):
            if not device.instance and (device.host, device.card) in sliced:
                whole = ~sliced[device.host, device.card][series.windows]
                series = series._replace(windows=series.windows[whole], samples=series.samples[whole])
            if len(series.windows):
                kept.append(series)
        return kept

    def _pieces(self, rows: Iterable[tuple[int, int, int, int]]) -> Pieces:
        """Make pieces of (GPU, holder, start, end) in Unix milliseconds, as far as they lie in this chunk."""
        gpu, holder, *times = np.array(list(rows), int).reshape(-1, 4).T
        start, end = (np.clip(each, self.start * 1000, self.end * 1000) - self.start * 1000 for each in times)
        return Pieces(gpu, holder, start, end).where(start < end)

    def _stored(self, stored: StoredTime) -> Iterator[tuple[int, int, int, int]]:
        for gpu, device in enumerate(self.holders.devices):
            for start_us, end_us in stored.of(device.host, device.gpu):
                if end_us > self.start * 1_000_000 and start_us < self.end * 1_000_000:
                    yield gpu, 0, start_us // 1000, end_us // 1000

    def _whole_nodes(self, accounting: Accounting) -> Iterator[tuple[int, int, int, int]]:
        holders, hosts = self.holders, self.holders.gpus_by_host()
        clusters = {gpu: owner.cluster for gpu, owner in zip(holders.gpus, holders.owners, strict=True)}
        for host, stretches in accounting.whole_nodes(holders.gpu_counts(), self.start, self.end).items():
            for start, end, owner in stretches:
                for gpu in hosts[host]:
                    named = replace(owner, cluster=clusters.get(gpu) or owner.cluster)
                    yield gpu, holders.of(gpu, named), start * 1000, end * 1000

    def _jobs_in_values(self) -> Iterator[tuple[int, int, int, int]]:
        """Read the jobs of an older jobstats' exporter, by the minute."""
        if JOB_AS_VALUE not in self._era.names:
            return
        step = MINUTE if self.scrape_interval() <= MINUTE else self.step
        users = defaultdict(list)
        for gpu, _, user, _, ends in self._runs(USER_AS_VALUE, step):
            users[gpu].append((ends, user))
        taken: dict[int, list[range]] = defaultdict(list)
        for gpu, cluster, job, start, ends in self._runs(JOB_AS_VALUE, step):
            # Replicas of Prometheus repeat a run.
            if job != "0" and not any(ends[0] <= other[-1] and other[0] <= ends[-1] for other in taken[gpu]):
                taken[gpu].append(ends)
                user = next((user for during, user in users[gpu] if ends[len(ends) // 2] in during), "")
                owner = slurm_job(job, cluster, user)
                yield gpu, self.holders.of(gpu, owner), start * 1000, ends[-1] * 1000

    def _runs(self, name: str, step: int) -> Iterator[tuple[int, str, str, int, range]]:
        """Yield the GPU, its cluster, the value, the start and the windows' ends of each run of one value."""
        query = f'last_over_time({name}{{jobid=""}}{window(step)})'
        for labels, times, values in self._prometheus.query_range(query, self.start + step, self.end, step):
            if (gpu := self.holders.gpu_of_series(labels)) is not None:
                # A missed scrape does not end a run.
                opens = changes(values) | (np.diff(times, prepend=times[:1]) > 3 * step)
                firsts = np.flatnonzero(opens).tolist()
                for first, after in zip(firsts, [*firsts[1:], len(times)], strict=True):
                    if values[first] >= 0:
                        ends = range(int(times[first]), int(times[after - 1]) + 1, step)
                        yield gpu, labels.get("cluster", ""), f"{values[first]:.0f}", ends[0] - step, ends
