"""Opens the row models that releases 0.1.0 and 0.2.0 wrote with joblib or pickle.

Those files name our classes as they were then, and pickle imports each by that name
before any of our code runs. So the modules that are gone must be in ``sys.modules``.
Today's pickles hold plain forms, and name only the estimator's own class.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Self

import torch

from . import trees, v1, v2

_PACKAGE = __name__.partition('.')[0]
_GONE = {
    'estimators.features': ['FeatureStage'],
    'estimators.labels': ['LabelStage'],
    'estimators.metrics': ['Score'],
    'estimators.retraining': ['Round'],
    'estimators.scaling': ['Scaling'],
    'estimators.search': ['Trial'],
    'estimators.torch_model': ['Network'],
    'features.blocks': ['Neighborhood'],
    'features.feature_stage': ['FeatureStage'],
    'features.inputs': ['InputStage'],
    'features.label_block': ['LabelBlock'],
    'features.node_inputs': ['InputColumns', 'OwnInput'],
    'features.paths': ['Step'],
    'features.row_scaling': ['RowScaling'],
    'features.scaling': ['RobustScaling'],
    'features.structure': ['Structure'],
    'features.view': ['Scope'],
    'graph.labels': ['LabelEncoding'],
    'graph.time': ['TimeGrid'],
    'nn.linear': ['Linear'],
}
# The fields of the named tuples, which a pickle lists by position.
_TUPLES = {
    'Fallback': ('pipeline', 'least_coverage'),
    'LabelSmoothing': ('eps', 'max_hops', 'alpha', 'known_weight', 'residuals'),
    'Scope': ('node_type', 'edge_types', 'steps', 'r'),
    'Step': ('edge_type', 'reverse', 'direction'),
}


class _Gone:
    """Collects what a pickle holds of an object whose class is gone."""

    values: tuple[Any, ...]

    def __new__(cls, *values: Any) -> Self:
        instance = super().__new__(cls)
        if values:
            instance.values = values
        return instance


def add_stand_ins() -> None:
    """Gives each class that is gone a stand-in under its old name."""
    for path, names in _GONE.items():
        full = f'{_PACKAGE}.{path}'
        if full not in sys.modules and find_spec(full) is None:
            sys.modules[full] = ModuleType(full)
        for name in names:
            setattr(import_module(full), name, type(name, (_Gone,), {}))
    losses = ModuleType('_loss')  # The default trees name it too.
    vars(losses)['__getattr__'] = trees.loss_class
    sys.modules.setdefault('_loss', losses)


def migrate(attributes: dict[str, Any]) -> dict[str, Any]:
    """Today's plain form of the attributes in an old pickle."""
    state = {name: _typed(value) for name, value in attributes.items()}
    return v2.row_model(v1.classifier(state) if '_round' in state else state)


def _typed(value: Any) -> Any:
    """An object as a folder of version 2 holds it. Other libraries' objects stay."""
    name = type(value).__name__
    if isinstance(value, dict):
        return {'type': 'dict', 'items': _typed(list(value.items()))}
    if type(value) in (list, tuple):
        return type(value)(map(_typed, value))
    if not type(value).__module__.startswith(_PACKAGE):
        return value
    if name == 'MLP':
        return _typed_mlp(value)
    if name in ('InputStage', 'Structure'):
        return {'type': name, 'weights': _buffers(value)}
    values = value if isinstance(value, tuple) else vars(value).get('values')
    if values is None:
        fields = vars(value)
    elif name in _TUPLES:
        fields = dict(zip(_TUPLES[name], values, strict=False))
    else:
        return {'type': name, 'values': _typed(list(values))}
    return {'type': name, 'fields': {k: _typed(v) for k, v in fields.items()}}


def _typed_mlp(mlp: Any) -> dict[str, Any]:
    weights: dict[str, torch.Tensor] = {}
    widths: list[int] = []
    for place, layer in mlp._modules['layers']._modules.items():
        weights |= {f'layers.{place}.{k}': v.data for k, v in layer._parameters.items()}
        widths[-1:] = layer.in_features, layer.out_features
    return {'type': 'MLP', 'weights': weights, 'settings': [widths, mlp.dropout]}


def _buffers(module: Any) -> dict[str, Any]:
    state = {'_extra_state': vars(module), **module._buffers}
    for name, part in module._modules.items():
        state |= {f'{name}.{key}': value for key, value in part._buffers.items()}
    return state
