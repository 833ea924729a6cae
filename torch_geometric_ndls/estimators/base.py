"""What the classifier asks of a base model, which sees rows and no graph."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from ..utils.ranks import Ranks
from .rows import Rows


class Predictor(Protocol):
    @property
    def model(self) -> object:
        """The fitted estimator or module."""

    def __call__(self, x: Tensor) -> Tensor:
        """Turns a block of rows into float32 probabilities."""


class Examples(NamedTuple):
    """Rows with class positions, or with float rows of 0 and 1 if multi-label.

    A weight is at most 1, the weight of a row with a true label.
    """

    x: Rows
    targets: Tensor
    weights: Tensor | None = None


class BaseModel(Protocol):
    def train(self, train: Examples, val: Examples, run: 'Run') -> Predictor:
        """Returns a new fitted model, which learns from ``train`` alone."""


@dataclass(frozen=True)
class CountedModel:
    """Advances a progress bar with each fit."""

    model: BaseModel
    bar: Any

    def train(self, train: Examples, val: Examples, run: 'Run') -> Predictor:
        predictor = self.model.train(train, val, run)
        self.bar.update()
        return predictor


@dataclass(frozen=True)
class Run:
    """What all models of one ``fit`` have in common."""

    num_classes: int
    seed: int
    ranks: Ranks

    def predict(self, predictor: Predictor, x: Rows) -> Tensor:
        """Scores blocks of rows. Ranks share them, and all get the same result."""
        out = torch.zeros(len(x), self.num_classes, dtype=torch.float32)
        if len(x) == 0:
            return out
        for part in x.slices()[self.ranks.rank :: self.ranks.size]:
            out[part] = predictor(x.take(part))
        if self.ranks.group is not None:
            out = out.to(self.ranks.device)
            dist.all_reduce(out, group=self.ranks.group)
        return out.cpu()
