"""Reads the features that a user gave, and finds those made from neighbours'."""

import math
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import BaseStorage
from torch_geometric.utils import scatter

from ...graph.derived import own_features, read_columns
from ...graph.features import is_finite
from ...graph.header import MAX_DENSE_ENTRIES, Header
from ...graph.hetero import CheckedGraph, EdgeType, NodeType, store_name
from ...graph.lazy import ComputedRows, LazyRows, Matrix, is_on_disk, row_blocks
from ...graph.listed import count_links, read_listed
from ...graph.lookup import is_among, pair_keys
from ...graph.schema import read_table
from ..columns.projection import sample_rows
from ..columns.scaling import Scaling

EDGE_ATTRS = 'edge_weight', 'edge_attr'
# Means are looked for on this many nodes, of at most this degree, and the share of
# them that must match beyond chance. It is low, since edges may have been removed.
SAMPLED_NODES, MAX_DEGREE, LEAST_SHARE, LEAST_MATCHES = 128, 32, 0.2, 4
# The share of a type's columns that must be means, since all of them are replaced.
LEAST_OVERLAP = 0.75
# From this width on, a loose match of a rescaled row cannot be chance.
WIDE = 16
# The share of the differences within a column that may be lost to rounding.
MOST_ROUNDING = 0.01


def given_width(store: BaseStorage) -> int:
    """The number of a node store's own features."""
    if columns := read_columns(store):
        return columns.own
    return Header.of(store.x).width if 'x' in store else 0


def read_given(graph: HeteroData, node_type: NodeType, missing: bool = True) -> Matrix:
    """A type's own features, in a graph that a schema has read."""
    x = own_features(graph[node_type])
    if missing:
        return x
    complete = partial(_complete, name=f'{store_name(node_type)}.x')
    return ComputedRows(x, complete) if isinstance(x, LazyRows) else complete(x)


def read_edge_given(
    graph: HeteroData, edge_type: EdgeType, widths: tuple[int, ...]
) -> Tensor:
    """A relation's weights and features side by side, with NaN for those it lacks."""
    store = graph[edge_type]
    count = store.edge_index.size(1)
    parts = [
        store[attr][:].detach().reshape(count, width)
        if width and attr in store
        else torch.full((count, width), math.nan)
        for attr, width in zip(EDGE_ATTRS, widths, strict=True)
    ]
    return torch.cat(parts, dim=1)


def staged(x: Matrix, scaling: Scaling | None) -> Matrix:
    """Features after a scaling, if any, in torch's default type."""
    if is_on_disk(x) or (scaling is None and isinstance(x, LazyRows)):
        return ComputedRows(cast(LazyRows, x), partial(_scale, scaling=scaling))
    return _scale(x, scaling)


def check_precision(x: Matrix, node_type: NodeType) -> None:
    """Refuses unscaled columns whose large numbers torch's default type would blur."""
    sample = x[row_blocks(x)[0]].cpu().double()
    rounded = sample.to(torch.get_default_dtype()).double()
    differences = sample - sample[:1]
    error = (rounded - rounded[:1] - differences).norm(dim=0)
    # Errors below 1 are those of any fraction, and change no whole number.
    allowed = (MOST_ROUNDING * differences.norm(dim=0)).clamp(min=1)
    if columns := (error >= allowed).nonzero()[:, 0].tolist():
        raise ValueError(
            f'The columns {columns} of {store_name(node_type)}.x differ only in digits '
            f'that {torch.get_default_dtype()} lacks. Subtract their offset, or use '
            f'PrepareGraph(input_stage=True), which scales them first'
        )


def find_neighbor_means(graph: CheckedGraph) -> dict[NodeType, NodeType]:
    """The types whose features are the means of their neighbours' of another type."""
    found: dict[NodeType, NodeType] = {}
    widths = {t: given_width(store) for t, store in graph.node_items()}
    for edge_type in graph.edge_types:
        src, _, dst = edge_type
        if src == dst or any(t in found or widths[t] == 0 for t in (src, dst)):
            continue
        x = {t: _unchecked(graph, t) for t in (dst, src)}
        links = _links(graph, edge_type).unbind()
        shares = {
            (own, other): _share_of_means(x[own], x[other], *ends)
            for own, other, ends in ((dst, src, links), (src, dst, links[::-1]))
            if LEAST_OVERLAP * widths[own] <= widths[other]
        }
        # Means resemble their sources, which can pass for means too, if less well.
        if max(shares.values()) >= LEAST_SHARE:
            own, other = max(shares, key=shares.__getitem__)
            found[own] = other
    return found


