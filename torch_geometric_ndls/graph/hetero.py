"""Checks a graph once, and turns it into the one form that all other code sees."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, FeatureStore, HeteroData
from torch_geometric.data.storage import BaseStorage, NodeStorage

from .containers import count_entries, read_container, row_attrs
from .edges import read_edges
from .features import count_rows
from .lazy import as_lazy, from_stores

NodeType = str
EdgeType = tuple[str, str, str]
Graph = Data | HeteroData

# The types of a homogeneous graph.
NODE: NodeType = 'node'
EDGE: EdgeType = (NODE, 'to', NODE)

_ANY_SIZE = torch.iinfo(torch.long).max
# Ids are taken for a database's if they imply over a million nodes, and leave 99 of
# 100 of them without an edge.
_MANY_NODES, _NODES_PER_END = 10**6, 100


class CheckedGraph(HeteroData):
    """The one form of graph below the public functions, from :func:`read_graph`.

    Every node type has ``num_nodes``. Every relation has an int64 ``edge_index``
    within those bounds, and finite ``edge_weight`` if it has weights. Other attributes
    have been through :func:`read_container`, and tensors other than ``x`` are on the
    CPU. A model's :class:`Schema` reads the tables and times that it needs.

    Compiled kernels trust it, so it is never handed to users, who could change it.
    """


def read_graph(data: Graph) -> CheckedGraph:
    """Checks a user's graph, sharing its memory where it can.

    A ``Data`` gets the single node type ``'node'``. A graph that is checked already
    is returned itself, so copy the result before you change it.

    Raises:
        ValueError: If ``data`` is no PyG graph or its edges are malformed.
    """
    if isinstance(data, CheckedGraph):
        return data
    if isinstance(data, tuple) and len(data) == 2 and isinstance(data[0], FeatureStore):
        data = from_stores(*data)
    if not isinstance(data, Data | HeteroData):
        raise ValueError(f'Expected a Data or HeteroData (got {type(data).__name__})')
    return _from_homogeneous(data) if isinstance(data, Data) else from_hetero(data)


def to_user(graph: HeteroData, like: Graph) -> Graph:
    """A graph of ours as the kind of PyG graph that the user gave."""
    if isinstance(like, Data):
        return as_homogeneous(graph)
    plain = HeteroData()
    for node_type, nodes in graph.node_items():
        plain.get_node_store(node_type).update(dict(nodes.items()))
    for edge_type, edges in graph.edge_items():
        plain[edge_type].update(dict(edges.items()))
    return plain


def graph_device(data: Graph) -> torch.device:
    """Where a user's graph is, and so where results for it belong."""
    stores = getattr(data, 'stores', ())  # A FeatureStore has none.
    inputs = (store.get(key) for key in ('x', 'edge_index') for store in stores)
    devices = (value.device for value in inputs if isinstance(value, Tensor))
    return next(devices, torch.device('cpu'))


def as_homogeneous(graph: HeteroData) -> Data:
    """The inverse of :func:`read_graph` for a graph that was a ``Data``."""
    data = Data()
    for key, value in graph[EDGE].items():
        data[f'edge_{key}' if key in graph[NODE] else key] = value
    data.update(dict(graph[NODE].items()))
    return data


def store_items(graph: HeteroData) -> list[tuple[NodeType | EdgeType, Any]]:
    """Each node store and each edge store, with its type."""
    return [*graph.node_items(), *graph.edge_items()]


def is_homogeneous(graph: HeteroData) -> bool:
    """Whether a graph has the types that :func:`read_graph` gives a ``Data``."""
    return bool(graph.node_types == [NODE] and graph.edge_types == [EDGE])


def resolve_node_type(graph: HeteroData, node_type: NodeType | None) -> NodeType:
    """Checks a node type, which may be left out if the graph has only one."""
    if node_type is None and len(graph.node_types) == 1:
        return str(graph.node_types[0])
    if node_type is None or node_type not in graph.node_types:
        raise ValueError(
            f'The node type must be one of {graph.node_types} (got {node_type!r})'
        )
    return node_type


def read_edge_type(value: Sequence[str]) -> EdgeType:
    """Checks the form of a relation's name, which JSON holds as a list."""
    if isinstance(value, str) or len(value) != 3:
        raise ValueError(
            f'An edge type is (source, relation, destination), not {value!r}'
        )
    return value[0], value[1], value[2]


def resolve_edge_type(graph: HeteroData, edge_type: EdgeType | None) -> EdgeType:
    """Checks a relation, which may be left out for a homogeneous graph."""
    if edge_type is None and is_homogeneous(graph):
        return EDGE
    if edge_type is None or edge_type not in graph.edge_types:
        raise ValueError(
            f'The edge type must be one of {graph.edge_types} (got {edge_type!r})'
        )
    return edge_type


def read_edge_types(
    graph: CheckedGraph, edge_types: Sequence[EdgeType] | None
) -> list[EdgeType]:
    """Checks the relations that a user has chosen. By default all."""
    if edge_types is None:
        return list(graph.edge_types)
    if edge_types and all(isinstance(part, str) for part in edge_types):
        raise ValueError(
            f'edge_types must be a list of relations from {graph.edge_types} '
            f'(got {edge_types!r})'
        )
    # Config files hold lists in place of tuples.
    keys: list[Any] = [t if isinstance(t, str) else tuple(t) for t in edge_types]
    return [resolve_edge_type(graph, key) for key in keys]


