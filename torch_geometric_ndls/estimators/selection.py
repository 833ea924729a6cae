"""Runs the searches of one ``fit``, one after the other."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..features.timeline import known_in
from ..features.view import GraphView
from .choices import SMOOTHED
from .feature_search import Candidate, FeatureSearch
from .label_search import LabelSearch, train_rounds, with_thresholds
from .pipeline import Fallback, Pipeline
from .problem import Problem
from .search import Settings, Trial
from .stages import Stages

# The share of training rows that hear of too few labels for the model to be trusted.
THIN_SHARE = 0.05


class Selection(NamedTuple):
    """The best pipelines without and with known labels, and all that was tried."""

    plain: Trial[Pipeline]
    informed: Trial[Pipeline] | None
    trials: list[Settings]


def select(problem: Problem, stages: Stages) -> Selection:
    choices, timeline = stages.choices, problem.timeline
    if len(problem.labels.val) == 0:  # Nothing could tell the candidates apart.
        choices.update({name: values[:1] for name, values in choices.items()})
    depths = [
        (eps, max(choices[f'{stage}_hops']))
        for stage in ('feature', 'label')
        for eps in choices[f'{stage}_eps']
        if eps is not None
    ]
    timeline.expect(depths)
    stages.view.expect(depths)

    search = FeatureSearch(problem, stages)
    chosen = search.choose()
    labelled = None
    if True in choices['known_labels']:
        labelled = search.choose_with_labels(chosen)
    trials = [{**settings, 'score': score.value} for settings, score in search.tried]
    timeline.forget('smoothed')
    if labelled is None and chosen.settings['blocks'] == SMOOTHED:
        timeline.forget('input', 'means', 'labels', 'folds')

    start, best = _pipeline(problem, chosen), None
    for result in train_rounds(problem, choices, chosen.settings['model'], start):
        settings = chosen.settings | result.plain.settings
        settings |= {'known_labels': bool(result.known), 'rounds': result.number}
        trials.append({**settings, 'score': result.plain.score.value})
        if best is None or result.plain.score > best.score:
            best, informed = result.plain._replace(settings=settings), result.known
    assert best is not None

    if labelled is not None:
        reader = _pipeline(problem, labelled)
        fallback = Fallback(best.result, _least_coverage(problem, reader))
        reader = replace(reader, fallback=fallback)
        options = LabelSearch(problem, choices, reader, is_sceptical=True).choose()
        trial = options[1] or options[0]
        is_forced = len(choices['blocks']) == 1
        if is_forced or trial.score > (informed or best).score:
            informed = trial._replace(settings=labelled.settings | trial.settings)
            best.settings['known_labels'] = True

    def finish(trial: Trial[Pipeline]) -> Trial[Pipeline]:
        return trial._replace(result=with_thresholds(problem, trial.result))

    return Selection(finish(best), informed and finish(informed), trials)


def _pipeline(problem: Problem, trial: Trial[Candidate]) -> Pipeline:
    stage, predictor = trial.result
    predictor = predictor or problem.train_on_all(trial.settings['model'], stage)
    return Pipeline(problem.run.kind, stage, predictor)


def _least_coverage(problem: Problem, pipeline: Pipeline) -> float:
    def coverage(view: GraphView, rows: Tensor) -> Tensor:
        assert pipeline.features.labels is not None
        known = known_in(view, problem.known)
        return pipeline.features.labels.coverage(view, known, rows)

    ordered = problem.timeline.gather(problem.labels.train, coverage).sort().values
    least = ordered[int(THIN_SHARE * len(ordered))]
    return max(float(least), torch.finfo(least.dtype).tiny)
