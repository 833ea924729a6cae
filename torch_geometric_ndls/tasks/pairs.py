"""Pairs of nodes: their reverses, and those with several edges."""

from dataclasses import replace

import torch
from torch import Tensor

from ..graph.lookup import is_among, locate, pair_keys
from ..graph.rows import Table, split_attrs
from ..graph.splits import Split, read_splits
from .hiding import mark

# Copies share one label even if a few of them disagree.
LEAST_AGREEMENT = 0.99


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
