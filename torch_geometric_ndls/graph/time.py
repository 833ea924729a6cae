"""Reads the times on a graph's nodes and edges."""

import math

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .features import check_finite
from .hetero import EdgeType, NodeType, store_items, store_name

Times = dict[NodeType | EdgeType, Tensor]

DEFAULT_TIME_ATTR = 'time'
# Where PrepareGraph writes times for the encoder.
SCALED_TIME = 'scaled_time'


def read_times(graph: HeteroData, time_attr: str | None) -> Times:
    """Returns 1-D int64 or float64 times for each store that has them.

    Args:
        graph: A graph from :func:`as_hetero`.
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


def _check_time(value: object, num_rows: int, name: str) -> Tensor:
    try:
        time = torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f'{name} must hold numbers: {error}') from error
    if time.shape not in ((num_rows,), (num_rows, 1)):
        raise ValueError(f'{name} has shape {list(time.shape)}, not [{num_rows}]')
    time = time.detach().reshape(num_rows)
    if not time.is_floating_point():
        return time.long()
    check_finite(time, name)
    return time.double()
