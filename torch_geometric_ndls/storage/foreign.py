"""Stores scikit-learn's models through skops, which loads them without running code."""

from typing import Any

import torch
from torch import Tensor

from .encoding import as_tensor, record, stored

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


def encode_estimator(value: Any) -> dict[Any, Any]:
    """The plain form of a user's estimator.

    Raises:
        ValueError: If loading a part of it would have to run code.
    """
    import skops.io

    if isinstance(value, torch.nn.Module):
        raise _needs_code([type(value).__name__])
    try:
        content = skops.io.dumps(value)
    except (TypeError, skops.io.exceptions.UnsupportedTypeException) as error:
        raise _needs_code([type(value).__name__]) from error
    _trusted_types(content)
    return record('skops', content=as_tensor(content))


@stored('skops')
class _Archive:
    @staticmethod
    def from_fields(content: Tensor) -> Any:
        import skops.io

        archive = content.numpy().tobytes()
        return skops.io.loads(archive, trusted=_trusted_types(archive))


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
