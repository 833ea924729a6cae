"""Rounds of training on the model's own confident, smoothed predictions."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..graph.old_labels import Labels
from .base import BaseModel, Examples, Predictor, Run
from .labels import LabelStage, choose_label_stage, with_known
from .metrics import Score, decide, evaluate
from .nodes import Nodes
from .rows import Rows, sample
from .search import Choices, Trial

CONFIDENT_SHARE = 0.7
# Pseudo-labels weigh no more than the labels in all, so more would only cost time.
MAX_PSEUDO_LABELS = 4_000


@dataclass(frozen=True)
class Round:
    """A fitted base model, with the best ways to smooth its predictions.

    Attributes:
        number: How many times the model was trained before.
        predictor: The model.
        plain: The smoothing that reads no label.
        known: The smoothing with known labels as a source, if that is better.
    """

    number: int
    predictor: Predictor
    plain: Trial[LabelStage]
    known: Trial[LabelStage] | None

    @property
    def score(self) -> Score:
        return self.plain.score


def train_rounds(
    nodes: Nodes,
    x: Rows,
    labels: Labels,
    choices: Choices,
    model: BaseModel,
    run: Run,
    predictor: Predictor | None,
) -> Iterator[Round]:
    """Yields the rounds that ``choices`` lists, from ``predictor`` if there is one."""
    val = Examples(x.select(labels.val), labels.val_targets)
    if predictor is None:
        train = Examples(x.select(labels.train), labels.train_targets)
        predictor = model.train(train, val, run)
    depths = {name: choices[name] for name in ('label_eps', 'label_hops')}
    last = max(choices['rounds'])

    if last == 0 and depths['label_eps'] == (None,):  # Other nodes need no scores.
        settings = {name: values[0] for name, values in depths.items()}
        score = evaluate(run.predict(predictor, val.x), val.targets)
        stage = LabelStage(None, 0, labels.multilabel)
        yield Round(0, predictor, Trial(settings, score, stage), None)
        return

    for number in range(last + 1):
        source = run.predict(predictor, x)
        plain, known = choose_label_stage(nodes, source, labels, depths), None
        if True in choices['known_labels']:
            informed = with_known(source, labels.train, labels.train_targets)
            trial = choose_label_stage(nodes, informed, labels, depths)
            if False not in choices['known_labels'] or trial.score > plain.score:
                known, source = trial, informed
        if number in choices['rounds']:
            yield Round(number, predictor, plain, known)
        if number < last:
            teacher = (known or plain).result(nodes, source)
            train = add_pseudo_labels(x, teacher, labels, run.seed + number)
            predictor = model.train(train, val, run)


def add_pseudo_labels(
    x: Rows, probabilities: Tensor, labels: Labels, seed: int
) -> Examples:
    """The training rows, and the most confident of the others with their predictions.

    Validation rows count among the others, so they stay a fair sample of them.
    """
    is_other = torch.ones(len(x), dtype=torch.bool).index_fill_(0, labels.train, False)
    rows = is_other.nonzero()[:, 0]
    limit = max(MAX_PSEUDO_LABELS, len(labels.train))
    rows = rows[sample(len(rows), round(limit / CONFIDENT_SHARE), seed)]

    probabilities = probabilities[rows]
    if labels.multilabel:
        confidence = (probabilities - 0.5).abs().mean(dim=1)
    else:
        confidence = probabilities.amax(dim=1)
    count = round(CONFIDENT_SHARE * len(rows))
    kept = confidence.argsort(descending=True, stable=True)[:count]
    guesses = decide(probabilities[kept], labels.multilabel)

    weights = torch.ones(len(labels.train) + count)
    weights[len(labels.train) :] = min(len(labels.train) / max(count, 1), 1)
    return Examples(
        x.select(torch.cat([labels.train, rows[kept]])),
        torch.cat([labels.train_targets, guesses]),
        weights,
    )
