"""Remembers which edges pre-training saw, since edges can be a later task's labels."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .hetero import EdgeType
from .lookup import pair_keys
from .time import find_times, up_to


class Exposure(NamedTuple):
    """A graph's relations, by checksums of their edges, and the cut-off on them."""

    checksums: list[int]
    time_attr: str | None
    max_time: float | None

    @classmethod
    def to(
        cls, graph: HeteroData, time_attr: str | None, max_time: float | None
    ) -> 'Exposure':
        """Describes pre-training on a graph whose relations have their reverses."""
        checksums = [_checksum(store.edge_index) for store in graph.edge_stores]
        return cls(checksums, time_attr, max_time)

    def seen_edges(self, graph: HeteroData, edge_type: EdgeType) -> Tensor:
        """Marks the edges that were seen. None, if the relation is another one."""
        edge_index = graph[edge_type].edge_index
        seen = torch.full(
            (edge_index.size(1),), _checksum(edge_index) in self.checksums
        )
        if self.max_time is None:
            return seen
        times = find_times(graph, self.time_attr)
        if not times:
            return torch.zeros_like(seen)
        if edge_type in times:
            seen &= up_to(times[edge_type], self.max_time)
        for node_type, index in zip(edge_type[::2], edge_index, strict=True):
            if node_type in times:
                seen &= up_to(times[node_type][index], self.max_time)
        return seen


def _checksum(edge_index: Tensor) -> int:
    """The same for any order of the edges."""
    keys = pair_keys(*edge_index) * 0x2545F4914F6CDD1D
    return int(((keys ^ keys >> 29) * 0x2545F4914F6CDD1D).sum())
