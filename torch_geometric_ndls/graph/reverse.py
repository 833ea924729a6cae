"""Pairs each relation with the one that carries its messages back."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import BaseStorage

from .hetero import EDGE, CheckedGraph, EdgeType, is_homogeneous, store_name
from .lookup import locate, pair_keys, search_sorted
from .subgraph import has_rows

Reverses = dict[EdgeType, EdgeType]

_LOOP = 'self'


def find_reverses(graph: HeteroData, known: Mapping[EdgeType, EdgeType]) -> Reverses:
    """Extends ``known`` to every relation, naming the reverses that are missing.

    A reverse is recognised by its edges, under any name. The result lists the known
    relations, then the others in alphabetical order.
    """
    if is_homogeneous(graph):
        return {**known, EDGE: EDGE}

    # A known relation's reverse under a new name would only repeat it.
    unpaired = [
        edge_type
        for edge_type in graph.edge_types
        if edge_type not in known
        and not any(
            known[other] not in graph.edge_types
            and _is_reverse(graph, edge_type, other)
            for other in known
            if other in graph.edge_types
        )
    ]
    unpaired.sort(key=lambda t: (len(t[1]), t))  # Each before its `rev_` relation.
    reverses = {**known, **{edge_type: edge_type for edge_type in unpaired}}
    while unpaired:
        src, relation, dst = edge_type = unpaired.pop(0)
        named = (dst, f'rev_{relation}', src)
        if named in unpaired:
            reverse = named
        else:
            while named in reverses:
                named = (dst, f'rev_{named[1]}', src)
            found = (
                t for t in (edge_type, *unpaired) if _is_reverse(graph, edge_type, t)
            )
            reverse = next(found, named)
        if reverse in unpaired:
            unpaired.remove(reverse)
        reverses[edge_type], reverses[reverse] = reverse, edge_type

    # Stock layers give no output for a type that no relation leads to.
    for node_type in graph.node_types:
        if all(edge_type[2] != node_type for edge_type in reverses):
            loop = (node_type, _LOOP, node_type)
            reverses[loop] = loop
    return {**known, **dict(sorted(reverses.items()))}


def add_reverses(graph: HeteroData, reverses: Reverses, time_attr: str) -> CheckedGraph:
    """Returns a graph with just these relations, each the flip of its reverse.

    Edges keep their ids, since missing ones are appended.
    """
    out = CheckedGraph()
    for node_type, store in graph.node_items():
        out[node_type].update(dict(store.items()))
    for edge_type, reverse in reverses.items():
        if edge_type[0] not in out.node_types:
            out[edge_type[0]].num_nodes = 0
        store = out[edge_type]
        store.edge_index = torch.empty(2, 0, dtype=torch.long)
        if edge_type in graph.edge_types:
            store.update(dict(graph[edge_type].items()))
        if reverse in graph.edge_types:
            _complete(store, graph[reverse], time_attr)
    return out


def check_reverses(graph: CheckedGraph) -> None:
    """Refuses a reverse relation that holds edges which its forward relation lacks.

    That is what is left when edges are held out in one direction only. A relation
    counts as a reverse one by its ``rev_`` name, or if neither of the two has an exact
    reverse and most of its edges are all of the other's.
    """
    by_ends: dict[tuple[str, ...], list[EdgeType]] = {}
    for edge_type in graph.edge_types:
        by_ends.setdefault(edge_type[::2], []).append(edge_type)

    def opposites(edge_type: EdgeType) -> list[EdgeType]:
        return by_ends.get(edge_type[::-2], [])

    @cache
    def pairs(edge_type: EdgeType, flipped: bool) -> Tensor:
        src, dst = graph[edge_type].edge_index
        keys: Tensor = (
            pair_keys(dst, src) if flipped else pair_keys(src, dst)
        ).unique()
        return keys

    @cache
    def is_paired(edge_type: EdgeType) -> bool:
        own = pairs(edge_type, False)
        return any(own.equal(pairs(other, True)) for other in opposites(edge_type))

    for forward in graph.edge_types:
        for reverse in opposites(forward):
            if reverse == forward or forward[1] == f'rev_{reverse[1]}':
                continue
            own, flipped = pairs(forward, False), pairs(reverse, True)
            if reverse[1] == f'rev_{forward[1]}':
                is_stale = bool((search_sorted(own, flipped) < 0).any())
            else:
                is_stale = bool(
                    len(own) < len(flipped) <= 2 * len(own)
                    and search_sorted(flipped, own[:1]) >= 0
                    and not (is_paired(forward) or is_paired(reverse))
                    and (search_sorted(flipped, own) >= 0).all()
                )
            if is_stale:
                raise ValueError(
                    f'{store_name(reverse)} is the reverse of {store_name(forward)}, '
                    f'but holds edges which that lacks, so held-out edges would leak. '
                    f'Delete it, or remove those edges from both, as RandomLinkSplit '
                    f'does with rev_edge_types={reverse}. If the two are different '
                    f'relations, give each its own reverse with ToUndirected'
                )


def _is_reverse(graph: HeteroData, first: EdgeType, second: EdgeType) -> bool:
    if first[::2] != second[::-2]:
        return False
    if graph[first].num_edges == 0:  # Later edges may go any way.
        return first == second and first[1] == _LOOP
    forward, backward = graph[first].edge_index, graph[second].edge_index.flip(0)
    return bool(pair_keys(*forward).unique().equal(pair_keys(*backward).unique()))


def _complete(store: BaseStorage, reverse: BaseStorage, time_attr: str) -> None:
    """Gives ``store`` the flipped edges of ``reverse`` that it lacks."""
    own, flipped = store.edge_index, reverse.edge_index.flip(0)
    offered = {
        key: value
        for key, value in reverse.items()
        if key != 'edge_index'
        and isinstance(value, Tensor | np.ndarray)
        and has_rows(value, flipped.size(1))
    }
    if own.size(1) == 0:
        store.update({**offered, 'edge_index': flipped})
        return

    keys, flipped_keys = pair_keys(*own), pair_keys(*flipped)
    if time_attr in offered and time_attr in store:
        # Or a later reply would decide whether an earlier edge gets its reverse.
        ends = torch.cat([keys, flipped_keys])
        time = _join(store[time_attr], offered[time_attr])
        order = np.unique(np.asarray(time).reshape(len(ends)), return_inverse=True)[1]
        timed = pair_keys(locate(ends, ends), torch.from_numpy(order))
        keys, flipped_keys = timed.split([len(keys), len(flipped_keys)])
    elif time_attr in offered:
        twin = _match_copies(flipped_keys, keys)
        if (twin >= 0).all():
            store[time_attr] = offered[time_attr][twin.numpy()]

    missing = ~torch.isin(flipped_keys, keys)
    if missing.any():
        for key, value in list(store.items()):
            if key in offered:
                store[key] = _join(value, offered[key][missing.numpy()])
            elif key != 'edge_index' and has_rows(value, len(keys)):
                del store[key]
        store.edge_index = torch.cat([own, flipped[:, missing]], dim=1)


def _match_copies(keys: Tensor, wanted: Tensor) -> Tensor:
    """Like :func:`locate`, but copy by copy if both list the same pairs as often."""
    (ordered, order), (asked, places) = (k.sort(stable=True) for k in (keys, wanted))
    return order[places.argsort()] if ordered.equal(asked) else locate(keys, wanted)


def _join(first: Any, second: Any) -> Any:
    is_tensor = isinstance(first, Tensor)
    return torch.cat([first, second]) if is_tensor else np.concatenate([first, second])
