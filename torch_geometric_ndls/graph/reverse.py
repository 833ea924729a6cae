"""Pairs each relation with the one that carries its messages back."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import BaseStorage

from .hetero import EDGE, EdgeType, is_homogeneous
from .lookup import locate, pair_keys
from .subgraph import has_rows

Reverses = dict[EdgeType, EdgeType]

_LOOP = 'self'


def find_reverses(graph: HeteroData, known: Mapping[EdgeType, EdgeType]) -> Reverses:
    """Extends ``known`` to every relation, naming the reverses that are missing.

    A mirror is recognised by its edges, under any name. The result lists the known
    relations, then the others in alphabetical order.
    """
    if is_homogeneous(graph):
        return {**known, EDGE: EDGE}

    # A known relation's mirror under a new name would only repeat it.
    unpaired = [
        edge_type
        for edge_type in graph.edge_types
        if edge_type not in known
        and not any(
            known[other] not in graph.edge_types and _reverses(graph, edge_type, other)
            for other in known
            if other in graph.edge_types
        )
    ]
    unpaired.sort(key=lambda t: (len(t[1]), t))  # Each before its `rev_` relation.
    reverses = {**known, **{edge_type: edge_type for edge_type in unpaired}}
    while unpaired:
        src, relation, dst = edge_type = unpaired.pop(0)
        reverse = (dst, f'rev_{relation}', src)
        if reverse in unpaired:
            mirror = reverse
        else:
            while reverse in reverses:
                reverse = (dst, f'rev_{reverse[1]}', src)
            found = (
                t for t in (edge_type, *unpaired) if _reverses(graph, edge_type, t)
            )
            mirror = next(found, reverse)
        if mirror in unpaired:
            unpaired.remove(mirror)
        reverses[edge_type], reverses[mirror] = mirror, edge_type

    # Stock layers give no output for a type that no relation leads to.
    for node_type in graph.node_types:
        if all(edge_type[2] != node_type for edge_type in reverses):
            loop = (node_type, _LOOP, node_type)
            reverses[loop] = loop
    return {**known, **dict(sorted(reverses.items()))}


def add_reverses(graph: HeteroData, reverses: Reverses, time_attr: str) -> HeteroData:
    """Returns a graph with just these relations, each the flip of its mirror.

    Edges keep their ids, since missing ones are appended.
    """
    out = HeteroData()
    for node_type, store in graph.node_items():
        out[node_type].update(dict(store.items()))
    for edge_type, mirror in reverses.items():
        store = out[edge_type]
        store.edge_index = torch.empty(2, 0, dtype=torch.long)
        if edge_type in graph.edge_types:
            store.update(dict(graph[edge_type].items()))
        if mirror in graph.edge_types:
            _complete(store, graph[mirror], time_attr)
    return out


def _reverses(graph: HeteroData, first: EdgeType, second: EdgeType) -> bool:
    if first[::2] != second[::-2]:
        return False
    if graph[first].num_edges == 0:  # Later edges may go any way.
        return first == second and first[1] == _LOOP
    forward, backward = graph[first].edge_index, graph[second].edge_index.flip(0)
    return bool(pair_keys(*forward).unique().equal(pair_keys(*backward).unique()))


def _complete(store: BaseStorage, mirror: BaseStorage, time_attr: str) -> None:
    """Gives ``store`` the flipped edges of ``mirror`` that it lacks."""
    own, flipped = store.edge_index, mirror.edge_index.flip(0)
    offered = {
        key: value
        for key, value in mirror.items()
        if key != 'edge_index'
        and isinstance(value, Tensor)
        and has_rows(value, flipped.size(1))
    }
    if own.size(1) == 0:
        store.update({**offered, 'edge_index': flipped})
        return

    keys, flipped_keys = pair_keys(*own), pair_keys(*flipped)
    if time_attr in offered and time_attr not in store:
        twin = locate(flipped_keys, keys)
        if (twin >= 0).all():
            store[time_attr] = offered[time_attr][twin]

    missing = ~torch.isin(flipped_keys, keys)
    if missing.any():
        for key, value in list(store.items()):
            if key in offered:
                store[key] = torch.cat([value, offered[key][missing]])
            elif key != 'edge_index' and has_rows(value, len(keys)):
                del store[key]
        store.edge_index = torch.cat([own, flipped[:, missing]], dim=1)
