"""What the tasks share whose rows are pairs of nodes."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import CheckedGraph, EdgeType, resolve_edge_type
from ..graph.lookup import Incidence
from ..graph.rows import RowsLike, Table
from .hiding import EdgeIds, edges_between, mark, without_edges
from .pairs import Edges, Listed
from .task import Task


@dataclass(frozen=True)
class Pairs(Edges):
    """The rows of the attached graph.

    Attributes:
        is_listed: Whether they are pairs that ``RandomLinkSplit`` listed, not edges.
    """

    is_listed: bool


class PairTask(Task):
    """A task whose rows are the edges of one relation, or pairs listed beside them.

    ``RandomLinkSplit`` lists such pairs. They have no times and no splits: all are
    trained on in the graph that is fine-tuned, and all are scored in any other.
    """

    edge_type: EdgeType | None
    edges: Pairs

    def key(self, graph: HeteroData) -> EdgeType:
        return resolve_edge_type(graph, self.edge_type)

    @abstractmethod
    def listed(self, graph: HeteroData) -> Listed | None:
        """The pairs that are the rows, if the edges are not."""

    @abstractmethod
    def revealing(self, graph: HeteroData) -> list[tuple[EdgeType, int]]:
        """The relations that give a row away, each with the side of its source."""

    def table(self, graph: HeteroData) -> Table:
        listed = self.listed(graph)
        return listed.table if listed else super().table(graph)

    def pairs(self, graph: HeteroData) -> Tensor:
        """The two ends of all rows, ``[2, num_rows]``."""
        listed = self.listed(graph)
        return listed.pairs if listed else graph[self.key(graph)].edge_index

    def read_splits(
        self, graph: CheckedGraph, prepare: PrepareGraph, seed: int, transductive: bool
    ) -> None:
        transductive = transductive or self.listed(graph) is not None
        super().read_splits(graph, prepare, seed, transductive)

    def attach(
        self, graph: CheckedGraph, prepare: PrepareGraph, known: Tensor, val: Tensor
    ) -> None:
        if self.listed(graph):
            self.time_grid = None
        super().attach(graph, prepare, known, val)

    def visible_graph(self, graph: CheckedGraph, given: CheckedGraph) -> CheckedGraph:
        self.relation = self.key(given)
        hidden = self.held_out[~torch.isin(self.held_out, self.known)]
        visible = ~mark(hidden, self.num_rows)
        self.edges = Pairs(self.pairs(given), visible, self.listed(given) is not None)
        return without_edges(graph, self.hidden_edges(Incidence(graph), hidden))

    def hidden_edges(self, incidence: Incidence, owners: Tensor) -> EdgeIds:
        sides = self.revealing(incidence.graph)
        return edges_between(incidence, sides, *self._with_time(owners))

    def is_visible(self, owners: Tensor) -> Tensor:
        return self.edges.visible[owners]

    def _with_time(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.edges.index[:, rows], None if self.time is None else self.time[rows]

    def _means_listed(self, split: RowsLike) -> bool:
        """Whether the name of a split stands for all listed pairs."""
        return self.edges.is_listed and str(split) in ('test', 'val')
