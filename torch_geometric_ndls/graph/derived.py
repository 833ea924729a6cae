"""The columns of a node's input that come from its edges: means and log degrees.

A pre-trained encoder's closed form follows them, in the last columns.
"""

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import BaseStorage

from .hetero import EdgeType, NodeType
from .lazy import BLOCK_ENTRIES, LazyRows, Matrix
from .lookup import DESTINATION, Incidence, search_sorted

# For each incoming relation, the width of the vectors that it averages (or 0).
Layout = dict[EdgeType, int]

# Marks a prepared `x` and holds its `Columns`, as a string so that loaders and data
# sets carry it along unchanged.
LAYOUT_ATTR = 'x_layout'
# Where features are in a file, nodes with more neighbours keep their means in memory.
HUB_DEGREE = 64


class Columns(NamedTuple):
    """What the columns of a prepared ``x`` hold.

    Attributes:
        own: The number of leading columns that are the node's own features.
        layout: The derived columns that follow.
        source: The neighbours' attribute whose leading columns are averaged.
        stage: Identifies the input stage that the own columns went through.
    """

    own: int
    layout: Layout
    source: str = 'x'
    stage: str = ''

    def write(self, store: BaseStorage) -> None:
        store[LAYOUT_ATTR] = json.dumps([self.own, [*self.layout.items()], *self[2:]])


def read_columns(store: BaseStorage) -> Columns | None:
    """The columns of a node store, unless its ``x`` is as the user gave it."""
    if LAYOUT_ATTR not in store:
        return None
    text = store[LAYOUT_ATTR]
    saved = json.loads(text if isinstance(text, str) else text[0])  # A Batch lists it.
    if not (saved and isinstance(saved[0], int)):  # A data set that 0.1.0 prepared.
        saved = 0, saved
    layout = {(src, name, dst): width for (src, name, dst), width in saved[1]}
    return Columns(saved[0], layout, *saved[2:])


def layout_width(layout: Layout) -> int:
    """The number of derived columns."""
    return sum(layout.values()) + len(layout)


def layout_columns(
    layout: Layout, start: int = 0
) -> Iterator[tuple[EdgeType, slice, int]]:
    """Yields each relation with the columns of its mean and of its log degree."""
    for edge_type, width in layout.items():
        yield edge_type, slice(start, start + width), start + width
        start += width + 1


def own_features(store: BaseStorage) -> Matrix:
    """A store's ``x`` without its derived columns."""
    if isinstance(store.x, _DerivedRows):
        return store.x.own
    columns = read_columns(store)
    x: Matrix = store.x if columns is None else store.x[:, : columns.own]
    return x


def derive_features(
    graph: HeteroData, own: Mapping[NodeType, Matrix], lazy: bool = False
) -> None:
    """Sets each ``x`` to the type's own columns, then those that its layout asks for.

    It stays lazy if asked to, and where it needs any lazy rows.
    """
    incidence = Incidence(graph)
    for node_type, store in graph.node_items():
        store.x = own[node_type]
        if columns := read_columns(store):
            sources = {
                t: own[t[0]] if columns.source == 'x' else graph[t[0]][columns.source]
                for t, width in columns.layout.items()
                if width
            }
            rows = _DerivedRows(own[node_type], columns.layout, sources, incidence)
            is_lazy = any(isinstance(x, LazyRows) for x in (store.x, *sources.values()))
            store.x = rows if lazy or is_lazy else rows[:]


def append_columns(graph: HeteroData, values: Mapping[NodeType, Tensor]) -> None:
    """Adds columns to each ``x`` that :func:`derive_features` has just set."""
    for node_type, store in graph.node_items():
        if isinstance(store.x, _DerivedRows):
            store.x.append(values[node_type])
        else:
            store.x = torch.cat([store.x, values[node_type].to(store.x)], dim=1)


