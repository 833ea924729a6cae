"""Checks an estimator's settings, and lists the candidates for each."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from torch import nn

from ..features.neighborhood.stage import read_blocks
from ..utils.checks import MAX_HOPS, check_count, check_eps, check_fraction
from .base import BaseModel
from .sklearn_model import SklearnModel, boosted_trees
from .torch_model import TorchModel

AUTO = ('auto',)
FEATURE_EPS = (0.05, None, 0.3, 0.1, 0.015)
SCALINGS = ('rows', 'columns', None)
SMOOTHED = ('smoothed',)
# The settings whose default candidates depend on the graph.
OPEN = ('scaling', 'components', 'feature_hops', 'label_hops', 'blocks', 'model')


def read_models(estimator: object, regression: bool) -> dict[str | None, BaseModel]:
    """The base models that ``estimator`` stands for, by their value of ``model``."""
    if estimator is None:
        return {'mlp': TorchModel(), 'trees': boosted_trees(regression)}
    if isinstance(estimator, nn.Module):
        estimator = TorchModel(estimator)
    if isinstance(estimator, TorchModel):
        estimator.check()
        return {None: estimator}
    suits: Any = is_regressor if regression else is_classifier
    if hasattr(estimator, '__sklearn_tags__') and suits(estimator):
        return {None: SklearnModel(estimator)}
    kind = 'regressor' if regression else 'classifier'
    raise ValueError(
        f'estimator must be a scikit-learn {kind}, a torch module, a TorchModel or '
        f'None (got {estimator!r})'
    )


def read_choices(
    params: Mapping[str, Any], models: Mapping[str | None, BaseModel]
) -> dict[str, tuple[Any, ...]]:
    """The distinct candidates for each setting, in the order given.

    Where they depend on the graph, they are still ``AUTO``.
    """
    choices = {name: _as_tuple(params[name], name) for name in _CHECKS}
    choices['blocks'] = _read_block_sets(params['blocks'], params['embeddings'])
    model = next(iter(models.values()))
    is_torch = isinstance(model, TorchModel)
    has_module = isinstance(model, TorchModel) and model.module is not None
    # A module has a width of its own.
    if choices['blocks'] == AUTO and (has_module or choices['feature_eps'] != AUTO):
        extra = () if params['embeddings'] is None else ('embeddings',)
        choices['blocks'] = (SMOOTHED + extra,)
    if choices['feature_eps'] == AUTO:
        choices['feature_eps'] = FEATURE_EPS

    if None in models:
        if choices['model'] not in (AUTO, (None,)):
            raise ValueError(
                'model picks a default base model: give it or an estimator'
            )
        choices['model'] = (None,)
    elif choices['model'] in (AUTO, (None,)):
        choices['model'] = ('mlp',) if choices['blocks'] == (SMOOTHED,) else AUTO

    is_scaled = (
        is_torch if choices['scaling'] == AUTO else None not in choices['scaling']
    )
    if choices['components'] == AUTO and (has_module or not (is_torch and is_scaled)):
        choices['components'] = (None,)
    for name, check in _CHECKS.items():
        if name not in OPEN or choices[name] != AUTO:
            for value in choices[name]:
                check(value, name=name)
    if choices['components'] != (None,) and not is_scaled:
        raise ValueError("components needs scaling='rows' or 'columns'")
    return choices


def _read_block_sets(blocks: Any, embeddings: str | None) -> tuple[Any, ...]:
    if not isinstance(embeddings, str | None):
        raise ValueError(
            f"embeddings must be the name of a node attribute, such as 'z' "
            f'(got {type(embeddings).__name__})'
        )
    if isinstance(blocks, str) and blocks == 'auto':
        return AUTO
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
    'model': partial(_check_among, valid=('mlp', 'trees', None)),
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
