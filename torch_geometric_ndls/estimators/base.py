"""What the estimators ask of a base model, which sees rows and no graph."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from ..features.columns.projection import sample_rows
from ..features.columns.reader import RowReader
from ..features.neighborhood.snapshots import Snapshots
from ..features.neighborhood.view import GraphView
from ..labels.encoding import Labels
from ..labels.metrics import Kind
from ..labels.scoring import Scoring
from ..utils.ranks import Ranks

# A sample keeps so many rows of a class, which is what a leaf of a tree needs.
LEAST_OF_A_CLASS = 20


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

    def at(self, positions: Tensor) -> 'Examples':
        """Some of these rows."""
        x = RowReader(self.x.read, self.x.index[positions])
        weights = None if self.weights is None else self.weights[positions]
        return Examples(x, self.targets[positions], weights)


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

    @property
    def trees_per_round(self) -> int:
        """Boosting grows one tree for each output, but one for two classes."""
        is_binary = self.kind == 'multiclass' and self.num_outputs == 2
        return 1 if is_binary else self.num_outputs


class Problem(NamedTuple):
    """A graph with labels.

    Attributes:
        labels: The labels.
        snapshots: The graph.
        view: What scales and projections are fitted on. Under the time rule that is
            the graph at the end of training.
        run: What the base models have in common.
    """

    labels: Labels
    snapshots: Snapshots
    view: GraphView
    run: Run


class BaseModel(Protocol):
    def train(self, train: Examples, val: Examples, run: Run) -> RowPredictor:
        """Returns a new fitted model, which learns from ``train`` alone."""


def sample_positions(targets: Tensor, limit: int, seed: int) -> Tensor:
    """About ``limit`` rows, among them a few of every class, however rare."""
    rows = sample_rows(len(targets), limit, seed)
    if targets.dim() > 1 or len(rows) == len(targets):
        return rows
    classes = targets.unique()
    extra = [(targets == each).nonzero()[:LEAST_OF_A_CLASS, 0] for each in classes]
    result: Tensor = torch.cat([rows, *extra]).unique()
    return result


def predict_rows(
    predictor: RowPredictor, x: RowReader, ranks: Ranks | None = None
) -> Tensor:
    """Predicts batch by batch. Ranks share the batches, and all get the result."""
    ranks, (first, *others) = ranks or Ranks(None), x.slices()
    head = predictor(x.take(first))
    if not others:
        return head
    out = head.new_zeros(len(x), head.size(1))
    for part in others[ranks.rank :: ranks.size]:
        out[part] = predictor(x.take(part))
    if ranks.group is not None:
        out = out.to(ranks.device)
        dist.all_reduce(out, group=ranks.group)
    out[first] = head.to(out)
    return out.cpu()
