"""Turns a fitted estimator into plain values and tensors, and back, with no pickle."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..features.columns.inputs import InputStage
from ..features.columns.scaling import RowScaling
from ..features.columns.structure import Structure
from ..features.neighborhood.blocks import Neighborhood
from ..features.neighborhood.inputs import InputColumns, OwnInput
from ..features.neighborhood.label_block import LabelBlock
from ..features.neighborhood.paths import Step
from ..features.neighborhood.stage import FeatureStage
from ..features.neighborhood.view import Scope
from ..graph.time import TimeGrid
from ..labels.encoding import LabelEncoding
from ..smoothing.labels import LabelSmoothing
from .fitted_module import FittedModule
from .mlp import MLP
from .pipeline import Fallback, FittedModel, Pipeline
from .sklearn_model import FittedEstimator
from .torch_model import TorchModel

# The names of these classes and of their fields are part of the stored format.
_RECORDS: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(InputColumns, FeatureStage, LabelBlock, Neighborhood, OwnInput, RowScaling),
        *(Scope, Step, LabelEncoding, LabelSmoothing, TimeGrid),
        *(Fallback, FittedEstimator, FittedModel, FittedModule, Pipeline, TorchModel),
    )
}
_MODULES: dict[str, Any] = {'InputStage': InputStage, 'Structure': Structure}

# Parts of scikit-learn's models that hold only numbers, which skops does not list.
_TRUSTED = (
    'sklearn._loss.',
    'sklearn.calibration._',
    'sklearn.ensemble._hist_gradient_boosting.',
    'sklearn.gaussian_process.',
    'sklearn.metrics._dist_metrics.',
    'sklearn.model_selection._split.',
    'sklearn.neighbors._ball_tree.BallTree',
    'sklearn.neighbors._kd_tree.KDTree',
    'sklearn.neural_network._stochastic_optimizers.',
    'sklearn.tree._tree.Tree',
    'sklearn.utils._bunch.Bunch',
    'numpy.dtype',
)


def pack(value: Any) -> Any:
    """What :func:`torch.load` reads with ``weights_only``. Every dict has a type.

    Raises:
        ValueError: If loading a part of it would have to run code.
    """
    name = type(value).__name__
    if isinstance(value, np.generic | np.ndarray):
        return pack(value.tolist())
    if value is None or isinstance(value, bool | int | float | str | Tensor):
        return value
    if isinstance(value, torch.device):
        return str(value)
    if _RECORDS.get(name) is type(value):
        names = getattr(value, '_fields', None)
        names = names or [field.name for field in dataclasses.fields(value)]
        return {'type': name, 'fields': {k: pack(getattr(value, k)) for k in names}}
    if _MODULES.get(name) is type(value):
        return {'type': name, 'weights': dict(value.state_dict())}
    if type(value) is MLP:
        weights, settings = dict(value.state_dict()), [value.widths, value.dropout]
        return {'type': name, 'weights': weights, 'settings': pack(settings)}
    if isinstance(value, Mapping):
        return {'type': 'dict', 'items': pack(list(value.items()))}
    if isinstance(value, Sequence):
        return (list if isinstance(value, list) else tuple)(map(pack, value))
    if isinstance(value, torch.nn.Module):
        raise _needs_code([name])
    import skops.io

    try:
        content = skops.io.dumps(value)
    except (TypeError, skops.io.exceptions.UnsupportedTypeException) as error:
        raise _needs_code([name]) from error
    _trusted_types(content)
    return {
        'type': 'skops',
        'bytes': torch.frombuffer(bytearray(content), dtype=torch.uint8),
    }


def unpack(value: Any) -> Any:
    """The inverse of :func:`pack`."""
    if isinstance(value, list | tuple):
        return type(value)(map(unpack, value))
    if not isinstance(value, dict):
        return value
    name = value['type']
    if name == 'dict':
        return dict(unpack(value['items']))
    if name == 'skops':
        import skops.io

        content = value['bytes'].numpy().tobytes()
        return skops.io.loads(content, trusted=_trusted_types(content))
    if name in _RECORDS:
        return _RECORDS[name](**{k: unpack(v) for k, v in value['fields'].items()})
    if name == 'MLP':
        with torch.device('meta'):
            module = MLP(*value['settings'])
    else:
        module = _MODULES[name]()
    module.load_state_dict(value['weights'], assign=True)
    return module.eval()


def _trusted_types(content: bytes) -> list[str]:
    import skops.io

    types: list[str] = skops.io.get_untrusted_types(data=content)
    if others := [name for name in types if not name.startswith(_TRUSTED)]:
        raise _needs_code(others)
    return types


def _needs_code(names: list[str]) -> ValueError:
    return ValueError(
        f'The base model holds {", ".join(names)}, which cannot be stored so that '
        f'loading runs no code. joblib.dump stores any model, as a pickle'
    )
