"""Turns columns of categories and of dates into columns of numbers."""

import numpy as np
import pandas as pd
import torch
from pandas.api.types import infer_dtype
from sklearn.preprocessing import OneHotEncoder
from torch import Tensor

from .clock import DAY, calendar, read_some_times

# Each category costs a column in every row, and a rare one teaches little.
MAX_CATEGORIES, LEAST_SHARE = 32, 0.005
# The columns that a date becomes: the first counts days, the rest are the calendar's.
DATE_PARTS = 'days', 'month', 'weekday', 'hour'

# How spreadsheets write numbers and dates. Such text is never taken for a category.
_NUMBER = (
    r'[-+\u2212(]?[$€£¥]?\s?-?'
    r"(?:\d{1,3}(?:[,.'\u2019\s]\d{3})+|\d+|[.,]\d+)(?:[.,]\d*)?(?:[eE][-+]?\d+)?"
    r'(?:\s?[%$€£)-]|\s[A-Za-z]{1,3})?'
)
_DATE = (
    r'(?:\d{4}-\d\d|\d{1,4}[-/. ](?:\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}'
    r'|[A-Za-z]{3,9} \d\d?, \d{4})(?:[T ]\d.*)?'
)


def holds_dates(column: pd.Series) -> bool:
    """Whether the cells are dates, or mostly text that looks like dates."""
    kind = infer_dtype(column)
    if kind == 'string':
        return _is_mostly(_DATE, column)
    return column.dtype.kind == 'M' or kind in ('datetime64', 'datetime', 'date')


def find_categories(column: pd.Series) -> list[str] | None:
    """The categories that get a column each, or ``None`` for cells of another kind.

    Ids and free text, in which most cells are new, have none.
    """
    kind = infer_dtype(column)
    if kind != 'categorical' and (kind != 'string' or _is_mostly(_NUMBER, column)):
        return None
    counts = spell(column).value_counts().sort_index()
    if 2 * len(counts) > counts.sum() and kind != 'categorical':
        return []
    common = counts[counts >= LEAST_SHARE * counts.sum()]
    return list(
        common.sort_values(ascending=False, kind='stable').index[:MAX_CATEGORIES]
    )


def encode_categories(column: pd.Series, categories: list[str]) -> Tensor:
    """A column of 0 and 1 for each category. Other and missing cells are 0 in all."""
    codes, cells = pd.factorize(spell(column).fillna(''))
    encoder = OneHotEncoder(
        categories=[categories],
        handle_unknown='ignore',
        sparse_output=False,
        dtype=bool,
    )
    return torch.from_numpy(
        encoder.fit_transform(np.asarray(cells, object)[:, None])[codes]
    )


def encode_dates(column: pd.Series, time: Tensor | None, name: str) -> Tensor:
    """The ``DATE_PARTS``. Days count from each row's ``time``, or else from 1970."""
    moments, is_there, clock = read_some_times(column, name)
    if is_there.any() and clock.kind == 'numbers':
        raise ValueError(f'{name} holds numbers, but the model was fitted on dates')
    dates = calendar(moments)
    days = (moments if time is None else moments - time).double().numpy() / DAY
    parts = np.stack([days, dates.month, dates.day_of_week, dates.hour], axis=1)
    return torch.from_numpy(parts).where(is_there[:, None], torch.nan)


def spell(column: pd.Series) -> pd.Series:
    """Cells as text without outer spaces, in which 7.0 is 7 and a blank is missing."""
    codes, cells = pd.factorize(column)
    texts = [
        str(
            int(cell) if isinstance(cell, float) and cell.is_integer() else cell
        ).strip()
        for cell in cells.tolist()
    ]
    spelled = np.array([text or None for text in [*texts, '']], dtype=object)
    return pd.Series(spelled[codes], dtype=object)


def _is_mostly(pattern: str, column: pd.Series) -> bool:
    """Whether half of the cells match, or half of the distinct ones."""
    counts = spell(column).value_counts()
    matches = (
        counts.index.to_series().astype(object).str.fullmatch(pattern).astype(bool)
    )
    return bool(matches.mean() > 0.5 or 2 * counts[matches].sum() > counts.sum())
