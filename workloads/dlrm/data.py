"""Synthetic click logs in the shape of Criteo's, read from disk a batch at a time."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ..cache.keys import PowerLaw

DENSE_FEATURES = 13
# Distinct values of each categorical feature in the Criteo Kaggle set.
CARDINALITIES = (
    *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194),
    *(27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
)
RECORD_VALUES = 1 + DENSE_FEATURES + len(CARDINALITIES)  # int32: the label, counts, then keys
RECORD_BYTES = 4 * RECORD_VALUES
RECORDS_PER_WRITE = 1 << 15


class Batch(NamedTuple):
    labels: torch.Tensor
    counts: torch.Tensor  # samples x 13
    keys: np.ndarray  # 26 x samples


def write_clicks(path: Path, samples: int, table_rows: list[int], seed: int) -> None:
    """Write a synthetic click log. A click depends on the counts and on each key, so it can be learnt."""
    random = np.random.default_rng(seed)
    weights = random.normal(0, 0.4, DENSE_FEATURES)
    with path.open("wb") as file:
        for start in range(0, samples, RECORDS_PER_WRITE):
            count = min(RECORDS_PER_WRITE, samples - start)
            counts = random.geometric(0.1, (count, DENSE_FEATURES)) - 1
            keys = np.stack([PowerLaw(rows).draw(random, count) for rows in table_rows], axis=1)
            odds = (np.log1p(counts) - 1.9) @ weights + 0.3 * np.sin(keys + np.arange(len(table_rows))).sum(
                axis=1
            )
            labels = random.logistic(size=count) < odds - 1
            np.column_stack([labels, counts, keys]).astype(np.int32).tofile(file)


class Clicks:
    """Reads a click log by batch, and goes round it for ever."""

    def __init__(self, path: Path, batch_size: int) -> None:
        self._file = path.open("rb", buffering=0)
        self._batch_bytes = batch_size * RECORD_BYTES
        self._batches = path.stat().st_size // self._batch_bytes

    def read(self, step: int) -> Batch:
        content = os.pread(self._file.fileno(), self._batch_bytes, step % self._batches * self._batch_bytes)
        records = np.frombuffer(content, np.int32).reshape(-1, RECORD_VALUES)
        return Batch(
            torch.from_numpy(records[:, 0].astype(np.float32)),
            torch.from_numpy(records[:, 1 : 1 + DENSE_FEATURES].astype(np.float32)),
            records[:, 1 + DENSE_FEATURES :].T.astype(np.int64, order="C"),
        )

    def close(self) -> None:
        self._file.close()
