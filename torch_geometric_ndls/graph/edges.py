"""Reads the edges of a PyG store, in whichever form it holds them."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data.storage import BaseStorage
from torch_geometric.typing import SparseTensor

from .features import check_finite, is_integer, read_column, view_array


def read_edges(
    store: BaseStorage, num_src: int, num_dst: int, name: str
) -> tuple[Tensor, Tensor | None]:
    """Returns a store's checked ``edge_index`` and its weights, if it has any.

    The edges come from ``edge_index`` or else ``adj_t``, and the weights from
    ``edge_weight`` or the values of ``adj_t``. A store with neither has no edges.

    Args:
        store: An edge store, or a :class:`~torch_geometric.data.Data`.
        num_src: The number of source nodes.
        num_dst: The number of destination nodes.
        name: What error messages call the store, such as ``"data"``.
    """
    if 'edge_index' in store:
        edge_index = check_edge_index(
            store['edge_index'], num_src, num_dst, f'{name}.edge_index'
        )
        weight = store['edge_weight'] if 'edge_weight' in store else None  # noqa: SIM401
        return edge_index, check_edge_weight(
            weight, edge_index.size(1), f'{name}.edge_weight'
        )
    if 'adj_t' in store:
        return read_adj_t(store['adj_t'], num_src, num_dst, f'{name}.adj_t')
    if 'adj' in store:
        raise ValueError(
            f"{name} holds its edges as 'adj'; give them as 'edge_index', or "
            f"transposed as 'adj_t'"
        )
    return torch.empty(2, 0, dtype=torch.long), None


def read_adj_t(
    adj_t: Tensor | SparseTensor, num_src: int, num_dst: int, name: str
) -> tuple[Tensor, Tensor | None]:
    """Returns the checked edges and weights of a transposed adjacency matrix."""
    if isinstance(adj_t, SparseTensor):
        dst, src, weight = adj_t.coo()
    elif isinstance(adj_t, Tensor) and adj_t.dim() >= 2:
        coo = adj_t.to_sparse(2) if adj_t.layout == torch.strided else adj_t
        coo = coo.to_sparse_coo()
        # The public accessors need coalescing, which would add up repeated edges.
        (dst, src), weight = coo._indices(), coo._values()
    else:
        raise ValueError(
            f'{name} must be a torch sparse matrix or a SparseTensor '
            f'(got {type(adj_t).__name__})'
        )
    edge_index = check_edge_index(torch.stack([src, dst]), num_src, num_dst, name)
    if weight is not None and weight.shape[1:].numel() > 1:
        weight = None  # Vectors are edge features, not weights.
    return edge_index, check_edge_weight(weight, edge_index.size(1), name)


def check_edge_index(
    edge_index: Tensor, num_src: int, num_dst: int, name: str
) -> Tensor:
    """Returns ``edge_index`` as a plain, contiguous int64 tensor of shape ``[2, E]``.

    Raises:
        ValueError: If its shape or type is wrong or an index is out of range. The
            message calls it ``name``, such as ``"data.edge_index"``.
    """
    if isinstance(edge_index, EdgeIndex):
        edge_index = edge_index.as_tensor()
    if isinstance(edge_index, np.ndarray) and edge_index.dtype.kind in 'iuf':
        edge_index = view_array(np.ascontiguousarray(edge_index))
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        raise ValueError(
            f'{name} must be a dense tensor of shape [2, num_edges] '
            f'(got {type(edge_index).__name__})'
        )
    if edge_index.numel() == 0:
        return torch.empty(2, 0, dtype=torch.long, device=edge_index.device)
    if edge_index.dim() != 2 or edge_index.size(0) != 2:
        hint = '; transpose it' if edge_index.shape[1:] == (2,) else ''
        raise ValueError(
            f'{name} must have shape [2, num_edges] '
            f'(got {list(edge_index.shape)}){hint}'
        )
    if not is_integer(edge_index):
        raise ValueError(f'{name} must hold integers (got {edge_index.dtype})')

    edge_index = edge_index.long().contiguous()
    for side, index, size in (
        ('source', edge_index[0], num_src),
        ('destination', edge_index[1], num_dst),
    ):
        low, high = map(int, index.aminmax())
        if low < 0:
            raise ValueError(f'{name} holds the negative {side} index {low}')
        if high >= size:
            raise ValueError(
                f'{name} holds the {side} index {high}, but there are only {size} nodes'
            )
    return edge_index


def check_edge_weight(
    weight: Tensor | None, num_edges: int, name: str
) -> Tensor | None:
    """Returns one finite, non-negative floating-point weight per edge."""
    if weight is None:
        return None
    if not isinstance(weight, Tensor):
        weight = read_column(weight, name)
    if weight.shape not in ((num_edges,), (num_edges, 1)):
        raise ValueError(
            f'{name} must hold one weight for each of the {num_edges} edges '
            f'(got shape {list(weight.shape)})'
        )
    weight = weight.reshape(num_edges)
    if not weight.is_floating_point():
        weight = weight.float()
    check_finite(weight, name)
    if num_edges > 0 and weight.min() < 0:
        raise ValueError(f'{name} holds negative weights')
    return weight
