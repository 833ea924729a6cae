"""Reads a table's labels as users hold them, on the rows that are asked for alone."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..graph.features import check_finite, read_matrix, read_sparse
from ..graph.header import Header
from ..graph.label_time import known_by_validation
from ..graph.rows import Table
from ..graph.splits import hold_out, read_given_split
from ..storage.encoding import stored
from .kinds import KINDS, Thresholds
from .metrics import UNSEEN_CLASS, Kind

MinusOne = Literal['class', 'unlabelled'] | None
# Numbers are tensors and strings are arrays.
Values = Tensor | NDArray[Any]

# Integers are amounts if they lie far apart, and this many and this share occur once.
_LEAST_SINGLES, _SINGLES_SHARE = 20, 0.1
# The first of two classes is the positive one if it is this many times rarer.
_FAR_RARER = 3
_ZERO_ROWS = (
    'Set such rows to NaN if they have no label, or add a column if they are a class'
)
_REGRESSION = 'for regression, use NDLSRegressor, NodeRegression or EdgeRegression'


@stored('label_encoding')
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
        positive: Of two classes, the position of the one that precision and recall are
            about. Models of older releases have none, and go by the scored rows.
        names: The names of the columns, if the labels were a table with several.
    """

    kind: Kind
    classes: list[Any]
    one_hot: bool = False
    minus_one: MinusOne = None
    attr: str = 'y'
    positive: int | None = None
    names: list[str] | None = None

    @property
    def class_ids(self) -> Values:
        """``classes`` as users see them."""
        if isinstance(self.classes[0], str):
            return np.array(self.classes, dtype=object)
        return torch.tensor(self.classes)

    def read(self, table: Table, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Those of ``rows`` that have a label, and their targets."""
        if self.attr in table.attrs:
            name = f'{table.name}.{self.attr}'
            y = Header(0, self.names).in_order(table.attrs[self.attr], name)
            table = replace(table, attrs={self.attr: y})
        is_regression = self.kind == 'regression'
        rows, y = read_values(table, rows, self.attr, self.minus_one, is_regression)
        return rows, self._encode(y, f'{table.name}.{self.attr}')

    def decode(self, predictions: Tensor, thresholds: Thresholds = 0.5) -> Values:
        """Labels in the user's form, from probabilities or predicted values."""
        decided = KINDS[self.kind].decide(predictions, thresholds)
        if self.kind != 'multiclass':
            return decided
        if self.one_hot:
            return torch.nn.functional.one_hot(decided, len(self.classes))
        ids = self.class_ids
        if isinstance(ids, Tensor):
            return ids.to(decided.device)[decided]
        return np.take(ids, decided.numpy(force=True))

    def report(
        self, predictions: Tensor, targets: Tensor, thresholds: Thresholds = 0.5
    ) -> dict[str, float]:
        """The metrics that ``evaluate`` returns."""
        ordered = self.positive_second(predictions, targets, thresholds)
        return KINDS[self.kind].metrics(*ordered)

    def positive_second(
        self, predictions: Tensor, targets: Tensor, thresholds: Thresholds = 0.5
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The arguments, with two classes swapped if the first is the positive one."""
        thresholds = torch.as_tensor(thresholds)
        if self.kind != 'multiclass' or len(self.classes) != 2:
            return predictions, targets, thresholds
        if _positive(targets) if self.positive is None else self.positive:
            return predictions, targets, thresholds
        swapped = (1 - targets).where(targets != UNSEEN_CLASS, targets)
        return predictions.flip(1), swapped, thresholds.flip(-1)

    @classmethod
    def _infer(
        cls, train: Values, val: Values, name: str, regression: bool, **options: Any
    ) -> Self:
        if isinstance(train, Tensor) and train.dim() == 2:
            columns = list(range(train.size(1)))
            if regression:
                return cls('regression', columns, **options)
            if _is_one_hot(torch.cat([train, torch.as_tensor(val)]), name):
                return cls('multiclass', columns, one_hot=True, **options)
            return cls('multilabel', columns, **options)

        classes, counts = np.unique(np.asarray(train), return_counts=True)
        if (
            isinstance(train, Tensor)
            and (counts == 1).sum() >= max(_LEAST_SINGLES, _SINGLES_SHARE * len(train))
            and int(classes[-1]) - int(classes[0]) > 2 * len(classes)
        ):
            raise ValueError(
                f'{name} looks like counts or amounts: {len(train)} training rows have '
                f'{len(classes)} values from {classes[0]} to {classes[-1]}; '
                f'{_REGRESSION}. If they are classes, give them as strings'
            )
        if not isinstance(train, Tensor):
            _check_spellings(classes, name)
        return cls('multiclass', classes.tolist(), **options)

    def _encode(self, y: Values, name: str) -> Tensor:
        has_columns = self.one_hot or self.kind != 'multiclass'
        if y.shape[1:] != ((len(self.classes),) if has_columns else ()):
            raise ValueError(f'{name} has other columns than in training')
        if isinstance(y, Tensor) and has_columns:
            if self.one_hot and (y.sum(dim=1) != 1).any():
                raise ValueError(
                    f'{name} was one-hot in training, but now has rows with several '
                    f'labels or all-zero rows. {_ZERO_ROWS}'
                )
            return y.argmax(dim=1) if self.one_hot else y
        classes, values = np.asarray(self.class_ids), np.asarray(y)
        if len(y) and isinstance(y, Tensor) == isinstance(self.classes[0], str):
            raise ValueError(f'{name} must hold classes like {self.classes[0]!r}')
        position = classes.searchsorted(values).clip(max=len(classes) - 1)
        is_seen = classes[position] == values
        if not isinstance(y, Tensor) and not is_seen.all():
            _check_spellings([*classes, *values[~is_seen]], name)
        return torch.tensor(np.where(is_seen, position, UNSEEN_CLASS))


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
        time: The rows' times under a time split, to hold out the latest, and to leave
            out training rows whose ``label_time`` falls in the validation period.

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
    if isinstance(y := table.attrs[attr], pd.DataFrame) and y.shape[1] > 1:
        encoding = replace(encoding, names=[*map(str, y)])
    targets, val_targets = (encoding._encode(y, name) for y in (train_y, val_y))
    is_multiclass = encoding.kind == 'multiclass'
    if is_multiclass and len(targets.unique()) < 2:
        raise ValueError(f'{name} has fewer than two classes in the training split')
    if is_multiclass and len(encoding.classes) == 2:
        encoding = replace(encoding, positive=_positive(targets))
    if len(val) == 0:
        kept, val = hold_out(train, seed, targets if is_multiclass else None, time)
        held = torch.isin(train, val)
        train, targets, val_targets = kept, targets[~held], targets[held]
    if time is not None:
        is_known = known_by_validation(table, time, train, val)
        train, targets = train[is_known], targets[is_known]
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
    if read_sparse(y) is not None:
        y = read_matrix(y, table.num_rows, name)
    y = y.detach().cpu() if isinstance(y, Tensor) else np.asarray(y, dtype=object)
    if y.ndim not in (1, 2) or len(y) != table.num_rows or y.shape[1:] == (0,):
        raise ValueError(
            f'{name} has shape {list(y.shape)}, not [{table.num_rows}] or '
            f'[{table.num_rows}, num_labels]'
        )
    y = y[:, None] if y.ndim == 1 else y
    if isinstance(y, Tensor):
        y = y[rows]
    else:
        rows, y = _read_cells(rows, y[rows.numpy()], regression, name)
    if not isinstance(y, Tensor):
        return rows, y

    check_finite(y.double(), name, missing=True)
    if not regression:
        y = _exact_ids(y, name)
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


def _read_cells(
    rows: Tensor, cells: NDArray[Any], regression: bool, name: str
) -> tuple[Tensor, Values]:
    """The rows that have a label, and a vector of strings or a matrix of numbers."""
    cells = np.where(pd.isna(cells), '', cells)
    present = (cells != '') & (cells != b'')
    labelled = present.any(axis=1)
    rows = rows[torch.from_numpy(labelled)]
    types = set(map(type, cells[present]))
    cells = np.where(present, cells, np.nan)[labelled]

    def all_are(kinds: Any) -> bool:
        return all(issubclass(each, kinds) for each in types)

    is_column = cells.shape[1] == 1 and not regression
    if is_column and all_are(Integral) and all(abs(i) < 2**63 for i in cells.flat):
        return rows, torch.from_numpy(cells.astype(np.int64))  # With all their digits.
    if all_are(Real | Decimal | np.bool_):
        return rows, torch.from_numpy(cells.astype(np.float64))
    if is_column and all_are(str | bytes):
        texts = [t.decode() if isinstance(t, bytes) else str(t) for t in cells[:, 0]]
        return rows, np.array(texts, dtype=object)
    found = ', '.join(sorted(each.__name__ for each in types))
    raise ValueError(f'{name} must hold numbers, or one string per row (got {found})')


def _exact_ids(y: Tensor, name: str) -> Tensor:
    """Refuses class ids that have lost digits, or that int64 cannot hold."""
    ids = y if y.is_floating_point() else y.long()
    if y.is_floating_point():  # Past this, not every whole number is a float.
        is_inexact = y.abs() > 2 / torch.finfo(y.dtype).eps
    else:
        is_inexact = (ids < 0) & (y.dtype == torch.uint64)
    if is_inexact.any():
        raise ValueError(
            f'{name} holds class ids too large to be exact as {y.dtype}: give them as '
            f'int64 or as strings; {_REGRESSION}'
        )
    return ids


def _check_spellings(classes: Iterable[str], name: str) -> None:
    """Refuses a blank class, and classes that differ only in case or spaces."""
    spellings: dict[str, str] = {}
    for text in dict.fromkeys(classes):
        key = ''.join(unicodedata.normalize('NFC', text).casefold().split())
        if not key:
            raise ValueError(
                f'{name} holds the blank class {text!r}: use None for a missing label'
            )
        if spellings.setdefault(key, text) != text:
            raise ValueError(
                f'{name} holds {spellings[key]!r} and {text!r}, which look like one '
                f'class: spell them alike or, if they are two, give them numbers'
            )


def _is_one_hot(y: Tensor, name: str) -> bool:
    """Whether rows of 0 and 1 hold one class each, and not several labels.

    Raises:
        ValueError: If only a minority of all-zero rows keeps them from it. Where most
            rows are empty, these are rare labels that happen never to meet.
    """
    counts = y.sum(dim=1)
    if not (counts <= 1).all():
        return False
    num_empty = int((counts == 0).sum())
    if 0 < num_empty < len(y) / 2:
        raise ValueError(
            f'{name} is one-hot but for {num_empty} all-zero rows inside the splits. '
            f'{_ZERO_ROWS}'
        )
    return num_empty == 0


def _positive(targets: Tensor) -> int:
    """The second class, unless the first is far rarer, as 'fraud' is beside 'legit'."""
    return int(_FAR_RARER * (targets == 0).sum() >= (targets == 1).sum())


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
