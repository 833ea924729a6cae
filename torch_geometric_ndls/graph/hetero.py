"""Turns any graph into a checked ``HeteroData``, the one form that GNN code sees."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage, NodeStorage

from .edges import read_edges
from .features import count_rows, read_array

NodeType = str
EdgeType = tuple[str, str, str]
Graph = Data | HeteroData

# The types of a homogeneous graph.
NODE: NodeType = 'node'
EDGE: EdgeType = (NODE, 'to', NODE)

_ANY_SIZE = torch.iinfo(torch.long).max


def as_hetero(data: Graph) -> HeteroData:
    """Returns a new graph with checked edges that shares all other attributes.

    Every node type has ``num_nodes`` and every relation an int64 ``edge_index``.
    A ``Data`` gets the single node type ``'node'``.

    Raises:
        ValueError: If ``data`` is no PyG graph or its edges are malformed.
    """
    if isinstance(data, Data):
        return _from_homogeneous(data)
    if not isinstance(data, HeteroData):
        raise ValueError(f'Expected a Data or HeteroData (got {type(data).__name__})')

    graph = HeteroData()
    sizes = {}
    for node_type, nodes in data.node_items():
        graph[node_type].update(_read_attrs(nodes))
        sizes[node_type] = _stated_num_nodes(graph[node_type])

    least_sizes = dict.fromkeys(sizes, 0)
    for edge_type, store in data.edge_items():
        src, _, dst = edge_type
        limits = [sizes.get(node_type) for node_type in (src, dst)]
        num_src, num_dst = (_ANY_SIZE if n is None else n for n in limits)
        edge_index, _ = read_edges(store, num_src, num_dst, store_name(edge_type))
        graph[edge_type].update(_read_attrs(store))
        graph[edge_type].edge_index = edge_index
        for node_type, index in zip((src, dst), edge_index, strict=True):
            used = int(index.max()) + 1 if len(index) else 0
            least_sizes[node_type] = max(least_sizes.get(node_type, 0), used)

    for node_type, least in least_sizes.items():
        size = sizes.get(node_type)
        # Indexing could find a relation of the same name.
        graph.get_node_store(node_type).num_nodes = least if size is None else size
    return graph


def as_cpu_hetero(data: Graph) -> HeteroData:
    """:func:`as_hetero` on the CPU. PyG's ``cpu()`` would visit every string."""
    graph = as_hetero(data)
    for store in graph.stores:
        store.update({k: v.cpu() for k, v in store.items() if isinstance(v, Tensor)})
    return graph


def as_homogeneous(graph: HeteroData) -> Data:
    """The inverse of :func:`as_hetero` for a graph that was a ``Data``."""
    data = Data()
    data.update(dict(graph[EDGE].items()) | dict(graph[NODE].items()))
    return data


def store_items(graph: HeteroData) -> list[tuple[NodeType | EdgeType, Any]]:
    """Each node store and each edge store, with its type."""
    return [*graph.node_items(), *graph.edge_items()]


def is_homogeneous(graph: HeteroData) -> bool:
    """Whether a graph has the types that :func:`as_hetero` gives a ``Data``."""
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


def store_name(key: NodeType | EdgeType) -> str:
    """What error messages call a store: the expression that users write for it."""
    if key in (NODE, EDGE):
        return 'data'
    return f'data[{key!r}]' if isinstance(key, str) else f'data[{str(key)[1:-1]}]'


def _from_homogeneous(data: Data) -> HeteroData:
    num_nodes = _stated_num_nodes(data._store)
    limit = _ANY_SIZE if num_nodes is None else num_nodes
    edge_index, _ = read_edges(data._store, limit, limit, 'data')
    num_edges, attrs = edge_index.size(1), _read_attrs(data._store)
    if num_nodes is None:
        num_nodes = int(edge_index.max()) + 1 if num_edges else 0
        y = attrs.get('y')
        if isinstance(y, Tensor) and y.dim() and len(y) != num_edges:
            num_nodes = max(num_nodes, len(y))

    def on_edges(key: str, value: Any) -> bool:
        if key == 'x' or getattr(value, 'shape', ())[:1] != (num_edges,):
            return False
        if key.startswith('edge_') or key == 'e_id':
            return True
        return num_edges != num_nodes and not key.endswith(('_idx', '_index', '_id'))

    graph = HeteroData()
    for key, value in attrs.items():
        graph[EDGE if on_edges(key, value) else NODE][key] = value
    graph[NODE].num_nodes = num_nodes
    graph[EDGE].edge_index = edge_index
    return graph


def _read_attrs(store: BaseStorage) -> dict[str, Any]:
    """All but the edges, with arrays, columns and lists of numbers as tensors."""
    attrs = {k: v for k, v in store.items() if k not in ('edge_index', 'adj_t')}
    for key, value in attrs.items():
        if key == 'x' or isinstance(value, Tensor):
            continue
        if isinstance(value, list | tuple) and all(isinstance(v, Real) for v in value):
            value = np.array(value)
        if hasattr(value, '__array__'):
            array = np.asarray(value)
            attrs[key] = read_array(array) if array.dtype.kind in 'biuf' else array
    return attrs


def _stated_num_nodes(store: BaseStorage) -> int | None:
    """The number of nodes, or ``None`` if only the edges tell."""
    if 'num_nodes' in store:
        return int(store['num_nodes'])
    for key in ('x', 'pos', 'n_id', 'batch'):
        if key in store:
            value = store[key]
            return len(value) if isinstance(value, list) else count_rows(value, key)
    if 'adj_t' in store:
        return int(store['adj_t'].size(0))
    if isinstance(store, NodeStorage) and 'edge_index' not in store:
        # On a node store of a HeteroData, any attribute with rows is per node.
        lengths = [
            len(value)
            for key, value in store.items()
            if (isinstance(value, list) or getattr(value, 'ndim', 0) > 0)
            and not key.endswith(('_idx', '_index'))
        ]
        return max(lengths, default=None)
    return None
