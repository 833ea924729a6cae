"""Extends NDLS from a smoothed graph to new nodes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ..graph.hetero import NodeType
from .adjacency import Adjacency
from .labels import Depth
from .smoother import Smoother
from .sparse import Array

if TYPE_CHECKING:
    from ..kernels.local_walk import GraphArrays

# An old node whose degree grows by less keeps its smoothed row.
LEAST_NEW_SHARE = 1 / 32


class Extension:
    """Keeps the input and the result of NDLS on a graph, and never changes them.

    Args:
        smoother: The graph's operator, for one node type.
        x: The input.
        smoothed: The result.
        hops: The hops that the nodes took.
        depth: What those were found for.
    """

    def __init__(
        self,
        smoother: Smoother,
        x: Tensor,
        smoothed: Tensor,
        hops: Tensor,
        depth: Depth,
    ) -> None:
        self.smoother, self.depth = smoother, depth
        self.dtype = torch.promote_types(x.dtype, torch.float32)
        size = smoother.adjacency.num_nodes
        self.has_relays = len(smoother.spans) > 1
        x = self._on_all_nodes(x, smoother.nodes.start, size)
        if self.has_relays:  # A walk can end at a node of any type.
            whole = replace(smoother, nodes=range(size))
            hops = whole.hops(*depth)
            smoothed = whole.smooth(x, hops)
        self.old = _arrays(smoother.adjacency, x, smoothed.to(x), hops)
        self.component = smoother.adjacency.components
        self.sums = self._sums(self.component, smoother.adjacency.degree, size)
        none = np.empty(0, np.int64)
        self._walk(self.old, none, self.sums, none)  # Compiles before any request.

    def __call__(
        self, request: Smoother, old: Mapping[NodeType, Tensor], x: Tensor, rows: Tensor
    ) -> Tensor:
        """Smooths some nodes of a request, as if it had joined the graph.

        Args:
            request: The operator of the new edges. Each type has its new nodes first.
            old: The ids in the graph of its other nodes, by type.
            x: The input of the new nodes of the smoothed type. Any further rows
                replace the kept input of its old ones.
            rows: The rows of ``x`` to return.
        """
        graph, added = self.smoother.adjacency, request.adjacency
        size = added.num_nodes
        keys = graph.num_nodes + np.arange(size)
        for node_type in old.keys() & self.smoother.spans.keys():
            ids, stop = old[node_type], request.spans[node_type].stop
            nodes = self.smoother.spans[node_type].start + ids.numpy()
            keys[added.row_of[stop - len(ids) : stop]] = graph.row_of[nodes]
        is_old = keys < graph.num_nodes
        given = added.row_of[request.nodes.start : request.nodes.start + len(x)]
        wanted = given[rows.numpy()]

        values = self._on_all_nodes(x, request.nodes.start, size)
        new = _arrays(added, values, values, torch.zeros(size))
        kept = np.setdiff1d(np.flatnonzero(is_old), given, assume_unique=True)
        new.x[kept] = self.old.x[keys[kept]]
        new.smoothed[is_old] = self.old.smoothed[keys[is_old]]

        revised = wanted[is_old[wanted]]
        share = (added.degree[revised] - 1) / graph.degree[keys[revised]]
        starts = np.append(np.flatnonzero(~is_old), revised[share >= LEAST_NEW_SHARE])
        # Hubs come first, since the others' walks end at them.
        starts = starts[np.argsort(-added.degree[starts], kind='stable')]
        self._walk(new, keys, self._joint_sums(added, keys), starts)
        out = torch.from_numpy(new.smoothed[wanted])
        return out[:, :-2] * out[:, -1:] / out[:, -2:-1] if self.has_relays else out

    def _walk(
        self, new: 'GraphArrays', keys: Array, sums: Array, starts: Array
    ) -> None:
        from ..kernels.local_walk import smooth_by_walks

        eps, max_hops = self.depth
        settings = float(eps), int(max_hops), float(self.smoother.r)
        smooth_by_walks(self.old, new, keys, sums, starts, *settings)

    def _sums(self, group: Array, degree: Array, size: int) -> Array:
        """What the limit needs of each group: its sums of two powers of the degrees."""
        powers = degree, degree ** (2 - 2 * self.smoother.r)
        return np.stack([np.bincount(group, each, size) for each in powers], 1)

    def _joint_sums(self, added: Adjacency, keys: Array) -> Array:
        """Those of each request row's component, once the request has joined."""
        size, old = len(keys), np.flatnonzero(keys < len(self.component))
        components, first, which = np.unique(
            self.component[keys[old]], return_index=True, return_inverse=True
        )
        local = added.components
        links = np.append(np.arange(size), old), np.append(local, old[first][which])
        joins = coo_array((np.ones(len(links[0])), links), (size, size))
        group = connected_components(joins, directed=False)[1]
        before = np.ones(size)
        before[old] = self.old.degree[keys[old]]
        sums = self._sums(group, before + added.degree - 1, size)
        # An old component brings all its nodes, of which some are counted already.
        sums -= self._sums(group[old], before[old], size)
        np.add.at(sums, group[old[first]], self.sums[components])
        by_row: Array = sums[group]
        return by_row

    def _on_all_nodes(self, x: Tensor, first: int, size: int) -> Tensor:
        """With relays, two more columns are :math:`m` and 1 of :class:`Smoother`."""
        x = F.pad(x.to(self.dtype), (0, self.has_relays), value=1)
        x = F.pad(x, (0, 0, first, size - first - len(x)))
        return F.pad(x, (0, self.has_relays), value=1)


def _arrays(
    adjacency: Adjacency, x: Tensor, smoothed: Tensor, hops: Tensor
) -> 'GraphArrays':
    from ..kernels.local_walk import GraphArrays

    nodes = torch.from_numpy(adjacency.row_of.argsort())
    weight = np.empty(0) if adjacency.weight is None else adjacency.weight
    values = (each[nodes].contiguous().numpy() for each in (x, smoothed, hops.long()))
    return GraphArrays(
        adjacency.ptr, adjacency.index, weight, adjacency.degree, *values
    )
