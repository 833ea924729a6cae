"""Reads the training, validation and test rows of a node or edge store."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.storage import BaseStorage

Store = Data | BaseStorage

HELD_OUT_SHARE = 0.2
_SPELLINGS = {'val': ('val', 'valid')}


class Split(NamedTuple):
    """Sorted, disjoint row numbers on the CPU."""

    train: Tensor
    val: Tensor


def read_split(store: Store, num_rows: int, seed: int, name: str) -> Split:
    """Returns the training and validation rows of a store.

    Without a validation split, a fifth of the training rows is held out.

    Args:
        store: A ``Data``, or a node or edge store of a ``HeteroData``.
        num_rows: Its number of nodes or edges.
        seed: Picks the held-out rows.
        name: The store in error messages, such as ``"data['paper']"``.

    Raises:
        ValueError: If a split is malformed, the two overlap, or there are no
            training rows.
    """
    split = read_given_split(store, num_rows, name)
    return split if len(split.val) else hold_out(split.train, seed)


def read_given_split(store: Store, num_rows: int, name: str) -> Split:
    """Like :func:`read_split`, but holds nothing out: ``val`` may be empty."""
    train = read_rows(store, 'train', num_rows, name)
    if train is None:
        raise ValueError(
            f"{name} has no training split: set 'train_mask' or 'train_idx'"
        )
    if len(train) == 0:
        raise ValueError(f"The training split ('train_mask') of {name} is empty")
    val = read_rows(store, 'val', num_rows, name)
    if val is None:
        return Split(train, train[:0])
    if shared := int(torch.isin(val, train).sum()):
        raise ValueError(
            f"The training and validation splits ('train_mask' and 'val_mask') "
            f'of {name} overlap in {shared} rows'
        )
    return Split(train, val)


def read_rows(store: Store, split: str, num_rows: int, name: str) -> Tensor | None:
    """Returns the sorted rows of one split, or ``None`` if the store has none.

    The split is a mask or an index tensor, under ``{split}_mask``,
    ``{split}_idx`` or ``{split}_index``.
    """
    found = {
        attr: _to_rows(store, attr, num_rows, name)
        for attr in split_attrs(split)
        if attr in store
    }
    rows = next(iter(found.values()), None)
    if rows is not None and not all(rows.equal(other) for other in found.values()):
        raise ValueError(f'{list(found)} of {name} select different rows: keep one')
    return rows


def split_attrs(*splits: str) -> list[str]:
    """Every name under which a store may hold these splits."""
    return [
        f'{prefix}_{form}'
        for split in splits
        for prefix in _SPELLINGS.get(split, (split,))
        for form in ('mask', 'idx', 'index')
    ]


def hold_out(rows: Tensor, seed: int, groups: Tensor | None = None) -> Split:
    """Sets a fifth of each group aside, always leaving it a training row."""
    if groups is None:
        groups = torch.zeros_like(rows)
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
    order = order[groups[order].argsort(stable=True)]
    _, group, size = groups[order].unique(return_inverse=True, return_counts=True)
    rank = torch.arange(len(rows)) - (size.cumsum(0) - size)[group]
    quota = (size * HELD_OUT_SHARE).round().clamp(min=1).minimum(size - 1)
    held = torch.empty(len(rows), dtype=torch.bool)
    held[order] = rank < quota[group]
    return Split(rows[~held], rows[held])


def _to_rows(store: Store, attr: str, num_rows: int, name: str) -> Tensor:
    value = torch.as_tensor(store[attr]).cpu()
    if value.dim() == 2 and value.size(1) == 1:
        value = value[:, 0]
    if value.dim() != 1:
        pick = '[:, 0]' if value.dim() == 2 and len(value) == num_rows else '[0]'
        raise ValueError(
            f'{name}.{attr} has shape {list(value.shape)}, not [{num_rows}]. If it '
            f'holds several splits, pick one: {name}.{attr} = {name}.{attr}{pick}'
        )
    if value.dtype == torch.bool or (
        attr.endswith('_mask')
        and len(value) == num_rows
        and ((value == 0) | (value == 1)).all()
    ):
        if len(value) != num_rows:
            raise ValueError(
                f'{name}.{attr} has {len(value)} entries for {num_rows} rows'
            )
        return value.nonzero()[:, 0]
    if len(value) and value.is_floating_point():
        raise ValueError(f'{name}.{attr} must be a mask or integer row numbers')
    if 'index' not in attr and 'ptr' in store and len(store['ptr']) > 2:
        raise ValueError(
            f'{name}.{attr} holds row numbers, which a Batch shifts for each graph '
            f"only under a name with 'index': rename it, or use a mask"
        )
    rows: Tensor = value.long().unique()
    if len(rows) and (rows[0] < 0 or rows[-1] >= num_rows):
        raise ValueError(
            f'{name}.{attr} holds row numbers from {int(rows[0])} to '
            f'{int(rows[-1])}, outside 0 to {num_rows - 1}'
        )
    return rows
