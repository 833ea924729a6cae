"""What the tasks share whose rows are pairs of nodes."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import CheckedGraph, EdgeType
from ..graph.lookup import Incidence
from ..graph.rows import RowsLike, Table
from .hiding import EdgeIds, edges_between, mark, without_edges
from .pairs import with_training_split
from .task import Task
from .task_data import TaskData


class PairData(TaskData):
    """Rows that are the edges of one relation, or pairs listed beside them.

    ``RandomLinkSplit`` lists such pairs. They have no times and no splits: all are
    trained on in the graph that is fine-tuned, and all are scored in any other.

    Attributes:
        index: The two ends of all rows, ``[2, num_rows]``.
        is_listed: Whether they are listed pairs.
        visible: Marks the rows that are not hidden throughout.
    """

    key: EdgeType
    is_listed = False

    def __init__(
        self, task: Task, given: CheckedGraph, prepare: PrepareGraph, key: EdgeType
    ) -> None:
        super().__init__(task, given, prepare, key)
        self.relation = key
        self.index = given[key].edge_index

    def list_pairs(self, pairs: Tensor, attrs: dict[str, Any]) -> None:
        """Takes listed pairs as the rows, in place of the edges."""
        self.index = pairs
        self.table = with_training_split(Table(attrs, pairs.size(1), self.table.name))
        self.is_listed = True
        self.has_times = False

    @abstractmethod
    def revealing(self, graph: HeteroData) -> list[tuple[EdgeType, int]]:
        """The relations that give a row away, each with the side of its source."""

    def visible_graph(self, graph: CheckedGraph) -> CheckedGraph:
        hidden = self.held_out[~torch.isin(self.held_out, self.known)]
        self.visible = ~mark(hidden, self.num_rows)
        return without_edges(graph, self.task.hidden_edges(Incidence(graph), hidden))

    def hidden_edges(self, incidence: Incidence, owners: Tensor) -> EdgeIds:
        sides = self.revealing(incidence.graph)
        return edges_between(incidence, sides, *self._with_time(owners))

    def hides_edges(self, graph: HeteroData) -> bool:
        return True

    def is_visible(self, owners: Tensor) -> Tensor:
        return self.visible[owners]

    def _with_time(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.index[:, rows], None if self.time is None else self.time[rows]

    def _means_listed(self, split: RowsLike) -> bool:
        """Whether the name of a split stands for all listed pairs."""
        return self.is_listed and str(split) in ('test', 'val')
