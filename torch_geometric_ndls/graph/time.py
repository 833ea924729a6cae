"""Reads the times on a graph's nodes and edges."""

import math
from dataclasses import dataclass
from datetime import date
from functools import reduce
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .features import check_finite
from .hetero import DATE_TYPE, EdgeType, NodeType, store_items, store_name

TimeLike = float | date | np.datetime64 | str
Times = dict[NodeType | EdgeType, Tensor]

DEFAULT_TIME_ATTR = 'time'
# Where PrepareGraph writes times for the encoder.
SCALED_TIME = 'scaled_time'
NUM_CELLS = 8
# What NumPy's and pandas' NaT becomes as a number.
_NOT_A_TIME = -(2**63)


def read_times(graph: HeteroData, time_attr: str | None) -> Times:
    """Returns 1-D int64 or float64 times for each store that has them.

    Dates become microseconds since 1970.

    Args:
        graph: A graph from :func:`read_graph`.
        time_attr: The attribute to read, or ``None`` for ``'time'`` where present.

    Raises:
        ValueError: If no store has ``time_attr``, or one does not hold a finite
            number for each of its rows.
    """
    times = find_times(graph, time_attr)
    if time_attr is not None and not times:
        raise ValueError(f'No node or edge has the time attribute {time_attr!r}')
    return times


def find_times(graph: HeteroData, time_attr: str | None) -> Times:
    """Like :func:`read_times`, for a graph that may lack the attribute."""
    attr = time_attr or DEFAULT_TIME_ATTR
    times: Times = {}
    for key, store in store_items(graph):
        if attr in store:
            num_rows = store.num_nodes if isinstance(key, str) else store.num_edges
            times[key] = _check_time(store[attr], num_rows, f'{store_name(key)}.{attr}')
    return times


def up_to(time: Tensor, max_time: float) -> Tensor:
    """Marks the times up to an inclusive cut-off, never comparing in float32."""
    if time.is_floating_point():
        return time <= max_time
    bounds = torch.iinfo(torch.long)
    return time <= math.floor(min(max(max_time, bounds.min), bounds.max))


def read_cut_off(graph: HeteroData, time_attr: str | None, value: TimeLike) -> float:
    """A user's cut-off in the unit of :func:`read_times`.

    Raises:
        ValueError: If only one of it and the graph's times is a date.
    """
    attr = time_attr or DEFAULT_TIME_ATTR
    is_date = isinstance(value, date | np.datetime64 | str)
    for key, store in store_items(graph):
        if attr in store and _holds_dates(store[attr]) != is_date:
            raise ValueError(
                f'The time cut-off {value!r} and {store_name(key)}.{attr} must both '
                f'be dates, or both be numbers'
            )
    return _check_time([value], 1, 'The time cut-off').item()


def row_times(
    graph: HeteroData, key: NodeType | EdgeType, times: Times
) -> Tensor | None:
    """When each node or edge came to be. An edge is no older than its ends."""
    if isinstance(key, str):
        return times.get(key)
    ends = zip(key[::2], graph[key].edge_index, strict=True)
    parts = [times[end][index] for end, index in ends if end in times]
    parts += [times[key]] if key in times else []
    return reduce(torch.maximum, parts) if parts else None


@dataclass(frozen=True)
class TimeGrid:
    """Groups rows that may share one snapshot of the graph.

    Over the time that a model learned from, the cells hold equally many rows. Beyond
    it they widen with the distance, so that there are few on any graph. They are fixed
    in fitting, so no later row changes the group of an earlier one.

    Attributes:
        bounds: Where the cells start, from the first time learned from to the last.
    """

    bounds: list[float]

    @classmethod
    def over(cls, time: Tensor) -> Self:
        """The grid for the times of the training and validation rows."""
        bounds = time.unique()
        if len(bounds) > NUM_CELLS + 1:
            places = torch.arange(NUM_CELLS + 1) * (len(time) - 1) // NUM_CELLS
            bounds = time.sort().values[places].unique()
        return cls(bounds.tolist())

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


def _holds_dates(value: Any) -> bool:
    if isinstance(value, Tensor) or len(value) == 0:
        return False
    return isinstance(np.ravel(value)[0], date | np.datetime64 | str)


def _check_time(value: Any, num_rows: int, name: str) -> Tensor:
    try:
        if _holds_dates(value):
            value = np.asarray(value, DATE_TYPE).astype(np.int64)
        time = value if isinstance(value, Tensor) else torch.tensor(np.asarray(value))
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f'{name} must hold numbers or dates: {error}') from error
    if time.shape not in ((num_rows,), (num_rows, 1)):
        raise ValueError(f'{name} has shape {list(time.shape)}, not [{num_rows}]')
    time = time.detach().reshape(num_rows)
    check_finite(time, name)
    time = time.double() if time.is_floating_point() else time.long()
    if (time == _NOT_A_TIME).any():
        raise ValueError(f'{name} holds missing times (NaT)')
    return time
