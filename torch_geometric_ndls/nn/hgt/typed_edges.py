"""Checks a layer's edges and times, and joins all relations into one edge list."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.utils import is_sparse

from ...graph.edges import check_edge_index, read_adj_t
from ...graph.features import check_finite
from ...graph.hetero import EdgeType, NodeType

Indices = NDArray[np.int64]
# Keyed by node types, edge types or both. `Mapping` is invariant in its key.
TimeDict = Mapping[Any, Tensor]


@dataclass(frozen=True)
class TypedEdges:
    """All edges, with nodes numbered through the types in the order of their names.

    That order makes every result independent of the order of the user's dicts.
    """

    node_types: list[NodeType]
    node_ptr: Indices
    edge_types: list[EdgeType]
    relation: Indices
    src: Indices
    dst: Indices
    gap: NDArray[np.float64] | None
    timed: NDArray[np.bool_]  # Per relation: whether any of its gaps is not 0.


def join_edges(
    sizes: Mapping[NodeType, int],
    edge_index_dict: Mapping[EdgeType, Tensor],
    time_dict: TimeDict | None,
) -> TypedEdges:
    """Joins the relations that have edges.

    Raises:
        ValueError: If an edge or a time does not fit the numbers of nodes.
    """
    node_types = sorted(sizes)
    node_ptr = np.cumsum([0, *(sizes[node_type] for node_type in node_types)])
    start = dict(zip(node_types, node_ptr.tolist(), strict=False))

    relations = {}
    for edge_type in sorted(edge_index_dict):
        edge_index = _read_relation(edge_type, edge_index_dict[edge_type], sizes)
        if edge_index.size:
            relations[edge_type] = edge_index
    shifted = [
        np.add(index, [[start[s]], [start[d]]])
        for (s, _, d), index in relations.items()
    ]
    src, dst = np.concatenate([np.empty((2, 0), np.int64), *shifted], axis=1)
    counts = np.array([index.shape[1] for index in relations.values()], np.int64)
    relation = np.repeat(np.arange(len(relations)), counts)

    gap, timed = None, np.zeros(len(relations), bool)
    if time_dict:
        # NaN stands for no time.
        node_time = np.full(node_ptr[-1], np.nan)
        for node_type in sizes.keys() & time_dict.keys():
            rows = slice(start[node_type], start[node_type] + sizes[node_type])
            node_time[rows] = _read_time(time_dict, node_type, sizes[node_type])
        sent = node_time[src]
        for edge_type, count, end in zip(
            relations, counts, counts.cumsum(), strict=True
        ):
            if edge_type in time_dict:
                sent[end - count : end] = _read_time(time_dict, edge_type, count)
        gap = _time_gaps(node_time, sent, dst)
        timed[relation[gap != 0]] = True
    return TypedEdges(
        node_types, node_ptr, list(relations), relation, src, dst, gap, timed
    )


def _time_gaps(
    node_time: NDArray[np.float64], sent: NDArray[np.float64], dst: Indices
) -> NDArray[np.float64]:
    latest = np.full_like(node_time, np.nan)
    np.fmax.at(latest, dst, sent)
    gap = np.where(np.isnan(node_time), latest, node_time)[dst] - sent
    return np.where(np.isnan(gap), 0, gap)


def _read_relation(
    edge_type: EdgeType, edges: Tensor, sizes: Mapping[NodeType, int]
) -> Indices:
    name = f'edge_index_dict[{edge_type}]'
    ends = edge_type[0], edge_type[-1]
    # Without features for an end, only an empty relation is valid.
    num_src, num_dst = (sizes.get(end, torch.iinfo(torch.long).max) for end in ends)
    if is_sparse(edges):
        edges, _ = read_adj_t(edges, num_src, num_dst, name)
    else:
        edges = check_edge_index(edges, num_src, num_dst, name)
    for end in ends:
        if end not in sizes and edges.numel():
            raise ValueError(f'{name} has edges, but x_dict has no {end!r}')
    return edges.numpy(force=True)


def _read_time(
    time_dict: TimeDict, key: NodeType | EdgeType, num_rows: int
) -> NDArray[np.float64]:
    time, name = time_dict[key], f'time_dict[{key!r}]'
    if time.shape not in ((num_rows,), (num_rows, 1)):
        raise ValueError(f'{name} has shape {list(time.shape)}, not [{num_rows}]')
    time = time.detach().cpu().double().reshape(num_rows)
    check_finite(time, name)
    return time.numpy()
