"""Lets the neighbours of rows that are later than their snapshot catch up."""

from collections import defaultdict

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..graph.derived import layout_columns, own_features, read_columns
from ..graph.hetero import EdgeType, NodeType
from ..graph.lazy import JoinedRows, Matrix
from ..graph.lookup import locate, pair_keys
from ..graph.past import Span
from ..graph.time import SCALED_TIME, row_times
from ..sampler.batch import EDGE_INPUTS, whole_batch
from ..smoothing.running import RunningMeans
from .hiding import TIME

# The latest edges of a relation that a copy hears. Its derived columns cover them all.
MAX_EDGES = 32


class RecentPast:
    """Gives each row copies of its neighbours, which hear all up to that row's time.

    A row's first two hops are then those of the graph as it stood at its time, while
    further ones come from the snapshot. A copy sends only to the rows it was made for.

    Args:
        whole: The prepared graph, with times.
        row_type: The type of the rows.
    """

    def __init__(self, whole: HeteroData, row_type: NodeType) -> None:
        self.whole = whole
        self.row_type = row_type
        self.time = whole[row_type][TIME]
        times = whole.collect(TIME)
        self.relations: dict[EdgeType, RunningMeans] = {}
        for edge_type, edges in whole.edge_items():
            time = row_times(whole, edge_type, times)
            if time is None:  # Such edges have always been there.
                time = self.time.min().repeat(edges.num_edges)
            self.relations[edge_type] = RunningMeans(edges.edge_index, time)

    def add_to(self, snapshot: HeteroData, is_late: Tensor) -> HeteroData:
        """The encoder's input for a snapshot. Copies follow their type's nodes."""
        graph = whole_batch(snapshot)
        into_rows = defaultdict(list)
        for edge_type, edges in graph.edge_items():
            if edge_type[2] == self.row_type:
                edges.edge_index = edges.edge_index.clone()
                ids = is_late[edges.edge_index[1]].nonzero()[:, 0]
                into_rows[edge_type[0]].append((edge_type, ids))

        for node_type, links in into_rows.items():
            ends = [snapshot[t].edge_index[:, ids] for t, ids in links]
            nodes, rows = torch.cat(ends, dim=1)
            senders = self._copy(graph, snapshot, node_type, nodes, self.time[rows])
            parts = senders.split([len(ids) for _, ids in links])
            for (edge_type, ids), part in zip(links, parts, strict=True):
                graph[edge_type].edge_index[0, ids] = part
        for nodes in graph.node_stores:
            nodes.num_nodes = len(nodes.x)
            del nodes.n_id
        return graph

    def _copy(
        self,
        graph: HeteroData,
        snapshot: HeteroData,
        node_type: NodeType,
        nodes: Tensor,
        time: Tensor,
    ) -> Tensor:
        """Copies the nodes that have news by their time, and returns who sends."""
        incoming = [t for t in self.relations if t[2] == node_type]
        size = snapshot[node_type].num_nodes
        count = heard = torch.zeros_like(nodes)
        for edge_type in incoming:
            span = self.relations[edge_type].history.until(nodes, time)
            count = count + span.stop - span.start
            degree = snapshot[edge_type].edge_index[1].bincount(minlength=size)
            heard = heard + degree[nodes]
        has_news = count > heard
        # Rows that ask for the same past of a node share one copy.
        keys = pair_keys(nodes, count)[has_news]
        distinct, number = keys.unique(return_inverse=True)
        first = locate(keys, distinct)
        originals, time = nodes[has_news][first], time[has_news][first]

        spans = {t: self.relations[t].history.until(originals, time) for t in incoming}
        for edge_type, span in spans.items():
            self._append_edges(graph, edge_type, span, size)
        store = graph[node_type]
        x = self._input(store.x, node_type, originals, time, spans)
        store.x = (
            torch.cat([store.x, x])
            if isinstance(store.x, Tensor)
            else JoinedRows(store.x, x)
        )
        if SCALED_TIME in store:
            store[SCALED_TIME] = torch.cat(
                [store[SCALED_TIME], store[SCALED_TIME][originals]]
            )
        return nodes.masked_scatter(has_news, size + number)

    def _append_edges(
        self, graph: HeteroData, edge_type: EdgeType, span: Span, first_copy: int
    ) -> None:
        number, ids = self.relations[edge_type].history.latest(span, MAX_EDGES)
        edges, whole = graph[edge_type], self.whole[edge_type]
        added = torch.stack([whole.edge_index[0, ids], first_copy + number])
        edges.edge_index = torch.cat([edges.edge_index, added], dim=1)
        for attr in EDGE_INPUTS:
            if attr in edges:
                edges[attr] = torch.cat([edges[attr], whole[attr][ids]])

    def _input(
        self,
        snapshot_x: Matrix,
        node_type: NodeType,
        nodes: Tensor,
        time: Tensor,
        spans: dict[EdgeType, Span],
    ) -> Tensor:
        """The nodes' input, with their degrees and means at these times."""
        x = snapshot_x.index_select(0, nodes)
        if (columns := read_columns(self.whole[node_type])) is None:
            return x
        for edge_type, mean, degree in layout_columns(columns.layout, columns.own):
            x[:, degree] = (spans[edge_type].stop - spans[edge_type].start).log1p()
            if columns.layout[edge_type]:
                other = self.whole[edge_type[0]]
                values = (
                    own_features(other)
                    if columns.source == 'x'
                    else other[columns.source]
                )
                if isinstance(values, Tensor):  # A file would have to be read whole.
                    x[:, mean] = self.relations[edge_type](
                        values, nodes, time
                    ).nan_to_num()
        return x
