"""Reads a table's labels as users hold them, on the rows that are asked for alone."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..graph.features import check_finite, read_column
from ..graph.rows import Table
from ..graph.splits import hold_out, read_given_split
from .metrics import UNSEEN_CLASS, Kind, decide

MinusOne = Literal['class', 'unlabelled'] | None
# Numbers are tensors and strings are arrays.
Values = Tensor | NDArray[Any]

# Integers are amounts if they lie far apart, and this many and this share occur once.
_LEAST_SINGLES, _SINGLES_SHARE = 20, 0.1
_NUMBER = (int, float, np.number, np.bool_)
_REGRESSION = 'for regression, use NDLSRegressor, NodeRegression or EdgeRegression'


@dataclass(frozen=True)
class LabelEncoding:
    """Turns a user's labels into *targets*, and predictions back into labels.

    Targets are int64 positions in ``classes``, with -1 for an unseen class; or float32
    rows of 0, 1 and NaN if multi-label; or float64 rows for regression, NaN included.
    ``LabelEncoding(**dataclasses.asdict(encoding))`` survives JSON.

    Attributes:
        kind: ``'multiclass'``, ``'multilabel'`` or ``'regression'``.
        classes: The sorted class ids, or the numbers of the columns.
        one_hot: Whether single classes come, and go back, as rows with one 1.
        minus_one: What negative labels mean. Without it they are refused.
        attr: The attribute that holds the labels.
    """

    kind: Kind
    classes: list[Any]
    one_hot: bool = False
    minus_one: MinusOne = None
    attr: str = 'y'

    @property
    def class_ids(self) -> Values:
        """``classes`` as users see them."""
        if isinstance(self.classes[0], str):
            return np.array(self.classes, dtype=object)
        return torch.tensor(self.classes)

    def read(self, table: Table, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Those of ``rows`` that have a label, and their targets."""
        is_regression = self.kind == 'regression'
        rows, y = read_values(table, rows, self.attr, self.minus_one, is_regression)
        return rows, self._encode(y, f'{table.name}.{self.attr}')

    def decode(self, predictions: Tensor, thresholds: Tensor | float = 0.5) -> Values:
        """Labels in the user's form, from probabilities or predicted values."""
        if self.kind == 'regression':
            return predictions.squeeze(1)
        decided = decide(predictions, self.kind, thresholds)
        if self.kind == 'multilabel':
            return decided
        if self.one_hot:
            return torch.nn.functional.one_hot(decided, len(self.classes))
        ids = self.class_ids
        if isinstance(ids, Tensor):
            return ids.to(decided.device)[decided]
        return np.take(ids, decided.numpy(force=True))

    @classmethod
    def _infer(
        cls, train: Values, val: Values, name: str, regression: bool, **options: Any
    ) -> Self:
        if isinstance(train, Tensor) and train.dim() == 2:
            columns = list(range(train.size(1)))
            if regression:
                return cls('regression', columns, **options)
            if all((y.sum(1) == 1).all() for y in (train, val)):
                return cls('multiclass', columns, one_hot=True, **options)
            return cls('multilabel', columns, **options)

        classes, counts = np.unique(np.asarray(train), return_counts=True)
        if (
            isinstance(train, Tensor)
            and (counts == 1).sum() >= max(_LEAST_SINGLES, _SINGLES_SHARE * len(train))
            and np.ptp(classes) > 2 * len(classes)
        ):
            raise ValueError(
                f'{name} looks like counts or amounts: {len(train)} training rows have '
                f'{len(classes)} values from {classes[0]} to {classes[-1]}; '
                f'{_REGRESSION}. If they are classes, give them as strings'
            )
        return cls('multiclass', classes.tolist(), **options)

    def _encode(self, y: Values, name: str) -> Tensor:
        has_columns = self.one_hot or self.kind != 'multiclass'
        if y.shape[1:] != ((len(self.classes),) if has_columns else ()):
            raise ValueError(f'{name} has other columns than in training')
        if isinstance(y, Tensor) and has_columns:
            if self.one_hot and (y.sum(dim=1) != 1).any():
                raise ValueError(f'{name} had one label a row in training, but not now')
            return y.argmax(dim=1) if self.one_hot else y
        classes, values = np.asarray(self.class_ids), np.asarray(y)
        if len(y) and isinstance(y, Tensor) == isinstance(self.classes[0], str):
            raise ValueError(f'{name} must hold classes like {self.classes[0]!r}')
        position = classes.searchsorted(values).clip(max=len(classes) - 1)
        return torch.tensor(
            np.where(classes[position] == values, position, UNSEEN_CLASS)
        )


@dataclass(frozen=True, eq=False)
class Labels:
    """The labelled training and validation rows of a table, on the CPU.

    Attributes:
        encoding: What the targets mean.
        train: The training rows, sorted.
        val: The validation rows, sorted. Empty only if the table has none and no
            class has a training row to spare.
        train_targets: The targets of the training rows.
        val_targets: Those of the validation rows.
    """

    encoding: LabelEncoding
    train: Tensor
    val: Tensor
    train_targets: Tensor
    val_targets: Tensor


