"""Finds and removes the edges that would give a task's answers away."""

import copy
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..graph.hetero import EdgeType
from ..graph.lookup import DESTINATION, SOURCE
from ..graph.old_splits import Store, read_rows
from ..graph.subgraph import keep_edges


def relations_between(
    graph: HeteroData, edge_type: EdgeType
) -> Iterator[tuple[EdgeType, int]]:
    """Yields each relation that joins the same two types, and where the source is."""
    for other in graph.edge_types:
        if other[::2] == edge_type[::2]:
            yield other, SOURCE
        if other[::-2] == edge_type[::2]:
            yield other, DESTINATION


def held_out_rows(
    store: Store, num_rows: int, name: str, more: Tensor | None
) -> Tensor:
    """The rows of the validation and test splits, and ``more``."""
    parts = [
        more,
        *(read_rows(store, split, num_rows, name) for split in ('val', 'test')),
    ]
    none = torch.empty(0, dtype=torch.long)
    return torch.cat([none if rows is None else rows for rows in parts])


def without_edges(graph: HeteroData, edges: Mapping[EdgeType, Tensor]) -> HeteroData:
    """A shallow copy of a graph that lacks the edges with these ids."""
    graph = copy.copy(graph)
    for edge_type, ids in edges.items():
        keep = torch.ones(graph[edge_type].num_edges, dtype=torch.bool)
        keep_edges(graph[edge_type], keep.index_fill_(0, ids, False))
    return graph
