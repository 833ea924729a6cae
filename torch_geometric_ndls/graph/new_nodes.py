"""Reads new nodes and their edges, in time that does not grow with the graph."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from .containers import read_container
from .features import count_rows
from .hetero import (
    EDGE,
    NODE,
    CheckedGraph,
    EdgeType,
    Graph,
    NodeType,
    from_hetero,
    store_name,
)
from .schema import Schema
from .subgraph import keep_edges
from .time import DEFAULT_TIME_ATTR, find_times


class NewNodes(NamedTuple):
    """A request, as a small graph.

    Attributes:
        graph: The request's edges. Each type has its new nodes first, and then the
            old ones that they are linked to.
        old: The ids of those in the bound graph, by type.
        attrs: The attributes of the new nodes, by type.
    """

    graph: CheckedGraph
    old: dict[NodeType, Tensor]
    attrs: dict[NodeType, dict[str, Any]]

    def count(self, node_type: NodeType) -> int:
        """The number of new nodes of a type."""
        size = self.graph.get_node_store(node_type).num_nodes
        return (size or 0) - len(self.old[node_type])

    def until(self, moment: Tensor, time_attr: str) -> 'NewNodes':
        """The request without the edges that come to be after a time."""
        graph = copy.copy(self.graph)
        for edge_type, edges in graph.edge_items():
            is_later = torch.zeros(edges.num_edges, dtype=torch.bool)
            if time_attr in edges:
                is_later |= edges[time_attr] > moment
            for end, nodes in zip(edge_type[::2], edges.edge_index, strict=True):
                if (time := self.attrs[end].get(time_attr)) is not None:
                    is_later |= F.pad(time > moment, (0, len(self.old[end])))[nodes]
            keep_edges(edges, ~is_later)
        return self._replace(graph=graph)


@dataclass(frozen=True)
class Requests:
    """Reads the requests to one bound graph.

    Attributes:
        sizes: The number of its nodes of each type.
        edge_types: The relations that a request may list.
        schema: Reads a request's tables and times.
        now: Under the time rule, the graph's latest time.
    """

    sizes: dict[NodeType, int]
    edge_types: list[EdgeType]
    schema: Schema
    now: float | None = None

    @classmethod
    def to(
        cls,
        graph: HeteroData,
        edge_types: list[EdgeType],
        schema: Schema,
        is_timed: bool,
    ) -> Self:
        sizes = {
            node_type: nodes['num_nodes'] for node_type, nodes in graph.node_items()
        }
        times = find_times(graph, schema.time_attr).values() if is_timed else ()
        now = max((time.max().item() for time in times if len(time)), default=None)
        return cls(sizes, edge_types, schema, now)

    def read(self, new: Graph) -> NewNodes:
        """Checks a request, in which ids from a type's size on are its new nodes."""
        return _read(new, self.sizes, self.edge_types, self.schema)

    def answer(
        self, new: Graph, node_type: NodeType, predict: Callable[[NewNodes], Tensor]
    ) -> Tensor | None:
        """What ``predict`` gives each new node of a type at its time, if there are any.

        Raises:
            ValueError: If one is earlier than the bound graph, which it would see.
        """
        request = self.read(new)
        if request.count(node_type) == 0:
            return None
        attr = self.schema.time_attr or DEFAULT_TIME_ATTR
        time = request.attrs[node_type].get(attr)
        if self.now is None or time is None:
            return predict(request)
        if time.min().item() < self.now:
            raise ValueError(
                f'{store_name(node_type)}.{attr} of new is earlier than the latest '
                f'time in the bound graph, which would show it the future. Leave the '
                f'times out to mean now, or call predict on the grown graph'
            )
        moments, moment = time.unique(return_inverse=True)
        parts = [
            predict(request.until(each, attr))[moment == number]
            for number, each in enumerate(moments.split(1))
        ]
        return torch.cat(parts)[moment.argsort(stable=True).argsort()]


def _read(
    new: Graph,
    sizes: Mapping[NodeType, int],
    edge_types: Collection[EdgeType],
    schema: Schema,
) -> NewNodes:
    attrs, relations = _split_stores(new, schema)
    for keys, valid in ((attrs, sizes), (relations, edge_types)):
        if unknown := [key for key in keys if key not in valid]:
            raise ValueError(
                f'new has {unknown}, but the bound graph has only {list(valid)}'
            )
    joined = HeteroData()
    for edge_type, store in relations.items():
        joined[edge_type].update(store)
    for node_type, store in attrs.items():
        name = f'{store_name(node_type)}.x'
        count = count_rows(store['x'], name) if 'x' in store else store.get('num_nodes')
        if count is not None:
            joined.get_node_store(node_type).num_nodes = sizes[node_type] + count
    graph = from_hetero(joined, sizes)

    ends = {node_type: [torch.empty(0, dtype=torch.long)] for node_type in sizes}
    for (src, _, dst), edges in graph.edge_items():
        ends[src].append(edges.edge_index[0])
        ends[dst].append(edges.edge_index[1])
    old, counts = {}, {}
    for node_type, size in sizes.items():
        ids, nodes = torch.cat(ends[node_type]), graph.get_node_store(node_type)
        old[node_type] = ids[ids < size].unique()
        counts[node_type] = max(nodes.get('num_nodes', 0) - size, 0)
        nodes.num_nodes = counts[node_type] + len(old[node_type])

    for edge_type, edges in graph.edge_items():
        ids = edges.edge_index
        is_new = ids >= torch.tensor([[sizes[t]] for t in edge_type[::2]])
        if not is_new.any(dim=0).all():
            raise ValueError(
                f'{store_name(edge_type)}.edge_index of new has an edge between two '
                f'old nodes. New nodes have the ids from {sizes[edge_type[0]]} on'
            )
        local = [
            torch.where(
                is_new[side],
                ids[side] - sizes[t],
                counts[t] + torch.searchsorted(old[t], ids[side].contiguous()),
            )
            for side, t in enumerate(edge_type[::2])
        ]
        edges.edge_index = torch.stack(local)
    schema.check(graph, is_request=True)
    own = CheckedGraph()
    for node_type, count in counts.items():
        given = attrs.get(node_type, {}) if count else {}
        own[node_type].update({k: read_container(v) for k, v in given.items()})
        own[node_type].num_nodes = count
    own = schema.read(own)
    return NewNodes(schema.read(graph), old, {t: dict(own[t].items()) for t in sizes})


def _split_stores(
    new: Graph, schema: Schema
) -> tuple[dict[NodeType, dict[str, Any]], dict[EdgeType, dict[str, Any]]]:
    if isinstance(new, HeteroData):
        return (
            {key: dict(store.items()) for key, store in new.node_items()},
            {key: dict(store.items()) for key, store in new.edge_items()},
        )
    if not isinstance(new, Data):
        raise ValueError(f'new must be a Data or HeteroData (got {type(new).__name__})')
    attrs = dict(new.items())
    on_edges = [key for key in attrs if key.startswith('edge_') or key == 'adj_t']
    if EDGE in schema.timed and NODE not in schema.timed:
        on_edges += attrs.keys() & {schema.time_attr}
    edges = {key: attrs.pop(key) for key in on_edges}
    return {NODE: attrs}, {EDGE: edges} if edges else {}
