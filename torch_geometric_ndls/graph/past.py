"""The time rule: a row sees the graph as it stood at its time, inclusive.

Near hops are read from a :class:`History` at the row's own time. For the rest, rows
that are close in time share the snapshot of the earliest among them.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..storage.encoding import stored

# Snapshots over the time that a model learns from. Each costs a pass over the graph.
NUM_CELLS = 8


class Span(NamedTuple):
    """For each query, a range of the places in a :class:`History`."""

    start: Tensor
    stop: Tensor


class History:
    """Events sorted by node and time, so that a node's past is one range of them.

    Args:
        nodes: The node that each event reaches, such as an edge's destination.
        time: When it does.

    Attributes:
        order: The event at each place.
    """

    def __init__(self, nodes: Tensor, time: Tensor) -> None:
        self._moments, rank = time.unique(return_inverse=True)
        self._keys, self.order = self._key(nodes, rank).sort(stable=True)

    def until(self, nodes: Tensor, time: Tensor) -> Span:
        """The events of each node up to its time, by one binary search for each end."""
        dtype = torch.promote_types(time.dtype, self._moments.dtype)
        rank = torch.searchsorted(
            self._moments.to(dtype), time.to(dtype).contiguous(), right=True
        )
        ends = self._key(nodes, 0), self._key(nodes, rank)
        return Span(*(torch.searchsorted(self._keys, keys) for keys in ends))

    def latest(self, span: Span, count: int) -> tuple[Tensor, Tensor]:
        """The last ``count`` events of each range: its position, and the event."""
        size = (span.stop - span.start).clamp(max=count)
        query = torch.repeat_interleave(size)
        shift = span.stop - size.cumsum(0)
        return query, self.order[torch.arange(len(query)) + shift[query]]

    def _key(self, nodes: Tensor, rank: Tensor | int) -> Tensor:
        return nodes * (len(self._moments) + 1) + rank


def in_snapshot(time: Tensor, receiver_time: Tensor | None, cut_off: Tensor) -> Tensor:
    """Marks the edges of a snapshot, in which later nodes hear from their own past.

    Args:
        time: When each edge came to be, which is no earlier than its ends.
        receiver_time: The time of its destination, if that has one.
        cut_off: The snapshot's time, of shape ``[1]`` so that it keeps its precision
            beside times of another type.
    """
    is_past = time <= cut_off
    return is_past if receiver_time is None else is_past | (time <= receiver_time)


@stored('time_grid')
@dataclass(frozen=True)
class TimeGrid:
    """Groups rows that may share one snapshot of the graph.

    Over the time that a model learned from, the cells hold equally many rows. Beyond
    it they widen with the distance, so that there are few on any graph. They are fixed
    in fitting, so no later row changes the group of an earlier one.

    Attributes:
        bounds: Where the cells start, from the first time learned from to the last.
        is_exact: Whether near hops are read at each row's own time. Models of format
            version 2 were trained on the snapshots alone.
    """

    bounds: list[float]
    is_exact: bool = True

    @classmethod
    def over(cls, time: Tensor) -> Self:
        """The grid for the times of the training and validation rows."""
        bounds = time.unique()
        if len(bounds) > NUM_CELLS + 1:
            places = torch.arange(NUM_CELLS + 1) * (len(time) - 1) // NUM_CELLS
            bounds = time.sort().values[places].unique()
        return cls(bounds.tolist())

    @classmethod
    def for_split(cls, time: Tensor, train: Tensor, val: Tensor) -> Self:
        """A cell begins with the first validation row, and so sees all of training."""
        return cls.over(torch.cat([time[train], time[val].sort().values[:1]]))

    def cut_offs(self, time: Tensor) -> Tensor:
        """For each of all rows, the earliest time of a row in its cell."""
        bounds = torch.from_numpy(np.array(self.bounds))
        usual = float(bounds.diff().median()) if len(bounds) > 1 else 1.0
        inside = time.maximum(bounds[:1]).minimum(bounds[-1:])
        beyond = (time - inside).double() / (usual * NUM_CELLS / 2)
        steps = beyond.sign() * (NUM_CELLS * beyond.abs().log1p()).ceil()
        cell = torch.searchsorted(bounds.to(inside), inside, right=True) + steps
        cells, group = cell.unique(return_inverse=True)
        earliest = time.new_empty(len(cells))
        earliest.scatter_reduce_(0, group, time, 'amin', include_self=False)
        return earliest[group]
