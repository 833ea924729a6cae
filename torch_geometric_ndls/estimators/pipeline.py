"""A fitted portfolio, from a graph to predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from ..features.columns.reader import MAX_ROWS_PER_BATCH
from ..features.neighborhood.scope import Scope
from ..features.neighborhood.stage import FeatureStage
from ..features.neighborhood.table import BlockTable
from ..features.neighborhood.view import GraphView
from ..graph.past import TimeGrid
from ..labels.encoding import LabelEncoding
from ..labels.metrics import Kind
from ..smoothing.labels import Depth, Known, LabelSmoothing, smooth_predictions
from ..storage.encoding import stored
from .base import RowPredictor, predict_rows


@stored('member')
class Member(NamedTuple):
    """A base model, the columns that it reads, and its share of the result."""

    features: FeatureStage
    predictor: RowPredictor
    weight: float = 1.0


@stored('fallback')
class Fallback(NamedTuple):
    """A model for nodes that hear of fewer labels than nearly all training rows did."""

    pipeline: 'Pipeline'
    least_coverage: float


@stored('pipeline')
@dataclass(frozen=True, eq=False)
class Pipeline:
    """The weighted mean of some base models, and the label smoothing after it.

    Attributes:
        kind: The kind of labels.
        members: The models, with the greatest weight first.
        smoothing: The last stage, if there is one.
        spreads_known: Whether that takes known labels as further sources.
        fallback: For members that read neighbours' labels.
        thresholds: Where each of several labels counts as predicted.
    """

    kind: Kind
    members: list[Member]
    smoothing: LabelSmoothing | None = None
    spreads_known: bool = False
    fallback: Fallback | None = None
    thresholds: Tensor = field(default_factory=lambda: torch.tensor(0.5))

    @property
    def stages(self) -> list[FeatureStage]:
        """What the members read, and then what those of the fallback do."""
        inner = [] if self.fallback is None else self.fallback.pipeline.stages
        return [member.features for member in self.members] + inner

    @property
    def depths(self) -> list[Depth]:
        depths = [stage.depth for stage in self.stages if stage.depth]
        return [*depths, self.smoothing[:2]] if self.smoothing else depths

    def weight_of(self, member: Member) -> float:
        """The share of a model in the mean, which is 0 if it was left out."""
        return sum(m.weight for m in self.members if m.predictor is member.predictor)

    def __call__(self, view: GraphView, rows: Tensor, known: Known) -> Tensor:
        if self.smoothing is None:
            return self.unsmoothed(view, rows, known)
        every = torch.arange(view.count(view.node_type))
        predictions = self.unsmoothed(view, every, known)
        return self.smooth(view, [self.smoothing], predictions, known, rows)[0]

    def unsmoothed(self, view: GraphView, rows: Tensor, known: Known) -> Tensor:
        """The members' mean, from the blocks of one batch of rows at a time."""
        out = torch.empty(0)
        for at in torch.arange(len(rows)).split(MAX_ROWS_PER_BATCH):
            table = BlockTable.read(self.stages, view, rows[at], known)
            mean = self.mean(table, torch.arange(len(at)))
            out = out if len(out) else mean.new_empty(len(rows), mean.size(1))
            out[at] = mean
        return out

    def mean(self, table: BlockTable, positions: Tensor) -> Tensor:
        """The members' mean for some rows of a table."""
        out = torch.stack(
            [
                weight * predict_rows(predictor, table.reader(features, positions))
                for features, predictor, weight in self.members
            ]
        ).sum(dim=0)
        if self.fallback is not None:
            other, least = self.fallback
            stage = next(stage for stage in self.stages if stage.labels)
            trust = table.coverage(stage)[positions] / least
            few = (trust < 1).nonzero()[:, 0]
            plain = other.mean(table, positions[few])
            out[few] = plain.lerp(out[few], trust[few, None].to(out))
        return out

    def smooth(
        self,
        view: GraphView,
        settings: Sequence[LabelSmoothing],
        predictions: Tensor,
        known: Known,
        rows: Tensor,
    ) -> list[Tensor]:
        """Some rows after each smoothing of the predictions of all nodes."""
        sources = known if self.spreads_known else None
        return smooth_predictions(view, self.kind, settings, predictions, sources, rows)


@stored('row_model')
@dataclass(frozen=True, eq=False)
class FittedModel:
    """All that an estimator needs to predict.

    Attributes:
        scope: What it reads of a graph.
        encoding: What its predictions mean.
        plain: The pipeline that reads no labels.
        informed: The one for known labels, if those helped.
        grid: Groups the rows by time, if the time rule holds.
        dtype: The name of the type of its predictions.
    """

    scope: Scope
    encoding: LabelEncoding
    plain: Pipeline
    informed: Pipeline | None
    grid: TimeGrid | None = None
    dtype: str = 'float32'
