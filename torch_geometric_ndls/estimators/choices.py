"""Checks an estimator's settings, and lists the candidates that the user gave."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from torch import nn

from ..features.neighborhood.stage import read_blocks
from ..utils.checks import MAX_HOPS, check_count, check_eps, check_fraction
from .base import BaseModel
from .sklearn_model import SklearnModel
from .torch_model import TorchModel

# One value, or the candidates, for each of some arguments of an estimator.
Settings = dict[str, Any]
Choices = Mapping[str, tuple[Any, ...]]

SMOOTHED = ('smoothed',)


def read_estimator(estimator: object, regression: bool) -> BaseModel | None:
    """The user's base model, if there is one."""
    if isinstance(estimator, nn.Module):
        estimator = TorchModel(estimator)
    if isinstance(estimator, TorchModel):
        estimator.check()
    if isinstance(estimator, TorchModel | None):
        return estimator
    suits: Any = is_regressor if regression else is_classifier
    if hasattr(estimator, '__sklearn_tags__') and suits(estimator):
        return SklearnModel(estimator)
    kind = 'regressor' if regression else 'classifier'
    raise ValueError(
        f'estimator must be a scikit-learn {kind}, a torch module, a TorchModel or '
        f'None (got {estimator!r})'
    )


def read_choices(params: Mapping[str, Any]) -> Choices:
    """The distinct candidates for each setting that is not ``'auto'``, in order."""
    choices = {name: _as_tuple(params[name], name) for name in _CHECKS}
    choices['blocks'] = _read_block_sets(params['blocks'], params['embeddings'])
    choices = {name: values for name, values in choices.items() if values != ('auto',)}
    if choices.get('model') == (None,):
        del choices['model']
    if 'model' in choices and params['estimator'] is not None:
        raise ValueError('model picks a default base model: give it or an estimator')
    for name, check in _CHECKS.items():
        for value in choices.get(name, ()):
            check(value, name=name)
    return choices


def _read_block_sets(blocks: Any, embeddings: str | None) -> tuple[Any, ...]:
    if not isinstance(embeddings, str | None):
        raise ValueError(
            f"embeddings must be the name of a node attribute, such as 'z' "
            f'(got {type(embeddings).__name__})'
        )
    if isinstance(blocks, str) and blocks == 'auto':
        return (blocks,)
    is_nested = isinstance(blocks, Sequence) and not all(
        isinstance(name, str) for name in blocks
    )
    sets = tuple(dict.fromkeys(map(read_blocks, blocks if is_nested else [blocks])))
    if ('labels',) in sets:
        raise ValueError("blocks needs more than 'labels', to predict without any")
    if embeddings is None and any('embeddings' in each for each in sets):
        raise ValueError("The block 'embeddings' needs embeddings='name of attribute'")
    return sets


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
    'model': partial(_check_among, valid=('mlp', 'trees')),
    'scaling': partial(_check_among, valid=('rows', 'columns', None)),
    'components': _check_components,
    'feature_eps': _check_eps,
    'feature_hops': _check_hops,
    'alpha': check_fraction,
    'label_eps': _check_eps,
    'label_hops': _check_hops,
    'known_labels': partial(_check_among, valid=(False, True)),
    'rounds': partial(check_count, least=0),
}
