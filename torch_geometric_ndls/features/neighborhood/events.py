"""Finds the entities of some rows, and the events that happened to those.

A *link* is a step along which each node has at most one neighbour, as an order has one
buyer. Other steps bring *events*, as a buyer has many orders.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ...graph.clock import just_after
from ...graph.hetero import NodeType
from ...graph.label_time import is_distinct
from ...graph.past import History
from ...graph.schema import Place
from .paths import Path, Step
from .snapshots import TimedEdges, timed_edges
from .view import GraphView


class Events(NamedTuple):
    """For each event: its row in a table, the entity that it reaches, and when."""

    row: Tensor
    entity: Tensor
    time: Tensor | None


def list_routes(view: GraphView) -> list[tuple[Path, Path, Place]]:
    """The ways from a row to events, the shortest first.

    Each has up to two links to an entity and up to two steps from events to it, but no
    more than three in all, and the table that holds the events' values.
    """

    @cache
    def is_link(step: Step) -> bool:
        return is_distinct(_edges(timed_edges(view), step).entity)

    def steps(node_type: NodeType, after: Path = ()) -> list[Step]:
        back = [step.flipped for step in after]
        used = (
            s for s in view.steps_to(node_type) if view.graph[s.edge_type].num_edges
        )
        return [step for step in used if step not in back]

    near = [(step,) for step in steps(view.node_type) if is_link(step)]
    far = [(s, *p) for p in near for s in steps(p[0].source, p) if is_link(s)]
    routes: list[tuple[Path, Path]] = [(links, ()) for links in near + far]
    for links in [(), *near, *far]:
        for last in steps(links[0].source if links else view.node_type):
            if is_link(last):
                continue
            routes.append((links, (last,)))
            for first in steps(last.source, (last,)) if len(links) < 2 else ():
                # Otherwise the events would multiply.
                if is_link(first) or is_link(last.flipped):
                    routes.append((links, (first, last)))
    found: list[tuple[Path, Path, Place]] = []
    for links, path in sorted(routes, key=lambda route: len(route[0] + route[1])):
        found.append((links, path, ((path + links)[0].source, 'x')))
        listed = [t for s in path[:1] for t in s[:2] if t and view.has(t, 'edge_attr')]
        found += [(links, path, (edge_type, 'edge_attr')) for edge_type in listed[:1]]
    return found


def _edges(timed: TimedEdges, step: Step, table: Place | None = None) -> Events:
    """A step's edges, each once. Their rows are their sources, or their numbers."""
    listings = [t for t in step[:2] if t in timed.graph.edge_types]
    listings.sort(key=lambda t: ((t, 'edge_attr') != table, t not in timed.times))
    numbers = {t: torch.arange(timed.graph[t].num_edges) for t in listings[:1]}
    index, number, time = timed(step, numbers)
    if number is not None and table is not None and table[1] == 'edge_attr':
        return Events(number, index[1], time)
    return Events(index[0], index[1], time)


def list_events(timed: TimedEdges, links: Path, path: Path, table: Place) -> Events:
    """What comes along a path. An entity's other rows count once they are past."""
    if not path:
        has_type = table[0] in timed.graph.node_types
        nodes = torch.arange(timed.graph[table[0]].num_nodes if has_type else 0)
        return Events(nodes, nodes, timed.times.get(table[0]))
    row, entity, time = _edges(timed, path[0], table)
    for step in path[1:]:
        onward = _edges(timed, step)
        arrivals = History(entity, torch.zeros_like(entity))
        span = arrivals.until(onward.row, torch.zeros_like(onward.row))
        second, first = arrivals.latest(span, len(entity))
        times = [
            t[at] for t, at in ((time, first), (onward.time, second)) if t is not None
        ]
        row, entity = row[first], onward.entity[second]
        time = times[0].maximum(times[-1]) if times else None
    if time is not None and links and any(s.source == links[-1].target for s in path):
        time = just_after(time)
    return Events(row, entity, time)


def follow_link(timed: TimedEdges, link: Step, nodes: Tensor, time: Tensor) -> Tensor:
    """The neighbour that each node had at its time, or -1."""

    def lay_out() -> tuple[Events, History]:
        edges = _edges(timed, link)
        since = torch.zeros_like(edges.row) if edges.time is None else edges.time
        return edges, History(edges.entity, since)

    edges, history = timed.cache(('link', link), lay_out)
    span = history.until(nodes, torch.zeros_like(time) if edges.time is None else time)
    query, edge = history.latest(span, 1)
    return torch.full_like(nodes, -1).index_copy_(0, query, edges.row[edge])
