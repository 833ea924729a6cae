"""The time rule: each row is described by the graph as it stood at its time."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial, reduce
from typing import Any, Self, cast

import pandas as pd
import torch
from torch import Tensor

from ...graph.clock import just_after
from ...graph.hetero import CheckedGraph, NodeType
from ...graph.label_time import label_times
from ...graph.lookup import pair_keys, search_sorted
from ...graph.past import TimeGrid, in_snapshot
from ...graph.subgraph import snapshot
from ...graph.time import LABEL_TIME, Times
from ...smoothing import Smoother
from ...smoothing.labels import Depth, Known
from ...smoothing.running import RunningMeans
from ...utils.cache import Cache
from ..columns.structure import Structure
from .arrivals import smooth_arrivals, walk_state
from .paths import Path, Step, edge_weights, list_edges
from .scope import Scope
from .view import GraphView


class TimedEdges:
    """The edges of a graph's steps with their times, for all its snapshots to share."""

    def __init__(self, graph: CheckedGraph, times: Times) -> None:
        self.graph = graph
        self.times = times
        self.cache = Cache()

    @cached_property
    def latest(self) -> Tensor:
        """The graph's last time, of shape ``[1]``."""
        ends = (time.amax(0, keepdim=True) for time in self.times.values() if len(time))
        return reduce(torch.maximum, ends)

    def label_times(self, node_type: NodeType) -> Tensor:
        """From when each row's label may be read."""
        find = partial(label_times, self.graph, node_type, self.times[node_type])
        return self.cache('label times', find)

    def __call__(
        self, step: Step, values: dict[Any, Tensor]
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """What :func:`list_edges` gives, and when each edge came to be, if known."""
        # An untimed listing of timed edges would give them all away.
        timed = [t for t in step[:2] if t in self.times]
        if len(timed) == 1 and step.reverse is not None:
            if timed[0] == step.reverse:
                step = Step(step.reverse, None, step.flipped.direction)
            step = step._replace(reverse=None)
        index, value = list_edges(self.graph, step, values)
        ends = zip((step.source, step.target), index, strict=True)
        parts = [self.times[end][nodes] for end, nodes in ends if end in self.times]
        if timed:
            listed = {
                t: self.times[t] for t in [t for t in timed if t in values] or timed
            }
            parts.append(cast(Tensor, list_edges(self.graph, step, listed)[1]))
        return index, value, reduce(torch.maximum, parts) if parts else None

    def running(self, step: Step) -> RunningMeans:
        """A step with times. At any time, a pair has its greatest weight until then."""
        index, weight, time = self(step, edge_weights(self.graph, step))
        assert time is not None
        order = time.argsort(stable=True)
        if step.source == step.target:
            order = order[index[0, order] != index[1, order]]
        weight = torch.ones(len(time)) if weight is None else weight
        pairs = pair_keys(*index[:, order]).numpy()
        greatest = pd.Series(weight[order].double().numpy()).groupby(pairs).cummax()
        gain = torch.tensor(greatest.groupby(pairs).diff().fillna(greatest).to_numpy())
        order = order[gain > 0]
        return RunningMeans(index[:, order], time[order], gain[gain > 0])

    def has_times(self, step: Step) -> bool:
        keys = *step[:2], step.source, step.target
        return any(key in self.times for key in keys)


class PastView(GraphView):
    """The graph at a cut-off, and later nodes that hear only from their own past.

    Nothing up to the cut-off hears from later nodes, so all keep their numbers.

    Args:
        timed: The whole graph's edges and times.
        scope: What is read of it.
        span: The cut-off, and the time of the latest row that is asked for.
        is_exact: Whether a later row's neighbours are read at that row's time.
    """

    def __init__(
        self, timed: TimedEdges, scope: Scope, span: Tensor, is_exact: bool
    ) -> None:
        super().__init__(timed.graph, scope)
        self.timed = timed
        self.times = timed.times
        self.is_exact = is_exact
        self.cut_off, self.end = span.split(1)
        time = self.times[self.node_type]
        self.late = ((time > self.cut_off) & (time <= self.end)).nonzero()[:, 0]

    def edges(
        self, step: Step, values: dict[Any, Tensor]
    ) -> tuple[Tensor, Tensor | None]:
        index, value, time = self.timed(step, values)
        if time is None:
            return index, value
        own = self.times[step.target][index[1]] if step.target in self.times else None
        kept = in_snapshot(time, own, self.cut_off) & (time <= self.end)
        return index[:, kept], None if value is None else value[kept]

    def mean_of_means(
        self, path: Path, x: Tensor, rows: Tensor, key: Hashable
    ) -> Tensor:
        if not (self.is_exact and len(self.late) and self.timed.has_times(path[-2])):
            return super().mean_of_means(path, x, rows, key)

        def at_own_times() -> Tensor:
            index, weight = self.distinct_edges(path[-1])
            place = search_sorted(self.late, index[1])
            middle, row = index[:, place >= 0]
            share = torch.ones(len(row)) if weight is None else weight[place >= 0]
            groups = place[place >= 0], share, len(self.late)
            time = self.times[self.node_type][row]
            lay_out = partial(self.timed.running, path[-2])
            running = self.timed.cache(('running', path[-2]), lay_out)
            return running(x, middle, time, groups)

        place = search_sorted(self.late, rows)
        out = self.cache(('means', 'late', path), at_own_times)[place]
        if (place < 0).any():
            out[place < 0] = super().mean_of_means(path, x, rows[place < 0], key)
        return out

    @cached_property
    def smoother(self) -> Smoother:
        past = CheckedGraph()
        for node_type in self.graph.node_types:
            past.get_node_store(node_type).num_nodes = self.size(node_type)
        for step in self.scope.steps:
            if step.direction != 'backward' and step.edge_type in self.graph.edge_types:
                index, weight = self.distinct_edges(step)
                kept = torch.ones_like(index[1], dtype=torch.bool)
                if step.target in self.times:
                    kept = self.times[step.target][index[1]] <= self.cut_off
                past[step.edge_type].edge_index = index[:, kept]
                if weight is not None:
                    past[step.edge_type].edge_weight = weight[kept]
        return Smoother.from_data(past, self.node_type, self.scope.r)

    def smooth(
        self, x: Tensor, depths: Sequence[Depth], rows: Tensor | None, key: Hashable
    ) -> list[Tensor]:
        if self.end == self.cut_off:
            return super().smooth(x, depths, rows, key)
        late = self.late
        results = super().smooth(x, depths, None, key)
        for out, depth in zip(results, depths, strict=True):
            state = walk_state(self, out, self.hops(*depth))
            out[late] = smooth_arrivals(self, x[late], state, late, self._sent)
        return results if rows is None else [out[rows] for out in results]

    def _sent(self, step: Step, state: Tensor) -> Tensor:
        return state if step.source == step.target else self.mean(step.flipped, state)


class Snapshots:
    """Gives each row its view of a graph: the whole one, unless there is a ``grid``.

    Args:
        graph: The graph, as the scope has read it.
        scope: What is read of it.
        grid: Groups the rows by time.
        view: The class of the whole graph's view.

    Attributes:
        time: The times of the rows, under the time rule.
    """

    def __init__(
        self,
        graph: CheckedGraph,
        scope: Scope,
        grid: TimeGrid | None,
        view: type[GraphView] = GraphView,
    ) -> None:
        self.whole = view(graph, scope)
        self.grid = grid
        self.num_rows = self.whole.count(scope.node_type)
        self.time: Tensor | None = None
        self._depths: list[Depth] = []
        if grid is None:
            return
        timed = timed_edges(self.whole)
        self.time = timed.times.get(scope.node_type)
        if self.time is not None:
            self._cut_offs = grid.cut_offs(self.time)
            self._view_at = partial(PastView, timed, scope, is_exact=grid.is_exact)

    @classmethod
    def fit(cls, graph: CheckedGraph, scope: Scope, rows: Tensor) -> Self:
        """With a grid over the rows that a model learns from, if times are read."""
        graph = scope.schema.read(graph)
        time = scope.times(graph).get(scope.node_type)
        return cls(graph, scope, None if time is None else TimeGrid.over(time[rows]))

    @classmethod
    def open(
        cls,
        graph: CheckedGraph,
        scope: Scope,
        grid: TimeGrid | None,
        structure: Structure | None,
        view: type[GraphView] = GraphView,
    ) -> Self:
        """A later graph, unless what was fitted would misread it."""
        scope, graph = scope.open(graph)
        if structure is not None:
            structure.check(graph)
        return cls(graph, scope, grid, view)

    def until(self, rows: Tensor) -> GraphView:
        """The graph up to the last of some rows, to fit scales and projections on."""
        if self.time is None:
            return self.whole
        whole = self.whole.graph
        end = self.time[rows].max().item()
        graph = snapshot(whole, timed_edges(self.whole).times, end)
        for node_type, nodes in whole.node_items():
            if 'n_id' in nodes:
                graph[node_type].n_id = nodes.n_id[graph[node_type].n_id]
        return GraphView(graph, self.whole.scope)

    def expect(self, depths: Iterable[Depth]) -> None:
        """See :meth:`GraphView.expect`."""
        self._depths = list(depths)
        self.whole.expect(self._depths)

    def groups(self, rows: Tensor) -> Iterator[tuple[GraphView, Tensor]]:
        """Yields views, each with the positions of the rows that it describes."""
        if self.time is None or len(rows) == 0:
            yield self.whole, torch.arange(len(rows))
            return
        cut_offs = self._cut_offs[rows]
        for cut_off in cut_offs.unique():
            end = self.time[self._cut_offs == cut_off].max()
            view = self._view_at(torch.stack([cut_off, end]))
            view.expect(self._depths)
            yield view, (cut_offs == cut_off).nonzero()[:, 0]

    def gather(
        self,
        rows: Tensor,
        compute: Callable[[GraphView, Tensor], Tensor],
    ) -> Tensor:
        """Joins ``compute(view, its rows)``. No snapshot outlives its turn."""
        return self.gather_many(rows, lambda *group: [compute(*group)])[0]

    def gather_many(
        self,
        rows: Tensor,
        compute: Callable[[GraphView, Tensor], list[Tensor]],
    ) -> list[Tensor]:
        """Like :meth:`gather`, for several results."""
        positions, parts = [], []
        for view, at in self.groups(rows):
            positions.append(at)
            parts.append(compute(view, rows[at]))
        if len(parts) == 1:
            return parts[0]
        order = torch.cat(positions).argsort()
        return [torch.cat(results)[order] for results in zip(*parts, strict=True)]


def timed_edges(view: GraphView) -> TimedEdges:
    """The edges and times of the whole graph that a view shows some or all of."""
    if isinstance(view, PastView):
        return view.timed
    return view.cache(
        'timed', lambda: TimedEdges(view.graph, view.scope.times(view.graph))
    )


def known_in(view: GraphView, known: Known) -> Known:
    """The labels that a view may spread: under the time rule, those known by then."""
    timed = timed_edges(view)
    if view.node_type not in timed.times or len(known.rows) == 0:
        return known
    timed.cache['known'] = known  # A history reads each at its own time.
    if isinstance(view, PastView):
        now = view.cut_off
    else:  # For new nodes, which come after all others.
        now = timed.latest
        now = now if LABEL_TIME in view.attrs(view.node_type) else just_after(now)
    kept = timed.label_times(view.node_type)[known.rows] <= now
    return Known(known.rows[kept], known.targets[kept])
