"""Checks edges, times and edge features, and joins all relations into one list."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.utils import is_sparse

from ...graph.edges import check_edge_index, read_adj_t
from ...graph.features import check_finite
from ...graph.hetero import EdgeType, NodeType
from .transfers import download

Indices = NDArray[np.int64]
# Keyed by node types, edge types or both. `Mapping` is invariant in its key.
TimeDict = Mapping[Any, Tensor]


Function = TypeVar('Function', bound=Callable[..., Any])


def never_compiled(function: Function) -> Function:
    """Hides NumPy and the kernels from ``torch.compile``, and keeps the signature."""
    return cast(Function, torch.compiler.disable(function))


@dataclass(frozen=True)
class TypedEdges:
    """All edges, with nodes numbered through the types in the order of their names.

    That order makes every result independent of the order of the user's dicts.
    """

    node_types: list[NodeType]
    node_ptr: Indices
    edge_types: list[EdgeType]
    num_edges: dict[EdgeType, int]  # Of empty relations too.
    relation: Indices
    src: Indices
    dst: Indices
    gap: NDArray[np.float64] | None
    timed: NDArray[np.bool_]  # Per relation: whether any of its gaps is not 0.
    features: Tensor | None  # Per edge, padded with zeros to the widest relation's.
    widths: Indices  # Per relation: the number of its features.


@never_compiled
def join_edges(
    sizes: Mapping[NodeType, int],
    edge_index_dict: Mapping[EdgeType, Tensor],
    time_dict: TimeDict | None,
    edge_attr_dict: Mapping[EdgeType, Tensor] | None = None,
) -> TypedEdges:
    """Joins the relations that have edges.

    Raises:
        ValueError: If an edge, a time or a feature does not fit its nodes or edges.
    """
    node_types = sorted(sizes)
    node_ptr = np.cumsum([0, *(sizes[node_type] for node_type in node_types)])
    start = dict(zip(node_types, node_ptr.tolist(), strict=False))

    given = sorted(download(edge_index_dict).items())
    relations = {t: _read_relation(t, edges, sizes) for t, edges in given}
    num_edges = {t: index.shape[1] for t, index in relations.items()}
    relations = {t: index for t, index in relations.items() if index.size}
    shifted = [
        np.add(index, [[start[s]], [start[d]]])
        for (s, _, d), index in relations.items()
    ]
    src, dst = np.concatenate([np.empty((2, 0), np.int64), *shifted], axis=1)
    counts = np.array([index.shape[1] for index in relations.values()], np.int64)
    relation = np.repeat(np.arange(len(relations)), counts)

    gap, timed = None, np.zeros(len(relations), bool)
    if time_dict:
        time_dict = download(time_dict)
        # NaN stands for no time.
        node_time = np.full(node_ptr[-1], np.nan)
        for node_type in sizes.keys() & time_dict.keys():
            rows = slice(start[node_type], start[node_type] + sizes[node_type])
            node_time[rows] = _read_time(time_dict, node_type, sizes[node_type])
        sent = node_time[src]
        for edge_type, count, end in zip(
            relations, counts, counts.cumsum(), strict=True
        ):
            if edge_type in time_dict:
                sent[end - count : end] = _read_time(time_dict, edge_type, count)
        gap = _time_gaps(node_time, sent, dst)
        timed[relation[gap != 0]] = True
    return TypedEdges(
        node_types,
        node_ptr,
        list(relations),
        num_edges,
        relation,
        src,
        dst,
        gap,
        timed,
        *_join_features(edge_attr_dict or {}, num_edges),
    )


def _join_features(
    edge_attr_dict: Mapping[EdgeType, Tensor], num_edges: Mapping[EdgeType, int]
) -> tuple[Tensor | None, Indices]:
    for edge_type, values in edge_attr_dict.items():
        if len(values) != num_edges.get(edge_type, 0):
            raise ValueError(
                f'edge_attr_dict[{edge_type}] has {len(values)} rows for '
                f'{num_edges.get(edge_type, 0)} edges'
            )
    like = next(iter(edge_attr_dict.values()), torch.empty(0))
    parts = [
        edge_attr_dict[t].reshape(n, -1)
        if t in edge_attr_dict
        else like.new_empty(n, 0)
        for t, n in num_edges.items()
        if n > 0
    ]
    widths = np.array([part.size(1) for part in parts], np.int64)
    if not widths.any():
        return None, widths
    widest = int(widths.max())
    return torch.cat([F.pad(x, (0, widest - x.size(1))) for x in parts]), widths


def _time_gaps(
    node_time: NDArray[np.float64], sent: NDArray[np.float64], dst: Indices
) -> NDArray[np.float64]:
    latest = np.full_like(node_time, np.nan)
    np.fmax.at(latest, dst, sent)
    gap = np.where(np.isnan(node_time), latest, node_time)[dst] - sent
    return np.where(np.isnan(gap), 0, gap)


def _read_relation(
    edge_type: EdgeType, edges: Tensor, sizes: Mapping[NodeType, int]
) -> Indices:
    name = f'edge_index_dict[{edge_type}]'
    ends = edge_type[0], edge_type[-1]
    # Without features for an end, only an empty relation is valid.
    num_src, num_dst = (sizes.get(end, torch.iinfo(torch.long).max) for end in ends)
    if is_sparse(edges):
        edges, _ = read_adj_t(edges, num_src, num_dst, name)
    else:
        edges = check_edge_index(edges, num_src, num_dst, name)
    for end in ends:
        if end not in sizes and edges.numel():
            raise ValueError(f'{name} has edges, but x_dict has no {end!r}')
    return edges.numpy(force=True)


def _read_time(
    time_dict: TimeDict, key: NodeType | EdgeType, num_rows: int
) -> NDArray[np.float64]:
    time, name = time_dict[key], f'time_dict[{key!r}]'
    if time.shape not in ((num_rows,), (num_rows, 1)):
        raise ValueError(f'{name} has shape {list(time.shape)}, not [{num_rows}]')
    time = time.detach().double().reshape(num_rows)
    check_finite(time, name)
    return time.numpy()
