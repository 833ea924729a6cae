"""Reads the labels of a node or edge store, on the rows of a split alone."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .old_splits import Store, hold_out, read_given_split

UNSEEN_CLASS = -1


@dataclass(frozen=True)
class Labels:
    """The labelled training and validation rows of a store, on the CPU.

    Attributes:
        classes: The sorted class ids of the training rows or, with several
            labels per row, the column numbers.
        multilabel: Whether a row can have several labels.
        train: The training rows, sorted.
        val: The validation rows, sorted. Empty only if the store has none and
            no class has a training row to spare.
        train_targets: Positions in ``classes``, or float rows of 0 and 1.
        val_targets: The same, with -1 for a class that no training row has.
    """

    classes: Tensor
    multilabel: bool
    train: Tensor
    val: Tensor
    train_targets: Tensor
    val_targets: Tensor


def read_labels(
    store: Store, num_rows: int, seed: int, name: str, attr: str = 'y'
) -> Labels:
    """Reads a store's splits and the labels on them.

    Rows labelled NaN or with a negative number are left out. Without labelled
    validation rows, a fifth of each class is held out of the training rows.

    Args:
        store: A ``Data``, or a node or edge store of a ``HeteroData``.
        num_rows: Its number of nodes or edges.
        seed: Picks the held-out rows.
        name: The store in error messages, such as ``"data['paper']"``.
        attr: Holds class ids as ``[N]`` or ``[N, 1]``, or 0 and 1 as ``[N, C]``.

    Raises:
        ValueError: If the splits or labels are malformed, or the training rows
            have fewer than two classes.
    """
    split = read_given_split(store, num_rows, name)
    train, train_y = read_labelled_rows(store, split.train, num_rows, name, attr)
    val, val_y = read_labelled_rows(store, split.val, num_rows, name, attr)

    multilabel = train_y.dim() == 2
    classes = torch.arange(train_y.size(1)) if multilabel else train_y.unique()
    if len(train) == 0 or len(classes) < 2:
        raise ValueError(
            f'{name}.{attr} has fewer than two classes in the training split '
            f'(NaN and negative values mark unlabelled rows)'
        )
    if len(val) == 0:
        kept, val = hold_out(train, seed, None if multilabel else train_y)
        held = torch.isin(train, val)
        train, train_y, val_y = kept, train_y[~held], train_y[held]
    return Labels(
        classes=classes,
        multilabel=multilabel,
        train=train,
        val=val,
        train_targets=encode(train_y, classes),
        val_targets=encode(val_y, classes),
    )


def read_labelled_rows(
    store: Store, rows: Tensor, num_rows: int, name: str, attr: str = 'y'
) -> tuple[Tensor, Tensor]:
    """Returns those of ``rows`` that have a label, and their labels.

    The labels are int64 class ids, or float32 rows of 0 and 1.
    """
    if attr not in store:
        raise ValueError(f"{name} has no labels: set '{attr}'")
    try:
        y = torch.as_tensor(store[attr])
    except (TypeError, ValueError) as error:
        raise ValueError(f'{name}.{attr} must hold numbers: {error}') from error
    if y.dim() not in (1, 2) or len(y) != num_rows:
        raise ValueError(
            f'{name}.{attr} has shape {list(y.shape)}, not [{num_rows}] or '
            f'[{num_rows}, num_labels]'
        )
    y = y.detach()[rows.to(y.device)].cpu()
    y = y[:, None] if y.dim() == 1 else y
    labelled = (y >= 0).any(dim=1)  # False for NaN too.
    rows, y = rows[labelled], y[labelled]

    if y.size(1) > 1:
        if not ((y == 0) | (y == 1)).all():
            raise ValueError(
                f'{name}.{attr} has several columns, so each row must hold only '
                f'0 and 1, or be wholly NaN or -1 if it is unlabelled'
            )
        return rows, y.float()
    if y.is_floating_point() and not (y.frac() == 0).all():
        raise ValueError(f'{name}.{attr} must hold whole numbers as class ids')
    return rows, y[:, 0].long()


def encode(y: Tensor, classes: Tensor) -> Tensor:
    """Turns class ids into positions in ``classes``; multi-label rows pass."""
    if y.dim() == 2:
        return y
    position = torch.searchsorted(classes, y.contiguous()).clamp(max=len(classes) - 1)
    return position.where(classes[position] == y, UNSEEN_CLASS)
