from abc import ABC, abstractmethod
from typing import TypeVar, cast

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    Graph,
    NodeType,
    as_homogeneous,
)
from ..graph.lookup import Incidence
from ..graph.past import TimeGrid
from ..graph.rows import RowsLike, Table
from ..graph.time import row_times
from ..sampler.batch import read_batch, sample_batch
from ..sampler.budget import BudgetSampler
from .hiding import EdgeIds
from .views import View, Views, with_reverses

G = TypeVar('G', bound=Graph)

_ATTACHED = 'prepare', 'views', 'time', 'split', 'known', 'held_out', 'answers', 'edges'


class TaskGraph(Module, ABC):
    """The half of a :class:`Task` that says what of a graph each row may see.

    Splits, times and hidden edges belong to the rows' *owners*: the rows of the store
    at :meth:`key`, which are most often the predicted rows themselves.
    """

    time_grid: TimeGrid | None = None
    # Models of format 1 group visible rows by their numbers, not by `fold_keys`.
    folds_by_number = False

    @property
    def graph(self) -> HeteroData:
        """The prepared graph, without the edges that stay hidden."""
        return self.views.whole.graph

    def groups(self, rows: Tensor) -> list[Tensor]:
        """Divides ``rows`` into those that see the same graph, from early to late."""
        return [rows[places] for places in self.views.groups(self.owners(rows))]

    def sample(self, sampler: BudgetSampler, rows: Tensor) -> HeteroData:
        """Samples all that ``rows`` need, candidates too, and applies :meth:`hide`."""
        view = self.views.of(owners := self.owners(rows))
        if view.cut_off is not None:
            sampler = view.sampler(sampler.width, sampler.depth)
        batch = sample_batch(view.graph, sampler, self.seeds(rows))
        return view.hide(batch, self.hidden_edges(view.incidence, owners))

    def hide(self, batch: G, rows: Tensor) -> G:
        """Returns a CPU batch of :attr:`graph` without what gives ``rows`` away.

        Derived features lose those edges too, and repeated nodes are merged.
        """
        view = self.views.of(owners := self.owners(rows.cpu()))
        hidden = self.hidden_edges(view.incidence, owners)
        out = view.hide(view.restrict(read_batch(batch)), hidden)
        return cast(G, as_homogeneous(out) if isinstance(batch, Data) else out)

    def attach(
        self, graph: CheckedGraph, prepare: PrepareGraph, known: Tensor, val: Tensor
    ) -> None:
        """Turns to a graph. ``val`` and its validation and test owners are held out."""
        table = self.table(graph)
        parts = [table.split(split) for split in ('val', 'test')]
        self.held_out = torch.cat([val, *(rows for rows in parts if rows is not None)])
        self.known = known.unique()
        self.num_rows = self.num_owners = table.num_rows
        key = self.key(graph)
        self.time = None
        if self.time_grid is not None:
            self.time = row_times(graph, key, prepare.times(graph))
        self.prepare = prepare
        self.reverses = prepare.schema.reverses
        both_ways = with_reverses(graph, prepare, self.time is not None)
        visible = self.visible_graph(both_ways, graph)
        # A neighbour's copy would keep the edges that are hidden from the original.
        hides_edges = type(self).hidden_edges is not TaskGraph.hidden_edges
        row_type = key if isinstance(key, str) and not hides_edges else None
        labels = self.edge_labels(visible)
        self.views = Views(
            visible, prepare, self.time, self.time_grid, labels, row_type
        )

    def detach(self) -> None:
        """Lets go of the graph and its labels. Subclasses keep theirs in ``edges``."""
        for name in _ATTACHED:
            vars(self).pop(name, None)

    # The rows.

    @abstractmethod
    def key(self, graph: HeteroData) -> NodeType | EdgeType:
        """The node type or relation that holds the splits."""

    def table(self, graph: HeteroData) -> Table:
        return Table.of(graph, self.key(graph))

    def owners(self, rows: Tensor) -> Tensor:
        return rows

    def rows_of(self, owners: Tensor) -> Tensor:
        return owners

    def select(self, graph: CheckedGraph, rows: RowsLike | None) -> Tensor:
        """The rows that a user means."""
        return self.table(graph).rows(rows)

    @abstractmethod
    def seeds(self, rows: Tensor, sampled: bool = True) -> dict[NodeType, Tensor]:
        """The sorted nodes that ``rows`` need; if ``sampled``, few candidates."""

    # The edges to hide.

    def visible_graph(self, graph: CheckedGraph, given: CheckedGraph) -> CheckedGraph:
        """``graph`` without the edges that stay hidden.

        It is the user's graph, ``given``, with reverses. A task reads here what else
        it needs of either, and no label but those of the :attr:`known` owners.
        """
        return graph

    def edge_labels(self, visible: CheckedGraph) -> dict[EdgeType, Tensor]:
        """Known labels of visible edges, for the encoder to read."""
        return {}

    def hidden_edges(self, incidence: Incidence, owners: Tensor) -> EdgeIds:
        """The distinct ids of the edges that give the answers of ``owners`` away."""
        return {}

    def is_visible(self, owners: Tensor) -> Tensor:
        """Marks the owners that have such edges in :attr:`graph`."""
        return torch.zeros_like(owners, dtype=torch.bool)

    def fold_keys(self, view: View, owners: Tensor) -> Tensor:
        """Numbers that decide which visible owners are hidden together."""
        return owners
