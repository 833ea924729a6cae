"""Fits the feature stage that a member's settings stand for, sharing what it can."""

from functools import cached_property, partial

import torch
from torch import Tensor

from ..features.columns.projection import sample_rows
from ..features.columns.reader import RowReader
from ..features.columns.scaling import Scaling
from ..features.columns.words import find_sparse_columns
from ..features.neighborhood.blocks import Neighborhood
from ..features.neighborhood.history import HistoryBlock
from ..features.neighborhood.inputs import BASIS_ROWS, InputColumns, OwnInput
from ..features.neighborhood.label_block import LabelBlock
from ..features.neighborhood.scope import ALONG_PATHS
from ..features.neighborhood.stage import FeatureStage, find_gaps
from ..graph.hetero import store_name
from ..graph.lazy import is_on_disk
from ..labels.leaks import are_sorted_by_label, in_id_order
from ..smoothing.labels import Depth
from ..utils.cache import Cache
from .base import Problem
from .choices import SMOOTHED, Settings

MAX_EMBEDDING_WIDTH = 512
# So many hops show in which directions neighbours agree. All columns take them.
BASIS_HOPS = 10
# Labels reach nearly every node of a real graph within so many hops.
LABEL_DEPTH = 0.05, 10


class Stages:
    """Makes feature stages.

    Args:
        problem: The problem.
        embeddings: The attribute that holds embeddings.
        is_width_open: Whether the base model takes any number of columns.
    """

    def __init__(
        self, problem: Problem, embeddings: str | None, is_width_open: bool
    ) -> None:
        self.problem = problem
        self.view = view = problem.view
        self.seed = problem.run.seed
        self.is_width_open = is_width_open
        self.own = OwnInput.fit(view, self.seed, is_width_open)
        self.embeddings = None
        if embeddings is not None:
            z = view.matrix(view.node_type, embeddings)
            names = view.names(view.node_type, embeddings)
            columns = InputColumns.fit(z, names, MAX_EMBEDDING_WIDTH, self.seed)
            self.embeddings = embeddings, columns
        # functools.cache on a method would keep the graph alive after the fit.
        self._cache = Cache()

    def __call__(self, settings: Settings) -> FeatureStage:
        blocks, depth = settings['blocks'], None
        if settings['feature_eps'] is not None and 'smoothed' in blocks:
            depth = settings['feature_eps'], settings['feature_hops']
        elif 'own' in blocks:
            blocks = tuple(block for block in blocks if block != 'smoothed')
        kind, components = settings['scaling'], settings['components']
        if kind == 'columns' and components and self._may_project_once:
            project = partial(self._project, components)
            own, scaling = self._cache(('projected', components), project)
        else:
            basis_depth = depth if components and blocks == SMOOTHED else None
            own, scaling = self.own, self._scaling(kind, components, basis_depth)
        stage = FeatureStage(
            blocks,
            own,
            scaling,
            self._gaps(own, scaling),
            depth,
            settings['alpha'],
            self.neighborhood if ALONG_PATHS & set(blocks) else None,
            self.embeddings if 'embeddings' in blocks else None,
            self._labels('directions' in blocks) if 'labels' in blocks else None,
            raw=settings['model'] == 'trees' and components is None and kind != 'rows',
            history=self.history if 'history' in blocks else None,
        )
        if not any(stage.parts(self.view)):
            raise ValueError(
                f'blocks={blocks} gives {store_name(self.view.node_type)} no columns'
            )
        return stage

    @cached_property
    def neighborhood(self) -> Neighborhood:
        view, undirected = self.view, []
        # Under the time rule, ids that follow time may well follow the labels too.
        is_timed = self.problem.snapshots.time is not None
        if not is_timed and are_sorted_by_label(self.problem.labels):
            undirected = in_id_order(view.graph, view.node_type, view.graph.edge_types)
        return Neighborhood.fit(view, self.seed, undirected=undirected)

    @cached_property
    def history(self) -> HistoryBlock:
        return HistoryBlock.fit(self.view).scaled(self.view, self.seed)

    @cached_property
    def has_words(self) -> bool:
        """Whether the nodes' own features hold a bag of words."""
        return find_sparse_columns(self.own(self.view)) is not None

    def width(self, blocks: tuple[str, ...]) -> int:
        """About the number of columns in some blocks."""
        means = self.neighborhood.means(self.view) if 'means' in blocks else ()
        return 2 * (len(self.own.names) + sum(len(part.names) for part in means))

    def suited_scaling(self, is_needed: bool, prefers_rows: bool) -> str | None:
        """How to scale the own features, for a model that may take them as they are."""
        if self.own.structure is not None or self.own.projection is not None:
            return None
        if len(self._gaps(self.own, self._scaling(None, None, None))):
            return 'columns'
        if not is_needed:
            return None
        return 'rows' if prefers_rows and self.has_words else 'columns'

    def _scaling(
        self, kind: str | None, components: int | None, depth: Depth | None
    ) -> Scaling:
        key = kind, components, depth
        return self._cache(('scaling', key), partial(self._fit_scaling, *key))

    def _gaps(self, own: OwnInput, scaling: Scaling) -> Tensor:
        key = 'gaps', own, scaling
        return self._cache(key, lambda: find_gaps(own(self.view), scaling))

    def _labels(self, directed: bool) -> LabelBlock:
        return self._cache(('labels', directed), partial(self._fit_labels, directed))

    @property
    def _may_project_once(self) -> bool:
        is_given = self.own.projection is None and not is_on_disk(self.own(self.view))
        return is_given and self.is_width_open and self.has_words

    def _project(self, components: int) -> tuple[OwnInput, Scaling]:
        """Words are projected while they are sparse, and then need no more scaling."""
        own = OwnInput.projected(self.view, components, self.seed)
        zeros = torch.zeros(len(own.names))
        return own, Scaling(fill=zeros, mean=zeros)

    def _fit_labels(self, directed: bool) -> LabelBlock:
        labels, centre = self.problem.labels, torch.zeros(())
        if labels.encoding.kind == 'regression':
            centre = RowReader.of(labels.train_targets).moments()[0]
        return LabelBlock.fit(
            self.view,
            self.neighborhood,
            labels.encoding,
            centre,
            self.seed,
            directed,
            LABEL_DEPTH,
        )

    def _fit_scaling(
        self, kind: str | None, components: int | None, depth: Depth | None
    ) -> Scaling:
        """With a ``depth``, the directions are those of the smoothed rows."""
        x = self.own(self.view)
        if kind is None:
            if components is not None:
                raise ValueError("components needs scaling='rows' or 'columns'")
            return Scaling(fill=RowReader.of(x).sample().moments()[0])
        if kind == 'rows':
            scaling = Scaling.unit_rows(RowReader.of(x))
        else:
            scaling = Scaling.by_kind(x, None, self.seed, self.is_width_open)
        if components is None:
            return scaling
        rows = sample_rows(len(x), BASIS_ROWS, self.seed)
        depth = depth and (depth[0], min(depth[1], BASIS_HOPS))
        gaps = self._gaps(self.own, scaling)
        stage = FeatureStage(SMOOTHED, self.own, scaling, gaps, depth, 0)
        sample = next(stage.parts(self.view)).read(rows)
        self.view.forget('smoothed')
        return scaling.onto_components(sample, components, self.seed, stretch=True)
