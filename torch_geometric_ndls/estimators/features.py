"""NDLS-F, and the search for its settings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import torch
from torch import Tensor

from ..graph.old_labels import Labels
from .base import BaseModel, Examples, Predictor, Run
from .metrics import evaluate
from .nodes import Nodes
from .rows import Rows, sample
from .scaling import Scaling
from .search import Choices, Search, Settings, Trial

# Settings are compared on a sample of the training rows, and as many validation rows,
# which bounds the time and memory of their models on any graph.
SEARCH_ENTRIES, MIN_SEARCH_ROWS, MAX_SEARCH_ROWS = 2**25, 2_000, 10_000
BASIS_ROWS = 4096


@dataclass(frozen=True, eq=False)
class FeatureStage:
    """Scales features, then smooths them."""

    scaling: Scaling | None
    eps: float | None
    max_hops: int
    alpha: float

    def __call__(self, nodes: Nodes) -> Rows:
        x = replace(nodes.x, transform=self.scaling)
        if self.eps is None:
            return x
        whole, hops = x.load(), [nodes.hops(self.eps, self.max_hops)]
        return Rows(self.smooth(nodes, whole, hops)[0].lerp_(whole, self.alpha))

    def smooth(
        self, nodes: Nodes, x: Tensor, hops: list[Tensor], rows: Tensor | None = None
    ) -> list[Tensor]:
        if self.scaling is None:  # Else an offset would become a function of degree.
            return nodes.average(x, hops, rows)
        return nodes.smoother.smooth_many(x, hops, rows=rows)


class FeatureSearch:
    """Fits a base model for each setting that it tries."""

    def __init__(
        self, nodes: Nodes, labels: Labels, choices: Choices, model: BaseModel, run: Run
    ) -> None:
        self.nodes, self.choices, self.model, self.run = nodes, choices, model, run
        limit = SEARCH_ENTRIES // nodes.x.width
        limit = min(max(limit, MIN_SEARCH_ROWS), MAX_SEARCH_ROWS)
        train = sample(len(labels.train), limit, run.seed)
        val = sample(len(labels.val), limit, run.seed)
        self.is_complete = len(train) == len(labels.train)
        self.rows = torch.cat([labels.train[train], labels.val[val]])
        self.targets = labels.train_targets[train], labels.val_targets[val]
        self.search = Search(choices, self._attempt)
        self._scalings: dict[tuple[str | None, int | None], Scaling | None] = {}

    def choose(self) -> tuple[FeatureStage, Predictor | None]:
        """The best stage and, if it has seen all training rows, its model."""
        search, eps = self.search, self.choices['feature_eps']
        if all(len(values) == 1 for values in self.choices.values()):
            return self._stage(search.settings), None
        search.sweep('scaling')
        if None in eps:  # The base model as it is without a graph.
            components = self.choices['components']
            whole = [None] if None in components else components[:1]
            search.sweep('scaling', feature_eps=[None], components=whole)
        if search.settings['feature_eps'] is None:
            search.sweep('feature_eps')
        if search.settings['feature_eps'] is not None:
            search.sweep('feature_hops', 'alpha')
            search.sweep('feature_eps')
        search.sweep('components')
        predictor = search.best.result if self.is_complete else None
        return self._stage(search.settings), predictor

    def _attempt(self, candidates: list[Settings]) -> Iterator[Trial[Predictor]]:
        stages = [(self._stage(settings), settings) for settings in candidates]
        for _, pairs in groupby(stages, key=lambda pair: pair[0].scaling):
            group, all_settings = zip(*pairs, strict=True)
            for settings, x in zip(all_settings, self._smooth(group), strict=True):
                parts = map(Rows, x.split([len(y) for y in self.targets]))
                train, val = map(Examples, parts, self.targets)
                predictor = self.model.train(train, val, self.run)
                score = evaluate(self.run.predict(predictor, val.x), val.targets)
                yield Trial(settings, score, predictor)

    def _smooth(self, stages: tuple[FeatureStage, ...]) -> Iterator[Tensor]:
        """The search's rows after stages of one scaling, from one propagation."""
        x = replace(self.nodes.x, transform=stages[0].scaling)
        depths = list({(s.eps, s.max_hops) for s in stages if s.eps is not None})
        if not depths:
            yield from [x.select(self.rows).load()] * len(stages)
            return
        whole, hops = x.load(), [self.nodes.hops(*depth) for depth in depths]
        smoothed = stages[0].smooth(self.nodes, whole, hops, self.rows)
        plain = whole[self.rows]
        del whole
        for stage in stages:
            if stage.eps is None:
                yield plain
            else:
                result = smoothed[depths.index((stage.eps, stage.max_hops))]
                yield result.lerp(plain, stage.alpha)

    def _stage(self, settings: Settings) -> FeatureStage:
        return FeatureStage(
            self._scaling(settings['scaling'], settings['components']),
            settings['feature_eps'],
            settings['feature_hops'],
            settings['alpha'],
        )

    def _scaling(self, kind: str | None, components: int | None) -> Scaling | None:
        if kind is None:
            return None
        if (kind, components) not in self._scalings:
            self._scalings[kind, components] = self._fit_scaling(kind, components)
        return self._scalings[kind, components]

    def _fit_scaling(self, kind: str, components: int | None) -> Scaling:
        if components is None:
            return Scaling.fit(self.nodes.x, kind)
        scaling = self._scaling(kind, None)
        assert scaling is not None
        x = replace(self.nodes.x, transform=scaling)
        rows = sample(len(x), BASIS_ROWS, self.run.seed)
        eps, max_hops = self.choices['feature_eps'][0], self.choices['feature_hops'][0]
        if eps is None:
            smoothed = x.select(rows).load()
        else:
            hops = self.nodes.hops(eps, max_hops)
            smoothed = self.nodes.smoother.smooth(x.load(), hops, rows=rows)
        return scaling.onto_components(smoothed, components, self.run.seed)