def store_name(key: NodeType | EdgeType) -> str:
    """What error messages call a store: the expression that users write for it."""
    if key in (NODE, EDGE):
        return 'data'
    return f'data[{key!r}]' if isinstance(key, str) else f'data[{str(key)[1:-1]}]'


def from_hetero(
    data: HeteroData, old_sizes: Mapping[NodeType, int] | None = None
) -> CheckedGraph:
    """:func:`read_graph` for edges that may also name the nodes of another graph."""
    graph = CheckedGraph()
    sizes = {}
    for node_type, nodes in data.node_items():
        graph[node_type].update(_read_attrs(nodes))
        sizes[node_type] = _stated_num_nodes(graph[node_type])

    ends: dict[NodeType, list[Tensor]] = {node_type: [] for node_type in sizes}
    for edge_type, store in data.edge_items():
        limits = [sizes.get(node_type) for node_type in edge_type[::2]]
        num_src, num_dst = (_ANY_SIZE if n is None else n for n in limits)
        edges = _read_edge_attrs(store, num_src, num_dst, store_name(edge_type))
        graph[edge_type].update(_read_attrs(store) | edges)
        for node_type, index in zip(edge_type[::2], edges['edge_index'], strict=True):
            ends.setdefault(node_type, []).append(index)

    for node_type, indices in ends.items():
        if (size := sizes.get(node_type)) is None:
            size = _implied_num_nodes(
                node_type, indices, (old_sizes or {}).get(node_type, 0)
            )
        # Indexing could find a relation of the same name.
        graph.get_node_store(node_type).num_nodes = size
    return graph


def _implied_num_nodes(node_type: NodeType, ends: list[Tensor], old: int = 0) -> int:
    size = max((int(ids.max()) + 1 for ids in ends if ids.numel()), default=0)
    if size - old > max(_MANY_NODES, _NODES_PER_END * sum(map(Tensor.numel, ends))):
        raise ValueError(
            f'The edges name node {size - 1} of {store_name(node_type)}, which looks '
            f"like a database's id. edge_index must hold row numbers, such as those "
            f'of pandas.factorize. If there are that many nodes, set num_nodes'
        )
    return size


def _from_homogeneous(data: Data) -> CheckedGraph:
    num_nodes = _stated_num_nodes(data._store)
    limit = _ANY_SIZE if num_nodes is None else num_nodes
    edges = _read_edge_attrs(data._store, limit, limit, 'data')
    edge_index = edges['edge_index']
    num_edges, attrs = edge_index.size(1), _read_attrs(data._store)
    if num_nodes is None:
        num_nodes = _implied_num_nodes(NODE, [edge_index])
        y = attrs.get('y')
        if y is not None and count_entries(y) not in (None, num_edges):
            num_nodes = max(num_nodes, len(y))

    per_edge = row_attrs(attrs, num_edges)

    def on_edges(key: str) -> bool:
        if key == 'x' or key not in per_edge:
            return False
        if key.startswith('edge_') or key == 'e_id':
            return True
        return num_edges != num_nodes and not key.endswith(('_idx', '_index', '_id'))

    graph = CheckedGraph()
    for key, value in attrs.items():
        graph[EDGE if on_edges(key) else NODE][key] = value
    graph[NODE].num_nodes = num_nodes
    graph[EDGE].update(edges)
    return graph


def _read_edge_attrs(
    store: BaseStorage, num_src: int, num_dst: int, name: str
) -> dict[str, Tensor]:
    edge_index, weight = read_edges(store, num_src, num_dst, name)
    weights = {} if weight is None else {'edge_weight': weight.cpu()}
    return {'edge_index': edge_index.cpu(), **weights}


def _read_attrs(store: BaseStorage) -> dict[str, Any]:
    """All attributes but the edges."""
    return {
        key: _read_attr(key, value)
        for key, value in store.items()
        if key not in ('edge_index', 'adj_t', 'edge_weight')
    }


def _read_attr(key: str, value: Any) -> Any:
    if isinstance(value, Tensor):
        return value if key == 'x' else value.cpu()
    return value if key == 'x' and as_lazy(value) else read_container(value)


def _stated_num_nodes(store: BaseStorage) -> int | None:
    """The number of nodes, or ``None`` if only the edges tell."""
    if 'num_nodes' in store:
        return int(store['num_nodes'])
    for key in ('x', 'pos', 'n_id', 'batch'):
        if key in store:
            return count_rows(store[key], key)
    if 'adj_t' in store:
        return int(store['adj_t'].size(0))
    if isinstance(store, NodeStorage) and 'edge_index' not in store:
        # On a node store of a HeteroData, any attribute with rows is per node.
        lengths = (
            count_entries(value) or 0
            for key, value in store.items()
            if not key.endswith(('_idx', '_index'))
        )
        return max(lengths, default=0) or None
    return None
