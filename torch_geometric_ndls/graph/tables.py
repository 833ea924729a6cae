"""Makes a graph of tables that refer to one another by keys."""

import warnings
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import NodeStorage

from .cells import spell
from .clock import Clock, TimeLike, calendar, read_time
from .containers import EXACT_IN_DOUBLE, holds_numbers, read_container
from .time import LABEL_TIME, CutOffs, read_times

_SPANS = timedelta, np.timedelta64, pd.DateOffset
_SPLITS = {'train': 0, 'val': 1, 'valid': 1, 'validation': 1, 'test': 2, '': -1}


def from_tables(
    tables: Mapping[str, Any],
    *,
    keys: Mapping[str, str] | None = None,
    links: Mapping[str, Mapping[str, str]] | None = None,
    times: Mapping[str, str] | None = None,
    target: tuple[str, str] | None = None,
    split: str | Sequence[TimeLike] | None = None,
    horizon: timedelta | float | None = None,
) -> HeteroData:
    """Makes each table a node type, with its rows in order, and each link a relation.

    Keys, links, the target and the split are taken out, and the other columns stay as
    a ``DataFrame`` in ``x``. A model encodes their categories and dates, and remembers
    them by name. So nothing is kept here, and later tables go through the same call.

    Args:
        tables: The tables of pandas, polars or Arrow, by name.
        keys: For each table that has one, the column of integers or text that tells
            its rows apart.
        links: For each table, the columns that hold another table's keys, with that
            table. A link becomes the relation ``(table, column, other)``, or
            ``(table, 'has_' + column, other)`` if a table has the column's name. An
            empty cell is no edge. Nor is an absent key, and a warning counts those.
        times: For each table that has one, the column that says when its rows came to
            be: dates, ISO text or numbers. It becomes ``time``. Details such as order
            lines, to which nothing links, take the latest time of what they link to.
        target: The table and the column to predict, which becomes ``y``. Its cells are
            empty where the label is not known.
        split: A column of that table with ``'train'``, ``'val'``, ``'test'`` or nothing
            in each cell, or the two times at which validation and test begin. By
            default all labelled rows are for training.
        horizon: How long after its row's time a label is known: a ``Timedelta``, or a
            number if the times are numbers. It sets ``label_time``.

    Raises:
        ValueError: If a table or column is unknown, a key is repeated or missing, a
            link and its key are of two types, or times or splits cannot be read.

    Example:
        >>> import pandas as pd
        >>> users = pd.DataFrame({'id': ['ann', 'bo'], 'plan': ['free', 'paid']})
        >>> orders = pd.DataFrame({'buyer': ['bo', 'bo', None], 'price': [3, 5, 8]})
        >>> graph = from_tables(
        ...     {'users': users, 'orders': orders},
        ...     keys={'users': 'id'},
        ...     links={'orders': {'buyer': 'users'}},
        ... )
        >>> graph['orders', 'buyer', 'users'].edge_index.tolist()
        [[0, 1], [1, 1]]
    """
    if target is None and (split is not None or horizon is not None):
        raise ValueError('split and horizon need a target')
    if target is not None and (isinstance(target, str) or len(target) != 2):
        raise ValueError(f'target must be (table, column) (got {target!r})')
    frames = {name: _read_frame(table, name) for name, table in tables.items()}
    features = dict(frames)

    def take_out(table: str, column: str) -> tuple[pd.Series, str]:
        """A column, which is then no feature, and what error messages call it."""
        if table not in frames:
            raise ValueError(f'There is no table {table!r} among {list(frames)}')
        if not isinstance(column, str | int) or column not in frames[table]:
            raise ValueError(
                f'The table {table!r} has no column {column!r}, only '
                f'{list(frames[table])}'
            )
        features[table] = features[table].drop(columns=column, errors='ignore')
        return frames[table][column], f'{table}[{column!r}]'

    graph = HeteroData()
    for table, frame in frames.items():
        graph[table].num_nodes = len(frame)
    indices = {
        table: _index(*take_out(table, key)) for table, key in (keys or {}).items()
    }
    for table, columns in (links or {}).items():
        for column, other in columns.items():
            if other not in indices:
                raise ValueError(
                    f'{table}[{column!r}] links to {other!r}, but the tables with a '
                    f'key are {list(indices)}'
                )
            # PyG would mistake a relation for the node type of the same name.
            relation = f'has_{column}' if column in frames else str(column)
            edges = _link(*take_out(table, column), indices[other])
            graph[table, relation, other].edge_index = edges
    for table, column in (times or {}).items():
        cells, name = take_out(table, column)
        time = _as_column(*read_time(cells, len(cells), name))
        graph[table].time = time
        # Of a row's own time, models read only the calendar, and numbers have none.
        features[table][column] = 0.0 if isinstance(time, Tensor) else time
    _date_details(graph, target[0] if target else None)

    if target is not None:
        labels, _ = take_out(*target)
        rows = graph[target[0]]
        rows.y = read_container(labels)
        if horizon is not None:
            rows[LABEL_TIME] = _after(_time_of(rows, 'horizon'), horizon)
        if split is None:
            rows.train_mask = torch.tensor(spell(labels).notna().to_numpy())
        else:
            part = (
                _named_parts(*take_out(target[0], split))
                if isinstance(split, str)
                else _parts_in_time(graph, rows, split)
            )
            rows.train_mask, rows.val_mask, rows.test_mask = (
                part == i for i in range(3)
            )
    for table, x in features.items():
        if x.shape[1]:
            graph[table].x = x
    return graph


