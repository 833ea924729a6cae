"""Turns the graphs that users hold into one adjacency."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import SparseTensor

from ..graph.edges import check_edge_index, check_edge_weight, read_adj_t, read_edges
from ..graph.hetero import (
    EdgeType,
    NodeType,
    as_hetero,
    resolve_edge_type,
    resolve_node_type,
    store_name,
)
from ..utils.checks import check_count, check_memory_limit
from .adjacency import MAX_NODES, Adjacency, Relation


def read_graph(
    data: Data | HeteroData,
    node_type: NodeType | None,
    edge_types: Sequence[EdgeType] | None,
) -> tuple[Adjacency, dict[NodeType, range]]:
    """Returns the union of a graph's relations, and the nodes of each type in it."""
    graph = as_hetero(data)
    if node_type is not None:
        resolve_node_type(graph, node_type)
    spans, num_nodes = {}, 0
    for name in sorted(graph.node_types):  # The order of the stores changes nothing.
        spans[name] = range(num_nodes, num_nodes + graph[name].num_nodes)
        num_nodes = spans[name].stop

    if edge_types and all(isinstance(part, str) for part in edge_types):
        raise ValueError(
            f'edge_types must be a list of relations from {graph.edge_types} '
            f'(got {edge_types!r})'
        )
    relations = []
    for edge_type in graph.edge_types if edge_types is None else edge_types:
        # Config files hold lists in place of tuples.
        key: Any = edge_type if isinstance(edge_type, str) else tuple(edge_type)
        edge_type = resolve_edge_type(graph, key)
        src, dst = spans[edge_type[0]], spans[edge_type[2]]
        store = data._store if isinstance(data, Data) else data[edge_type]
        edges = read_edges(store, len(src), len(dst), store_name(edge_type))
        relations.append(Relation(*edges, (src.start, dst.start)))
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
    return Adjacency.build([Relation(edges, weight)], num_nodes, memory_limit)
