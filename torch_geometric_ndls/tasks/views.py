"""The graphs that a task's rows are predicted from: the time rule."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.encoder.prepare import PrepareGraph
from ..features.encoder.schema import KNOWN_LABEL
from ..graph.derived import leave_out
from ..graph.hetero import CheckedGraph, EdgeType, NodeType, read_graph
from ..graph.lookup import Incidence, locate, pair_keys
from ..graph.past import TimeGrid
from ..graph.subgraph import keep_edges, snapshot
from ..sampler.budget import BudgetSampler
from ..utils.cache import Cache
from .hiding import TIME, EdgeIds, as_of, with_original_ids
from .recent_past import RecentPast

# With more entries, a view works out its features batch by batch and holds no copy.
MAX_COPIED_FEATURES = 2**25


@dataclass(eq=False)
class View:
    """A prepared graph at a cut-off, or whole, with what is worked out once for it.

    Attributes:
        graph: The graph. Its edges may lead one way only.
        cut_off: The time that it stands at, if any.
        cut: Leaves a batch of the whole graph with the edges of that time.
        cache: For what a task derives from it.
    """

    graph: HeteroData
    cut_off: float | None = None
    cut: Callable[[HeteroData], HeteroData] | None = None
    cache: Cache = field(default_factory=Cache)

    @cached_property
    def incidence(self) -> Incidence:
        return Incidence(self.graph)

    def sampler(self, width: int, depth: int) -> BudgetSampler:
        make = partial(BudgetSampler, self.graph, width, depth)
        return self.cache(('sampler', width, depth), make)

    def restrict(self, batch: HeteroData) -> HeteroData:
        """Turns a batch of the whole graph into one of this view."""
        if self.cut is not None:
            batch = self.cut(batch)
            for node_type, nodes in batch.node_items():
                nodes.x = self.graph[node_type].x[nodes.n_id]
        return batch

    def hide(self, batch: HeteroData, hidden: EdgeIds) -> HeteroData:
        """Drops edges of this view from a batch and from its derived features."""
        for edge_type, ids in hidden.items():
            if edge_type in batch.edge_types:
                ends = zip(edge_type[::2], batch[edge_type].edge_index, strict=True)
                keys = pair_keys(*(batch[t].n_id[index] for t, index in ends))
                hidden_keys = pair_keys(*self.graph[edge_type].edge_index[:, ids])
                keep_edges(batch[edge_type], locate(hidden_keys, keys) < 0)
        leave_out(batch, hidden, self.incidence)
        return batch


def with_reverses(
    graph: CheckedGraph, prepare: PrepareGraph, is_timed: bool
) -> CheckedGraph:
    """A user's graph as :class:`Views` takes it, before any edges are hidden."""
    graph = prepare.add_reverses(graph)
    for key, time in prepare.times(graph).items() if is_timed else ():
        graph[key][TIME] = time
    return graph


@dataclass(eq=False)
class Views:
    """Makes the views of a graph when they are first needed.

    Attributes:
        visible: The graph without the edges that stay hidden, not yet prepared.
        prepare: The encoder's transform.
        time: The time of each row, under the time rule.
        grid: Groups the rows by their times, under that rule.
        edge_labels: The known labels of some relations' edges, for the encoder.
        row_type: The type of the rows, if they are nodes that hide no edges. Their
            neighbours are then read at each row's own time.
    """

    visible: CheckedGraph
    prepare: PrepareGraph
    time: Tensor | None = None
    grid: TimeGrid | None = None
    edge_labels: Mapping[EdgeType, Tensor] = field(default_factory=dict)
    row_type: NodeType | None = None
    _made: dict[float, View] = field(default_factory=dict)

    @cached_property
    def cut_offs(self) -> Tensor | None:
        """The time of each row's snapshot."""
        if self.grid is None or self.time is None:
            return None
        return self.grid.cut_offs(self.time)

    @cached_property
    def whole(self) -> View:
        graph = self.prepare.to_hetero(self.visible)
        for edge_type, labels in self.edge_labels.items():
            graph[edge_type][KNOWN_LABEL] = labels
        return View(graph)

    def of(self, rows: Tensor) -> View:
        """What the earliest of ``rows`` sees."""
        if self.cut_offs is None or len(rows) == 0:
            return self.whole
        cut_off = self.cut_offs[rows.cpu()].amin(dim=0, keepdim=True)
        if cut_off.item() not in self._made:
            self._made[cut_off.item()] = self._snapshot(cut_off)
        return self._made[cut_off.item()]

    def derive(self, prepared: HeteroData) -> HeteroData:
        """The prepared graph with fewer edges, and the derived columns to match."""
        size = sum(x.shape[0] * x.shape[1] for x in prepared.x_dict.values())
        return self.prepare.derive(
            read_graph(prepared), lazy=size > MAX_COPIED_FEATURES
        )

    def groups(self, rows: Tensor) -> list[Tensor]:
        """The positions in ``rows`` of each view's rows, from early to late."""
        cut_offs = rows * 0 if self.cut_offs is None else self.cut_offs[rows]
        return [(cut_offs == cut_off).nonzero()[:, 0] for cut_off in cut_offs.unique()]

    def each(self, rows: Tensor) -> Iterator[tuple[View, Tensor]]:
        """Yields :meth:`groups` with their views, and keeps no new view."""
        for places in self.groups(rows):
            kept = dict(self._made)
            yield self.of(rows[places]), places
            self._made = kept

    def _snapshot(self, cut_off: Tensor) -> View:
        assert self.grid is not None and self.time is not None
        cut = partial(as_of, cut_off=cut_off, late_nodes_send=self.grid.is_exact)
        graph = self.derive(cut(self.whole.graph))
        is_late = (self.time > cut_off) & (self.cut_offs == cut_off)
        if self.grid.is_exact and self.row_type is not None and is_late.any():
            graph = self._recent_past.add_to(graph, is_late)
        return View(graph, cut_off.item(), cut)

    @cached_property
    def _recent_past(self) -> RecentPast:
        return RecentPast(self.whole.graph, str(self.row_type))

    def until(self, time: Tensor | None, edge_types: list[EdgeType]) -> CheckedGraph:
        """Some visible relations, as they stood at the last of these times."""
        graph = copy.copy(self.visible)
        for edge_type in set(graph.edge_types) - set(edge_types):
            del graph[edge_type]
        if time is None:
            return graph
        graph = with_original_ids(graph)
        return snapshot(graph, graph.collect(TIME), time.max().item())