def _read_frame(table: Any, name: str) -> pd.DataFrame:
    frame = read_container(table)
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f'{name!r} must be a DataFrame (got {type(table).__name__})')
    if len(repeated := frame.columns[frame.columns.duplicated()]):
        raise ValueError(f'The table {name!r} repeats the columns {list(repeated)}')
    return frame


def _read_keys(column: pd.Series, name: str) -> pd.Series:
    """Nullable integers, or text."""
    column = column.astype(object) if column.dtype == 'category' else column
    if not holds_numbers(column):
        is_mixed = pd.api.types.infer_dtype(column).startswith('mixed')
        if is_mixed and len(types := set(map(type, column.dropna()))) > 1:
            names = sorted(each.__name__ for each in types)
            raise ValueError(f'{name} holds keys of several types: {names}')
        return spell(column)
    if pd.api.types.infer_dtype(column) != 'integer':
        # pandas reads integers as floats where a cell is empty.
        column = pd.Series(column.to_numpy(np.float64, na_value=np.nan))
        if ((column.abs() >= EXACT_IN_DOUBLE) | (column % 1 > 0)).any():
            raise ValueError(
                f'{name} holds floats, which have fractions or have lost digits. Read '
                f"keys with dtype='Int64' or as text"
            )
    return column.astype('UInt64' if column.dtype.kind == 'u' else 'Int64')


def _index(column: pd.Series, name: str) -> pd.Index:
    index = pd.Index(_read_keys(column, name), name=name)
    if index.hasnans:
        raise ValueError(f'The key {name} is empty in row {index.isna().argmax()}')
    if index.has_duplicates:
        repeated = index[index.duplicated()].unique().tolist()
        raise ValueError(f'The key {name} has duplicates, such as {repeated[:3]}')
    return index


def _link(column: pd.Series, name: str, index: pd.Index) -> Tensor:
    """The edges from a column's rows to the rows that have its cells as keys."""
    cells = _read_keys(column, name).dropna()
    if len(cells) and len(index) and holds_numbers(cells) != (index.dtype.kind in 'iu'):
        raise ValueError(
            f'{name} and its key {index.name} are of two types: one holds integers and '
            f'the other text. Read both with the same dtype'
        )
    found = index.get_indexer(pd.Index(cells))
    if len(absent := cells[found < 0]):
        warnings.warn(
            f'{len(absent):,} of {len(cells):,} links in {name} are left out, as '
            f'{index.name} lacks their keys, such as {absent.iloc[:3].tolist()}',
            stacklevel=3,
        )
    return torch.from_numpy(np.stack([cells.index, found])[:, found >= 0]).contiguous()


def _date_details(graph: HeteroData, target: str | None) -> None:
    """Gives details the times of what they link to, or later ones would be counted.

    A detail is a table without times to which nothing links, other than the target's.
    """
    times = read_times(graph, None)
    clock = CutOffs.of(graph, None).clock
    entities = {other for _, _, other in graph.edge_types}
    for table in set(graph.node_types) - entities - set(times) - {target}:
        parents = [
            (edges.edge_index, times[other])
            for (source, _, other), edges in graph.edge_items()
            if source == table and len(times.get(other, ()))
        ]
        if parents:
            # Rows without a link have been there from the start.
            start = torch.cat([time for _, time in parents]).min()
            latest = start.repeat(graph[table].num_nodes)
            for (rows, linked), time in parents:
                latest[rows] = latest[rows].maximum(time[linked])
            graph[table].time = _as_column(latest, clock)


def _as_column(time: Tensor, clock: Clock | None) -> Tensor | pd.Series:
    """Times as the numbers or dates that they were."""
    if clock is None or clock.kind == 'numbers':
        return time
    zone = 'UTC' if clock.kind == 'dates with a zone' else None
    return pd.Series(calendar(time).tz_localize(zone))


def _time_of(rows: NodeStorage, argument: str) -> Any:
    if 'time' not in rows:
        raise ValueError(f"This {argument} needs the target's table in times")
    return rows.time


def _after(time: Any, horizon: Any) -> Any:
    """The times at which labels are known."""
    if len(time) == 0:  # An empty column does not tell dates from numbers.
        return time
    if isinstance(time, Tensor):
        if np.asarray(horizon).dtype.kind in 'iuf' and horizon >= 0:
            return torch.from_numpy(time.numpy() + horizon)  # torch would use float32.
    elif isinstance(horizon, _SPANS) and (time + horizon >= time).all():
        return time + horizon
    raise ValueError(
        f'horizon must be a Timedelta for dates and a number for numbers, and not '
        f'negative (got {horizon!r})'
    )


def _named_parts(column: pd.Series, name: str) -> Tensor:
    part = spell(column).fillna('').str.lower().map(_SPLITS)
    if part.hasnans:
        raise ValueError(
            f"{name} must hold 'train', 'val', 'test' or nothing, not "
            f'{column[part.isna()].iloc[0]!r}'
        )
    return torch.tensor(part.to_numpy(np.int64))


def _parts_in_time(graph: HeteroData, rows: NodeStorage, split: Any) -> Tensor:
    time, _ = read_time(_time_of(rows, 'split'), rows['num_nodes'], 'time')
    starts = list(map(CutOffs.of(graph, None), np.ravel(split)))
    if len(starts) != 2 or starts[0] > starts[1]:
        raise ValueError(
            f'split must be a column, or two times in ascending order (got {split!r})'
        )
    return torch.tensor(np.searchsorted(starts, time.numpy(), side='right'))
