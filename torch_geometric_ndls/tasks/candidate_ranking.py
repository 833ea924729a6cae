from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.prepare import PrepareGraph
from ..graph.hetero import EdgeType, NodeType, store_name
from ..graph.lookup import Groups, locate, pair_keys
from ..graph.old_splits import Split
from .edge_ranking import EdgeRanking
from .task import distinct_seeds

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
    """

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
        self.group_attr, self.candidates_attr = group_attr, candidates_attr

    def seeds(self, rows: Tensor, sampled: bool = True) -> dict[NodeType, Tensor]:
        row, node = self._candidates(rows)
        row, node = (part[self.edges.counts[1, node] > 0] for part in (row, node))
        if sampled:
            node = node[torch.rand(len(row)) * row.bincount()[row] < SAMPLED_RIVALS]
        src, dst = self.edge_index[:, rows]
        src_type, _, dst_type = self.relation
        return distinct_seeds((src_type, src), (dst_type, dst), (dst_type, node))

    def attach(
        self, graph: HeteroData, prepare: PrepareGraph, hidden: Tensor | None = None
    ) -> None:
        super().attach(graph, prepare, hidden)
        graph, dst = prepare.add_reverses(graph), self.relation[2]
        self.num_rows = self.edge_index.size(1)
        if self.group_attr is not None:
            group = _read_ids(graph, dst, self.group_attr, len(self.classes)).flatten()
            if len(group) != len(self.classes):
                raise ValueError(
                    f'{store_name(dst)}.{self.group_attr} must have one column'
                )
            alone = -1 - torch.arange(len(group))
            ids, self._group = group.where(group >= 0, alone).unique(
                return_inverse=True
            )
            self._members = Groups(self._group, len(ids))
        elif self.candidates_attr is not None:
            self._rivals = _read_ids(
                graph, self.relation, self.candidates_attr, self.num_rows
            )
            if (self._rivals >= len(self.classes)).any():
                raise ValueError(
                    f'{store_name(self.relation)}.{self.candidates_attr} holds an '
                    f'index past the last of the {len(self.classes)} {dst!r} nodes'
                )

    def reveal(self, graph: HeteroData, rows: Tensor) -> Tensor:
        row, node = self._candidates(rows)
        queries, truth = self.edge_index[:, rows]
        shown = pair_keys(*self.edge_index[:, self.edges.marks[1]]).sort().values
        keys = pair_keys(queries[row], node)
        own = torch.searchsorted(shown, keys, right=True) - torch.searchsorted(
            shown, keys
        )
        has_edge = self.edges.counts[1, node] > own
        is_true = node == truth[row]
        place = torch.arange(len(rows))
        return rows[
            torch.isin(place, row[has_edge & is_true])
            & torch.isin(place, row[has_edge & ~is_true])
        ]

    def rows_of(self, graph: HeteroData, split: str) -> Tensor | None:
        queries = super().rows_of(graph, split)
        return None if queries is None else self.edges.by_query(queries)[1]

    def rows_per_chunk(self) -> int:
        return 256

    def arguments(self) -> dict[str, Any]:
        names = ('edge_type', 'group_attr', 'candidates_attr', 'keep')
        return {name: getattr(self, name) for name in names}

    def _fit(self, graph: HeteroData, prepare: PrepareGraph, seed: int) -> Split:
        split = super()._fit(graph, prepare, seed)
        src = prepare.add_reverses(graph)[self.relation].edge_index[0]
        return Split(*(torch.isin(src, queries).nonzero()[:, 0] for queries in split))

    def _candidates(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each candidate's position in ``rows``, and its node."""
        truth = self.edge_index[1, rows]
        if self.group_attr is not None:
            return self._members(self._group[truth])
        nodes = torch.cat([truth[:, None], self._rivals[rows]], dim=1)
        return (nodes >= 0).nonzero()[:, 0], nodes[nodes >= 0]

    def _queries(self, rows: Tensor) -> Tensor:
        return self.edge_index[0, rows]

    def _columns(self, rows: Tensor, embedded: Tensor) -> Tensor:
        nodes: Tensor = self._candidates(rows)[1].unique()
        return nodes[torch.isin(nodes, embedded)]

    def _allowed(self, rows: Tensor, columns: Tensor, counts: Tensor) -> Tensor:
        row, node = self._candidates(rows)
        column = locate(columns, node)
        allowed = torch.zeros_like(counts, dtype=torch.bool)
        allowed[row[column >= 0], column[column >= 0]] = True
        return allowed & (counts > 0)

    def _relevant(self, rows: Tensor, columns: Tensor) -> Tensor:
        return self.edge_index[1, rows, None] == columns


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
