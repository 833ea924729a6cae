"""Finds nodes and edges by their ids."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from .hetero import EdgeType

SOURCE, DESTINATION = 0, 1


def pair_keys(first: Tensor, second: Tensor) -> Tensor:
    """One int64 for each pair of ids below 2**31."""
    return first << 32 | second


def scramble(keys: Tensor) -> Tensor:
    """Mixes the bits of int64 keys."""
    keys = (keys + 1) * 0x2545F4914F6CDD1D
    return (keys ^ keys >> 29) * 0x2545F4914F6CDD1D >> 16


def locate(ids: Tensor, wanted: Tensor) -> Tensor:
    """The first position in ``ids`` of each of ``wanted``, or -1."""
    ordered, order = ids.sort(stable=True)
    return F.pad(order, (0, 1), value=-1)[search_sorted(ordered, wanted)]


def search_sorted(ids: Tensor, wanted: Tensor) -> Tensor:
    """:func:`locate` for ``ids`` that are sorted."""
    if len(ids) == 0:
        return torch.full_like(wanted, -1, dtype=torch.long)
    at = torch.searchsorted(ids, wanted.contiguous()).clamp_(max=len(ids) - 1)
    return at.where(ids[at] == wanted, -1)


def are_same_ids(first: Tensor, second: Tensor) -> bool:
    """Whether both list the same ids as often. NumPy's sort is the vectorised one."""
    return np.array_equal(np.sort(first.numpy()), np.sort(second.numpy()))


def match_copies(ids: Tensor, wanted: Tensor) -> Tensor | None:
    """Like :func:`locate` but copy by copy, if both list the same ids as often."""
    (ordered, order), (asked, places) = (x.sort(stable=True) for x in (ids, wanted))
    return order[places.argsort()] if ordered.equal(asked) else None


class Groups:
    """Lists the positions that hold each value of ``index``."""

    def __init__(self, index: Tensor, num_groups: int) -> None:
        self.order = index.argsort(stable=True)
        self.size = index.bincount(minlength=num_groups)
        self.start = self.size.cumsum(0) - self.size

    def __call__(self, groups: Tensor) -> tuple[Tensor, Tensor]:
        """For each member of ``groups``: its group's place in them, and itself."""
        size = self.size[groups]
        owner = torch.repeat_interleave(size)
        shift = self.start[groups] - (size.cumsum(0) - size)
        return owner, self.order[torch.arange(len(owner)) + shift[owner]]


class Incidence:
    """Lists the edges at given nodes, in time linear in their number."""

    def __init__(self, graph: HeteroData) -> None:
        self.graph = graph
        self._groups: dict[tuple[EdgeType, int], Groups] = {}

    def at(self, edge_type: EdgeType, side: int) -> Groups:
        """The edges of a relation, grouped by ``SOURCE`` or ``DESTINATION``."""
        if (edge_type, side) not in self._groups:
            index = self.graph[edge_type].edge_index[side]
            num_nodes = self.graph[edge_type[2 * side]].num_nodes
            self._groups[edge_type, side] = Groups(index, num_nodes)
        return self._groups[edge_type, side]


def is_among(pairs: Tensor, others: Tensor) -> Tensor:
    """Marks the pairs that are in ``others`` too."""
    return torch.isin(pair_keys(*pairs), pair_keys(*others))
