"""Works out, once per forward pass, which rows and edges each HGT layer needs.

Each type's nodes are ordered by their distance from the requested rows, so that every
layer reads a prefix of the previous layer's output and writes a shorter one.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...graph.features import is_integer
from ...graph.hetero import EdgeType, NodeType
from ...smoothing.sparse import group_by
from .transfers import download, take, upload
from .typed_edges import Indices, TypedEdges, never_compiled

TIME_BASIS_SIZE = 16  # One vector of the attention kernels.


@dataclass(frozen=True)
class Messages:
    """One layer's edges, sorted into *groups* of one relation and destination."""

    num_out: dict[NodeType, int]  # The rows to compute, for every type wanted.
    senders: dict[NodeType, int]  # The types and rows that `src` runs through.
    receivers: dict[NodeType, int]  # The same for `dst`.
    edge_types: list[EdgeType]
    num_edges: dict[EdgeType, int]  # Of each relation as given, in order.
    edge: Indices  # Per edge: its position among all those.
    src: Indices  # Per edge.
    group: Indices  # Per edge.
    dst: Indices  # Per group.
    edge_ptr: Indices  # The first edge of each group.
    group_ptr: Indices  # The first group of each relation.
    basis: Tensor  # Per edge: sinusoids of its time gap, then its features.
    has_times: bool  # Whether the basis has those sinusoids.
    basis_size: Indices  # Per relation: the leading columns that can be other than 0.


@dataclass(frozen=True)
class Plan:
    """The rows to read, each layer's messages and the rows to return."""

    inputs: dict[NodeType, Tensor]
    layers: list[Messages]
    outputs: dict[NodeType, Tensor]


@never_compiled
def plan_all(edges: TypedEdges, dtype: torch.dtype) -> Messages:
    """Plans a layer that computes every row."""
    num_nodes = int(edges.node_ptr[-1])
    sizes = np.diff(edges.node_ptr)
    rank = np.arange(num_nodes) - np.repeat(edges.node_ptr[:-1], sizes)
    order = _sort(edges, np.arange(len(edges.src)))
    basis = _basis(edges, order, dtype)
    return _group(edges, order, basis, rank, sizes, sizes, edges.node_types)


@never_compiled
def plan_rows(
    edges: TypedEdges,
    output: Mapping[NodeType, Tensor],
    num_layers: int,
    dtype: torch.dtype,
) -> Plan:
    """Plans layers that compute no more than the rows in ``output`` need."""
    types, starts = edges.node_types, edges.node_ptr[:-1]
    sizes = np.diff(edges.node_ptr)
    wanted = {t: _read_rows(edges, t, rows) for t, rows in download(output).items()}
    distance = np.full(edges.node_ptr[-1], num_layers + 1)
    for nodes in wanted.values():
        distance[nodes] = 0
    for hop in range(num_layers):
        senders = edges.src[distance[edges.dst] == hop]
        distance[senders] = distance[senders].clip(max=hop + 1)

    shape = len(types), num_layers + 2
    key = np.repeat(np.arange(len(types)) * shape[1], sizes) + distance
    counts = np.bincount(key, minlength=shape[0] * shape[1])
    within = counts.reshape(shape).cumsum(1).T  # Nodes by greatest distance and type.
    by_rank = group_by(key, np.arange(len(key)), len(counts))[1]
    rank = np.empty_like(by_rank)
    rank[by_rank] = np.arange(len(key)) - np.repeat(starts, sizes)

    def types_within(hops: int) -> list[NodeType]:
        return [t for t, n in zip(types, within[hops], strict=True) if n or t in wanted]

    order = _sort(edges, np.flatnonzero(distance[edges.dst] < num_layers))
    basis = _basis(edges, order, dtype)
    layers: list[Messages] = []
    for hops in reversed(range(num_layers)):
        if layers:
            kept = np.flatnonzero(distance[edges.dst[order]] <= hops)
            order, basis = order[kept], take(basis, kept)
        rows = within[hops + 1], within[hops]
        layers.append(_group(edges, order, basis, rank, *rows, types_within(hops)))

    inputs = {
        node_type: torch.from_numpy(by_rank[start : start + count] - start)
        for node_type, start, count in zip(types, starts, within[-2], strict=True)
        if count or node_type in wanted
    }
    outputs = {t: torch.from_numpy(rank[nodes]) for t, nodes in wanted.items()}
    return Plan(inputs, layers, outputs)


