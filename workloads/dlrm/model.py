"""DLRM's dense half (Naumov and others, 2019). The embedding rows come from outside."""

import torch
from torch import nn

from .data import CARDINALITIES, DENSE_FEATURES

WIDTH = 16


class Dlrm(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        features = 1 + len(CARDINALITIES)
        self.bottom = nn.Sequential(
            nn.Linear(DENSE_FEATURES, hidden), nn.ReLU(), nn.Linear(hidden, WIDTH), nn.ReLU()
        )
        self.top = nn.Sequential(
            nn.Linear(WIDTH + features**2, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, 1),
        )

    def forward(self, dense: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """Click logits, from samples x 13 dense features and 26 x samples x 16 rows."""
        bottom = self.bottom(dense)
        features = torch.cat([bottom[:, None], rows.transpose(0, 1)], dim=1)
        pairs = features @ features.transpose(1, 2)
        return self.top(torch.cat([bottom, pairs.flatten(1)], dim=1)).squeeze(1)
