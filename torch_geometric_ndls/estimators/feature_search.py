"""Chooses the blocks, their settings and the base model."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from ..features.columns.projection import sample_rows
from ..features.columns.reader import RowReader
from ..features.neighborhood.inputs import MAX_WIDTH
from ..features.neighborhood.stage import FeatureStage
from ..graph.lookup import search_sorted
from ..labels.encoding import Labels
from ..labels.scoring import Score
from .base import Examples, RowPredictor, predict_rows
from .choices import SMOOTHED
from .problem import Problem
from .search import Search, Settings, Trial
from .stages import Stages

SETTINGS = (
    'blocks',
    'model',
    'scaling',
    'components',
    'feature_eps',
    'feature_hops',
    'alpha',
)
# Settings are compared on a sample of the training rows, and as many validation rows,
# which bounds the time and memory of their models on any graph.
SEARCH_ENTRIES, MIN_SEARCH_ROWS, MAX_SEARCH_ROWS = 2**25, 2_000, 10_000
# A candidate that is this many margins behind is not tuned.
OUT_OF_REACH = 10
# On a large graph with many classes, this many of them with this many rows will do.
FEW_CLASSES, FEW_CLASSES_ROWS = 48, 2_000


class Candidate(NamedTuple):
    """A stage, and its model if that has seen all training rows."""

    stage: FeatureStage
    predictor: RowPredictor | None


class FeatureSearch:
    """Fits a base model for each setting that it tries.

    One search tunes the first set of blocks, by default the paper's, and a second tries
    the other sets and models. Neighbours' labels come last, since a model without them
    is needed in any case.
    """

    def __init__(self, problem: Problem, stages: Stages) -> None:
        self.stages = stages
        self.choices = {name: stages.choices[name] for name in SETTINGS}
        sets = self.choices['blocks']
        plain = [tuple(block for block in each if block != 'labels') for each in sets]
        self.choices['blocks'] = tuple(dict.fromkeys(plain))
        self.with_labels = [p for p, s in zip(plain, sets, strict=True) if p != s]
        self.tried: list[tuple[Settings, Score]] = []

        limit = SEARCH_ENTRIES // len(stages.own.names)
        limit = min(max(limit, MIN_SEARCH_ROWS), MAX_SEARCH_ROWS)
        is_cut = problem.is_large and not self.with_labels
        self.problem = _on_few_classes(problem) if is_cut else problem
        labels = self.problem.labels
        train, val = (
            _sample(targets, limit, problem.run.seed)
            for targets in (labels.train_targets, labels.val_targets)
        )
        self.is_complete = len(train) == len(problem.labels.train)
        self.rows = torch.cat([labels.train[train], labels.val[val]])
        self.targets = labels.train_targets[train], labels.val_targets[val]

    def choose(self) -> list[Trial[Candidate]]:
        """The best of each search that reads no labels, unless it is far behind."""
        choices, is_better = self.choices, self.problem.is_better
        first = Search(choices, self._attempt)
        if all(len(values) == 1 for values in choices.values()):
            return [self._untried(first.settings)]
        self._choose_scaling(first)
        if len(choices['blocks']) == len(choices['model']) == 1:
            return [self._tune(first)]

        second = Search(choices, self._attempt)
        second.settings['blocks'] = choices['blocks'][:2][-1]
        if None in choices['components'] and self._is_narrow:
            second.settings['components'] = None  # Trees need the columns as they are.
        try:
            second.sweep()
        except ValueError:
            if self.stages.are_blocks_given or None not in choices['model']:
                raise
            # The user's model takes only their columns: counts, say, or just so many.
            self.with_labels = []
            return [self._tune(first)]
        margin = self.problem.margin(second.best.score)
        second.sweep('model', margin=margin / 2)
        if not is_better(second.best.score, first.best.score, OUT_OF_REACH):
            self._tune(first)
        # Extremes and directions can hold a signal that no mean shows, unless of words.
        is_open = self._is_narrow or any('directions' in b for b in choices['blocks'])
        if not is_better(first.best.score, second.best.score, OUT_OF_REACH * is_open):
            second.sweep(blocks=choices['blocks'][2:3], margin=margin / 2)
        if not is_better(first.best.score, second.best.score, 2):
            second.sweep(blocks=choices['blocks'][3:], margin=margin / 2)
            if second.settings['model'] == first.settings['model']:
                tuned = {name: [first.settings[name]] for name in SETTINGS[2:]}
                second.sweep(margin=margin / 2, **tuned)
        finalists = [first.best, second.best]
        if self.problem.is_large:
            return [finalists[is_better(second.best.score, first.best.score)]]
        top = max(trial.score for trial in finalists)
        return [t for t in finalists if not is_better(top, t.score, OUT_OF_REACH)]

    def choose_with_labels(
        self, finalists: list[Trial[Candidate]]
    ) -> Trial[Candidate] | None:
        """The best that also reads neighbours' labels, unless those clearly hurt."""
        if not self.with_labels:
            return None
        start = finalists[-1].settings
        blocks = start['blocks']
        if blocks != SMOOTHED and blocks not in self.with_labels:
            blocks = self.with_labels[0]
        settings = start | {'blocks': (*blocks, 'labels')}
        if all(len(values) == 1 for values in self.choices.values()):
            return self._untried(settings)
        search, is_better = Search(self.choices, self._attempt), self.problem.is_better
        search.settings = settings
        search.sweep()
        top = max(trial.score for trial in finalists)
        if is_better(top, search.best.score, 2) and len(self.choices['blocks']) > 1:
            return None
        if settings['components'] is not None or self._is_narrow:
            search.sweep('model', margin=self.problem.margin(top) / 2)
        return search.best

    @property
    def _is_narrow(self) -> bool:
        return len(self.stages.own.names) <= MAX_WIDTH

    def _choose_scaling(self, search: Search[Candidate]) -> None:
        """Also tries the base model as it is without a graph."""
        choices = self.choices
        start = search.settings
        search.sweep(*([] if self._is_narrow else ['scaling']))
        if None in choices['feature_eps']:
            whole = None if None in choices['components'] else start['components']
            search.sweep('scaling', feature_eps=[None], components=[whole])
            alone = [
                score for each, score in search.tried if each['feature_eps'] is None
            ]
            # On a few columns, another scaling has to show promise to be smoothed.
            if not self.problem.is_better(max(alone), alone[0], 2):
                return
        depth = {name: [start[name]] for name in ('feature_eps', 'components')}
        search.sweep(
            'scaling', margin=2 * self.problem.margin(search.best.score), **depth
        )

    def _tune(self, search: Search[Candidate]) -> Trial[Candidate]:
        if 'smoothed' in search.settings['blocks']:
            if search.settings['feature_eps'] is None:
                search.sweep('feature_eps')
            if search.settings['feature_eps'] is not None:
                search.sweep('feature_hops', 'alpha')
                search.sweep('feature_eps')
        search.sweep('components')
        return search.best

    def _untried(self, settings: Settings) -> Trial[Candidate]:
        stage = self.stages(settings)
        if stage.blocks not in (SMOOTHED, ('own',)):
            stage, _ = self._read(stage)
        return Trial(settings, Score(0, 0), Candidate(stage, None))

    def _attempt(self, candidates: list[Settings]) -> Iterator[Trial[Candidate]]:
        problem = self.problem
        pairs = [(self.stages(settings), settings) for settings in candidates]
        for _, run in groupby(pairs, key=lambda pair: pair[0].scaling):
            stages, all_settings = zip(*run, strict=True)
            for settings, (stage, x) in zip(
                all_settings, self._read_many(stages), strict=True
            ):
                parts = map(RowReader.of, x.split([len(y) for y in self.targets]))
                train, val = map(Examples, parts, self.targets)
                predictor = problem.train(settings['model'], train, val)
                predictions = predict_rows(predictor, val.x, problem.run.ranks)
                score = problem.run.scoring(predictions, val.targets)
                self.tried.append((settings, score))
                kept = predictor if self.is_complete else None
                yield Trial(settings, score, Candidate(stage, kept))

    def _read_many(
        self, stages: tuple[FeatureStage, ...]
    ) -> Iterator[tuple[FeatureStage, Tensor]]:
        """The search's rows after stages of one scaling. Depths share a propagation."""
        variants = [
            (stage.depth, stage.alpha)
            for stage in stages
            if stage.blocks == SMOOTHED and stage.depth is not None
        ]
        smoothed = []
        if variants:
            smoothed = self.problem.snapshots.gather_many(
                self.rows, lambda view, rows: stages[0].smooth(view, variants, rows)
            )
        for stage in stages:
            is_shared = stage.blocks == SMOOTHED and stage.depth is not None
            yield (stage, smoothed.pop(0)) if is_shared else self._read(stage)

    def _read(self, stage: FeatureStage) -> tuple[FeatureStage, Tensor]:
        x = self.problem.rows(stage, self.rows).load()
        if stage.blocks in (SMOOTHED, ('own',)):
            return stage, x
        stage = stage.balanced(self.stages.view, x[: len(self.targets[0])])
        assert stage.balance is not None
        return stage, stage.balance(x)


