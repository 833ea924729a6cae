"""All that the searches of one ``fit`` share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..features.columns.reader import RowReader
from ..features.neighborhood.inputs import MAX_WIDTH
from ..features.neighborhood.snapshots import Snapshots, known_in
from ..features.neighborhood.stage import NO_LABELS, FeatureStage
from ..features.neighborhood.view import GraphView
from ..labels.encoding import Labels
from ..labels.scoring import Score
from ..smoothing.labels import Known
from .base import BaseModel, Examples, RowPredictor, Run

# Of a score from 0 to 1, a gain of this over the root of the validation rows is about
# half the noise in a comparison. A more complex model must gain that much.
MARGIN = 0.1
# From this many features and predictions of all nodes on, the searches are cut short.
LARGE_ENTRIES = 2**25


@dataclass(frozen=True, eq=False)
class Problem:
    """A graph with labels, and the base models that may learn them.

    Attributes:
        snapshots: The graph.
        labels: Its labels.
        models: The base models, by their value of ``model``.
        run: What they have in common.
        count_fit: Is called after each fit.
    """

    snapshots: Snapshots
    labels: Labels
    models: Mapping[str | None, BaseModel]
    run: Run
    count_fit: Callable[[], object]

    @cached_property
    def known(self) -> Known:
        return Known(self.labels.train, self.labels.train_targets)

    @cached_property
    def is_large(self) -> bool:
        x = self.snapshots.whole.attrs(self.snapshots.whole.node_type).get('x')
        width = min(math.prod(getattr(x, 'shape', (0, MAX_WIDTH))[1:]), MAX_WIDTH)
        return bool(
            self.snapshots.num_rows * (width + self.run.num_outputs) > LARGE_ENTRIES
        )

    def rows(self, stage: FeatureStage, index: Tensor) -> RowReader:
        """What a stage makes of some nodes, each at its time."""

        def read(view: GraphView, rows: Tensor) -> Tensor:
            known = NO_LABELS if stage.labels is None else known_in(view, self.known)
            return stage.reader(view, known)(rows)

        return RowReader(lambda rows: self.snapshots.gather(rows, read), index)

    def train(self, model: str | None, train: Examples, val: Examples) -> RowPredictor:
        predictor = self.models[model].train(train, val, self.run)
        self.count_fit()
        return predictor

    def train_on_all(self, model: str | None, stage: FeatureStage) -> RowPredictor:
        labels = self.labels
        train = Examples(self.rows(stage, labels.train), labels.train_targets)
        val = Examples(self.rows(stage, labels.val), labels.val_targets)
        return self.train(model, train, val)

    def margin(self, score: Score) -> float:
        """What a more complex model must gain over one with this score."""
        name = self.run.scoring.name
        unit = abs(score.soft) if name.startswith('neg_') or name == 'score' else 1
        return MARGIN * unit / math.sqrt(max(len(self.labels.val), 1))

    def is_better(self, score: Score, than: Score, margins: float = 1) -> bool:
        return score.soft > than.soft + margins * self.margin(than)

    def unlabelled(self) -> Tensor:
        """The nodes outside the training split, up to the time of the last label."""
        time, labels = self.snapshots.time, self.labels
        is_other = torch.ones(self.snapshots.num_rows, dtype=torch.bool)
        if time is not None:
            is_other = time <= time[torch.cat([labels.train, labels.val])].max()
        return is_other.index_fill_(0, labels.train, False).nonzero()[:, 0]
