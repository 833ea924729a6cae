"""Chooses the label smoothing, and retrains on the smoothed predictions."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..features.columns.projection import sample_rows
from ..features.neighborhood.snapshots import known_in
from ..features.neighborhood.view import GraphView
from ..labels.kinds import KINDS
from ..smoothing.labels import LabelSmoothing
from .base import Examples
from .pipeline import Pipeline
from .problem import Problem
from .search import Choices, Search, Settings, Trial

CONFIDENT_SHARE = 0.7
# Pseudo-labels weigh no more than the labels in all, so more would only cost time.
MAX_PSEUDO_LABELS = 4_000
WORTH_A_ROUND = 5  # In margins.


class Round(NamedTuple):
    """A base model, with the best ways to smooth its predictions.

    Attributes:
        number: How many times the model was trained before.
        plain: The smoothing that reads no label.
        known: The smoothing with known labels as a source, if that is better.
    """

    number: int
    plain: Trial[Pipeline]
    known: Trial[Pipeline] | None


class LabelSearch:
    """Tries ways to smooth one base model's predictions.

    Args:
        problem: The problem.
        choices: The candidates.
        pipeline: The model.
        is_sceptical: Whether smoothing has to gain a margin over none.
    """

    def __init__(
        self, problem: Problem, choices: Choices, pipeline: Pipeline, is_sceptical: bool
    ) -> None:
        self.problem, self.choices, self.pipeline = problem, choices, pipeline
        self.is_sceptical = is_sceptical
        self._predictions: dict[GraphView, Tensor] = {}

    def choose(self) -> tuple[Trial[Pipeline], Trial[Pipeline] | None]:
        """The best without known labels as sources and, if it is better, with them."""
        plain, options = self._choose(self.choices, False), self.choices['known_labels']
        if True not in options:
            return plain, None
        known = self._choose(_narrow(self.problem, self.choices, plain), True)
        margins = self.is_sceptical or self.problem.is_large
        is_gain = self.problem.is_better(known.score, plain.score, margins)
        return plain, known if is_gain or False not in options else None

    def predict(self, pipelines: list[Pipeline], rows: Tensor) -> list[Tensor]:
        """The predictions of variants of the model that have the same sources."""

        def compute(view: GraphView, rows: Tensor) -> list[Tensor]:
            known = known_in(view, self.problem.known)
            settings = [p.smoothing for p in pipelines if p.smoothing is not None]
            if not settings and view not in self._predictions:  # These rows will do.
                ranks = self.problem.run.ranks
                return [self.pipeline.unsmoothed(view, rows, known, ranks)] * len(
                    pipelines
                )
            predictions = self._predict_all(view)
            sources = known if pipelines[0].spreads_known else None
            outs = self.pipeline.smooth(view, settings, predictions, sources, rows)
            dtype = torch.promote_types(predictions.dtype, torch.float)
            return [
                predictions[rows].to(dtype) if p.smoothing is None else outs.pop(0)
                for p in pipelines
            ]

        return self.problem.snapshots.gather_many(rows, compute)

    def _choose(self, choices: Choices, spreads_known: bool) -> Trial[Pipeline]:
        labels = self.problem.labels

        def attempt(candidates: list[Settings]) -> Iterator[Trial[Pipeline]]:
            pipelines = [
                replace(
                    self.pipeline, smoothing=_smoothing(s), spreads_known=spreads_known
                )
                for s in candidates
            ]
            results = self.predict(pipelines, labels.val)
            for settings, pipeline, out in zip(
                candidates, pipelines, results, strict=True
            ):
                score = self.problem.run.scoring(out, labels.val_targets)
                yield Trial(settings, score, pipeline)

        choices = {name: choices[name] for name in ('label_eps', 'label_hops')}
        if spreads_known and self.pipeline.kind == 'regression':
            choices['residuals'] = (True, False)
        search, margin = Search(choices, attempt), 0.0
        if self.is_sceptical and None in choices['label_eps']:
            search.sweep(label_eps=[None])
            margin = self.problem.margin(search.best.score)
        search.sweep(*(name for name in choices if name != 'label_hops'), margin=margin)
        if search.settings['label_eps'] is not None:
            search.sweep('label_hops')
        return search.best

    def _predict_all(self, view: GraphView) -> Tensor:
        if view not in self._predictions:
            problem = self.problem
            rows = torch.arange(problem.snapshots.num_rows)
            is_half = problem.is_large and self.pipeline.kind != 'regression'
            self._predictions[view] = self.pipeline.unsmoothed(
                view,
                rows,
                known_in(view, problem.known),
                problem.run.ranks,
                torch.half if is_half else None,
            )
        return self._predictions[view]


def train_rounds(
    problem: Problem, choices: Choices, model: str | None, pipeline: Pipeline
) -> Iterator[Round]:
    """Yields the rounds that ``choices`` lists, starting from a fitted pipeline."""
    labels, stage, last = problem.labels, pipeline.features, max(choices['rounds'])
    # Where smoothing the features has not helped, there is little reason to expect
    # that smoothed predictions will.
    is_sceptical = stage.blocks != ('smoothed',) or stage.depth is None
    best = None
    for number in range(last + 1):
        search = LabelSearch(problem, choices, pipeline, is_sceptical)
        plain, known = search.choose()
        if number in choices['rounds']:
            is_gain = best is None or problem.is_better(plain.score, best, is_sceptical)
            if not is_gain and (is_sceptical or problem.is_large):
                return
            yield Round(number, plain, known)
            # On a large graph, the next round is unlikely to repay its pass over it.
            is_slow = best and not problem.is_better(plain.score, best, WORTH_A_ROUND)
            if problem.is_large and is_slow:
                return
            best = plain.score if is_gain else best
        if number < last:
            rows = problem.unlabelled()
            limit = round(max(MAX_PSEUDO_LABELS, len(labels.train)) / CONFIDENT_SHARE)
            rows = rows[sample_rows(len(rows), limit, problem.run.seed + number)]
            (teacher,) = search.predict([(known or plain).result], rows)
            del search
            choices = _narrow(problem, choices, known or plain)
            if problem.is_large and known is None:
                choices = {**choices, 'known_labels': (False,)}
            train = _add_pseudo_labels(problem, pipeline, rows, teacher)
            val = Examples(problem.rows(stage, labels.val), labels.val_targets)
            pipeline = replace(pipeline, predictor=problem.train(model, train, val))


def with_thresholds(problem: Problem, trial: Trial[Pipeline]) -> Trial[Pipeline]:
    """The trial with thresholds that suit the validation rows, if it needs any."""
    labels, scoring, pipeline = problem.labels, problem.run.scoring, trial.result
    if not scoring.needs_thresholds or len(labels.val) == 0:
        return trial
    out = problem.snapshots.gather(
        labels.val,
        lambda view, rows: pipeline(view, rows, known_in(view, problem.known)),
    )
    thresholds = scoring.choose_thresholds(out, labels.val_targets)
    score = scoring(out, labels.val_targets, thresholds)
    return Trial(trial.settings, score, replace(pipeline, thresholds=thresholds))


def _add_pseudo_labels(
    problem: Problem, pipeline: Pipeline, rows: Tensor, probabilities: Tensor
) -> Examples:
    """The training rows, and the most confident of ``rows`` with their predictions.

    Validation rows count among those, so they stay a fair sample of the others.
    """
    labels = problem.labels
    if pipeline.kind == 'multilabel':
        confidence = (probabilities - 0.5).abs().mean(dim=1)
    else:
        confidence = probabilities.amax(dim=1)
    count = round(CONFIDENT_SHARE * len(rows))
    kept = confidence.argsort(descending=True, stable=True)[:count]
    guesses = KINDS[pipeline.kind].decide(probabilities[kept])

    weights = torch.ones(len(labels.train) + count)
    weights[len(labels.train) :] = min(len(labels.train) / max(count, 1), 1)
    return Examples(
        problem.rows(pipeline.features, torch.cat([labels.train, rows[kept]])),
        torch.cat([labels.train_targets, guesses]),
        weights,
    )


def _narrow(problem: Problem, choices: Choices, trial: Trial[Pipeline]) -> Choices:
    """On a large graph, a depth that has won once is not searched for again."""
    if not problem.is_large or trial.result.smoothing is None:
        return choices
    return {**choices, **{k: (trial.settings[k],) for k in ('label_eps', 'label_hops')}}


def _smoothing(settings: Settings) -> LabelSmoothing | None:
    if settings['label_eps'] is None:
        return None
    residuals = settings.get('residuals', False)
    return LabelSmoothing(
        settings['label_eps'], settings['label_hops'], residuals=residuals
    )
