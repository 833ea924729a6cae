"""Reads which links are trained on and which are scored."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..graph.edges import check_edge_index
from ..graph.features import read_column
from ..graph.hetero import NODE, CheckedGraph, EdgeType, is_homogeneous, store_name
from ..graph.rows import Table
from ..graph.splits import Split, read_given_split, read_splits
from .hiding import mark
from .pairs import first_copies, with_copies_together

# Few links are held out, since the mix should suit the history at its full length.
HELD_OUT_SHARE, MAX_HELD_OUT = 0.1, 20_000
# Ratings are taken for sampled non-links in one of a million splits.
_LEAST_CHANCE = 1e-6


def with_training_split(table: Table) -> Table:
    """Without a training split, all links that are in no other one are for training."""
    splits = read_splits(table)
    if 'train' in splits:
        return table
    held_out = torch.cat([torch.empty(0, dtype=torch.long), *splits.values()])
    attrs = {**table.attrs, 'train_mask': ~mark(held_out, table.num_rows)}
    return replace(table, attrs=attrs)


def split_links(
    table: Table, edge_index: Tensor, undirected: bool, seed: int, time: Tensor | None
) -> Split:
    """The training and validation links. Copies of a link stay together."""
    first = first_copies(edge_index, time, undirected)
    table = with_copies_together(table, read_given_split(table), first)
    train, val = read_given_split(table)
    if len(val):
        return Split(train, val)
    pairs = first[train].unique()
    generator = torch.Generator().manual_seed(seed)
    pairs = pairs[torch.randperm(len(pairs), generator=generator)]
    if time is not None:
        pairs = pairs[time[pairs].argsort(descending=True, stable=True)]
    count = min(int(HELD_OUT_SHARE * len(pairs)), MAX_HELD_OUT)
    is_held = torch.isin(first[train], pairs[:count])
    return Split(train[~is_held], train[is_held])


def read_labelled_pairs(
    graph: CheckedGraph, edge_type: EdgeType
) -> tuple[Tensor, Tensor] | None:
    """The pairs that ``RandomLinkSplit`` wrote, if any, and which of them are links."""
    attrs, name = dict(graph[edge_type].items()), store_name(edge_type)
    if is_homogeneous(graph):
        attrs |= dict(graph[NODE].items())
    size = [graph[node_type].num_nodes for node_type in edge_type[::2]]
    pairs, marks = [], []
    for prefix in ('', 'pos_', 'neg_'):
        if (key := f'{prefix}edge_label_index') in attrs:
            pairs.append(
                check_edge_index(attrs[key], size[0], size[1], f'{name}.{key}')
            )
            marks.append(torch.full((pairs[-1].size(1),), prefix != 'neg_'))
    if 'edge_label_index' in attrs and 'edge_label' in attrs:
        label = read_column(attrs['edge_label'], f'{name}.edge_label')
        if label.shape != marks[0].shape:
            raise ValueError(f'{name}.edge_label must hold one number for each pair')
        marks[0] = torch.arange(len(label)) < count_links(label)
        if marks[0].all() and label.unique().tolist() == [0, 1]:
            raise ValueError(
                f'A 0 in {name}.edge_label may be a rating or no link. Delete '
                f'edge_label if all pairs are links, and else list the links first'
            )
    return (torch.cat(pairs, dim=1), torch.cat(marks)) if pairs else None


def count_links(label: Tensor) -> int:
    """How many of ``RandomLinkSplit``'s pairs are links.

    It shuffles the links, whose label may be a rating of 0, and appends the non-links
    that it samples. So those are a last run of zeros that is too long to be chance.
    """
    count = len(np.trim_zeros(label.numpy(), 'b'))
    share_of_zeros = int((label[:count] == 0).sum()) / max(count, 1)
    is_chance = share_of_zeros ** (len(label) - count) > _LEAST_CHANCE
    return len(label) if is_chance else count
