"""The three fitted stages, from a graph to predictions."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from ..features.columns.reader import RowReader
from ..features.neighborhood.scope import Scope
from ..features.neighborhood.stage import NO_LABELS, FeatureStage
from ..features.neighborhood.view import GraphView
from ..graph.past import TimeGrid
from ..labels.encoding import LabelEncoding
from ..labels.metrics import Kind
from ..smoothing.labels import Depth, Known, LabelSmoothing, smooth_predictions
from ..storage.encoding import stored
from ..utils.ranks import Ranks
from .base import RowPredictor, predict_rows


@stored('fallback')
class Fallback(NamedTuple):
    """A model for nodes that hear of fewer labels than nearly all training rows did."""

    pipeline: 'Pipeline'
    least_coverage: float


@stored('pipeline')
@dataclass(frozen=True, eq=False)
class Pipeline:
    """Features, a base model and label smoothing.

    Attributes:
        kind: The kind of labels.
        features: Makes the rows.
        predictor: The base model.
        smoothing: The last stage, if there is one.
        spreads_known: Whether that takes known labels as further sources.
        fallback: For a base model that reads neighbours' labels.
        thresholds: Where each of several labels counts as predicted.
    """

    kind: Kind
    features: FeatureStage
    predictor: RowPredictor
    smoothing: LabelSmoothing | None = None
    spreads_known: bool = False
    fallback: Fallback | None = None
    thresholds: Tensor = field(default_factory=lambda: torch.tensor(0.5))

    @property
    def depths(self) -> list[Depth]:
        depths = [self.features.depth, self.smoothing and self.smoothing[:2]]
        inner = [] if self.fallback is None else self.fallback.pipeline.depths
        return [depth for depth in depths if depth] + inner

    def __call__(self, view: GraphView, rows: Tensor, known: Known) -> Tensor:
        if self.smoothing is None:
            return self.unsmoothed(view, rows, known)
        every = torch.arange(view.count(view.node_type))
        predictions = self.unsmoothed(view, every, known)
        sources = known if self.spreads_known else None
        return self.smooth(view, [self.smoothing], predictions, sources, rows)[0]

    def unsmoothed(
        self,
        view: GraphView,
        rows: Tensor,
        known: Known,
        ranks: Ranks | None = None,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        """The base model's predictions."""
        x = RowReader(self.features.reader(view, known), rows)
        out = predict_rows(self.predictor, x, ranks, dtype)
        if self.fallback is not None and self.features.labels is not None:
            other, least = self.fallback
            trust = self.features.labels.coverage(view, known, rows) / least
            few = (trust < 1).nonzero()[:, 0]
            plain = other.unsmoothed(view, rows[few], NO_LABELS, ranks, dtype)
            out[few] = plain.lerp(out[few], trust[few, None].to(out))
        return out

    def smooth(
        self,
        view: GraphView,
        settings: Sequence[LabelSmoothing],
        predictions: Tensor,
        known: Known | None,
        rows: Tensor,
    ) -> list[Tensor]:
        def spread(x: Tensor, depths: Sequence[Depth], key: Hashable) -> list[Tensor]:
            return view.smooth(x, depths, rows, ('predictions', key))

        return smooth_predictions(
            spread, self.kind, settings, predictions, known, rows, view.max_columns
        )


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
