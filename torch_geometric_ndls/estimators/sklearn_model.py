"""A scikit-learn classifier as the base model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from .base import Examples, Run
from .metrics import indicators


@dataclass(frozen=True)
class SklearnModel:
    """Fits clones of an estimator, seeded where it has no seed of its own."""

    estimator: Any

    def train(self, train: Examples, val: Examples, run: Run) -> 'FittedEstimator':
        estimator = clone(self.estimator)
        unseeded = [
            key
            for key, value in estimator.get_params().items()
            if key.endswith('random_state') and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, run.seed))
        multilabel = train.targets.dim() == 2
        tags: Any = get_tags(estimator)
        is_single = tags.target_tags.single_output
        if multilabel and is_single and not tags.classifier_tags.multi_label:
            estimator = OneVsRestClassifier(estimator)

        x, y, weights = train
        options = {}
        if weights is not None and has_fit_parameter(estimator, 'sample_weight'):
            options['sample_weight'] = weights.numpy()
        elif weights is not None:  # Each row is taken with its weight's chance.
            generator = torch.Generator().manual_seed(run.seed)
            rows = weights.bernoulli(generator=generator).nonzero()[:, 0]
            x, y = x.select(rows), y[rows]
        # A sample of the rows may miss classes, and XGBoost accepts no gaps.
        columns, y = (None, y.long()) if multilabel else y.unique(return_inverse=True)
        estimator.fit(x.load().numpy(), y.numpy(), **options)
        return FittedEstimator(estimator, columns, run.num_classes)


@dataclass(frozen=True, eq=False)
class FittedEstimator:
    """Probabilities from whichever kind of output an estimator has.

    Attributes:
        model: The fitted clone.
        columns: The class position of each of its classes; none if multi-label.
        num_classes: The number of positions.
    """

    model: Any
    columns: Tensor | None
    num_classes: int

    def __call__(self, x: Tensor) -> Tensor:
        probabilities = self._probabilities(x.numpy().copy()).float()
        if self.columns is None:
            return probabilities
        out = probabilities.new_zeros(len(x), self.num_classes)
        return out.index_copy_(1, self.columns, probabilities)

    def _probabilities(self, x: Any) -> Tensor:
        estimator = self.model
        if hasattr(estimator, 'predict_proba'):
            out = estimator.predict_proba(x)
            if isinstance(out, list):  # One matrix per label, with 1 or 2 columns.
                out = np.stack(list(map(np.dot, out, estimator.classes_)), axis=1)
            return torch.tensor(out)
        if hasattr(estimator, 'decision_function'):
            margins = torch.tensor(estimator.decision_function(x)).float()
            if margins.dim() == 1:
                margins = torch.stack([torch.zeros_like(margins), margins], dim=1)
            return margins.sigmoid() if self.columns is None else margins.softmax(dim=1)
        predicted = torch.tensor(estimator.predict(x))
        return indicators(predicted, len(estimator.classes_))
