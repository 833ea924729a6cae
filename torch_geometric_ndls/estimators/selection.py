"""Runs the searches of one ``fit``, one after the other."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..features.neighborhood.snapshots import known_in
from ..features.neighborhood.view import GraphView
from .choices import SMOOTHED
from .feature_search import Candidate, FeatureSearch
from .label_search import LabelSearch, train_rounds, with_thresholds
from .pipeline import Fallback, Pipeline
from .problem import Problem
from .search import Choices, Settings, Trial
from .stages import Stages

# The share of training rows that hear of too few labels for the model to be trusted.
THIN_SHARE = 0.05
FEW_LABELS = 500


class Selection(NamedTuple):
    """The best pipelines without and with known labels, and all that was tried."""

    plain: Trial[Pipeline]
    informed: Trial[Pipeline] | None
    trials: list[Settings]


def select(problem: Problem, stages: Stages) -> Selection:
    choices, snapshots = stages.choices, problem.snapshots
    if len(problem.labels.val) == 0:  # Nothing could tell the candidates apart.
        choices.update({name: values[:1] for name, values in choices.items()})
    depths = [
        (eps, max(choices[f'{stage}_hops']))
        for stage in ('feature', 'label')
        for eps in choices[f'{stage}_eps']
        if eps is not None
    ]
    snapshots.expect(depths)
    stages.view.expect(depths)

    search, labelled = FeatureSearch(problem, stages), None
    finalists = search.choose()
    if True in choices['known_labels']:
        labelled = search.choose_with_labels(finalists)
    trials = [{**settings, 'score': score.value} for settings, score in search.tried]
    if problem.is_large:  # What the losers have left would fill the memory.
        snapshots.forget('smoothed', 'input', 'means', 'labels', 'folds')

    # Smoothing and retraining can turn the order of the finalists round.
    results = [_retrain(problem, choices, each, trials) for each in finalists]
    (best, informed), (other, other_informed) = results[0], results[-1]
    # Few labels cannot carry many blocks, and a useless graph is best left out.
    has_few = len(problem.labels.train) < FEW_LABELS
    margins = 2 if has_few else best.settings['feature_eps'] is None
    if problem.is_better(other.score, best.score, margins):
        best, informed = other, other_informed

    if labelled is not None:
        reader = _pipeline(problem, labelled)
        fallback = Fallback(best.result, _least_coverage(problem, reader))
        reader = replace(reader, fallback=fallback)
        options = LabelSearch(problem, choices, reader, is_sceptical=True).choose()
        trial, rival = options[1] or options[0], (informed or best).score
        margins = 2 if has_few else best.settings['blocks'] == SMOOTHED
        is_gain = problem.is_better(trial.score, rival, margins)
        if is_gain or len(choices['blocks']) == 1:
            informed = trial._replace(settings=labelled.settings | trial.settings)

    informed = informed and with_thresholds(problem, informed)
    return Selection(with_thresholds(problem, best), informed, trials)


def _retrain(
    problem: Problem, choices: Choices, start: Trial[Candidate], trials: list[Settings]
) -> tuple[Trial[Pipeline], Trial[Pipeline] | None]:
    """The best round's pipelines. All rounds are added to ``trials``."""
    rounds = []
    model, pipeline = start.settings['model'], _pipeline(problem, start)
    for number, plain, known in train_rounds(problem, choices, model, pipeline):
        settings = start.settings | plain.settings
        settings |= {'known_labels': bool(known), 'rounds': number}
        trials.append({**settings, 'score': plain.score.value})
        rounds.append((plain._replace(settings=settings), known))
    return max(rounds, key=lambda pair: pair[0].score)


def _pipeline(problem: Problem, trial: Trial[Candidate]) -> Pipeline:
    stage, predictor = trial.result
    predictor = predictor or problem.train_on_all(trial.settings['model'], stage)
    return Pipeline(problem.run.kind, stage, predictor)


def _least_coverage(problem: Problem, pipeline: Pipeline) -> float:
    def coverage(view: GraphView, rows: Tensor) -> Tensor:
        assert pipeline.features.labels is not None
        known = known_in(view, problem.known)
        return pipeline.features.labels.coverage(view, known, rows)

    ordered = problem.snapshots.gather(problem.labels.train, coverage).sort().values
    least = ordered[int(THIN_SHARE * len(ordered))]
    return max(float(least), torch.finfo(least.dtype).tiny)
