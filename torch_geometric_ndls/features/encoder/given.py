"""Reads the features that a user gave, and finds those made from neighbours'."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import BaseStorage
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import scatter

from ...graph.derived import own_features, read_columns
from ...graph.features import check_finite, is_finite, read_features, read_matrix
from ...graph.hetero import EdgeType, NodeType, store_name
from ...graph.lazy import LazyRows, Matrix, as_lazy
from ...graph.lookup import pair_keys
from ...graph.schema import Schema
from ..columns.inputs import InputStage
from ..columns.projection import sample_rows

EDGE_ATTRS = 'edge_weight', 'edge_attr'
# Means are looked for on this many nodes, of at most this degree, and the share of
# them that must match beyond chance. It is low, since edges may have been removed.
SAMPLED_NODES, MAX_DEGREE, LEAST_SHARE, LEAST_MATCHES = 128, 32, 0.3, 4
# From this width on, a loose match of a rescaled row cannot be chance.
WIDE = 16


def given_width(store: BaseStorage) -> int:
    """The number of a node store's own features."""
    if columns := read_columns(store):
        return columns.own
    return _width(store.x) if 'x' in store else 0


def read_given(graph: HeteroData, node_type: NodeType, missing: bool = True) -> Matrix:
    """A type's own features on the CPU. Those in a file or a store stay there."""
    store, name = graph[node_type], f'{store_name(node_type)}.x'
    x = own_features(store)
    if (rows := as_lazy(x)) is None:
        x = read_features(x, store.num_nodes, name, missing=True).detach().cpu()
        return x if missing else _complete(x, name)
    if len(rows) != store.num_nodes:
        raise ValueError(
            f'{name} has {len(rows)} rows, but there are {store.num_nodes} nodes'
        )
    return _CheckedRows(rows, name, missing)


def edge_widths(store: BaseStorage) -> tuple[int, ...]:
    """The numbers of weights and of numeric features on each edge."""
    values = (store.get(attr) for attr in EDGE_ATTRS)
    return tuple(_width(x) if isinstance(x, Tensor) else 0 for x in values)


def unread_edge_attrs(graph: HeteroData, schema: Schema) -> list[EdgeType]:
    """The relations whose weights or features are not those that were fitted."""
    found = {
        t: edge_widths(store) for t, store in graph.edge_items() if store.num_edges
    }
    return [
        edge_type
        for edge_type, reverse in schema.reverses.items()
        if edge_type in found
        and max(found[edge_type], found.get(reverse, ()))
        != max(schema.edge_given.get(t, (0, 0)) for t in (edge_type, reverse))
    ]


def read_edge_given(
    graph: HeteroData, edge_type: EdgeType, widths: tuple[int, ...]
) -> Tensor:
    """A relation's weights and features side by side, with NaN for those it lacks."""
    store, parts = graph[edge_type], []
    count = store.edge_index.size(1)
    for attr, width, found in zip(EDGE_ATTRS, widths, edge_widths(store), strict=True):
        name = f'{store_name(edge_type)}.{attr}'
        if width and found not in (0, width):
            raise ValueError(
                f'{name} has {found} features, but the model was built for {width}'
            )
        if width and found:
            if len(store[attr]) != count:
                raise ValueError(
                    f'{name} has {len(store[attr])} rows, but there are {count} edges'
                )
            values = store[attr].detach().flatten(min(store[attr].dim() - 1, 1))
            parts.append(read_features(values, count, name, missing=True))
        else:
            parts.append(torch.full((count, width), math.nan))
    return torch.cat(parts, dim=1)


def staged(x: Matrix, stage: InputStage | None) -> Matrix:
    """Features after an input stage, if any, in torch's default type."""
    if isinstance(x, LazyRows):
        return _StagedRows(x, stage)
    return (x if stage is None else stage(x)).to(torch.get_default_dtype())


