"""A row's past as columns: the events of the entities that it is linked to.

A *link* is a step along which each node has at most one neighbour, as an order has one
buyer. Other steps bring *events*, as a buyer has many orders. Every column is exact at
the row's own time, inclusive.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple, Self

import pandas as pd
import torch
from torch import Tensor

from ...graph.cells import DATE_PARTS
from ...graph.clock import DAY, just_after
from ...graph.header import MAX_DENSE_ENTRIES
from ...graph.hetero import NodeType
from ...graph.label_time import is_distinct
from ...graph.lazy import BLOCK_ENTRIES
from ...graph.past import History
from ...graph.schema import Place
from ...labels.encoding import LabelEncoding
from ...labels.metrics import indicators
from ...smoothing.labels import Known
from ...smoothing.running import LAST, RunningMeans
from ...storage.encoding import stored
from ..columns.projection import sample_rows
from ..columns.reader import take_rows
from ..columns.robust import RobustScaling
from .blocks import Part
from .bound_view import NewNodeView
from .inputs import BASIS_ROWS
from .label_block import label_names
from .paths import Path, Step, path_name
from .snapshots import TimedEdges, timed_edges
from .view import GraphView

# The spans over which means fade, in typical gaps between an entity's events.
SPANS = 2, 8, 32
# Where events come in bursts, the median gap says nothing of the time between bursts.
# So the typical gap is at least this share of the mean.
LEAST_GAP = 0.25
# The most columns of one table that are summarised, and of the whole block.
MAX_INPUTS, MAX_COLUMNS = 64, 768


class Events(NamedTuple):
    """For each event: its row in a table, the entity that it reaches, and when."""

    row: Tensor
    entity: Tensor
    time: Tensor | None


@stored('trail')
class Trail(NamedTuple):
    """One kind of event of one kind of entity.

    Attributes:
        links: The links from the entity to the row. Without any, the row is the entity.
        path: The steps from the events to the entity. Without any, the entity's own
            values are read.
        table: Holds the events' values.
        columns: The columns of it that are summarised.
        gap: The typical time between an entity's events: 0 if none has two moments,
            and ``None`` if they have no times.
    """

    links: Path
    path: Path
    table: Place
    columns: tuple[int, ...]
    gap: float | None

    @property
    def spans(self) -> dict[str, float]:
        """How fast each of its means fades. At a second step, one has to do."""
        if not self.gap:
            return {'mean': math.inf}
        if len(self.path) > 1:
            return {f'recent{SPANS[1]}': SPANS[1] * self.gap}
        fading = {f'recent{span}': span * self.gap for span in SPANS}
        return {'last': LAST, **fading, 'mean': math.inf}

    @property
    def windows(self) -> dict[str, float]:
        """How far back each of its counts goes, beside that of all events."""
        return {f'log_count{span}': span * self.gap for span in SPANS if self.gap}

    def names(self, inputs: list[str], prefix: str = '') -> list[str]:
        """The names of its columns in the block, from those of the values."""
        events = path_name(self.path + self.links)
        kinds = ['log_count', *self.windows]
        kinds += [] if self.gap is None else ['log_since_first', 'log_since_last']
        means = [f'{kind}({events}.{name})' for kind in self.spans for name in inputs]
        return means + [f'{prefix}{kind}({events})' for kind in kinds]

    def summarise(
        self, running: RunningMeans, x: Tensor, entities: Tensor, time: Tensor
    ) -> Tensor:
        """Its columns for some rows, with NaN where there is nothing to summarise."""
        time = torch.zeros_like(time) if self.gap is None else time
        means = [running(x, entities, time, span=span) for span in self.spans.values()]
        start, stop = running.history.until(entities, time)
        sizes = [stop - start]
        for window in self.windows.values():
            sizes += [stop - running.history.until(entities, time.double() - window)[1]]
        for place in () if self.gap is None else (start, stop - 1):
            age = torch.full_like(time, math.nan, dtype=torch.double)
            age[stop > start] = (
                time[stop > start] - running.time[place[stop > start]]
            ).double()
            sizes += [age / (self.gap or 1)]
        return torch.cat([*means, torch.stack(sizes, dim=1).log1p()], dim=1)


@stored('history_block')
@dataclass(frozen=True, eq=False)
class HistoryBlock:
    """Counts, recency, last values and fading means of the events before each row.

    Attributes:
        trails: What is summarised, the nearest first.
        label_trails: The other rows of each entity, whose labels are summarised.
        scalings: Bring the columns of each trail to a common scale. Without any, they
            keep their units.
    """

    trails: list[Trail]
    label_trails: list[Trail]
    scalings: list[RobustScaling] | None = None

    @classmethod
    def fit(cls, view: GraphView) -> Self:
        """Finds the trails and their spans in a graph with times. No label is read."""
        timed, own = timed_edges(view), view.node_type
        if own not in timed.times:
            raise ValueError(
                f"The block 'history' needs {own!r} to have times, splits that follow "
                f'one another in time, and transductive=False'
            )
        varying = cache(partial(_varying_columns, view))
        trails, label_trails, room = [], [], MAX_COLUMNS
        for links, path, table in _routes(view):
            gap = _typical_gap(_events(timed, links, path, table))
            trail = Trail(links, path, table, varying(table), gap)
            if table == (own, 'x') and len(path) == 1 and links:
                label_trails.append(trail)
            # Rows that only ask a question are no events: later tables may drop them.
            is_event = varying((own, 'x')) or all(s.source != own for s in path)
            width = len(trail.names([''] * len(trail.columns)))
            if is_event and width <= room:
                trails.append(trail)
                room -= width
        return cls(trails, label_trails)

    @property
    def has_events(self) -> bool:
        """Whether anything in the rows' past has a time."""
        return any(trail.path and trail.gap is not None for trail in self.trails)

    def scaled(self, view: GraphView, seed: int) -> Self:
        """This block with scales from a sample of a graph's rows."""
        rows = sample_rows(view.count(view.node_type), BASIS_ROWS, seed)
        scalings = [RobustScaling.fit(_read(view, each, rows)) for each in self.trails]
        timed_edges(view).cache.clear()
        return replace(self, scalings=scalings)

    def parts(self, view: GraphView) -> Iterator[Part]:
        def read(number: int, rows: Tensor) -> Tensor:
            x = _read(view, self.trails[number], rows)
            return self.scalings[number](x) if self.scalings else x.float()

        for number, trail in enumerate(self.trails):
            inputs = [view.names(*trail.table)[column] for column in trail.columns]
            yield Part(
                'history', trail.names(inputs), partial(read, number), variant=trail
            )

    def label_parts(
        self, view: GraphView, encoding: LabelEncoding, known: Known
    ) -> Iterator[Part]:
        """The same for labels, each of which is an event at the time it is known."""
        for trail in self.label_trails:
            read = partial(_read_labels, view, trail, encoding, known)
            names = [f'known_{name}' for name in label_names(encoding)]
            yield Part('history', trail.names(names, 'known_'), read, variant=trail)


