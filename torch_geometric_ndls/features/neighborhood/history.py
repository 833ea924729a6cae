"""A row's past as columns, each exact at the row's own time, inclusive."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple, Self

import pandas as pd
import torch
from torch import Tensor

from ...graph.cells import DATE_PARTS
from ...graph.clock import DAY
from ...graph.header import MAX_DENSE_ENTRIES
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
from .events import Events, follow_link, list_events, list_routes
from .inputs import BASIS_ROWS
from .label_block import label_names
from .paths import Path, path_name
from .snapshots import TimedEdges, timed_edges
from .view import GraphView

# The spans over which means fade, in typical gaps between an entity's events.
SPANS = 2, 8, 32
# Where events come in bursts, the median gap says nothing of the time between bursts.
# So the typical gap is at least this share of the mean.
LEAST_GAP = 0.25
# The most columns of one table that are summarised, and of the whole block.
MAX_INPUTS, MAX_COLUMNS = 64, 768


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
    def has_events(self) -> bool:
        """Whether it summarises anything that has a time."""
        return bool(self.path) and self.gap is not None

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
            has_past = stop > start
            age[has_past] = (time[has_past] - running.time[place[has_past]]).double()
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
        for links, path, table in list_routes(view):
            gap = _typical_gap(list_events(timed, links, path, table))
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

    def scaled(self, view: GraphView, seed: int) -> Self:
        """This block with scales from a sample of a graph's rows."""
        rows = sample_rows(view.count(view.node_type), BASIS_ROWS, seed)
        scalings = [RobustScaling.fit(_read(view, each, rows)) for each in self.trails]
        timed_edges(view).cache.clear()
        return replace(self, scalings=scalings)

    def parts(self, view: GraphView) -> Iterator[Part]:
        """A part for each trail, but those of two steps share one, to weigh less."""

        def read(numbers: list[int], rows: Tensor) -> Tensor:
            return torch.cat([self._scaled(view, i, rows) for i in numbers], dim=1)

        groups: dict[Trail | None, list[int]] = {}
        for number, trail in enumerate(self.trails):
            groups.setdefault(None if len(trail.path) > 1 else trail, []).append(number)
        for key, numbers in groups.items():
            names = [name for i in numbers for name in _names(view, self.trails[i])]
            yield Part('history', names, partial(read, numbers), variant=key)

    def label_parts(
        self, view: GraphView, encoding: LabelEncoding, known: Known
    ) -> Iterator[Part]:
        """The same for labels, each of which is an event at the time it is known."""
        for trail in self.label_trails:
            read = partial(_read_labels, view, trail, encoding, known)
            names = [f'known_{name}' for name in label_names(encoding)]
            yield Part('history', trail.names(names, 'known_'), read, variant=trail)

    def _scaled(self, view: GraphView, number: int, rows: Tensor) -> Tensor:
        x = _read(view, self.trails[number], rows)
        return self.scalings[number](x) if self.scalings else x.float()


def _names(view: GraphView, trail: Trail) -> list[str]:
    return trail.names([view.names(*trail.table)[column] for column in trail.columns])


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


def _entities(view: GraphView, trail: Trail, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The entity of each row, or -1, and the row's time."""
    timed, links = _whole(view), list(trail.links)
    if isinstance(view, NewNodeView):
        time = _request_times(view, trail)[rows]
        nodes = torch.full_like(rows, -1)
        if links:
            link = links.pop()
            linked = follow_link(TimedEdges(view.graph, {}), link, rows, time)
            place = linked - view.count(link.source)
            nodes[place >= 0] = view.new.old[link.source][place[place >= 0]]
    else:
        nodes, time = rows, timed.times[view.node_type][rows]
    for link in reversed(links):
        nodes = follow_link(timed, link, nodes, time)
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
        row, entity, time = list_events(timed, trail.links, trail.path, trail.table)
        time = torch.zeros_like(row) if time is None or trail.gap is None else time
        x = torch.empty(len(row) and int(row.max()) + 1, len(trail.columns))
        if x.numel():
            x = timed.cache(trail.table, values)
        return RunningMeans(torch.stack([row, entity]), time), x

    def values() -> Tensor:
        x = GraphView(timed.graph, view.scope).matrix(*trail.table)
        blocks = torch.arange(len(x)).split(BLOCK_ENTRIES // x.shape[1] + 1)
        return torch.cat([x[rows][:, list(trail.columns)].float() for rows in blocks])

    entities, time = _entities(view, trail, rows)
    out = trail.summarise(*timed.cache(trail, lay_out), entities, time)
    # A date counts from the row's time, so a birthday becomes an age. Only the dates of
    # events keep counting from the event, as a delivery does from its order.
    header = schema.headers.get(trail.table)
    has_calendar = schema.clock is not None and schema.clock.kind != 'numbers'
    if header and has_calendar and not (header.is_timed and trail.path):
        if header.is_timed and (entities >= 0).any():
            time = time - timed.times[trail.table[0]][entities]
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
        entity = follow_link(timed, trail.path[0].flipped, labelled, own)
        kept = (entity >= 0).nonzero()[:, 0]
        time = timed.label_times(view.node_type)[labelled[kept]]
        x = targets.reshape(len(labelled), width)
        return RunningMeans(torch.stack([kept, entity[kept]]), time), x

    running, x = timed.cache(('labels', trail), lay_out)
    return trail.summarise(running, x, *_entities(view, trail, rows)).float()
