"""The encoder's input around new nodes, in time that does not grow with the graph."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.encoder.given import read_edge_given, read_given, staged
from ..features.encoder.schema import EDGE_INPUT
from ..graph.derived import layout_columns, read_columns
from ..graph.hetero import CheckedGraph, EdgeType, NodeType
from ..graph.lookup import DESTINATION, locate
from ..graph.new_nodes import NewNodes
from ..graph.schema import missing
from ..graph.time import SCALED_TIME
from ..sampler.batch import EDGE_INPUTS
from ..tasks.views import Views

# The old edges that one hop may take for each new node, and for a request at least.
EDGES_PER_NODE, LEAST_EDGES = 256, 2048


class RequestBatches:
    """Joins requests to the part of a prepared graph that their nodes hear from.

    Each hop takes all the edges into its nodes, or as many of each node's as a budget
    allows, evenly spaced.

    Args:
        views: The bound graph.
        relations: Those of a request's relations that may be used.
        num_layers: The hops that the encoder reaches.
    """

    def __init__(
        self, views: Views, relations: Collection[EdgeType], num_layers: int
    ) -> None:
        self.graph, self.prepare = views.whole.graph, views.prepare
        self.relations, self.num_layers = relations, num_layers
        incidence = views.whole.incidence
        self.incoming = {t: incidence.at(t, DESTINATION) for t in self.graph.edge_types}
        times = [t for t in self.prepare.times(views.visible).values() if len(t)]
        self.origin = min((time.min().item() for time in times), default=0)
        self.now = max((time.max().item() for time in times), default=0)

    def around(self, request: NewNodes) -> HeteroData:
        """A batch in which each type starts with its new nodes."""
        new = self._prepared(request)
        counts = {t: request.count(t) for t in request.old}
        old, edges = self._grow(request.old, sum(counts.values()))

        batch = HeteroData()
        for node_type, ids in old.items():
            store = self.graph[node_type]
            own = F.pad(
                new[node_type].x, (0, store.x.shape[1] - new[node_type].x.size(1))
            )
            batch[node_type].x = torch.cat([own, store.x.index_select(0, ids)])
            if SCALED_TIME in store:
                parts = new[node_type][SCALED_TIME], store[SCALED_TIME][ids]
                batch[node_type][SCALED_TIME] = torch.cat(parts)
        for edge_type, ids in edges.items():
            store, added = self.graph[edge_type], new[edge_type]
            ends = zip(edge_type[::2], store.edge_index[:, ids], strict=True)
            index = torch.stack(
                [counts[t] + locate(old[t], nodes) for t, nodes in ends]
            )
            batch[edge_type].edge_index = torch.cat([added.edge_index, index], dim=1)
            for attr in (*EDGE_INPUTS, 'edge_weight'):
                if attr in store and attr in added:
                    batch[edge_type][attr] = torch.cat([added[attr], store[attr][ids]])
        self._derive(batch, new, request)
        if self.prepare.closed_form is not None:
            self.prepare.closed_form.fill_new(batch, counts)
        return batch

    def _prepared(self, request: NewNodes) -> HeteroData:
        """The new nodes' own columns and the new edges, as ``prepare`` makes them."""
        prepare, schema = self.prepare, self.prepare.schema
        nodes, out = CheckedGraph(), HeteroData()
        for node_type, attrs in request.attrs.items():
            count, width = request.count(node_type), schema.given.get(node_type, 0)
            nodes[node_type].update({**(attrs if count else {}), 'num_nodes': count})
            x = torch.zeros(count, schema.own_width(node_type))
            if width and count:
                if 'x' not in attrs:
                    raise missing(node_type, 'x')
                given = read_given(nodes, node_type)
                x = staged(given, prepare.input.stages.get(node_type))[:]
            out[node_type].x = x

        edges = prepare.add_reverses(request.graph)
        times = prepare.times(edges) | prepare.times(nodes)
        for edge_type, store in edges.edge_items():
            keep = torch.full((store.num_edges,), edge_type in self.relations)
            out[edge_type].edge_index = store.edge_index[:, keep]
            if 'edge_weight' in store:
                out[edge_type].edge_weight = store.edge_weight[keep]
            if edge_type in times:
                times[edge_type] = times[edge_type][keep]
            if widths := schema.edge_given.get(edge_type):
                given = read_edge_given(edges, edge_type, widths)[keep]
                stage = prepare.input.stages[edge_type]
                out[edge_type][EDGE_INPUT] = staged(given, stage)
        for key in self.graph.collect(SCALED_TIME, allow_empty=True):
            size = len(out[key].x) if isinstance(key, str) else out[key].num_edges
            shifted = torch.full((size,), self.now - self.origin, dtype=torch.double)
            if key in times:
                shifted = (times[key] - self.origin).double()
            out[key][SCALED_TIME] = shifted / (schema.time_scale or 1)
        return out

    def _grow(
        self, start: dict[NodeType, Tensor], num_new: int
    ) -> tuple[dict[NodeType, Tensor], dict[EdgeType, Tensor]]:
        """The old nodes, from ``start`` on, and the ids of the edges to use."""
        nodes, newest = dict(start), dict(start)
        edges = {t: torch.empty(0, dtype=torch.long) for t in self.incoming}
        budget = max(EDGES_PER_NODE * num_new, LEAST_EDGES)
        # The closed form needs the neighbours' edges, even if one layer does not.
        for _ in range(max(self.num_layers - 1, 1) if edges else 0):
            degrees = {t: g.size[newest[t[2]]] for t, g in self.incoming.items()}
            cap = _fair_share(torch.cat(list(degrees.values())), budget)
            found = {t: [ids[:0]] for t, ids in nodes.items()}
            for edge_type, groups in self.incoming.items():
                degree = degrees[edge_type]
                taken = degree.clamp(max=cap)
                owner = torch.repeat_interleave(taken)
                rank = torch.arange(len(owner)) - (taken.cumsum(0) - taken)[owner]
                first = groups.start[newest[edge_type[2]]]
                ids = groups.order[first[owner] + rank * degree[owner] // taken[owner]]
                edges[edge_type] = torch.cat([edges[edge_type], ids])
                found[edge_type[0]].append(self.graph[edge_type].edge_index[0, ids])
            for node_type, parts in found.items():
                ids = torch.cat(parts).unique()
                newest[node_type] = ids[locate(nodes[node_type], ids) < 0]
                nodes[node_type] = torch.cat([nodes[node_type], newest[node_type]])
        return nodes, edges

    def _derive(self, batch: HeteroData, new: HeteroData, request: NewNodes) -> None:
        """Takes the new edges into the means and degrees of both their ends."""
        for node_type, old in request.old.items():
            if (columns := read_columns(self.graph[node_type])) is None:
                continue
            count = request.count(node_type)
            x = batch[node_type].x[: count + len(old)]
            for edge_type, mean, degree in layout_columns(columns.layout, columns.own):
                src, dst = new[edge_type].edge_index
                before = F.pad(self.incoming[edge_type].size[old], (count, 0))
                after = before + dst.bincount(minlength=len(x))
                x[:, degree] = after.log1p()
                if width := columns.layout[edge_type]:
                    other = edge_type[0]
                    values = batch[other].x
                    if columns.source != 'x':  # New nodes have no place in a structure.
                        values = self.graph[other][columns.source][request.old[other]]
                        values = F.pad(values, (0, 0, request.count(other), 0))
                    total = x[:, mean] * before[:, None]
                    total.index_add_(0, dst, values[src, :width])
                    x[:, mean] = total / after.clamp(min=1)[:, None]


def _fair_share(wanted: Tensor, budget: int) -> int:
    """The greatest cap on each of ``wanted``, at least 1, that keeps to the budget."""
    if wanted.sum() <= budget:
        return budget
    ordered = wanted.sort().values
    left = budget - (ordered.cumsum(0) - ordered)
    return max(int((left // torch.arange(len(ordered), 0, -1)).max()), 1)
