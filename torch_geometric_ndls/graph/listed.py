"""Reads the pairs of nodes that a user asks for, or lists beside the edges."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .edges import check_edge_index
from .hetero import NODE, EdgeType, is_homogeneous, store_name

# Ratings are taken for sampled non-links in one of a million splits.
_LEAST_CHANCE = 1e-6


def read_pairs(
    pairs: object,
    graph: HeteroData,
    edge_type: EdgeType,
    name: str = 'edge_label_index',
) -> Tensor:
    """Checks pairs of a relation's sources and destinations."""
    src, dst = (graph[node_type].num_nodes for node_type in edge_type[::2])
    return check_edge_index(torch.as_tensor(pairs), src, dst, name).cpu()


def read_listed(
    graph: HeteroData, edge_type: EdgeType, key: str
) -> tuple[Tensor, Any] | None:
    """The pairs that ``RandomLinkSplit`` wrote under a key, and their labels, if any.

    Those of ``split_labels=True`` are joined, so the links come first in either case.
    """
    attrs, name = dict(graph[edge_type].items()), store_name(edge_type)
    if is_homogeneous(graph):
        attrs |= dict(graph[NODE].items())
    keys = [k for k in (key, f'pos_{key}', f'neg_{key}') if f'{k}_index' in attrs]
    pairs, labels = [], []
    for k in keys:
        index = read_pairs(attrs[f'{k}_index'], graph, edge_type, f'{name}.{k}_index')
        pairs.append(index)
        labels.append(attrs.get(k, torch.full_like(index[0], k != f'neg_{key}')))
        if len(labels[-1]) != index.size(1):
            raise ValueError(f'{name}.{k} must hold one label for each pair')
    if len(keys) > 1:
        return torch.cat(pairs, dim=1), torch.cat(labels)
    return (pairs[0], labels[0]) if keys else None


def count_links(label: Any) -> int:
    """How many of ``RandomLinkSplit``'s pairs are links.

    It shuffles the links, whose label may be a rating of 0, and appends the non-links
    that it samples. So those are a last run of zeros that is too long to be chance.
    """
    values = np.asarray(label.bool() if isinstance(label, Tensor) else label)
    is_set = (values != 0).any(axis=tuple(range(1, values.ndim)))
    count = len(np.trim_zeros(is_set, 'b'))
    share_of_zeros = 1 - is_set.sum() / count if count else 0
    is_chance = share_of_zeros ** (len(label) - count) > _LEAST_CHANCE
    return len(label) if is_chance else count