class _DerivedRows(LazyRows):
    def __init__(
        self,
        own: Matrix,
        layout: Layout,
        sources: Mapping[EdgeType, Matrix],
        incidence: Incidence,
    ) -> None:
        super().__init__(len(own), own.shape[1] + layout_width(layout))
        self.own, self.layout, self.sources = own, layout, sources
        edges = {t: incidence.graph[t].edge_index for t in layout}
        self.degrees = {t: edges[t][1].bincount(minlength=len(own)) for t in layout}
        self.neighbors = {
            t: (edges[t][0], incidence.at(t, DESTINATION)) for t in sources
        }
        self.hubs: dict[EdgeType, tuple[Tensor, Tensor]] = {}
        self.last = torch.empty(len(own), 0)

    def append(self, values: Tensor) -> Self:
        self.last = values
        self.shape = len(self), self.shape[1] + values.size(1)
        return self

    def read(self, ids: Tensor) -> Tensor:
        x = torch.empty(len(ids), self.shape[1])
        x[:, : self.own.shape[1]] = self.own.index_select(0, ids)
        x[:, self.shape[1] - self.last.size(1) :] = self.last[ids]
        for edge_type, mean, degree in layout_columns(self.layout, self.own.shape[1]):
            count = self.degrees[edge_type][ids]
            x[:, degree] = count.log1p()
            if isinstance(source := self.sources.get(edge_type), Tensor):
                src, groups = self.neighbors[edge_type]
                starts = count.cumsum(0) - count
                x[:, mean] = F.embedding_bag(src[groups(ids)[1]], source, starts)
            elif source is not None:
                is_hub = count > HUB_DEGREE
                hubs, means = self._hub_means(edge_type)
                x[is_hub, mean] = means[torch.searchsorted(hubs, ids[is_hub])]
                x[~is_hub, mean] = self._lazy_means(edge_type, ids[~is_hub])
        return x

    def _hub_means(self, edge_type: EdgeType) -> tuple[Tensor, Tensor]:
        if edge_type not in self.hubs:
            hubs = (self.degrees[edge_type] > HUB_DEGREE).nonzero()[:, 0]
            self.hubs[edge_type] = hubs, self._lazy_means(edge_type, hubs)
        return self.hubs[edge_type]

    def _lazy_means(self, edge_type: EdgeType, ids: Tensor) -> Tensor:
        (src, groups), source = self.neighbors[edge_type], self.sources[edge_type]
        row, edges = groups(ids)
        total = torch.zeros(len(ids), source.shape[1])
        step = BLOCK_ENTRIES // source.shape[1] + 1
        for rows, nodes in zip(row.split(step), src[edges].split(step), strict=True):
            total.index_add_(0, rows, source.index_select(0, nodes))
        return total.div_(groups.size[ids, None].clamp(min=1))


def leave_out(
    batch: HeteroData, edges: Mapping[EdgeType, Tensor], incidence: Incidence
) -> None:
    """Takes edges out of a batch's derived columns, as if the graph lacked them.

    The closed form reaches too far to be corrected, so its columns become 0.

    Args:
        batch: A subgraph whose ``n_id`` do not repeat. Its ``x`` are replaced.
        edges: Distinct ids of edges in the whole graph.
        incidence: The index of the whole, prepared graph.
    """
    graph = incidence.graph
    for node_type, store in batch.node_items():
        columns = read_columns(graph[node_type])
        if columns is None or not edges:
            continue
        if isinstance(store.x, LazyRows):  # The whole graph as a batch.
            store.x = _without_edges(store.x, edges, graph)
            continue
        x, (n_id, order) = store.x.clone(), store.n_id.sort()
        x[:, columns.own + layout_width(columns.layout) :] = 0
        for edge_type, mean, degree in layout_columns(columns.layout, columns.own):
            if edge_type not in edges:
                continue
            src, dst = graph[edge_type].edge_index[:, edges[edge_type]]
            at = search_sorted(n_id, dst)
            src, at = src[at >= 0], at[at >= 0]
            at, slot, lost = at.unique(return_inverse=True, return_counts=True)
            rows = order[at]
            before = incidence.at(edge_type, DESTINATION).size[n_id[at]]
            after = before - lost
            x[rows, degree] = after.log1p().to(x)
            if width := columns.layout[edge_type]:
                total = x[:, mean].index_select(0, rows).mul_(before[:, None])
                gone = graph[edge_type[0]][columns.source].index_select(0, src)
                total.index_add_(0, slot, gone[:, :width], alpha=-1)
                share = after.reciprocal().where(after > 0, 0)
                x[:, mean].index_copy_(0, rows, total.mul_(share[:, None]))
        store.x = x


def _without_edges(
    x: LazyRows, edges: Mapping[EdgeType, Tensor], graph: HeteroData
) -> LazyRows:
    assert isinstance(x, _DerivedRows)
    rest = HeteroData()
    for edge_type in x.layout:
        index = graph[edge_type].edge_index
        keep = torch.ones(index.size(1), dtype=torch.bool)
        keep[edges.get(edge_type, index[0, :0])] = False
        rest[edge_type].edge_index = index[:, keep]
        rest[edge_type[2]].num_nodes = len(x)
    rows = _DerivedRows(x.own, x.layout, x.sources, Incidence(rest))
    return rows.append(torch.zeros_like(x.last))
