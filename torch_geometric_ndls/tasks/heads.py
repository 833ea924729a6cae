"""What the heads of all tasks share."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn import Module

from ..graph.hetero import NodeType
from ..graph.lookup import locate

# Builds a head from its numbers of inputs and outputs, as `torch.nn.Linear` does.
HeadFactory = Callable[[int, int], Module]


def embeddings_of(
    z_dict: Mapping[NodeType, Tensor],
    n_id_dict: Mapping[NodeType, Tensor],
    node_type: NodeType,
    ids: Tensor,
) -> Tensor:
    """The embeddings of nodes, given their ids in the whole graph."""
    z = z_dict[node_type]
    at = locate(n_id_dict[node_type].cpu(), ids.cpu())
    if (at < 0).any():
        raise ValueError(f'The batch lacks {node_type!r} nodes that these rows need')
    return z.index_select(0, at.to(z.device))


def distinct_seeds(*seeds: tuple[NodeType, Tensor]) -> dict[NodeType, Tensor]:
    """Joins the nodes of each type."""
    return {
        node_type: torch.cat([ids for t, ids in seeds if t == node_type]).unique()
        for node_type, _ in seeds
    }
