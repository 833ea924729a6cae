"""Pairs of nodes: those a user asks for or lists, and those with several edges."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..graph.edges import check_edge_index
from ..graph.hetero import NODE, EdgeType, is_homogeneous, store_name
from ..graph.lookup import locate, pair_keys
from ..graph.rows import Table, split_attrs
from ..graph.splits import Split, read_splits
from .hiding import mark

# Copies share one label even if a few of them disagree.
LEAST_AGREEMENT = 0.99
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
    is_set = (np.asarray(label) != 0).any(axis=tuple(range(1, np.ndim(label))))
    count = len(np.trim_zeros(is_set, 'b'))
    share_of_zeros = 1 - is_set.sum() / count if count else 0
    is_chance = share_of_zeros ** (len(label) - count) > _LEAST_CHANCE
    return len(label) if is_chance else count


def is_among(pairs: Tensor, others: Tensor) -> Tensor:
    """Marks the pairs that are in ``others`` too."""
    return torch.isin(pair_keys(*pairs), pair_keys(*others))


def both_ways(pairs: Tensor) -> Tensor:
    """The pairs, followed by their reverses."""
    return torch.cat([pairs, pairs.flip(0)], dim=1)


def first_copies(edge_index: Tensor, time: Tensor | None, unordered: bool) -> Tensor:
    """For each edge, the first with the same time and ends, perhaps in any order."""
    keys = pair_keys(*(edge_index.sort(dim=0).values if unordered else edge_index))
    if time is not None:
        keys = pair_keys(locate(keys, keys), locate(time, time))
    return locate(keys, keys)


def share_with_reverse(pairs: Tensor) -> float:
    """The share of the pairs whose reverse is one of them."""
    return float(is_among(pairs.flip(0), pairs).float().mean())


def share_labels(first: Tensor, y: Tensor) -> bool | None:
    """Whether copies have equal labels, or ``None`` if there are no copies to tell."""
    twin = locate(first, first)
    is_copy = twin != torch.arange(len(twin))
    if not is_copy.any():
        return None
    y = y.reshape(len(y), -1).nan_to_num()
    agree = (y[is_copy] == y[twin[is_copy]]).all(dim=1)
    return bool(agree.float().mean() >= LEAST_AGREEMENT)


def with_training_split(table: Table) -> Table:
    """Without a training split, all rows that are in no other one are for training."""
    splits = read_splits(table)
    if 'train' in splits:
        return table
    held_out = torch.cat([torch.empty(0, dtype=torch.long), *splits.values()])
    attrs = {**table.attrs, 'train_mask': ~mark(held_out, table.num_rows)}
    return replace(table, attrs=attrs)


def with_copies_together(table: Table, split: Split, first: Tensor) -> Table:
    """The table with each pair left only in the last split that has a copy of it."""
    test = table.split('test')
    held = first[:0] if test is None else first[test]
    val = split.val[~torch.isin(first[split.val], held)]
    held = torch.cat([held, first[split.val]])
    train = split.train[~torch.isin(first[split.train], held)]
    if len(train) == 0:
        raise ValueError(
            f'Every training edge of {table.name} is a copy or the reverse of a '
            f'validation or test edge: split the pairs, as transfer_split() does'
        )
    old = split_attrs('train', 'val')
    attrs = {key: value for key, value in table.attrs.items() if key not in old}
    return replace(table, attrs=attrs | {'train_index': train, 'val_index': val})
