"""A scikit-learn estimator as the base model."""

from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from ..labels.metrics import LEAST_PROBABILITY, UNSEEN_CLASS, Kind, indicators
from ..storage.encoding import stored
from ..storage.trees import tree_arrays
from .base import Examples, Run, sample_positions
from .trees import BoostedTrees

Data = tuple[Tensor, Tensor]

# The rows times the columns times the trees that boosting may take: a second or two.
# Beyond that it takes fewer rounds, and then a sample of the rows.
TREE_WORK = 2**28
LEAST_ROUNDS, MAX_ROUNDS = 50, 300
LEAST_TREE_ROWS = 2**13
# Fewer rounds take longer steps, so that their learning rates add up to this.
TOTAL_RATE = 8


@dataclass(frozen=True)
class SklearnModel:
    """Fits clones of an estimator, seeded where it has no seed of its own."""

    estimator: Any

    def train(self, train: Examples, val: Examples, run: Run) -> 'FittedEstimator':
        x, y, val_x = train.x.load(), train.targets, val.x.load()
        weights = torch.ones(len(y)) if train.weights is None else train.weights
        class_weight = run.class_weight
        if run.kind == 'multiclass':
            # A sample of the rows may miss classes, and XGBoost accepts no gaps.
            weights = weights if class_weight is None else weights * class_weight[y]
            x, y, weights = self._apply_weights(x, y, weights, run)
            columns, y = y.unique(return_inverse=True)
            place = torch.full((run.num_outputs + 1,), UNSEEN_CLASS)
            place[columns] = torch.arange(len(columns))
            val_y = place[val.targets]
            seen = val_y != UNSEEN_CLASS
            model = self._fit((x, y), weights, (val_x[seen], val_y[seen]), run)
            return FittedEstimator(model, run.kind, columns, run.num_outputs)

        tags: Any = get_tags(self.estimator)
        takes_many = tags.target_tags.multi_output or (
            run.kind == 'multilabel' and tags.classifier_tags.multi_label
        )
        needs_many = not tags.target_tags.single_output
        dtype = torch.long if run.kind == 'multilabel' else torch.double
        has_gaps = y.isnan().any() or val.targets.isnan().any()
        if y.size(1) > 1 and takes_many and not has_gaps and class_weight is None:
            x, y, weights = self._apply_weights(x, y.to(dtype), weights, run)
            model = self._fit((x, y), weights, (val_x, val.targets.to(dtype)), run)
            return FittedEstimator(model, run.kind, None, run.num_outputs)

        models = []
        for at, (own, val_y) in enumerate(zip(y.T, val.targets.T, strict=True)):
            weight = weights * ~own.isnan()
            if class_weight is not None:
                weight = weight * torch.where(own == 1, class_weight[at], 1)
            rows, own, weight = self._apply_weights(x, own, weight, run)
            if len(own.unique()) < 2:  # There is nothing to learn.
                models.append(float(own[0]) if len(own) else 0.0)
                continue
            seen = ~val_y.isnan()
            own, val_y = (
                (t[:, None] if needs_many else t).to(dtype) for t in (own, val_y[seen])
            )
            models.append(self._fit((rows, own), weight, (val_x[seen], val_y), run))
        model = models[0] if len(models) == 1 else models
        return FittedEstimator(model, run.kind, None, run.num_outputs)

    def _apply_weights(
        self, x: Tensor, y: Tensor, weights: Tensor, run: Run
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For a model without weights, takes each row with its weight's chance."""
        if not _takes_weights(self.estimator):
            generator = torch.Generator().manual_seed(run.seed)
            weights = (
                (weights / weights.max()).nan_to_num().bernoulli(generator=generator)
            )
        kept = weights > 0
        return (x, y, weights) if kept.all() else (x[kept], y[kept], weights[kept])

    def _fit(self, train: Data, weights: Tensor, val: Data, run: Run) -> Any:
        estimator = clone(self.estimator)
        params = estimator.get_params()
        unseeded = [
            k for k in params if k.endswith('random_state') and params[k] is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, run.seed))
        options: dict[str, Any] = {}
        if (weights != 1).any():
            options['sample_weight'] = weights.numpy()

        # LightGBM takes callbacks only in `fit`, which the user does not call.
        if params.get('callbacks') and has_fit_parameter(estimator, 'callbacks'):
            options['callbacks'] = params['callbacks']
            estimator.set_params(callbacks=None)

        if len(val[1]) == 0 and has_fit_parameter(estimator, 'eval_set'):
            val = train  # Unlike scikit-learn's, these models hold out no rows.
        val_weights = None
        if run.class_weight is not None and run.kind == 'multiclass':
            each = weights.new_zeros(run.num_outputs).scatter_reduce(
                0, train[1], weights, 'amax'
            )
            val_weights = each[val[1]].numpy()
        options |= _validation_options(estimator, val, val_weights)
        return estimator.fit(*(part.numpy() for part in train), **options)


