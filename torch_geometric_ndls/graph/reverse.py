"""Pairs each relation with the one that carries its messages back."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import BaseStorage

from ..utils.digest import digest
from .containers import row_attrs
from .hetero import EDGE, CheckedGraph, EdgeType, is_homogeneous, store_name
from .lookup import are_same_ids, locate, match_copies, pair_keys, search_sorted

Reverses = dict[EdgeType, EdgeType]

_LOOP = 'self'


def find_reverses(graph: HeteroData, known: Mapping[EdgeType, EdgeType]) -> Reverses:
    """Extends ``known`` to every relation, naming the reverses that are missing.

    A reverse is recognised by its edges, under any name. The result lists the known
    relations, then the others in alphabetical order.
    """
    if is_homogeneous(graph):
        return {**known, EDGE: EDGE}

    present, flips = set(graph.edge_types), _flip_finder(graph)
    # A known relation's reverse under a new name would only repeat it.
    lonely = {t for t, reverse in known.items() if reverse not in present}
    unpaired = [
        edge_type
        for edge_type in present - known.keys()
        if not lonely or lonely.isdisjoint(flips(edge_type))
    ]
    reverses = {**known, **{edge_type: edge_type for edge_type in unpaired}}
    waiting = set(unpaired)
    for edge_type in sorted(unpaired, key=_short_names_first):
        if edge_type not in waiting:
            continue
        src, relation, dst = edge_type
        reverse = (dst, f'rev_{relation}', src)
        if reverse not in waiting:
            while reverse in reverses:
                reverse = (dst, f'rev_{reverse[1]}', src)
            found = waiting.intersection(flips(edge_type))
            reverse = min(found, key=_short_names_first, default=reverse)
        waiting -= {edge_type, reverse}
        reverses[edge_type], reverses[reverse] = reverse, edge_type

    # Stock layers give no output for a type that no relation leads to.
    for node_type in set(graph.node_types) - {dst for _, _, dst in reverses}:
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
    flips, by_ends = _flip_finder(graph), _by_ends(graph)
    keys = cache(partial(_distinct_keys, graph))

    def is_stale(forward: EdgeType, reverse: EdgeType) -> bool:
        own, flipped = keys(forward, flipped=False), keys(reverse, flipped=True)
        if reverse[1] == f'rev_{forward[1]}':
            return bool((search_sorted(own, flipped) < 0).any())
        return bool(
            forward[1] != f'rev_{reverse[1]}'
            and len(own) < len(flipped) <= 2 * len(own)
            and not (flips(forward) or flips(reverse))
            and (search_sorted(flipped, own) >= 0).all()
        )

    def suspects(reverse: EdgeType) -> list[EdgeType]:
        """The relations that it is named after, or whose first edge it holds."""
        others = by_ends[reverse[::-2]]
        if set(others) <= {reverse}:  # Spares most graphs a sort of their edges.
            return []
        holds = search_sorted(keys(reverse, flipped=True), firsts(reverse[::-2])) >= 0
        return [
            forward
            for forward, is_held in zip(others, holds.tolist(), strict=True)
            if is_held or reverse[1] == f'rev_{forward[1]}'
        ]

    @cache
    def firsts(ends: tuple[str, ...]) -> Tensor:
        edges = (graph[t].edge_index for t in by_ends[ends])
        found = [int(pair_keys(*e[:, :1])) if e.size(1) else -1 for e in edges]
        return torch.tensor(found, dtype=torch.long)

    pairs = ((forward, t) for t in graph.edge_types for forward in suspects(t))
    for forward, reverse in pairs:
        if forward != reverse and is_stale(forward, reverse):
            raise ValueError(
                f'{store_name(reverse)} is the reverse of {store_name(forward)}, '
                f'but holds edges which that lacks, so held-out edges would leak. '
                f'Delete it, or remove those edges from both, as RandomLinkSplit '
                f'does with rev_edge_types={reverse}. If the two are different '
                f'relations, give each its own reverse with ToUndirected'
            )


def _short_names_first(edge_type: EdgeType) -> tuple[int, EdgeType]:
    """An order in which each relation comes before its ``rev_`` relation."""
    return len(edge_type[1]), edge_type


def _by_ends(graph: HeteroData) -> dict[tuple[str, ...], list[EdgeType]]:
    found: dict[tuple[str, ...], list[EdgeType]] = defaultdict(list)
    for edge_type in graph.edge_types:
        found[edge_type[::2]].append(edge_type)
    return found


def _distinct_keys(graph: HeteroData, edge_type: EdgeType, flipped: bool) -> Tensor:
    src, dst = graph[edge_type].edge_index
    keys: Tensor = (pair_keys(dst, src) if flipped else pair_keys(src, dst)).unique()
    return keys


def _flip_finder(graph: HeteroData) -> Callable[[EdgeType], list[EdgeType]]:
    """A function that lists the relations whose edges are one relation's, flipped.

    It looks them up by a digest, so each relation is read at most twice.
    """
    by_ends = _by_ends(graph)

    @cache
    def by_digest(ends: tuple[str, ...]) -> dict[str, list[EdgeType]]:
        found = defaultdict(list)
        for edge_type in by_ends[ends]:
            found[digest(_distinct_keys(graph, edge_type, True))].append(edge_type)
        return found

    @cache
    def flips(edge_type: EdgeType) -> list[EdgeType]:
        if graph[edge_type].num_edges == 0:  # Later edges may go any way.
            is_loop = edge_type[1:] == (_LOOP, edge_type[0])
            return [edge_type] if is_loop else []
        opposite = by_digest(edge_type[::-2])
        if not opposite:
            return []
        return opposite[digest(_distinct_keys(graph, edge_type, False))]

    return flips


def _complete(store: BaseStorage, reverse: BaseStorage, time_attr: str) -> None:
    """Gives ``store`` the flipped edges of ``reverse`` that it lacks."""
    own, flipped = store.edge_index, reverse.edge_index.flip(0)
    offered = {
        key: reverse[key]
        for key in row_attrs(reverse, flipped.size(1))
        if isinstance(reverse[key], Tensor | np.ndarray)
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
        twin = match_copies(flipped_keys, keys)
        twin = locate(flipped_keys, keys) if twin is None else twin
        if (twin >= 0).all():
            store[time_attr] = offered[time_attr][twin.numpy()]

    if are_same_ids(keys, flipped_keys):  # Ten times faster than the search below.
        return
    missing = ~torch.isin(flipped_keys, keys)
    if missing.any():
        for key in row_attrs(store, len(keys)):
            if key in offered:
                store[key] = _join(store[key], offered[key][missing.numpy()])
            else:
                del store[key]
        store.edge_index = torch.cat([own, flipped[:, missing]], dim=1)


def _join(first: Any, second: Any) -> Any:
    is_tensor = isinstance(first, Tensor)
    return torch.cat([first, second]) if is_tensor else np.concatenate([first, second])
