"""Fits the feature stage that some settings stand for, sharing what it can."""

from functools import cache, cached_property

import torch
from torch import Tensor

from ..features.columns.projection import sample_rows
from ..features.columns.reader import RowReader
from ..features.columns.scaling import Scaling
from ..features.columns.words import find_sparse_columns
from ..features.neighborhood.blocks import Neighborhood
from ..features.neighborhood.inputs import (
    BASIS_ROWS,
    MAX_WIDTH,
    InputColumns,
    OwnInput,
)
from ..features.neighborhood.label_block import LabelBlock
from ..features.neighborhood.scope import ALONG_PATHS
from ..features.neighborhood.stage import BLOCKS, FeatureStage, find_gaps
from ..features.neighborhood.view import GraphView
from ..graph.hetero import store_name
from ..graph.lazy import Matrix
from .choices import AUTO, OPEN, SMOOTHED
from .problem import Problem
from .search import Choices, Settings
from .torch_model import TorchModel

# Trees search all columns for each class, and their leaves need rows.
MAX_TREE_COLUMNS, MIN_TREE_ROWS = 6000, 200
MAX_LABEL_OUTPUTS = 64
MAX_EMBEDDING_WIDTH = 512


class Stages:
    """Makes feature stages, and the candidates that depend on the graph.

    Args:
        problem: The problem.
        view: The graph to fit on: under the time rule, the one at the end of training.
        choices: The candidates, some of them still ``AUTO``.
        embeddings: The attribute that holds embeddings.
    """

    def __init__(
        self,
        problem: Problem,
        view: GraphView,
        choices: Choices,
        embeddings: str | None,
    ) -> None:
        self.problem, self.view, self.seed = problem, view, problem.run.seed
        # A module of the user's has a width of its own.
        self.is_width_open = getattr(problem.models.get(None), 'module', None) is None
        self.own = OwnInput.fit(view, self.seed, self.is_width_open)
        self.embeddings = None
        if embeddings is not None:
            z = view.matrix(view.node_type, embeddings)
            names = view.names(view.node_type, embeddings)
            columns = InputColumns.fit(z, names, MAX_EMBEDDING_WIDTH, self.seed)
            self.embeddings = embeddings, columns
        self._scalings: dict[tuple[str | None, int | None], Scaling] = {}
        self._gaps: dict[Scaling, Tensor] = {}

        self._label_blocks = cache(self._label_block)

        self.is_scaling_given = choices['scaling'] != AUTO
        self.choices, self.are_blocks_given = dict(choices), choices['blocks'] != AUTO
        for name in OPEN:
            if choices[name] == AUTO:
                self.choices[name] = getattr(self, f'_auto_{name}')()

    def __call__(self, settings: Settings) -> FeatureStage:
        blocks, eps = settings['blocks'], settings['feature_eps']
        if eps is None and 'own' in blocks:
            blocks = tuple(block for block in blocks if block != 'smoothed')
        scaling = self._scaling(settings['scaling'], settings['components'])
        if scaling not in self._gaps:
            self._gaps[scaling] = find_gaps(self.own(self.view), scaling)
        stage = FeatureStage(
            blocks,
            self.own,
            scaling,
            self._gaps[scaling],
            None
            if eps is None or 'smoothed' not in blocks
            else (eps, settings['feature_hops']),
            settings['alpha'],
            self.neighborhood if ALONG_PATHS & set(blocks) else None,
            self.embeddings if 'embeddings' in blocks else None,
            self._label_blocks('directions' in blocks) if 'labels' in blocks else None,
            raw=settings['model'] == 'trees'
            and not self.is_scaling_given
            and settings['components'] is None,
        )
        if not any(stage.parts(self.view)):
            raise ValueError(
                f'blocks={blocks} gives {store_name(self.view.node_type)} no columns'
            )
        return stage

    @cached_property
    def neighborhood(self) -> Neighborhood:
        return Neighborhood.fit(self.view, self.seed)

    def _label_block(self, directed: bool) -> LabelBlock:
        labels, centre = self.problem.labels, torch.zeros(())
        if labels.encoding.kind == 'regression':
            centre = RowReader.of(labels.train_targets).moments()[0]
        return LabelBlock.fit(
            self.neighborhood, labels.encoding, centre, self.seed, directed
        )

    def _auto_scaling(self) -> tuple[str | None, ...]:
        if self.own.structure is not None or self.own.projection is not None:
            return (None,)
        x = self.own(self.view)
        if len(find_gaps(x, Scaling())):
            return ('columns',)
        if not isinstance(next(iter(self.problem.models.values())), TorchModel):
            return (None,)
        # Rows of length 1 lose their totals, which say little only of shares.
        is_rows_first = find_sparse_columns(x) is not None and (
            _are_shares(x) or not self.problem.is_large
        )
        order = ('rows', 'columns') if is_rows_first else ('columns', 'rows')
        return order[:1] if self.problem.is_large else order

    def _auto_components(self) -> tuple[int | None, ...]:
        is_wide = len(self.own.names) > MAX_WIDTH and self.own.projection is None
        return (MAX_WIDTH, None) if is_wide else (None,)

    def _auto_feature_hops(self) -> tuple[int, ...]:
        return (10, 4, 30) if self.problem.is_large else (200, 10, 4)

    def _auto_label_hops(self) -> tuple[int, ...]:
        return (4, 2, 10) if self.problem.is_large else (200, 10, 2)

    def _auto_model(self) -> tuple[str, ...]:
        run, inputs = self.problem.run, self.neighborhood.inputs.values()
        trees = (
            1 if run.kind == 'multiclass' and run.num_outputs == 2 else run.num_outputs
        )
        own = min(len(self.own.names), MAX_WIDTH)
        width = 2 * own + sum(len(p.names) for p in self.neighborhood.means(self.view))
        # On projected words an MLP does as well, at a fraction of the cost.
        has_words = any(each.has_words for each in inputs)
        is_cheap = trees * width <= MAX_TREE_COLUMNS and (trees == 1 or not has_words)
        targets = self.problem.labels.train_targets
        # Before 1.7, scikit-learn sets rows of every class aside for early stopping.
        has_single = targets.dim() == 1 and bool((targets.bincount() == 1).any())
        has_rows = len(targets) >= MIN_TREE_ROWS and not has_single
        return ('mlp', 'trees') if has_rows and is_cheap else ('mlp',)

    def _auto_blocks(self) -> tuple[tuple[str, ...], ...]:
        """The paper's block, the usual ones, all of them, and fewer."""
        neighborhood = self.neighborhood
        extra = set() if self.embeddings is None else {'embeddings'}
        if not neighborhood.paths:
            sets = [{'own'} | extra]
        else:
            extra |= {'edges'} if neighborhood.edge_inputs else set()
            if self.problem.run.num_outputs <= MAX_LABEL_OUTPUTS:
                extra.add('labels')
            near = {'own', 'degree', 'means'} | extra
            widest = near | {'smoothed', 'extremes'}
            widest |= {'directions'} if neighborhood.directed else set()
            alone = {'own'} | extra - {'labels', 'edges'}
            sets = [near | {'smoothed'}, widest, near, alone]
        ordered = (tuple(block for block in BLOCKS if block in each) for each in sets)
        return SMOOTHED, *ordered

    def _scaling(self, kind: str | None, components: int | None) -> Scaling:
        if (kind, components) not in self._scalings:
            self._scalings[kind, components] = self._fit_scaling(kind, components)
        return self._scalings[kind, components]

    def _unprojected(self, x: Matrix, kind: str | None) -> Scaling:
        rows = RowReader.of(x)
        if kind is None:
            return Scaling(fill=rows.moments()[0])
        if kind == 'rows':
            return Scaling.unit_rows(rows)
        if x.shape[1] > MAX_WIDTH and _are_shares(x):  # None of them has an outlier.
            return Scaling.standard(rows)
        return Scaling.by_kind(x, None, self.seed, keep_total=self.is_width_open)

    def _fit_scaling(self, kind: str | None, components: int | None) -> Scaling:
        x = self.own(self.view)
        if components is None:
            return self._unprojected(x, kind)
        first = {name: values[0] for name, values in self.choices.items()}
        stage = self(first | {'blocks': SMOOTHED, 'scaling': kind, 'components': None})
        rows = sample_rows(len(x), BASIS_ROWS, self.seed)
        if stage.depth is None:
            sample = stage.reader(self.view)(rows)
        else:
            (sample,) = stage.smooth(self.view, [(stage.depth, 0.0)], rows)
        return stage.scaling.onto_components(
            sample, components, self.seed, stretch=True
        )


def _are_shares(x: Matrix) -> bool:
    """Whether all values lie from 0 to 1."""
    return all(
        rows.min() >= 0 and rows.max() <= 1 for rows in RowReader.of(x).batches()
    )