def _validation_options(estimator: Any, val: Data, weights: Any) -> dict[str, Any]:
    """The validation rows as keywords of ``fit``, for any model that takes them.

    The model's own settings then decide whether it stops early.
    """
    x, y = (part.numpy() for part in val)
    listed = None if weights is None else [weights]
    takes = signature(estimator.fit).parameters
    options: dict[str, Any] = {}
    if 'eval_X' in takes:  # LightGBM from 4.7 on.
        options = {'eval_X': x, 'eval_y': y, 'eval_sample_weight': listed}
    elif 'eval_set' in takes:  # XGBoost, and LightGBM before.
        options = {'eval_set': [(x, y)], 'verbose': False}
        options |= {'sample_weight_eval_set': listed, 'eval_sample_weight': listed}
    elif len(y) and getattr(estimator, 'early_stopping', None) is True:
        # scikit-learn refuses rows that it would not use.
        options = {'X_val': x, 'y_val': y, 'sample_weight_val': weights}
    return {name: value for name, value in options.items() if name in takes}


@dataclass(frozen=True)
class DefaultTrees(SklearnModel):
    """Boosted trees whose cost is bounded, and which stop early on validation rows.

    Only their arrays are kept, since scikit-learn's load in no other release.
    """

    estimator: Any = None

    def train(self, train: Examples, val: Examples, run: Run) -> 'FittedEstimator':
        from sklearn import ensemble

        cells_per_row = train.x.width * run.trees_per_round
        affordable = max(TREE_WORK // (LEAST_ROUNDS * cells_per_row), LEAST_TREE_ROWS)
        train = train.at(sample_positions(train.targets, affordable, run.seed))
        rounds = TREE_WORK // (len(train.x) * cells_per_row)
        rounds = min(max(rounds, LEAST_ROUNDS), MAX_ROUNDS)
        kind = 'Regressor' if run.kind == 'regression' else 'Classifier'
        trees = getattr(ensemble, f'HistGradientBoosting{kind}')(
            learning_rate=max(TOTAL_RATE / rounds, 0.06),
            max_iter=rounds,
            max_features=0.3,
            max_bins=127,
            l2_regularization=1.0,
            n_iter_no_change=10,
            tol=1e-4,
        )
        if run.class_weight is None or run.kind != 'multiclass':
            return SklearnModel.train(DefaultTrees(trees), train, val, run)
        # Weighted rows are slow to bin, and a class's weight only multiplies its odds.
        unweighted = replace(run, class_weight=None)
        fitted = SklearnModel.train(DefaultTrees(trees), train, val, unweighted)
        shift = run.class_weight[fitted.columns].clamp(min=LEAST_PROBABILITY).log()
        fitted.model.baseline.add_(shift.diff() if len(shift) == 2 else shift)
        return fitted

    def _fit(self, train: Data, weights: Tensor, val: Data, run: Run) -> BoostedTrees:
        x = train[0]
        x[:, x.isnan().all(dim=0)] = 0  # scikit-learn fails on an empty column.
        # Without validation rows it would hold out its own, and fail on a lone label.
        self.estimator.set_params(early_stopping=len(val[1]) > 0)
        return BoostedTrees(**tree_arrays(super()._fit(train, weights, val, run)))


def _takes_weights(estimator: Any) -> bool:
    """Wrappers claim to, even where the models inside them do not."""
    inner = [p for p in estimator.get_params().values() if hasattr(p, 'get_params')]
    return all(has_fit_parameter(each, 'sample_weight') for each in [estimator, *inner])


@stored('fitted_estimator')
@dataclass(frozen=True, eq=False)
class FittedEstimator:
    """Probabilities or values, from whichever kind of output an estimator has.

    Attributes:
        model: The fitted clone, or a list with a clone or a constant for each column.
        kind: The kind of labels.
        columns: The class position of each of its classes, if there is one per row.
        num_outputs: The number of positions or columns.
    """

    model: Any
    kind: Kind
    columns: Tensor | None
    num_outputs: int

    def __call__(self, x: Tensor) -> Tensor:
        dtype = torch.double if self.kind == 'regression' else torch.float
        out = torch.zeros(len(x), self.num_outputs, dtype=dtype)
        if len(x) == 0:
            return out
        rows = x.numpy().copy()
        if self.columns is not None:
            return out.index_copy_(
                1, self.columns, self._output(self.model, rows).to(out)
            )
        if not isinstance(self.model, list):
            return self._output(self.model, rows).to(out)
        for column, model in zip(out.T, self.model, strict=True):
            column[:] = self._output(model, rows)[:, -1]
        return out

    def _output(self, estimator: Any, x: Any) -> Tensor:
        if isinstance(estimator, float):
            return torch.full((len(x), 1), estimator, dtype=torch.double)
        if self.kind == 'regression':
            return torch.tensor(estimator.predict(x)).reshape(len(x), -1)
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
