"""Finds and removes the edges that would give a task's answers away."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..graph.header import Header
from ..graph.hetero import EdgeType, NodeType
from ..graph.lookup import DESTINATION, SOURCE, Incidence, locate, pair_keys, scramble
from ..graph.past import in_snapshot
from ..graph.seen import ORIGINAL_ID, original_ids
from ..graph.subgraph import keep_edges
from ..graph.time import row_times

H = TypeVar('H', bound=HeteroData)
EdgeIds = dict[EdgeType, Tensor]

# Under the time rule, the stores of a task's graph hold their unscaled times here.
TIME = 'unscaled_time'


def relations_between(
    graph: HeteroData, edge_type: EdgeType
) -> Iterator[tuple[EdgeType, int]]:
    """Yields each relation that joins the same two types, and where the source is."""
    for other in graph.edge_types:
        if other[::2] == edge_type[::2]:
            yield other, SOURCE
        if other[::-2] == edge_type[::2]:
            yield other, DESTINATION


def join_ids(parts: Iterable[tuple[EdgeType, Tensor]]) -> EdgeIds:
    """The distinct edge ids of each relation."""
    found: EdgeIds = {}
    for edge_type, ids in parts:
        found[edge_type] = torch.cat([found.get(edge_type, ids[:0]), ids]).unique()
    return found


def mark(ids: Tensor, size: int) -> Tensor:
    """An index as a mask."""
    return torch.zeros(size, dtype=torch.bool).index_fill_(0, ids, True)


def without_edges(graph: H, edges: Mapping[EdgeType, Tensor]) -> H:
    """A shallow copy of a graph that lacks the edges with these ids."""
    graph = copy.copy(graph)
    for edge_type, ids in edges.items():
        keep_edges(graph[edge_type], ~mark(ids, graph[edge_type].num_edges))
    return graph


def with_original_ids(graph: H) -> H:
    """A shallow copy whose nodes are recognised in any renumbered part of it."""
    graph = copy.copy(graph)
    for node_type, nodes in graph.node_items():
        nodes[ORIGINAL_ID] = original_ids(graph, node_type)
    return graph


def as_of(graph: H, cut_off: Tensor, late_nodes_send: bool = True) -> H:
    """A shallow copy with the edges of a snapshot; see :func:`in_snapshot`."""
    graph = copy.copy(graph)
    times = graph.collect(TIME, allow_empty=True)
    for edge_type, edges in graph.edge_items():
        if (time := row_times(graph, edge_type, times)) is None:
            continue
        src, dst = (
            times[end][nodes] if end in times else None
            for end, nodes in zip(edge_type[::2], edges.edge_index, strict=True)
        )
        keep = in_snapshot(time, dst, cut_off)
        if src is not None and not late_nodes_send:
            keep &= src <= cut_off
        keep_edges(edges, keep)
    return graph


def match_edges(
    pairs: Tensor,
    time: Tensor | None,
    graph: HeteroData,
    edge_type: EdgeType,
    side: int,
    ids: Tensor | slice = slice(None),
) -> Tensor:
    """For each edge, the first of ``pairs`` with the same ends and time, or -1.

    ``side`` says where the pairs' sources are. Times count where both have them.
    """
    store = graph[edge_type]
    ends = store.edge_index[:, ids]
    own, keys = pair_keys(*pairs), pair_keys(ends[side], ends[1 - side])
    if time is not None and TIME in store:
        edge_time = store[TIME][ids]
        for node_type, index in zip(edge_type[::2], ends, strict=True):
            if TIME in graph[node_type]:
                edge_time = edge_time.maximum(graph[node_type][TIME][index])
        keys = pair_keys(locate(own, keys), locate(time, edge_time))
        own = pair_keys(locate(own, own), locate(time, time))
    return locate(own, keys)


def edges_between(
    incidence: Incidence,
    sides: Iterable[tuple[EdgeType, int]],
    pairs: Tensor,
    time: Tensor | None,
) -> EdgeIds:
    """The edges of some relations that :func:`match_edges` finds for ``pairs``."""
    parts = []
    for edge_type, side in sides:
        _, ids = incidence.at(edge_type, side)(pairs[0].unique())
        same = match_edges(pairs, time, incidence.graph, edge_type, side, ids)
        parts.append((edge_type, ids[same >= 0]))
    return join_ids(parts)


def content_hash(
    graph: HeteroData, given: HeteroData, node_type: NodeType, ids: Tensor
) -> Tensor:
    """A number for each node that renumbering a graph leaves as it is.

    It is made of the node's degrees in ``graph`` and its features in ``given``.
    """
    num_nodes = graph[node_type].num_nodes
    columns = [
        graph[edge_type].edge_index[1].bincount(minlength=num_nodes)[ids, None]
        for edge_type in sorted(graph.edge_types)
        if edge_type[2] == node_type
    ]
    if 'x' in given[node_type]:
        x = given[node_type].x
        rows = Header.of(x).read(x, num_nodes, 'x')
        # The sum of the bits is exact, where one of floats would depend on the order.
        bits = rows[ids].cpu().float().nan_to_num().view(torch.int32).long()
        columns.append((bits * torch.arange(1, 1 + bits.size(1))).sum(1, keepdim=True))
    out = torch.zeros_like(ids)
    for column in columns:
        out = scramble(out + column[:, 0])
    return out
