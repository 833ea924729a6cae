"""Turns the edges and hop counts that users hold into what smoothing takes."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from ..graph.edges import check_edge_index, check_edge_weight, read_adj_t
from ..graph.features import is_integer
from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    NodeType,
    read_edge_types,
)
from ..utils.checks import MAX_HOPS, check_count, check_memory_limit
from .adjacency import Adjacency, EdgeList
from .sparse import MAX_NODES


def join_relations(
    graph: CheckedGraph, edge_types: Sequence[EdgeType] | None
) -> tuple[Adjacency, dict[NodeType, range]]:
    """Returns the union of a graph's relations, and the nodes of each type in it."""
    spans = {}
    num_nodes = 0
    for name in sorted(graph.node_types):  # The order of the stores changes nothing.
        size = graph.get_node_store(name)['num_nodes']
        spans[name] = range(num_nodes, num_nodes + size)
        num_nodes += size

    relations = []
    for edge_type in read_edge_types(graph, edge_types):
        store = graph[edge_type]
        offsets = spans[edge_type[0]].start, spans[edge_type[2]].start
        relations.append(EdgeList(store.edge_index, store.get('edge_weight'), offsets))
    return Adjacency.build(relations, num_nodes), spans


def read_edge_index(
    edge_index: Tensor | SparseTensor,
    num_nodes: int | None,
    edge_weight: Tensor | None,
    memory_limit: int | None = None,
) -> Adjacency:
    """Returns the adjacency of an ``edge_index`` or a sparse ``adj_t``."""
    check_memory_limit(memory_limit)
    if num_nodes is not None:
        check_count(num_nodes, 0, 'num_nodes')
    limit = MAX_NODES if num_nodes is None else num_nodes
    if isinstance(edge_index, SparseTensor) or (
        isinstance(edge_index, Tensor) and edge_index.layout != torch.strided
    ):
        if edge_weight is not None:
            raise ValueError('Give weights as the values of adj_t, not as edge_weight')
        edges, weight = read_adj_t(edge_index, limit, limit, 'adj_t')
        least = max(edge_index.size(0), edge_index.size(1))
    else:
        edges = check_edge_index(edge_index, limit, limit, 'edge_index')
        weight = check_edge_weight(edge_weight, edges.size(1), 'edge_weight')
        least = int(edges.max()) + 1 if num_nodes is None and edges.numel() else 0
    num_nodes = least if num_nodes is None else int(num_nodes)
    return Adjacency.build([EdgeList(edges, weight)], num_nodes, memory_limit)


def read_hops(hops: int | Tensor, num_nodes: int) -> Tensor:
    """Returns one int16 hop count per node, on the CPU."""
    hops = torch.as_tensor(hops).cpu()
    if hops.shape not in ((), (num_nodes,), (num_nodes, 1)):
        raise ValueError(
            f'hops must be one number, or one for each of the {num_nodes} nodes '
            f'(got shape {list(hops.shape)})'
        )
    if hops.numel() > 0:
        if not is_integer(hops):
            raise ValueError(f'hops must hold integers (got {hops.dtype})')
        low, high = map(int, hops.long().aminmax())
        if low < 0 or high > MAX_HOPS:
            raise ValueError(
                f'hops must be from 0 to {MAX_HOPS} (got {low if low < 0 else high})'
            )
    return hops.short().flatten().expand(num_nodes)
