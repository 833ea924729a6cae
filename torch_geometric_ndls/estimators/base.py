"""What the estimators ask of a base model, which sees rows and no graph."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from ..features.columns.reader import RowReader
from ..labels.metrics import Kind
from ..labels.scoring import Scoring
from ..utils.ranks import Ranks


class RowPredictor(Protocol):
    @property
    def model(self) -> object:
        """The fitted estimator or module."""

    def __call__(self, x: Tensor) -> Tensor:
        """Turns a batch of rows into float32 probabilities, or float64 values."""


class Examples(NamedTuple):
    """Rows with targets, in the forms of :class:`LabelEncoding`.

    A weight is at most 1, the weight of a row with a true label.
    """

    x: RowReader
    targets: Tensor
    weights: Tensor | None = None


@dataclass(frozen=True)
class Run:
    """What all models of one ``fit`` have in common.

    Attributes:
        num_outputs: The number of classes, labels or targets.
        scoring: The measure that makes the choices.
        is_scoring_given: Whether the user chose it.
        class_weight: The weight of each class, or of each label's positives.
        seed: Decides all that is random.
        ranks: The processes that fit together.
    """

    num_outputs: int
    scoring: Scoring
    is_scoring_given: bool
    class_weight: Tensor | None
    seed: int
    ranks: Ranks

    @property
    def kind(self) -> Kind:
        return self.scoring.encoding.kind


class BaseModel(Protocol):
    def train(self, train: Examples, val: Examples, run: Run) -> RowPredictor:
        """Returns a new fitted model, which learns from ``train`` alone."""


def predict_rows(
    predictor: RowPredictor,
    x: RowReader,
    ranks: Ranks | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Predicts batch by batch. Ranks share the batches, and all get the result."""
    ranks, (first, *others) = ranks or Ranks(None), x.slices()
    head = predictor(x.take(first))
    if not others:
        return head.to(dtype or head.dtype)
    out = head.new_zeros(len(x), head.size(1), dtype=dtype)
    for part in others[ranks.rank :: ranks.size]:
        out[part] = predictor(x.take(part))
    if ranks.group is not None:
        out = out.to(ranks.device)
        dist.all_reduce(out, group=ranks.group)
    out[first] = head.to(out)
    return out.cpu()
