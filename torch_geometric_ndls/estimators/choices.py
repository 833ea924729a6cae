"""Checks the classifier's settings, and lists the candidates for each."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from torch import nn

from ..utils.checks import MAX_HOPS, check_count, check_eps, check_fraction
from .base import BaseModel
from .scaling import SCALINGS
from .search import Choices
from .sklearn_model import SklearnModel
from .torch_model import TorchModel

FEATURE_SETTINGS = ('scaling', 'components', 'feature_eps', 'feature_hops', 'alpha')
COMPONENTS = (128, None)


def read_model(estimator: object) -> BaseModel:
    """The base model that the ``estimator`` argument stands for."""
    if estimator is None or isinstance(estimator, nn.Module):
        estimator = TorchModel(estimator)
    if isinstance(estimator, TorchModel):
        estimator.check()
        return estimator
    if hasattr(estimator, '__sklearn_tags__') and is_classifier(estimator):
        return SklearnModel(estimator)
    raise ValueError(
        f'estimator must be a scikit-learn classifier, a torch module, a TorchModel '
        f'or None (got {estimator!r})'
    )


def read_choices(params: Mapping[str, Any], model: BaseModel) -> Choices:
    """The distinct candidates for each setting, in the order given."""
    choices = {name: _as_tuple(params[name], name) for name in _CHECKS}
    is_torch = isinstance(model, TorchModel)
    if choices['scaling'] == ('auto',):
        choices['scaling'] = ('rows', 'columns') if is_torch else (None,)
    is_scaled = None not in choices['scaling']
    if choices['components'] == ('auto',):
        is_mlp = isinstance(model, TorchModel) and model.module is None
        choices['components'] = COMPONENTS if is_mlp and is_scaled else (None,)

    for name, check in _CHECKS.items():
        for value in choices[name]:
            check(value, name=name)
    if choices['components'] != (None,) and not is_scaled:
        raise ValueError("components needs scaling='rows' or 'columns'")
    return choices


def _as_tuple(value: object, name: str) -> tuple[Any, ...]:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, str) or not isinstance(value, Sequence):
        return (value,)
    if len(value) == 0:
        raise ValueError(f'{name} needs at least one candidate')
    return tuple(dict.fromkeys(value))


def _check_eps(value: float | None, name: str) -> None:
    try:
        check_eps(1 if value is None else value)
    except ValueError as error:
        raise ValueError(f'{name}: {error}') from None


def _check_hops(value: int, name: str) -> None:
    check_count(value, 0, name)
    if value > MAX_HOPS:
        raise ValueError(f'{name} must be at most {MAX_HOPS} (got {value})')


def _check_components(value: int | None, name: str) -> None:
    check_count(1 if value is None else value, 1, name)


def _check_among(value: object, valid: tuple[object, ...], name: str) -> None:
    if value not in valid:
        raise ValueError(f'{name} must be one of {list(valid)} (got {value!r})')


_CHECKS: dict[str, Callable[..., None]] = {
    'scaling': partial(_check_among, valid=SCALINGS),
    'components': _check_components,
    'feature_eps': _check_eps,
    'feature_hops': _check_hops,
    'alpha': check_fraction,
    'label_eps': _check_eps,
    'label_hops': _check_hops,
    'known_labels': partial(_check_among, valid=(False, True)),
    'rounds': partial(check_count, least=0),
}
