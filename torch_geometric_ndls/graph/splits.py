"""Reads the training, validation and test rows of a table."""

from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from .rows import RowsLike, Table

HELD_OUT_SHARE = 0.2
_WORDS = {'train': 'training', 'val': 'validation', 'test': 'test'}


class Split(NamedTuple):
    """Sorted, disjoint row numbers on the CPU."""

    train: Tensor
    val: Tensor


def read_split(table: Table, seed: int, time: Tensor | None = None) -> Split:
    """The training and validation rows. Without the latter, see :func:`hold_out`."""
    split = read_given_split(table)
    return split if len(split.val) else hold_out(split.train, seed, time=time)


def read_given_split(table: Table) -> Split:
    """Like :func:`read_split`, but holds nothing out: ``val`` may be empty.

    Raises:
        ValueError: If a split is malformed, two overlap, or no row is for training.
    """
    splits = read_splits(table)
    if 'train' not in splits:
        raise ValueError(
            f"{table.name} has no training split: set 'train_mask' or 'train_idx'"
        )
    train = splits['train']
    if len(train) == 0:
        raise ValueError(f"The training split ('train_mask') of {table.name} is empty")
    return Split(train, splits.get('val', train[:0]))


def read_splits(table: Table) -> dict[str, Tensor]:
    """Those of ``'train'``, ``'val'`` and ``'test'`` that exist. None may overlap."""
    splits = {key: rows for key in _WORDS if (rows := table.split(key)) is not None}
    for first, second in combinations(splits, 2):
        if shared := int(torch.isin(splits[second], splits[first]).sum()):
            raise ValueError(
                f"The {_WORDS[first]} and {_WORDS[second]} splits ('{first}_mask' and "
                f"'{second}_mask') of {table.name} overlap in {shared} rows"
            )
    return splits


def rows_to_score(table: Table, split: RowsLike, known: RowsLike | None) -> Tensor:
    """The distinct rows to evaluate, unless a score on them would mislead."""
    read_splits(table)
    rows: Tensor = table.rows(split, 'split').unique()
    if known is not None and torch.isin(rows, table.rows(known, 'known')).any():
        raise ValueError('The rows to score overlap with the known ones')
    return rows


def hold_out(
    rows: Tensor, seed: int, groups: Tensor | None = None, time: Tensor | None = None
) -> Split:
    """Sets a fifth of each group aside, always leaving it a training row.

    Args:
        rows: The training rows.
        seed: Picks the fifth.
        groups: A class for each of ``rows``.
        time: The times of all rows of the table, to set the latest aside.
    """
    if groups is None:
        groups = torch.zeros_like(rows)
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
    if time is not None:
        order = order[time[rows[order]].argsort(descending=True, stable=True)]
    order = order[groups[order].argsort(stable=True)]
    _, group, size = groups[order].unique(return_inverse=True, return_counts=True)
    rank = torch.arange(len(rows)) - (size.cumsum(0) - size)[group]
    quota = (size * HELD_OUT_SHARE).round().clamp(min=1).minimum(size - 1)
    held = torch.empty(len(rows), dtype=torch.bool)
    held[order] = rank < quota[group]
    return Split(rows[~held], rows[held])