def _read_rows(edges: TypedEdges, node_type: NodeType, rows: Tensor) -> Indices:
    name = f'output[{node_type!r}]'
    if node_type not in edges.node_types:
        raise ValueError(f'{name} names none of the types in x_dict {edges.node_types}')
    if rows.dim() != 1 or (rows.numel() and not is_integer(rows)):
        raise ValueError(f'{name} must be a vector of integer row numbers')
    index = edges.node_types.index(node_type)
    start, end = edges.node_ptr[index : index + 2]
    nodes: Indices = rows.long().numpy(force=True) + start
    if len(nodes) and (nodes.min() < start or nodes.max() >= end):
        raise ValueError(f'{name} holds a row outside the {end - start} nodes')
    return nodes


def _sort(edges: TypedEdges, chosen: Indices) -> Indices:
    by_dst = group_by(edges.dst[chosen], chosen, edges.node_ptr[-1])[1]
    return group_by(edges.relation[by_dst], by_dst, len(edges.edge_types))[1]


def _basis(edges: TypedEdges, order: Indices, dtype: torch.dtype) -> Tensor:
    """Sinusoids of the gap, with periods of 6 to 800 units, then the features."""
    dtype = torch.promote_types(dtype, torch.float32)
    features = torch.empty(len(order), 0, dtype=dtype)
    if edges.features is not None:
        features = take(edges.features, order).to(dtype)
    if edges.gap is None:
        return features
    frequency = 0.5 ** torch.arange(TIME_BASIS_SIZE // 2, dtype=dtype)
    angle = torch.outer(torch.from_numpy(edges.gap[order]).to(dtype), frequency)
    angle = upload(angle, features.device)
    return torch.cat([angle.sin(), angle.cos_().sub_(1), features], dim=1)


def _group(
    edges: TypedEdges,
    order: Indices,
    basis: Tensor,
    rank: Indices,
    num_in: Indices,
    num_out: Indices,
    out_types: list[NodeType],
) -> Messages:
    types = edges.node_types
    relation = edges.relation[order]
    used = np.flatnonzero(np.bincount(relation))
    edge_types = [edges.edge_types[index] for index in used]

    tables, rows = [], []
    for end, sizes in ((0, num_in), (-1, num_out)):
        present = {edge_type[end] for edge_type in edge_types}
        sizes = sizes * np.array([node_type in present for node_type in types], bool)
        tables.append({t: int(n) for t, n in zip(types, sizes, strict=True) if n})
        rows.append(rank + np.repeat(sizes.cumsum() - sizes, np.diff(edges.node_ptr)))

    dst = edges.dst[order]
    is_first = np.diff(relation * len(rank) + dst, prepend=-1) != 0
    firsts = np.flatnonzero(is_first)
    time_size = 0 if edges.gap is None else TIME_BASIS_SIZE
    sizes = np.where(edges.widths, time_size + edges.widths, time_size * edges.timed)
    return Messages(
        num_out={t: int(num_out[types.index(t)]) for t in out_types},
        senders=tables[0],
        receivers=tables[1],
        edge_types=edge_types,
        num_edges=edges.num_edges,
        edge=order,
        src=rows[0][edges.src[order]],
        group=is_first.cumsum() - 1,
        dst=rows[1][dst[firsts]],
        edge_ptr=np.append(firsts, len(order)),
        group_ptr=np.append(relation[firsts].searchsorted(used), len(firsts)),
        basis=basis,
        has_times=time_size > 0,
        basis_size=sizes[used],
    )
