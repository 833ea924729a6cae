"""Receives the edge masks that PyG's explainers set on a model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import ModuleDict
from torch_geometric.nn import MessagePassing

from ...graph.hetero import EdgeType
from ..typed_dict import type_key
from .plan import Messages


class EdgeMask(MessagePassing):
    """The mask of one relation. Explainers look for ``MessagePassing`` modules."""


class EdgeMasks(ModuleDict):
    """The masks of a layer. Explainers look up relations in each ``ModuleDict``."""

    def __init__(self, edge_types: Sequence[EdgeType]) -> None:
        super().__init__()
        self.edge_types = set(edge_types)
        if len(edge_types) == 1:  # A homogeneous graph's mask is set with no look-up.
            self.of(edge_types[0])

    def __contains__(self, key: Any) -> bool:
        return key in self.edge_types

    def __getitem__(self, key: Any) -> Any:
        return self.of(key)

    def of(self, key: EdgeType) -> Any:
        """Makes a relation's module once it is needed, since there may be hundreds."""
        if type_key(key) not in self._modules:
            self[type_key(key)] = EdgeMask()  # type: ignore[abstract]
        return self._modules[type_key(key)]

    def factors(self, messages: Messages, like: Tensor) -> Tensor | None:
        """What each message is multiplied by, or :obj:`None` without a mask."""
        if not any(mask.explain for mask in self.values()):
            return None
        parts = []
        for edge_type, count in messages.num_edges.items():
            mask, ones = self.of(edge_type), like.new_ones(count)
            parts.append(
                mask.explain_message(ones[:, None], None) if mask.explain else ones
            )
        return torch.cat([part.flatten() for part in parts])[messages.edge]
