"""The one reader of times, for nodes, edges, cut-offs and requests."""

from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from ..storage.encoding import stored
from .containers import read_container
from .features import check_finite

TimeLike = float | date | np.datetime64 | str
Kind = Literal['numbers', 'dates without a zone', 'dates with a zone']

# The length of a day, once dates have become numbers.
DAY = 86_400 * 10**6

# Nanoseconds would overflow on placeholder dates such as 9999-12-31.
_DATE_TYPE = np.dtype('datetime64[us]')
# What NumPy's and pandas' NaT becomes as a number.
_NOT_A_TIME = -(2**63)
# pandas also takes plain digits for ISO dates, which may as well be Unix times.
_ISO_START = r'\d{4}($|-\d\d)'
_ZONE = r'[T ]\d.*(?:Z|[+-]\d\d(?::?\d\d)?)$'
# Years, and days or seconds since 1970, count from so far back that the times of one
# graph lie within a factor of 3. Two such units differ by a factor of 60 or more.
_LEAST_OFFSET, _SAME_UNIT, _OTHER_UNIT = 1000, 3, 30
# Times that count from 0, such as days since launch, never grow by this factor.
_OTHER_ORIGIN = 10**5


@stored('clock')
@dataclass(frozen=True)
class Clock:
    """What some times are, as far as it decides whether others compare with them.

    Attributes:
        kind: Numbers or dates.
        magnitude: The typical value of numbers that count from far back.
        reach: Of numbers that count from about 0, a value that few of them exceed.
    """

    kind: Kind
    magnitude: float | None = None
    reach: float | None = None

    def check(self, other: 'Clock', name: str, other_name: str) -> None:
        """Refuses times that do not compare with these."""
        if self.kind != other.kind:
            raise ValueError(
                f'There are {other.kind} in {other_name}, but {self.kind} in {name}. '
                f'They must both be dates or both be numbers, and have a zone in both '
                f'or in neither'
            )
        low, high = sorted([self, other], key=lambda c: c.magnitude or c.reach or 0)
        least = low.magnitude or low.reach
        factor = _OTHER_UNIT if low.magnitude else _OTHER_ORIGIN
        if least and high.magnitude and high.magnitude > factor * least:
            raise ValueError(
                f'The times in {name} and in {other_name} lie near {least:.3g} and '
                f'{high.magnitude:.3g}: give them one unit and one origin'
            )


def read_time(value: Any, num_rows: int, name: str) -> tuple[Tensor, Clock]:
    """Returns one int64 or float64 for each row. Dates are microseconds since 1970.

    Args:
        value: A column of numbers, dates or ISO text, in any container.
        num_rows: Its length.
        name: What error messages call it, such as ``"data.time"``.

    Raises:
        ValueError: If a time is missing, ambiguous, or of too coarse a type.
    """
    value = read_container(value)
    shape = np.shape(value)
    if tuple(shape) not in ((num_rows,), (num_rows, 1)):
        raise ValueError(f'{name} has shape {list(shape)}, not [{num_rows}]')
    if not isinstance(value, Tensor):
        value = read_container(pd.DataFrame(value).iloc[:, 0] if num_rows else [])
    if isinstance(value, Tensor):
        time = _read_numbers(value.detach().cpu().reshape(num_rows), name)
        return time, _describe_numbers(time)
    dates = _read_dates(value, name)
    if dates.dt.tz is None:
        return _microseconds(dates, name), Clock('dates without a zone')
    return _microseconds(dates.dt.tz_convert(None), name), Clock('dates with a zone')


def read_some_times(value: Any, name: str) -> tuple[Tensor, Tensor, Clock]:
    """Like :func:`read_time` for a column with empty cells, whose times are 0.

    Returns:
        The times, the mask of the cells that hold one, and their clock.
    """
    column = pd.DataFrame(np.asarray(value) if isinstance(value, Tensor) else value)
    codes, cells = pd.factorize(column.iloc[:, 0].replace('', None))
    time, clock = read_time(cells, len(cells), name)
    return F.pad(time, (0, 1))[codes], torch.from_numpy(codes >= 0), clock


def just_after(time: Tensor) -> Tensor:
    """The next time that the type can hold, which turns "up to" into "before"."""
    if time.is_floating_point():
        return time.nextafter(time.new_tensor(torch.inf))
    return time + 1


def never(time: Tensor) -> Tensor:
    """Later times than any real ones, of the same shape and type."""
    limits = torch.finfo if time.is_floating_point() else torch.iinfo
    return torch.full_like(time, limits(time.dtype).max)


def calendar(time: Tensor) -> pd.DatetimeIndex:
    """The dates that have become these numbers. Those with a zone are in UTC."""
    return pd.DatetimeIndex(time.long().numpy().astype(_DATE_TYPE))


def _read_numbers(time: Tensor, name: str) -> Tensor:
    if not time.is_floating_point():
        if (time.long() == _NOT_A_TIME).any():
            raise ValueError(f'{name} holds missing times (NaT)')
        return time.long()
    check_finite(time, name)
    if (time.abs() > 2 / torch.finfo(time.dtype).eps).any():
        raise ValueError(
            f'{name} is {time.dtype}, which rounds times as large as '
            f'{time.abs().max():.3g} and so cannot tell their order. Make it from the '
            f'original times, as int64 or as dates'
        )
    return time.double()


def _read_dates(column: pd.Series, name: str) -> pd.Series:
    if column.hasnans:
        raise ValueError(f'{name} holds missing times (NaT or empty cells)')
    if column.dtype.kind == 'M':
        # Arrow's dates and timestamps become pandas' own.
        return pd.Series(pd.DatetimeIndex(column))
    text = column.astype(str).str.strip()
    if (text == '').any():
        raise ValueError(f'{name} holds missing times (empty cells)')
    has_zone = text.str.contains(_ZONE)
    if has_zone.any() and not has_zone.all():
        raise ValueError(
            f'{name} has a zone in only some cells, such as {text[has_zone].iloc[0]!r}'
        )
    dates = pd.to_datetime(
        text, format='ISO8601', utc=bool(has_zone.any()), errors='coerce'
    )
    if (is_odd := dates.isna() | ~text.str.match(_ISO_START)).any():
        raise ValueError(
            f'{name} must hold numbers, dates or ISO text such as 2024-01-31, not '
            f'{column[is_odd].iloc[0]!r}. Convert it with pandas.to_datetime and its '
            f"'format' or 'unit'"
        )
    return pd.Series(dates)


def _microseconds(dates: pd.Series, name: str) -> Tensor:
    time = dates.to_numpy(_DATE_TYPE)
    if dates.dt.nanosecond.any() and len(np.unique(time)) < dates.nunique():
        raise ValueError(
            f'{name} has dates less than a microsecond apart, such as {dates.max()}. '
            f'If they were made from Unix times, give pandas.to_datetime their '
            f"'unit'. Otherwise give all times as int64"
        )
    return torch.from_numpy(time.astype(np.int64))


def _describe_numbers(time: Tensor) -> Clock:
    sample = time[:: len(time) // 1000 + 1].double()
    sample = sample[sample > 0]  # 0 and -1 often stand in for an unknown time.
    if len(sample) == 0:
        return Clock('numbers')
    early, late = sample.quantile(sample.new_tensor([0.1, 0.9])).tolist()
    if early >= _LEAST_OFFSET and late < _SAME_UNIT * early:
        return Clock('numbers', magnitude=late)
    return Clock('numbers', reach=late if early < late else None)
