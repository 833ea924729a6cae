"""Adds our classes to PyG's config store, which serves Hydra."""

import inspect
from dataclasses import field
from typing import Any

from torch_geometric import config_store

from .nn import HGTEncoder
from .objectives import GPTGNN
from .transforms import NDLSFeatures, NDLSLabels, NeighborhoodFeatures, PrepareGraph

_GROUPS = {
    'transform': (
        config_store.Transform,
        (NDLSFeatures, NDLSLabels, NeighborhoodFeatures, PrepareGraph),
    ),
    'model': (config_store.Model, (HGTEncoder, GPTGNN)),
}


def register() -> None:
    """Adds the transforms, :class:`HGTEncoder` and :class:`GPTGNN` to PyG's config
    store, in the groups ``transform`` and ``model``. A second call changes nothing.

    Example:
        >>> from torch_geometric import config_store
        >>> register()
        >>> config_store.dataclass_from_class('NDLSFeatures')(eps=0.1).eps
        0.1
    """
    for group, (base, classes) in _GROUPS.items():
        for cls in classes:
            if config_store.get_node(cls) is None:
                config_store.register(
                    cls, group=group, base_cls=base, map_args=_untyped_arguments(cls)
                )


def _untyped_arguments(cls: type) -> dict[str, Any]:
    """Types as ``Any`` the arguments whose annotations Hydra would refuse."""
    return {
        name: (
            Any,
            field(
                default=config_store.MISSING
                if argument.default is argument.empty
                else argument.default
            ),
        )
        for name, argument in inspect.signature(cls).parameters.items()
        if argument.annotation not in (bool, int, float, str)
    }
