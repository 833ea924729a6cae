"""How predictions are compared with targets.

Predictions are ``[rows, columns]``: probabilities, or values in regression. Targets
are class positions, or rows like the predictions in which NaN entries are skipped.
scikit-learn is imported late, as it is slow to load.
"""

from collections.abc import Callable, Iterator, Mapping
from statistics import fmean
from typing import Any, Literal

import torch
from torch import Tensor

Kind = Literal['multiclass', 'multilabel', 'regression']
ClassWeight = Literal['balanced'] | Mapping[Any, float] | None

# The target of a class that no training row has.
UNSEEN_CLASS = -1
# Keeps logarithms finite where a model is certain.
LEAST_PROBABILITY = 1e-6


def indicators(targets: Tensor, num_classes: int) -> Tensor:
    """Targets as float rows of 0 and 1. A class not seen in training is all 0."""
    if targets.dim() == 2:
        return targets
    columns = torch.arange(num_classes, device=targets.device)
    return (targets[:, None] == columns).float()


def area(name: str, probabilities: Tensor, targets: Tensor) -> float | None:
    """``'roc_auc'`` or ``'average_precision'``, as the mean over classes.

    Of two classes, only the second counts. Classes that all rows or none have are left
    out, and if that leaves nothing, the result is ``None``.
    """
    from sklearn import metrics

    truth = indicators(targets, probabilities.size(1))
    if targets.dim() == 1 and truth.size(1) == 2:
        probabilities, truth = probabilities[:, 1:], truth[:, 1:]
    values = [
        getattr(metrics, f'{name}_score')(column, predicted)
        for predicted, column in _columns(probabilities, truth)
        if column.min() < column.max()
    ]
    return fmean(values) if values else None


def areas(probabilities: Tensor, targets: Tensor) -> dict[str, float]:
    """Those of ROC AUC and average precision that are defined on these rows."""
    return {
        name: value
        for name in ('roc_auc', 'average_precision')
        if (value := area(name, probabilities, targets)) is not None
    }


def column_mean(
    metric: Callable[[Any, Any], float], predictions: Tensor, targets: Tensor
) -> float:
    """The mean over columns of ``metric(truth, predicted)``."""
    columns = _columns(predictions, targets)
    return fmean(metric(truth, predicted) for predicted, truth in columns)


def squared_error(predictions: Tensor, targets: Tensor) -> float:
    """The mean squared distance of rows from their targets: the Brier score."""
    truth = indicators(targets, predictions.size(1))
    errors = (predictions - truth).where(~truth.isnan(), 0)
    return float(errors.square().sum(dim=1).mean())


@torch.no_grad()
def mean_ranks(logits: Tensor, positives: Tensor, is_rival: Tensor) -> Tensor:
    """The rank of each positive among its rivals, with ties at their mean rank."""
    row, column = positives
    rivals = logits.float().where(is_rival, -torch.inf)
    ranks = [logits.new_zeros(0, dtype=torch.float)]
    for part in torch.arange(len(row), device=row.device).split(1024):
        own, others = logits[row[part], column[part], None], rivals[row[part]]
        others[torch.arange(len(part)), column[part]] = -torch.inf
        ranks.append(1 + (others > own).sum(dim=1) + (others == own).sum(dim=1) / 2)
    return torch.cat(ranks)


def ranking_metrics(logits: Tensor, relevant: Tensor) -> dict[str, Tensor]:
    """The reciprocal rank of the best answer, and NDCG, for each row that has one."""
    answered = relevant.any(dim=1)
    logits, relevant = logits[answered], relevant[answered]
    positives = relevant.nonzero().t()
    ranks = mean_ranks(logits, positives, torch.ones_like(relevant))
    zeros = ranks.new_zeros(len(logits))
    best = zeros.scatter_reduce(0, positives[0], 1 / ranks, 'amax')
    gain = zeros.index_add(0, positives[0], 1 / (1 + ranks).log2())
    places = torch.arange(logits.size(1), device=logits.device) + 2
    ideal = (1 / places.log2()).cumsum(0)[relevant.sum(dim=1) - 1]
    return {'mrr': best, 'ndcg': gain / ideal}


def top_k_metrics(hits: Tensor, counts: Tensor) -> dict[str, float]:
    """Mean recall and NDCG, from each list's hits and its number of answers."""
    discount = 1 / torch.arange(2, hits.size(1) + 2).log2()
    ideal = discount.cumsum(0)[counts.clamp(max=len(discount)) - 1]
    return {
        'recall': float((hits.sum(dim=1) / counts).mean()),
        'ndcg': float((hits.float() @ discount / ideal).mean()),
    }


def _columns(predictions: Tensor, targets: Tensor) -> Iterator[tuple[Any, Any]]:
    """Each column's predictions and targets as arrays, where it has targets."""
    for predicted, truth in zip(predictions.T, targets.T, strict=True):
        if (present := ~truth.isnan()).any():
            yield predicted[present].double().numpy(), truth[present].double().numpy()
