"""Finds the times on a graph's nodes and edges."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .clock import Clock, TimeLike, never, read_some_times, read_time
from .hetero import CheckedGraph, EdgeType, NodeType, store_items, store_name
from .lookup import match_copies, pair_keys

Times = dict[NodeType | EdgeType, Tensor]

DEFAULT_TIME_ATTR = 'time'
# When each row's label is known.
LABEL_TIME = 'label_time'
# Where PrepareGraph writes times for the encoder.
SCALED_TIME = 'scaled_time'
# Where dates have become numbers: the kind that they were.
_KIND_ATTR = 'time_kind'
# Dates from 1971 on are at least this many microseconds, which Unix times never are.
_LEAST_DATE = 3e13
# A cut-off such as sys.maxsize or infinity lets all through, in any unit.
_NO_LIMIT = 2**62


def read_times(graph: HeteroData, time_attr: str | None) -> Times:
    """Returns 1-D int64 or float64 times for each store that has them.

    Args:
        graph: A graph from :func:`read_graph`.
        time_attr: The attribute to read. Where a store lacks it, PyG's usual names
            are read: ``time``, and on edges ``edge_time``.

    Raises:
        ValueError: If no store has ``time_attr``, or the times cannot be compared.
    """
    if time_attr and not has_time_attr(graph, time_attr):
        raise ValueError(f'No node or edge has the time attribute {time_attr!r}')
    return find_times(graph, time_attr)


def has_time_attr(graph: HeteroData, time_attr: str | None) -> bool:
    """Whether any store has the attribute, as it is or after ``edge_``."""
    names = time_attr, f'edge_{time_attr}'
    return any(name in store for name in names for store in graph.stores)


def find_times(graph: HeteroData, time_attr: str | None) -> Times:
    """Like :func:`read_times`, for a graph that may lack the attribute."""
    return _read(graph, time_attr)[0]


def with_numeric_times(
    graph: CheckedGraph, time_attr: str | None
) -> tuple[CheckedGraph, Clock | None]:
    """A copy with all times as numbers under one name, and what they were."""
    times, clock = _read(graph, time_attr)
    graph = copy.copy(graph)
    attrs = dict(_time_attrs(graph, time_attr))
    for key in times:
        attr = attrs.get(key, time_attr or DEFAULT_TIME_ATTR)
        store = graph.get_node_store(key) if isinstance(key, str) else graph[key]
        if LABEL_TIME in store:
            store[LABEL_TIME] = read_label_time(store, attr, store_name(key))
        store[attr] = store[time_attr or DEFAULT_TIME_ATTR] = times[key]
        if clock is not None and clock.kind != 'numbers':
            store[_KIND_ATTR] = clock.kind
    return graph, clock


def read_label_time(
    attrs: Mapping[str, Any], time_attr: str | None, name: str
) -> Tensor:
    """The ``label_time`` of the store ``name`` as numbers. An empty cell means never.

    Raises:
        ValueError: If it does not compare with the times in ``time_attr``.
    """
    label_time, is_there, clock = read_some_times(
        attrs[LABEL_TIME], f'{name}.{LABEL_TIME}'
    )
    if time_attr is not None and is_there.any():
        _, own = read_time(attrs[time_attr], len(label_time), f'{name}.{time_attr}')
        own.check(clock, f'{name}.{time_attr}', f'{name}.{LABEL_TIME}')
    return label_time.where(is_there, never(label_time))


@dataclass(frozen=True)
class CutOffs:
    """Reads users' cut-offs in the unit of one graph's :func:`read_times`.

    Attributes:
        clock: What the graph's times are, if it has any.
        numbers: What they are as numbers, if they were dates and the user has seen them
            as numbers, in a prepared graph.
    """

    clock: Clock | None
    numbers: Clock | None

    @classmethod
    def of(cls, graph: HeteroData, time_attr: str | None) -> Self:
        times, clock = _read(graph, time_attr)
        if not (times and any(_KIND_ATTR in store for store in graph.stores)):
            return cls(clock, None)
        time = max(times.values(), key=len)
        return cls(clock, read_time(time, len(time), 'time')[1])

    def __call__(self, value: TimeLike | Tensor) -> float:
        """Raises a :class:`ValueError` unless it compares with the graph's times."""
        value = value.item() if isinstance(value, Tensor | np.number) else value
        if isinstance(value, int | float) and abs(value) >= _NO_LIMIT:
            return value
        name = f'the time cut-off {value!r}'
        time, own = read_time([value], 1, name)
        clock = (own.kind == 'numbers' and self.numbers) or self.clock
        if clock is not None:  # A cut-off may lie far beyond times that count from 0.
            replace(clock, reach=None).check(own, "the graph's times", name)
        return time.item()


def read_cut_off(graph: HeteroData, time_attr: str | None, value: TimeLike) -> float:
    """One cut-off; see :class:`CutOffs`."""
    return CutOffs.of(graph, time_attr)(value)


def up_to(time: Tensor, max_time: float) -> Tensor:
    """Marks the times up to an inclusive cut-off, never comparing in float32."""
    if time.is_floating_point():
        return time <= max_time
    bounds = torch.iinfo(torch.long)
    return time <= math.floor(min(max(max_time, bounds.min), bounds.max))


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


def _time_attrs(
    graph: HeteroData, time_attr: str | None
) -> Iterator[tuple[NodeType | EdgeType, str]]:
    """Yields each store that has times, with the attribute that holds them."""
    names = [time_attr or DEFAULT_TIME_ATTR, DEFAULT_TIME_ATTR]
    on_edges = [each for name in names for each in (name, f'edge_{name}')]
    for key, store in store_items(graph):
        found = [a for a in (names if isinstance(key, str) else on_edges) if a in store]
        if found:
            yield key, found[0]


def _read(graph: HeteroData, time_attr: str | None) -> tuple[Times, Clock | None]:
    times: Times = {}
    clocks: dict[str, Clock] = {}
    stores = dict(store_items(graph))
    kind = next((s[_KIND_ATTR] for s in stores.values() if _KIND_ATTR in s), None)
    for key, attr in _time_attrs(graph, time_attr):
        store = stores[key]
        name = f'{store_name(key)}.{attr}'
        num_rows = store.num_nodes if isinstance(key, str) else store.num_edges
        times[key], clock = read_time(store[attr], num_rows, name)
        if kind and clock.kind == 'numbers' and _were_dates(times[key], clock):
            clock = Clock(kind)
        if num_rows:
            clocks[name] = clock
    for first, second in combinations(clocks, 2):
        clocks[first].check(clocks[second], first, second)
    common = max(
        clocks.values(), key=lambda c: c.magnitude or c.reach or 0, default=None
    )
    return times | _mirrored_times(graph, times), common


def _were_dates(time: Tensor, clock: Clock) -> bool:
    """The user may have put other numbers on a graph whose dates became numbers."""
    is_whole_seconds = bool((time % 10**6 == 0).all())
    return is_whole_seconds or (clock.magnitude or _LEAST_DATE) >= _LEAST_DATE


def _mirrored_times(graph: HeteroData, times: Times) -> Times:
    """Times for the relations that have none, but list timed edges backwards."""
    found: Times = {}
    timed = [t for t in graph.edge_types if t in times]
    for edge_type in set(graph.edge_types) - set(timed) if timed else ():
        keys = pair_keys(*graph[edge_type].edge_index.flip(0))
        for other in timed:
            if other[::-2] == edge_type[::2] and len(times[other]) == len(keys):
                twin = match_copies(pair_keys(*graph[other].edge_index), keys)
                found |= {} if twin is None else {edge_type: times[other][twin]}
    return found
