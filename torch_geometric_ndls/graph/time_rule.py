"""Decides whether the time rule holds for the rows of a graph."""

import math

import torch
from torch import Tensor

from .hetero import CheckedGraph, EdgeType, NodeType
from .label_time import has_shared_windows, repeats_entities
from .rows import Table
from .splits import read_splits
from .time import LABEL_TIME, find_times, has_time_attr, row_times

# Splits follow time if 55% of the pairs of rows are in order and chance cannot explain
# it. From 75% on they do in any case, since few rows leave it open.
_LEAST_EXCESS, _SURE_EXCESS = 0.05, 0.25
_WAY_OUT = 'To ignore times, pass transductive=True'


def ruling_times(
    graph: CheckedGraph,
    key: NodeType | EdgeType,
    time_attr: str | None,
    *,
    table: Table | None = None,
    is_named: bool = False,
    is_expected: bool = False,
    reads_labels: bool = True,
) -> Tensor | None:
    """The times of some rows if the time rule holds for them, and else ``None``.

    It holds unless the splits show that they were drawn without regard to time, and the
    rows neither have a ``label_time`` nor repeat entities.

    Args:
        graph: The graph.
        key: The node type or relation of the rows.
        time_attr: The attribute that holds times.
        table: The rows with their splits, if those are not the store's.
        is_named: Whether the user has just named ``time_attr``, so the rows need it.
        is_expected: Whether the rule holds for rows without any split too.
        reads_labels: Whether labels will be learned from.

    Raises:
        ValueError: If the times cannot be read, or no rule can keep the splits apart.
    """
    table = table or Table.of(graph, key)
    try:
        times = find_times(graph, time_attr)
    except ValueError as error:
        raise ValueError(f'{error}. {_WAY_OUT}') from None
    time = row_times(graph, key, times)
    if is_named and (time is None or not has_time_attr(graph, time_attr)):
        raise ValueError(
            f'{table.name} has no time attribute {time_attr!r}, so nothing tells what '
            f'its rows may see. {_WAY_OUT}'
        )
    if time is None or len(time) == 0:
        return None
    if not (is_named or is_expected or read_splits(table)):
        return None
    if time.min() == time.max():  # The rule can matter only if something is later.
        has_later = any((other > time[:1]).any() for other in times.values())
        return time if has_later else None
    if follow_in_time(table, time):
        return time
    if reads_labels and isinstance(key, str) and has_shared_windows(graph, key, time):
        raise ValueError(
            f'The splits of {table.name} do not follow time, and training rows cover '
            f'some of the days that held-out rows of the same entity cover, so scores '
            f'would be inflated. Split by time, or by entity. {_WAY_OUT}'
        )
    is_needed = LABEL_TIME in table.attrs or repeats_entities(graph, key, times)
    return time if is_needed else None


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
