"""How predictions are compared with targets.

Predictions are ``[rows, columns]``: probabilities, or values in regression. Targets
are class positions, or rows like the predictions in which NaN entries are skipped.
scikit-learn is imported late, as it is slow to load.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, Literal

import torch
from torch import Tensor

Kind = Literal['multiclass', 'multilabel', 'regression']
ClassWeight = Literal['balanced'] | Mapping[Any, float] | None

# The target of a class that no training row has.
UNSEEN_CLASS = -1
LEAST_PROBABILITY = 1e-6
# A label with this many validation positives has an equal say in its own threshold.
_POSITIVES_FOR_OWN_THRESHOLD = 50


def report(
    predictions: Tensor, targets: Tensor, kind: Kind, thresholds: Tensor | float = 0.5
) -> dict[str, float]:
    """The metrics that ``evaluate`` returns."""
    from sklearn import metrics

    if kind == 'regression':
        return {
            'r2': column_mean(metrics.r2_score, predictions, targets),
            'rmse': column_mean(metrics.root_mean_squared_error, predictions, targets),
            'mae': column_mean(metrics.mean_absolute_error, predictions, targets),
        }
    decided = decide(predictions, kind, thresholds)
    out: dict[str, Any] = {}
    if kind == 'multiclass':
        out['accuracy'] = (decided == targets).double().mean()
        truth = targets
    else:
        present = ~targets.isnan()
        truth, decided = targets.nan_to_num().long(), decided * present
        ranked = ranking_metrics(predictions.where(present, -1), truth.bool())
        out |= {name: value.mean().nan_to_num() for name, value in ranked.items()}
        out['micro_f1'] = metrics.f1_score(
            truth, decided, average='micro', zero_division=0
        )
    out['macro_f1'] = metrics.f1_score(truth, decided, average='macro', zero_division=0)
    if kind == 'multilabel' or predictions.size(1) == 2:
        for name in ('roc_auc', 'average_precision'):
            if (value := area(name, predictions, targets)) is not None:
                out[name] = value
    return {name: float(value) for name, value in out.items()}


def decide(
    probabilities: Tensor, kind: Kind, thresholds: Tensor | float = 0.5
) -> Tensor:
    """Each row's likeliest position, or a row of 0 and 1 if multi-label."""
    if kind == 'multilabel':
        return (probabilities > torch.as_tensor(thresholds).to(probabilities)).long()
    return probabilities.argmax(dim=1)


def indicators(targets: Tensor, num_classes: int) -> Tensor:
    """Targets as float rows of 0 and 1. A class not seen in training is all 0."""
    if targets.dim() == 2:
        return targets
    columns = torch.arange(num_classes, device=targets.device)
    return (targets[:, None] == columns).float()


def with_positive_second(proba: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Swaps two classes if the first is far rarer, as 'fraud' is beside 'legit'."""
    is_binary = targets.dim() == 1 and proba.size(1) == 2
    if is_binary and 3 * (targets == 0).sum() < (targets == 1).sum():
        return proba.flip(1), (1 - targets).where(targets != UNSEEN_CLASS, targets)
    return proba, targets


def area(name: str, probabilities: Tensor, targets: Tensor) -> float | None:
    """``'roc_auc'`` or ``'average_precision'``, as the mean over classes.

    Of two classes, only the positive one counts. Classes that all rows or none have are
    left out, and if that leaves nothing, the result is ``None``.
    """
    from sklearn import metrics

    probabilities, targets = with_positive_second(probabilities, targets)
    truth = indicators(targets, probabilities.size(1))
    if targets.dim() == 1 and truth.size(1) == 2:
        probabilities, truth = probabilities[:, 1:], truth[:, 1:]
    values = [
        getattr(metrics, f'{name}_score')(column, predicted)
        for predicted, column in _columns(probabilities, truth)
        if column.min() < column.max()
    ]
    return fmean(values) if values else None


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


def choose_thresholds(probabilities: Tensor, targets: Tensor) -> Tensor:
    """For each of several labels, the threshold with the best F1 on these rows.

    Close calls count in part, and a label with few positives leans on the mean F1 of
    all labels, so that a small split does not fit its noise.
    """
    present, truth = ~targets.isnan(), targets.nan_to_num()
    if not truth.any():
        return torch.full((targets.size(1),), 0.5)
    logits, positives = probabilities.logit(LEAST_PROBABILITY), truth.sum(dim=0)
    # Softer calls would raise the count of a rare label's false positives too far.
    sharpness = 2 * max(len(targets), 16) ** 0.25
    grid = torch.linspace(-7, 3, 101)
    scores = []
    for cut in grid:
        called = ((logits - cut) * sharpness).sigmoid() * present
        hits = (called * truth).sum(dim=0)
        scores.append(2 * hits / (called.sum(dim=0) + positives).clamp(min=1))
    f1 = torch.stack(scores)
    shared = f1.mean(dim=1, keepdim=True) * _POSITIVES_FOR_OWN_THRESHOLD
    return grid[(f1 * positives + shared).argmax(dim=0)].sigmoid()


def class_weights(
    class_weight: ClassWeight, targets: Tensor, classes: Sequence[Any]
) -> Tensor | None:
    """The weight of each class or, if multi-label, of each label's positives.

    Args:
        class_weight: ``'balanced'``, or weights by class id, which default to 1.
        targets: The training targets.
        classes: The class ids.
    """
    if class_weight is None:
        return None
    if class_weight == 'balanced':
        if targets.dim() == 2:
            negatives, positives = (
                (targets == v).sum(dim=0).clamp(min=1) for v in (0, 1)
            )
            return negatives / positives
        counts = targets.bincount(minlength=len(classes))
        return len(targets) / (counts.count_nonzero() * counts.clamp(min=1))
    if not (
        isinstance(class_weight, Mapping)
        and set(class_weight) <= set(classes)
        and all(0 <= weight < torch.inf for weight in class_weight.values())
    ):
        raise ValueError(
            f"class_weight must be 'balanced', or map some of the classes "
            f'{list(classes)} to weights from 0 up (got {class_weight!r})'
        )
    return torch.tensor([float(class_weight.get(name, 1)) for name in classes])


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