def _links(graph: CheckedGraph, edge_type: EdgeType) -> Tensor:
    """The edges, and the links that ``RandomLinkSplit`` has taken from them."""
    edges: Tensor = graph[edge_type].edge_index
    if (listed := read_listed(graph, edge_type, 'edge_label')) is None:
        return edges
    pairs, labels = listed
    links = pairs[:, : count_links(labels)]
    return torch.cat([edges, links[:, ~is_among(links, edges)]], dim=1)


def _share_of_means(x: Matrix, source: Matrix, src: Tensor, dst: Tensor) -> float:
    """The share of the rows that are near their neighbours' mean, beyond chance.

    Any other features miss the mean by its standard error or more.
    """
    degree = dst.bincount(minlength=len(x))
    nodes = ((degree > 1) & (degree <= MAX_DEGREE)).nonzero()[:, 0]
    most = max(MAX_DENSE_ENTRIES // (MAX_DEGREE * source.shape[1]), LEAST_MATCHES)
    nodes = nodes[sample_rows(len(nodes), min(SAMPLED_NODES, most), seed=0)]
    if len(nodes) < LEAST_MATCHES:
        return 0.0
    chosen = torch.zeros_like(degree, dtype=torch.bool).index_fill_(0, nodes, True)[dst]
    keys = pair_keys(torch.searchsorted(nodes, dst[chosen]), src[chosen]).unique()
    row, own = keys >> 32, x[nodes].cpu().double()
    neighbors = source[keys & 0xFFFFFFFF].cpu().double()
    mean = scatter(neighbors, row, reduce='mean')
    ours, theirs = _overlap(own, mean)
    own, neighbors, mean = own[:, ours], neighbors[:, theirs], mean[:, theirs]

    spread = scatter((neighbors - mean[row]).square().sum(dim=1), row, reduce='mean')
    error = (spread / (row.bincount() - 1)).sqrt()
    varies = error > 1e-4 * mean.norm(dim=1)
    is_wide = own.size(1) >= WIDE

    def count_matches(rows: Tensor) -> int:
        if is_wide:  # Sums and normalised rows give as much away.
            rows = rows * ((rows * mean).sum(1) / rows.square().sum(1))[:, None]
        bound = 0.5 if is_wide else 0.01
        return int(((rows - mean).norm(dim=1) < bound * error)[varies].sum())

    excess = count_matches(own) - count_matches(own.roll(1, 0))
    return excess / int(varies.sum()) if excess >= LEAST_MATCHES else 0.0


def _overlap(own: Tensor, mean: Tensor) -> tuple[slice, slice]:
    """The runs of columns that correlate best, since either table may have others."""
    first, second = (
        F.normalize((x - x.nanmean(dim=0)).nan_to_num(), dim=0) for x in (own, mean)
    )
    size = own.size(1) + mean.size(1)
    spectrum = torch.fft.rfft(first, size).conj() * torch.fft.rfft(second, size)
    correlation = torch.fft.irfft(spectrum.sum(dim=0), size)
    least = math.ceil(LEAST_OVERLAP * own.size(1))
    shifts = torch.arange(least - own.size(1), mean.size(1) - least + 1)
    shift = int(shifts[correlation[shifts].argmax()])
    start, stop = max(shift, 0), min(shift + own.size(1), mean.size(1))
    return slice(start - shift, stop - shift), slice(start, stop)


def _complete(x: Tensor, name: str) -> Tensor:
    if not is_finite(x):
        raise ValueError(
            f'{name} holds NaN, which only an input stage reads as a missing value. '
            f'Fill it in, or pass your module as ModuleEncoder(module, '
            f'PrepareGraph(input_stage=True).fit(graph))'
        )
    return x


def _unchecked(graph: CheckedGraph, node_type: NodeType) -> Matrix:
    store = graph[node_type]
    if read_columns(store):
        return own_features(store)
    return read_table(graph, node_type, 'x', Header.of(store.x))


def _scale(x: Matrix, scaling: Scaling | None) -> Tensor:
    scaled = x[:] if scaling is None else scaling.transform(x)
    return scaled.to(torch.get_default_dtype())
