"""Input for node types without features: their neighbours' means and degrees."""

import json
from collections.abc import Iterator, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import BaseStorage

from .hetero import EdgeType, NodeType
from .lookup import DESTINATION, Groups, Incidence, locate

# For each incoming relation, the width of the features that it averages (or 0).
Layout = dict[EdgeType, int]

# Marks derived features and holds their layout, as a string so that loaders and
# data sets carry it along unchanged.
LAYOUT_ATTR = 'x_layout'


def layout_width(layout: Layout) -> int:
    """The number of derived features."""
    return sum(layout.values()) + len(layout)


def layout_columns(layout: Layout) -> Iterator[tuple[EdgeType, slice, int]]:
    """Yields each relation with the columns of its mean and of its log degree."""
    start = 0
    for edge_type, width in layout.items():
        yield edge_type, slice(start, start + width), start + width
        start += width + 1


def read_layout(store: BaseStorage) -> Layout:
    """The layout of a prepared node store; empty if its features are the user's."""
    entries = json.loads(store.get(LAYOUT_ATTR, '[]'))
    return {(src, relation, dst): width for (src, relation, dst), width in entries}


def derive_features(graph: HeteroData, node_type: NodeType, layout: Layout) -> None:
    """Sets ``x`` of one node type from the edges that lead to it."""
    store = graph[node_type]
    x = torch.zeros(store.num_nodes, layout_width(layout))
    for edge_type, mean, degree in layout_columns(layout):
        src, dst = graph[edge_type].edge_index
        edges = Groups(dst, store.num_nodes)
        x[:, degree] = edges.size.log1p()
        if layout[edge_type] and len(src):
            features = graph[edge_type[0]].x
            x[:, mean] = F.embedding_bag(src[edges.order], features, edges.start)
    store.x = x
    store[LAYOUT_ATTR] = json.dumps(list(layout.items()))


def leave_out(
    batch: HeteroData, edges: Mapping[EdgeType, Tensor], incidence: Incidence
) -> None:
    """Takes edges out of a batch's derived features, as if the graph lacked them.

    Args:
        batch: A subgraph whose ``n_id`` do not repeat. Its ``x`` are replaced.
        edges: Distinct ids of edges in the whole graph.
        incidence: The index of the whole, prepared graph.
    """
    graph = incidence.graph
    for node_type, store in batch.node_items():
        layout = read_layout(graph[node_type])
        if not any(edge_type in edges for edge_type in layout):
            continue
        x = store.x = store.x.clone()
        for edge_type, mean, degree in layout_columns(layout):
            if edge_type not in edges:
                continue
            src, dst = graph[edge_type].edge_index[:, edges[edge_type]]
            row = locate(store.n_id, dst)
            src, row = src[row >= 0], row[row >= 0]
            rows, slot, lost = row.unique(return_inverse=True, return_counts=True)
            before = incidence.at(edge_type, DESTINATION).size[store.n_id[rows]]
            after = before - lost
            x[rows, degree] = after.log1p()
            if layout[edge_type]:
                total = x[:, mean].index_select(0, rows).mul_(before[:, None])
                gone = graph[edge_type[0]].x.index_select(0, src)
                total.index_add_(0, slot, gone, alpha=-1)
                share = after.reciprocal().where(after > 0, 0)
                x[:, mean].index_copy_(0, rows, total.mul_(share[:, None]))
