"""The one way in which validation rows choose among predictions, and weight them."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor

Key = TypeVar('Key')
# Scores predictions of the validation rows. Greater is better.
Judge = Callable[[Tensor], float]

# Finer shares than these would fit the noise of a validation split.
SHARES = (0.5, 0.25)


def choose(candidates: Mapping[Key, Tensor], judge: Judge) -> Key:
    """The key of the best predictions, and of equal ones the first."""
    return max(candidates, key=lambda key: judge(candidates[key]))


def blend_weights(predictions: Sequence[Tensor], judge: Judge) -> list[float]:
    """Weights that sum to 1, for a mean that scores at least as well as any one model.

    The blend starts as the best model. Each other one, from better to worse, joins it
    with a half or a quarter of the weight, if that raises the score.

    Args:
        predictions: Each model's predictions of the validation rows.
        judge: Scores such predictions.
    """
    scores = [judge(each) for each in predictions]
    first, *others = sorted(range(len(scores)), key=lambda model: -scores[model])
    alone = torch.eye(len(scores), dtype=torch.double)
    weights = alone[first]
    blend = predictions[first]
    best = scores[first]
    for model in others:
        other = predictions[model].to(blend)
        tried = {share: judge(blend.lerp(other, share)) for share in SHARES}
        share = max(tried, key=tried.__getitem__)
        if tried[share] > best:
            weights = weights.lerp(alone[model], share)
            blend = blend.lerp(other, share)
            best = tried[share]
    return weights.tolist()