def find_neighbor_means(graph: HeteroData) -> dict[NodeType, NodeType]:
    """The types whose features are the means of their neighbours' of another type."""
    found: dict[NodeType, NodeType] = {}
    widths = {t: given_width(store) for t, store in graph.node_items()}
    for (src, _, dst), store in graph.edge_items():
        index = store.edge_index
        for own, other, ends in ((dst, src, index), (src, dst, index.unbind()[::-1])):
            is_open = own != other and own not in found and other not in found
            if is_open and 0 < widths[own] <= widths[other]:
                x, source = (_unchecked(graph, t) for t in (own, other))
                if _are_means(x, source, *ends):
                    found[own] = other
    return found


def _are_means(x: Matrix, source: Matrix, src: Tensor, dst: Tensor) -> bool:
    """Any other features miss the mean by its standard error or more."""
    degree = dst.bincount(minlength=len(x))
    nodes = ((degree > 1) & (degree <= MAX_DEGREE)).nonzero()[:, 0]
    nodes = nodes[sample_rows(len(nodes), SAMPLED_NODES, seed=0)]
    if len(nodes) < LEAST_MATCHES:
        return False
    chosen = torch.zeros_like(degree, dtype=torch.bool).index_fill_(0, nodes, True)[dst]
    keys = pair_keys(torch.searchsorted(nodes, dst[chosen]), src[chosen]).unique()
    row, own = keys >> 32, x[nodes].cpu().double()
    neighbors, width = source[keys & 0xFFFFFFFF].cpu().double(), own.size(1)

    # HGB's IMDB averages the words, which follow other columns.
    for values in (neighbors[:, :width], neighbors[:, -width:]):
        mean = scatter(values, row, reduce='mean')
        spread = scatter((values - mean[row]).square().sum(dim=1), row, reduce='mean')
        error = (spread / (row.bincount() - 1)).sqrt()
        varies = error > 1e-4 * mean.norm(dim=1)
        matches = []
        for rows in (own, own.roll(1, 0)):
            if width >= WIDE:  # Sums and normalised rows give as much away.
                rows = rows * ((rows * mean).sum(1) / rows.square().sum(1))[:, None]
            bound = 0.5 if width >= WIDE else 0.01
            matches.append(
                int(((rows - mean).norm(dim=1) < bound * error)[varies].sum())
            )
        if matches[0] - matches[1] >= max(LEAST_SHARE * varies.sum(), LEAST_MATCHES):
            return True
    return False


def _complete(x: Tensor, name: str) -> Tensor:
    if not is_finite(x):
        raise ValueError(
            f'{name} holds NaN, which only an input stage reads as a missing value. '
            f'Fill it in, or pass your module as ModuleEncoder(module, '
            f'PrepareGraph(input_stage=True).fit(graph))'
        )
    return x


def _unchecked(graph: HeteroData, node_type: NodeType) -> Matrix:
    store = graph[node_type]
    x = own_features(store)
    if (rows := as_lazy(x)) is not None:
        return rows
    return read_matrix(x, store.num_nodes, f'{store_name(node_type)}.x').detach()


def _width(x: Any) -> int:
    shape = x.sizes() if isinstance(x, SparseTensor) else np.shape(x)
    return math.prod(shape[1:])


class _CheckedRows(LazyRows):
    def __init__(self, x: LazyRows, name: str, missing: bool) -> None:
        super().__init__(*x.shape)
        self.x, self.name, self.missing = x, name, missing

    def read(self, ids: Tensor) -> Tensor:
        rows = self.x.read(ids)
        if not rows.is_floating_point():
            return rows.float()
        check_finite(rows, self.name, missing=True)
        return rows if self.missing else _complete(rows, self.name)


class _StagedRows(LazyRows):
    def __init__(self, x: LazyRows, stage: InputStage | None) -> None:
        super().__init__(len(x), x.shape[1] if stage is None else stage.out_channels)
        self.x, self.stage = x, stage

    def read(self, ids: Tensor) -> Tensor:
        return staged(self.x.read(ids), self.stage)[:]
