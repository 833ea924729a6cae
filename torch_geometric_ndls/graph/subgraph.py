"""Cuts a graph down to some of its nodes and edges."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import BaseStorage
from torch_geometric.typing import SparseTensor

from .containers import row_attrs, take
from .features import read_sparse
from .hetero import CheckedGraph, EdgeType, NodeType
from .lazy import as_lazy
from .lookup import pair_keys
from .time import Times, read_times, up_to

Masks = Mapping[NodeType | EdgeType, Tensor]


def keep_edges(store: BaseStorage, mask: Tensor) -> None:
    """Drops the other edges of a store, leaving its old tensors untouched."""
    edge_index = store.pop('edge_index')
    keep_rows(store, mask)
    store.edge_index = edge_index.index_select(1, mask.nonzero()[:, 0])


def snapshot(graph: CheckedGraph, times: Times, cut_off: float) -> CheckedGraph:
    """The graph as it stood at a time, inclusive.

    ``n_id`` and ``e_id`` hold the ids in ``graph``. Types without times keep all nodes.
    """
    graph = copy.copy(graph)
    masks = {key: up_to(time, cut_off) for key, time in times.items()}
    for node_type, nodes in graph.node_items():
        nodes.n_id = torch.arange(nodes['num_nodes'])
        masks.setdefault(node_type, torch.ones_like(nodes.n_id, dtype=torch.bool))
    for edges in graph.edge_stores:
        edges.e_id = torch.arange(edges.num_edges)
    return part_of(graph, masks)


def part_of(graph: HeteroData, masks: Masks) -> CheckedGraph:
    """Returns what a graph would be without the rows that ``masks`` leave out.

    With a node go its edges, and with an edge its copies and reverses in relations
    that have no mask. Nodes of types without a mask go when their last edge does.
    """
    edge_masks = {}
    for edge_type, edges in graph.edge_items():
        keep = masks.get(edge_type)
        if keep is None:
            keep = ~only_in_dropped(graph, edge_type, masks)
        for node_type, index in zip(edge_type[::2], edges.edge_index, strict=True):
            if node_type in masks:
                keep = keep & masks[node_type][index]
        edge_masks[edge_type] = keep

    part = CheckedGraph()
    new_ids = {}
    for node_type, store in graph.node_items():
        keep = masks.get(node_type)
        if keep is None:
            keep = ~_orphans(graph, node_type, edge_masks)
        part[node_type].update(_without_row_numbers(store))
        if not keep.all():
            if 'x' in store:  # A mapped file stays on disk.
                x = (
                    read_sparse(store.x)
                    if isinstance(store.x, SparseTensor)
                    else store.x
                )
                part[node_type].x = as_lazy(x) or x
            keep_rows(part[node_type], keep)
        part[node_type].num_nodes = int(keep.sum())
        new_ids[node_type] = keep.cumsum(0) - 1

    for edge_type, edges in graph.edge_items():
        part[edge_type].update(_without_row_numbers(edges))
        keep_edges(part[edge_type], edge_masks[edge_type])
        src, dst = part[edge_type].edge_index
        part[edge_type].edge_index = torch.stack(
            [new_ids[edge_type[0]][src], new_ids[edge_type[2]][dst]]
        )
    return part


def masks_until(graph: HeteroData, time_attr: str | None, max_time: float) -> Masks:
    """Marks the nodes and edges up to an inclusive cut-off, where they have times."""
    times = read_times(graph, time_attr)
    if not times:
        raise ValueError("A time cut-off needs times: name them with 'time_attr'")
    masks = {key: up_to(time, max_time) for key, time in times.items()}
    if not any(mask.any() for mask in masks.values()):
        first = min(time.min().item() for time in times.values() if len(time))
        raise ValueError(
            f'The time cut-off {max_time} lies before every node and edge '
            f'(the first time is {first})'
        )
    return masks


def keep_rows(store: BaseStorage, mask: Tensor) -> None:
    """Drops the other rows from each per-row attribute of a store."""
    rows = mask.nonzero()[:, 0]
    for key in row_attrs(store, len(mask)):
        store[key] = take(store[key], rows)


def only_in_dropped(graph: HeteroData, edge_type: EdgeType, masks: Masks) -> Tensor:
    """Marks the edges whose ends are joined by masked edges, none of them kept."""
    keys = pair_keys(*graph[edge_type].edge_index)
    dropped, kept = torch.zeros(2, len(keys), dtype=torch.bool)
    for other, mask in masks.items():
        for step in (1, -1):
            if not isinstance(other, str) and other[::2][::step] == edge_type[::2]:
                other_keys = pair_keys(*graph[other].edge_index.unbind()[::step])
                dropped |= torch.isin(keys, other_keys[~mask])
                kept |= torch.isin(keys, other_keys[mask])
    return torch.logical_and(dropped, ~kept)


def _without_row_numbers(store: BaseStorage) -> dict[str, Any]:
    """Attributes such as ``train_idx`` would point to other rows in a part."""
    return {
        key: value
        for key, value in store.items()
        if key == 'edge_index' or not key.endswith(('_idx', '_index'))
    }


def _orphans(
    graph: HeteroData, node_type: NodeType, edge_masks: Mapping[EdgeType, Tensor]
) -> Tensor:
    had, has = torch.zeros(2, graph[node_type].num_nodes, dtype=torch.bool)
    for edge_type, keep in edge_masks.items():
        for end, index in zip(edge_type[::2], graph[edge_type].edge_index, strict=True):
            if end == node_type:
                had[index] = True
                has[index[keep]] = True
    return torch.logical_and(had, ~has)
