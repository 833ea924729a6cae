from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import CheckedGraph, EdgeType
from ..graph.lookup import DESTINATION
from ..smoothing.labels import Known
from .edge_ranking import EdgeRanking, QueryData
from .node_task import NodeRows
from .predictor import Predictor
from .task_data import TaskData


class NeighborRanking(EdgeRanking):
    """Ranks, for each source node of a relation, all nodes of the destination type.

    The relation's edges are the labels, one or several per node, and the splits are
    on the source type. The head is the pre-trained scorer of the relation plus a
    term for each candidate's number of visible edges. The metrics are MRR and NDCG,
    with ties at their mean rank.

    The encoder sees the edges between the two types only for training nodes and for
    *known* nodes, and never for the node being predicted. Known nodes are those in
    ``known_mask`` or, without one, those older than every training and validation
    node. In a graph with no training split, all but validation and test nodes are.

    Args:
        edge_type: The relation, such as ``('paper', 'in', 'venue')``. It may be a
            reverse that :class:`PrepareGraph` adds.
        keep: Other relations between the two types that do not give the answer away,
            and so stay visible.

    Example:
        >>> import torch
        >>> from torch_geometric.data import HeteroData
        >>> papers, data = torch.arange(40), HeteroData()
        >>> data['paper'].x = torch.randn(40, 8)
        >>> data['paper'].train_mask = papers < 30
        >>> data['venue'].num_nodes = 4
        >>> data['paper', 'in', 'venue'].edge_index = torch.stack([papers, papers % 4])
        >>> task = NeighborRanking(('paper', 'in', 'venue'))
        >>> tuned = finetune(HGTEncoder.for_graph(data), data, task, max_steps=2)
        >>> tuned.predict_proba(data).shape
        torch.Size([40, 4])
    """

    def __init__(
        self, edge_type: EdgeType | None = None, keep: Iterable[EdgeType] = ()
    ) -> None:
        super().__init__(edge_type, keep)

    def read(self, graph: CheckedGraph, prepare: PrepareGraph) -> TaskData:
        return NeighborData(self, graph, prepare)


class NeighborData(QueryData, NodeRows):
    """A :class:`NeighborRanking` on a graph, whose rows are the queries."""

    def read_answers(self, rows: Tensor) -> Tensor:
        answered: Tensor = rows[self.answer_edges(rows)[0].unique()]
        return answered

    def queries(self, rows: Tensor) -> Tensor:
        return rows

    def answer_edges(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        row, ids = self.by_query(rows)
        node = self.index[1, ids]
        if (self.relation, DESTINATION) in self.hidden_relations:
            # In a symmetric relation, an edge is a label of both of its ends.
            fair = ~(self.is_visible(rows[row]) & torch.isin(node, self.held_out))
            row, ids = row[fair], ids[fair]
        return row, ids

    def allowed(self, rows: Tensor, columns: Tensor, own: Tensor) -> Tensor:
        return (rows[:, None] != columns) | (self.relation[0] != self.relation[2])

    def open_relations(self) -> list[EdgeType]:
        hidden = {edge_type for edge_type, _ in self.hidden_relations}
        return [t for t in self.views.visible.edge_types if t not in hidden]

    def head_for_new_nodes(self, predictor: Predictor) -> Callable[[Tensor], Tensor]:
        dst, nodes = self.relation[2], torch.arange(self.target.width)
        candidates = predictor.embed(self.graph, {dst: nodes})[dst]
        popularity = self.popularity_of(self.counts(self.views.whole))
        return lambda z: self.task.scorer(z, candidates) + popularity

    def sources(self, rows: Tensor) -> Known:
        known = self.visible.index_fill(0, self.read_answers(rows), True)
        rows = known.nonzero()[:, 0]
        row, ids = self.answer_edges(rows)
        if self.time is not None and self.edge_time is not None:
            # Only what a node had at its own time is spread.
            on_time = self.edge_time[ids] <= self.time[rows[row]]
            row, ids = row[on_time], ids[on_time]
        shares = torch.zeros(len(rows), self.target.width)
        shares[row, self.index[1, ids]] = 1
        return Known(rows, shares.div_(shares.sum(dim=1, keepdim=True).clamp_(min=1)))