def _on_few_classes(problem: Problem) -> Problem:
    """The problem of telling some classes apart, where there are very many."""
    labels, run, model = problem.labels, problem.run, problem.models.get(None)
    count = run.num_outputs * FEW_CLASSES_ROWS // max(len(labels.val), 1)
    count = max(count, FEW_CLASSES)
    is_open = getattr(model, 'module', None) is None  # A module's width is fixed.
    if run.kind != 'multiclass' or run.num_outputs < 2 * count or not is_open:
        return problem
    classes = sample_rows(run.num_outputs, count, run.seed)
    train, val = (
        search_sorted(classes, targets)
        for targets in (labels.train_targets, labels.val_targets)
    )
    rows = labels.train[train >= 0], labels.val[val >= 0]
    weights = None if run.class_weight is None else run.class_weight[classes]
    return replace(
        problem,
        labels=Labels(labels.encoding, *rows, train[train >= 0], val[val >= 0]),
        run=replace(
            run,
            num_outputs=count,
            scoring=run.scoring.among(classes),
            class_weight=weights,
        ),
    )


def _sample(targets: Tensor, limit: int, seed: int) -> Tensor:
    """About ``limit`` rows, among them a few of every class, however rare."""
    rows = sample_rows(len(targets), limit, seed)
    if targets.dim() > 1 or len(rows) == len(targets):
        return rows
    classes = targets.unique()
    least = limit // (10 * len(classes)) + 1
    extra = [(targets == each).nonzero()[:least, 0] for each in classes]
    result: Tensor = torch.cat([rows, *extra]).unique()
    return result