def read_labels(
    table: Table,
    seed: int,
    attr: str = 'y',
    *,
    minus_one: MinusOne = None,
    regression: bool = False,
    time: Tensor | None = None,
) -> Labels:
    """Reads a table's splits and the labels on them. Rows without one are left out.

    Args:
        table: The nodes or edges.
        seed: Picks the rows to hold out, if no validation row has a label.
        attr: The attribute that holds the labels.
        minus_one: Whether negative labels are a ``'class'`` or ``'unlabelled'``.
        regression: Whether the labels are amounts.
        time: The rows' times under a time split, to hold out the latest.

    Raises:
        ValueError: If the splits or labels are malformed or ambiguous, or there is
            nothing to learn from the training rows.
    """
    name = f'{table.name}.{attr}'
    (train, train_y), (val, val_y) = (
        read_values(table, rows, attr, minus_one, regression)
        for rows in read_given_split(table)
    )
    if len(train) == 0:
        raise ValueError(f'{name} has no label in the training split')
    encoding = LabelEncoding._infer(
        train_y, val_y, name, regression, minus_one=minus_one, attr=attr
    )
    targets, val_targets = (encoding._encode(y, name) for y in (train_y, val_y))
    is_multiclass = encoding.kind == 'multiclass'
    if is_multiclass and len(targets.unique()) < 2:
        raise ValueError(f'{name} has fewer than two classes in the training split')
    if len(val) == 0:
        kept, val = hold_out(train, seed, targets if is_multiclass else None, time)
        held = torch.isin(train, val)
        train, targets, val_targets = kept, targets[~held], targets[held]
    return Labels(encoding, train, val, targets, val_targets)


def read_values(
    table: Table,
    rows: Tensor,
    attr: str = 'y',
    minus_one: MinusOne = None,
    regression: bool = False,
) -> tuple[Tensor, Values]:
    """Those of ``rows`` that have a label, and their labels.

    The labels are strings, int64 class ids, or float rows as in :class:`LabelEncoding`.
    """
    if minus_one not in ('class', 'unlabelled', None):
        raise ValueError(
            f"minus_one must be 'class' or 'unlabelled' (got {minus_one!r})"
        )
    name = f'{table.name}.{attr}'
    if attr not in table.attrs:
        raise ValueError(f"{table.name} has no labels: set '{attr}'")
    y = table.attrs[attr]
    y = y.detach().cpu() if isinstance(y, Tensor) else np.asarray(y, dtype=object)
    if y.ndim not in (1, 2) or len(y) != table.num_rows:
        raise ValueError(
            f'{name} has shape {list(y.shape)}, not [{table.num_rows}] or '
            f'[{table.num_rows}, num_labels]'
        )
    y = y[:, None] if y.ndim == 1 else y
    if isinstance(y, Tensor):
        y = y[rows]
    else:
        y = y[rows.numpy()]
        is_text = np.vectorize(lambda value: isinstance(value, str), [bool])(y)
        is_number = np.vectorize(lambda value: isinstance(value, _NUMBER), [bool])(y)
        y = np.where(is_text | is_number, y, np.nan)  # None and pandas' NA.
        if is_text.any():
            if regression or y.shape[1] > 1 or (is_number & (y == y)).any():
                raise ValueError(f'{name} must hold numbers, or one string per row')
            labelled = is_text[:, 0] & (y[:, 0] != '')
            return rows[torch.from_numpy(labelled)], y[labelled, 0]
        y = read_column(y.astype(np.float64), name).reshape(y.shape)

    check_finite(y.double(), name, missing=True)
    if not regression and (y < 0).any():
        rows, y = _read_negatives(rows, y, minus_one, name)
    labelled = ~y.isnan().all(dim=1)
    rows, y = rows[labelled], y[labelled]
    if regression:
        return rows, y.double()
    if y.size(1) > 1:
        if not ((y == 0) | (y == 1) | y.isnan()).all():
            raise ValueError(
                f'{name} has several columns, so it must hold only 0, 1 and NaN; '
                f'{_REGRESSION}'
            )
        return rows, y.float()
    if y.is_floating_point() and not (y.frac() == 0).all():
        raise ValueError(f'{name} must hold whole numbers as class ids; {_REGRESSION}')
    return rows, y[:, 0].long()


def _read_negatives(
    rows: Tensor, y: Tensor, minus_one: MinusOne, name: str
) -> tuple[Tensor, Tensor]:
    if minus_one is None:
        raise ValueError(
            f'{name} holds {y[y < 0][0]:g} inside a split, which is ambiguous. If '
            f"negative labels are classes, pass minus_one='class'; if they mark rows "
            f"without a label, pass minus_one='unlabelled'"
        )
    if y.size(1) > 1:  # As a class, -1 is the opposite of 1.
        return rows, y.float().where(y != -1, 0 if minus_one == 'class' else torch.nan)
    kept = (y[:, 0] >= 0) | (minus_one == 'class')
    return rows[kept], y[kept]