def _routes(view: GraphView) -> list[tuple[Path, Path, Place]]:
    """Up to two links, and then up to two steps to events: three in all."""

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


def _varying_columns(view: GraphView, table: Place) -> tuple[int, ...]:
    """The columns that vary on a sample, without those of the calendar."""
    if not view.has(*table) or len(x := view.matrix(*table)) == 0:
        return ()
    rows = sample_rows(len(x), min(BASIS_ROWS, MAX_DENSE_ENTRIES // x.shape[1]), seed=0)
    dates = view.scope.schema.headers[table].dates
    calendar = {f'{date}.{part}' for date in dates for part in DATE_PARTS[1:]}
    frame = pd.DataFrame(take_rows(x, rows).numpy())
    varies = frame.columns[frame.max() > frame.min()]
    names = view.names(*table)
    return tuple(int(i) for i in varies if names[i] not in calendar)[:MAX_INPUTS]


def _typical_gap(events: Events) -> float | None:
    if events.time is None:
        return None
    order = History(events.entity, events.time).order
    gaps = events.time[order].diff()[events.entity[order].diff() == 0]
    gaps = gaps[gaps > 0].double()
    return float(max(gaps.median(), LEAST_GAP * gaps.mean())) if len(gaps) else 0.0


def _edges(timed: TimedEdges, step: Step, table: Place | None = None) -> Events:
    """A step's edges, each once. Their rows are their sources, or their numbers."""
    listings = [t for t in step[:2] if t in timed.graph.edge_types]
    listings.sort(key=lambda t: ((t, 'edge_attr') != table, t not in timed.times))
    numbers = {t: torch.arange(timed.graph[t].num_edges) for t in listings[:1]}
    index, number, time = timed(step, numbers)
    if number is not None and table is not None and table[1] == 'edge_attr':
        return Events(number, index[1], time)
    return Events(index[0], index[1], time)


def _events(timed: TimedEdges, links: Path, path: Path, table: Place) -> Events:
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


def _follow(timed: TimedEdges, link: Step, nodes: Tensor, time: Tensor) -> Tensor:
    """The neighbour that each node had at its time, or -1."""

    def lay_out() -> tuple[Events, History]:
        edges = _edges(timed, link)
        since = torch.zeros_like(edges.row) if edges.time is None else edges.time
        return edges, History(edges.entity, since)

    edges, history = timed.cached(('link', link), lay_out)
    span = history.until(nodes, torch.zeros_like(time) if edges.time is None else time)
    query, edge = history.latest(span, 1)
    return torch.full_like(nodes, -1).index_copy_(0, query, edges.row[edge])


def _entities(view: GraphView, trail: Trail, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The entity of each row, or -1, and the row's time."""
    timed, links = _whole(view), list(trail.links)
    if isinstance(view, NewNodeView):
        time = _request_times(view, trail)[rows]
        nodes = torch.full_like(rows, -1)
        if links:
            link = links.pop()
            linked = _follow(TimedEdges(view.graph, {}), link, rows, time)
            place = linked - view.count(link.source)
            nodes[place >= 0] = view.new.old[link.source][place[place >= 0]]
    else:
        nodes, time = rows, timed.times[view.node_type][rows]
    for link in reversed(links):
        nodes = _follow(timed, link, nodes, time)
    return nodes, time


def _request_times(view: NewNodeView, trail: Trail) -> Tensor:
    """The times of new rows, by default now. A request must not add to their past."""
    own, attr = view.node_type, view.scope.schema.time_attr
    now = _whole(view).latest.expand(view.count(own))
    time: Tensor = view.attrs(own).get(attr, now)
    adds_events = any(len(view.edges(step, {})[0][0]) for step in trail.path)
    is_of_rows = trail.links and any(step.source == own for step in trail.path)
    has_others = any(view.count(other) for other in view.new.old if other != own)
    # Rows of one time are not in one another's past.
    if has_others or (adds_events and (not is_of_rows or time.diff().any())):
        raise ValueError(
            f"This model reads each row's past, so new may hold only rows of {own!r}, "
            f'with their links and one {attr!r}. Call predict on the grown graph'
        )
    return time


def _whole(view: GraphView) -> TimedEdges:
    return timed_edges(view.bound if isinstance(view, NewNodeView) else view)


def _read(view: GraphView, trail: Trail, rows: Tensor) -> Tensor:
    timed, schema = _whole(view), view.scope.schema

    def lay_out() -> tuple[RunningMeans, Tensor]:
        row, entity, time = _events(timed, trail.links, trail.path, trail.table)
        time = torch.zeros_like(row) if time is None or trail.gap is None else time
        x = torch.empty(len(row) and int(row.max()) + 1, len(trail.columns))
        if x.numel():
            x = timed.cached(trail.table, values)
        return RunningMeans(torch.stack([row, entity]), time), x

    def values() -> Tensor:
        x = GraphView(timed.graph, view.scope).matrix(*trail.table)
        blocks = torch.arange(len(x)).split(BLOCK_ENTRIES // x.shape[1] + 1)
        return torch.cat([x[rows][:, list(trail.columns)].float() for rows in blocks])

    entities, time = _entities(view, trail, rows)
    out = trail.summarise(*timed.cached(trail, lay_out), entities, time)
    # A date in a table without times, such as a birthday, counts from the row's time.
    header = schema.headers.get(trail.table)
    if (
        header
        and not header.is_timed
        and schema.clock
        and schema.clock.kind != 'numbers'
    ):
        names, days = header.labels(''), [f'{date}.days' for date in header.dates]
        is_date = [names[column] in days for column in trail.columns] * len(trail.spans)
        out[:, torch.tensor(is_date).nonzero()[:, 0]] -= time.double()[:, None] / DAY
    return out


def _read_labels(
    view: GraphView, trail: Trail, encoding: LabelEncoding, known: Known, rows: Tensor
) -> Tensor:
    timed = _whole(view)

    def lay_out() -> tuple[RunningMeans, Tensor]:
        labelled, targets = timed.cache.get('known', known)
        width = len(label_names(encoding))
        if encoding.kind == 'multiclass':
            targets = indicators(targets, len(encoding.classes))[:, -width:]
        own = timed.times[view.node_type][labelled]
        entity = _follow(timed, trail.path[0].flipped, labelled, own)
        kept = (entity >= 0).nonzero()[:, 0]
        time = timed.label_times(view.node_type)[labelled[kept]]
        x = targets.reshape(len(labelled), width)
        return RunningMeans(torch.stack([kept, entity[kept]]), time), x

    running, x = timed.cached(('labels', trail), lay_out)
    return trail.summarise(running, x, *_entities(view, trail, rows)).float()
