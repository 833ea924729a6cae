"""Reads the training, validation and test rows of a table."""

import math
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from .rows import RowsLike, Table
from .time import LABEL_TIME, Times

HELD_OUT_SHARE = 0.2
# Splits follow time if 55% of the pairs of rows are in order and chance cannot explain
# it. From 75% on they do in any case, since few rows leave it open.
_LEAST_EXCESS, _SURE_EXCESS = 0.05, 0.25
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


def check_rows_have_times(
    table: Table, time: Tensor | None, time_attr: str | None
) -> None:
    """Refuses a ``time_attr`` that the user named and that the rows lack."""
    if time_attr is not None and time is None:
        raise ValueError(
            f'{table.name} has no time attribute {time_attr!r}, so nothing tells what '
            f'its rows may see'
        )


def ruling_times(
    table: Table,
    time: Tensor | None,
    times: Times,
    is_expected: bool = False,
    repeats: bool = False,
) -> Tensor | None:
    """The rows' times if the time rule holds for them, and else ``None``.

    It holds unless the splits show that they were drawn without regard to time, and the
    rows neither have a ``label_time`` nor repeat entities.

    Args:
        table: The rows.
        time: Their times, if any.
        times: All times of their graph.
        is_expected: Whether the rule holds for rows without any split.
        repeats: Whether the rows ask about one entity at several times.
    """
    if time is None or len(time) == 0:
        return None
    if not (is_expected or read_splits(table)):
        return None
    if time.min() == time.max():  # The rule can matter only if something is later.
        has_later = any((other > time[:1]).any() for other in times.values())
        return time if has_later else None
    is_needed = repeats or LABEL_TIME in table.attrs
    return time if is_needed or follow_in_time(table, time) else None


def follow_in_time(table: Table, time: Tensor) -> bool:
    """Whether later splits tend to hold later rows, or there is nothing to compare.

    The rows in no split stand for the training split or the test split that is absent.
    """
    splits = read_splits(table)
    parts = list(splits.values())
    is_other = torch.ones_like(time, dtype=torch.bool)
    is_other[torch.cat([time[:0].long(), *parts])] = False
    if 'train' not in splits:
        parts.insert(0, is_other.nonzero()[:, 0])
    elif 'test' not in splits:
        parts.append(is_other.nonzero()[:, 0])
    parts = [time[rows] for rows in parts if len(rows)]
    if len(parts) < 2:
        return True
    return any(
        _tend_later(torch.cat(parts[:cut]), torch.cat(parts[cut:]))
        for cut in range(1, len(parts))
    )


def _tend_later(first: Tensor, second: Tensor) -> bool:
    """A rank test, so that a few stray times change nothing."""
    ordered = first.sort().values
    later = torch.searchsorted(ordered, second).sum()
    earlier = (len(first) - torch.searchsorted(ordered, second, right=True)).sum()
    # Under a random split, the share of pairs in order is a half, with this error.
    error = math.sqrt((1 / len(first) + 1 / len(second)) / 12)
    excess = min(max(3 * error, _LEAST_EXCESS), _SURE_EXCESS)
    return bool(later > (0.5 + excess) * (later + earlier))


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
