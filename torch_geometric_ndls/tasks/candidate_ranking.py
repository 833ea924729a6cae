from collections.abc import Iterable

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import CheckedGraph, EdgeType, NodeType, store_name
from ..graph.lookup import Groups, pair_keys
from ..graph.rows import RowsLike, read_index
from .edge_ranking import EdgeRanking, QueryData
from .heads import distinct_seeds
from .hiding import mark
from .link_ranking import count_cells
from .task_data import TaskData

# A training row is ranked among about so many of its candidates.
SAMPLED_RIVALS = 4


class CandidateRanking(EdgeRanking):
    """Ranks, for each edge of a relation, its destination among given candidates.

    In author name disambiguation, the edges lead from papers to authors and the
    candidates are an author's namesakes. Splits are on the source type, and edges are
    hidden as in :class:`NeighborRanking`: all of a paper's authorships at once.

    A candidate without a visible edge cannot be told from others like it and is left
    out. Only edges whose true destination and at least one rival remain are scored;
    :meth:`FineTuned.evaluate` reports their share.

    Args:
        edge_type: The relation, such as ``('paper', 'by', 'author')``. It may be a
            reverse that :class:`PrepareGraph` adds.
        group_attr: An integer attribute of the destination type. The candidates are
            the nodes with the destination's value; a negative one means no group.
        candidates_attr: Instead, an edge attribute ``[num_edges, K]`` that lists each
            edge's rivals, padded with -1.
        keep: As in :class:`NeighborRanking`.

    Example:
        >>> import torch
        >>> from torch_geometric.data import HeteroData
        >>> papers, data = torch.arange(40), HeteroData()
        >>> data['paper'].x = torch.randn(40, 8)
        >>> data['paper'].train_mask = papers < 30
        >>> data['author'].num_nodes = 4
        >>> data['author'].name = torch.tensor([0, 0, 1, 1])  # Two pairs of namesakes.
        >>> data['paper', 'by', 'author'].edge_index = torch.stack([papers, papers % 4])
        >>> task = CandidateRanking(('paper', 'by', 'author'), group_attr='name')
        >>> tuned = finetune(HGTEncoder.for_graph(data), data, task, max_steps=2)
        >>> tuned.predict(data).shape
        torch.Size([40])
    """

    _arguments = 'edge_type', 'keep', 'group_attr', 'candidates_attr'

    def __init__(
        self,
        edge_type: EdgeType | None = None,
        group_attr: str | None = None,
        candidates_attr: str | None = None,
        keep: Iterable[EdgeType] = (),
    ) -> None:
        if (group_attr is None) == (candidates_attr is None):
            raise ValueError("Give exactly one of 'group_attr' and 'candidates_attr'")
        super().__init__(edge_type, keep)
        self.group_attr = group_attr
        self.candidates_attr = candidates_attr

    def read(self, graph: CheckedGraph, prepare: PrepareGraph) -> TaskData:
        return CandidateData(self, graph, prepare)


class CandidateData(QueryData):
    """A :class:`CandidateRanking` on a graph, whose rows are the queries' edges."""

    task: CandidateRanking

    @property
    def num_rows(self) -> int:
        return self.index.size(1)

    def owners(self, rows: Tensor) -> Tensor:
        return self.queries(rows)

    def rows_of(self, owners: Tensor) -> Tensor:
        return self.by_query(owners)[1].sort().values

    def select(self, rows: RowsLike | None) -> Tensor:
        """A mask or an index picks edges, and a name picks those of its nodes."""
        if isinstance(rows, str):
            return self.rows_of(self.table.rows(rows))
        if rows is None:
            return torch.arange(self.num_rows)
        return read_index(rows, self.num_rows)

    def read_answers(self, rows: Tensor) -> Tensor:
        scored = torch.zeros_like(rows, dtype=torch.bool)
        for view, places in self.views.each(self.owners(rows)):
            row, node = self._candidates(rows[places])
            queries, truth = self.index[:, rows[places]]
            own = pair_keys(*self.own_edges(view, queries)).sort().values
            keys = pair_keys(row, node)
            start, stop = (torch.searchsorted(own, keys + shift) for shift in (0, 1))
            has_edge = self.counts(view)[1, node] > stop - start
            is_true = node == truth[row]
            scored[places] = mark(row[has_edge & is_true], len(places))
            scored[places] &= mark(row[has_edge & ~is_true], len(places))
        return rows[scored]

    def seeds(self, rows: Tensor, sampled: bool = True) -> dict[NodeType, Tensor]:
        src, dst = self.index[:, rows]
        row, node = self._candidates(rows)
        has_edge = self.counts(self.views.of(src))[1, node] > 0
        row, node = row[has_edge], node[has_edge]
        if sampled:
            node = node[torch.rand(len(row)) * row.bincount()[row] < SAMPLED_RIVALS]
        src_type, _, dst_type = self.relation
        return distinct_seeds((src_type, src), (dst_type, dst), (dst_type, node))

    def columns(self, rows: Tensor, embedded: Tensor) -> Tensor:
        nodes: Tensor = self._candidates(rows)[1].unique()
        return nodes[torch.isin(nodes, embedded)]

    def allowed(self, rows: Tensor, columns: Tensor, own: Tensor) -> Tensor:
        is_candidate = count_cells(*self._candidates(rows), len(rows), columns) > 0
        view = self.views.of(self.owners(rows))
        return is_candidate & (self.counts(view)[1, columns] > own)

    def rows_per_chunk(self) -> int:
        return 256

    def visible_graph(self, graph: CheckedGraph) -> CheckedGraph:
        visible = super().visible_graph(graph)
        dst, size = self.relation[2], self.target.width
        if self.task.group_attr is not None:
            group = _read_ids(graph, dst, self.task.group_attr, size).flatten()
            if len(group) != size:
                raise ValueError(
                    f'{store_name(dst)}.{self.task.group_attr} must have one column'
                )
            alone = -1 - torch.arange(size)
            ids, self._group = group.where(group >= 0, alone).unique(
                return_inverse=True
            )
            self._members = Groups(self._group, len(ids))
        elif self.task.candidates_attr is not None:
            self._rivals = _read_ids(
                graph, self.relation, self.task.candidates_attr, self.num_rows
            )
            if (self._rivals >= size).any():
                raise ValueError(
                    f'{store_name(self.relation)}.{self.task.candidates_attr} holds an '
                    f'index past the last of the {size} {dst!r} nodes'
                )
        return visible

    def _candidates(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each candidate's position in ``rows``, and its node."""
        truth = self.index[1, rows]
        if self.task.group_attr is not None:
            return self._members(self._group[truth])
        nodes = torch.cat([truth[:, None], self._rivals[rows]], dim=1)
        return (nodes >= 0).nonzero()[:, 0], nodes[nodes >= 0]


def _read_ids(
    graph: HeteroData, key: NodeType | EdgeType, attr: str, num_rows: int
) -> Tensor:
    name = f'{store_name(key)}.{attr}'
    if attr not in graph[key]:
        raise ValueError(f'{name} is missing')
    ids = torch.as_tensor(graph[key][attr])
    if ids.is_floating_point() or ids.shape[:1] != (num_rows,):
        raise ValueError(f'{name} must hold integers in {num_rows} rows')
    return ids.long().view(num_rows, -1)
