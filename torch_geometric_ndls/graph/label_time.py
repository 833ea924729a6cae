"""When labels are known. One that covers the next 30 days is known 30 days later."""

from itertools import starmap

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .clock import just_after, never
from .hetero import EdgeType, NodeType
from .past import History
from .rows import Table
from .splits import read_splits
from .time import LABEL_TIME, Times, read_label_time


def known_by_validation(
    table: Table, time: Tensor, train: Tensor, val: Tensor
) -> Tensor:
    """Marks the training rows but those whose labels are open when validation begins.

    Such a label covers some of the days that the first validation labels cover.
    """
    if LABEL_TIME not in table.attrs or len(val) == 0:
        return torch.ones_like(train, dtype=torch.bool)
    start = time[val].amin(dim=0, keepdim=True)
    label_time = read_label_time(table.attrs, None, table.name)
    is_known = (label_time[train] <= start) | (time[train] >= start)
    if not is_known.any():
        raise ValueError(
            f'By {table.name}.{LABEL_TIME}, no training label is known when validation '
            f'begins: let it begin later'
        )
    return is_known


def label_times(graph: HeteroData, node_type: NodeType, time: Tensor) -> Tensor:
    """From when each row's label may be read by others, which is after its ``time``.

    Labels of one entity at several times may cover the same days. If nothing says when
    they are known, they are never read.
    """
    table = Table.of(graph, node_type)
    if LABEL_TIME in table.attrs:
        return read_label_time(table.attrs, None, table.name).maximum(just_after(time))
    return never(time) if has_late_labels(graph, node_type, time) else just_after(time)


def has_late_labels(graph: HeteroData, node_type: NodeType, time: Tensor) -> bool:
    """Whether the rows have a ``label_time``, or are a table that repeats an entity."""
    if LABEL_TIME in graph[node_type]:
        return True
    return is_table(graph, node_type) and any(
        _has_two_times(entities, time[rows])
        for rows, entities in _relations(graph, node_type)
        if is_distinct(rows)
    )


def repeats_entities(graph: HeteroData, key: NodeType | EdgeType, times: Times) -> bool:
    """Whether rows only link to entities, and to one of them at several times.

    Such rows differ in little but their time, so nothing later may be shown to them.
    """
    if not isinstance(key, str) or key not in times:
        return False
    only_links = all(is_distinct(rows) for rows, _ in _relations(graph, key))
    return only_links and has_late_labels(graph, key, times[key])


def has_shared_windows(graph: HeteroData, node_type: NodeType, time: Tensor) -> bool:
    """Whether a training label and a held-out one cover the same days of an entity.

    Rows may have several links, as to a customer and to a region. It is enough that one
    of them keeps the splits apart.
    """
    table = Table.of(graph, node_type)
    splits = read_splits(table)
    if LABEL_TIME not in table.attrs or 'train' not in splits:
        return False
    end = read_label_time(table.attrs, None, table.name)
    side = torch.zeros_like(time, dtype=torch.long)
    for name, rows in splits.items():
        side[rows] = 1 if name == 'train' else -1

    def is_shared(rows: Tensor, entities: Tensor) -> bool:
        rows, entities = rows[side[rows] != 0], entities[side[rows] != 0]
        order = History(entities, time[rows]).order
        before, after = rows[order][:-1], rows[order][1:]
        overlaps = (entities[order].diff() == 0) & (time[after] < end[before])
        return bool((overlaps & (side[before] != side[after])).any())

    links = [
        (rows, entities)
        for rows, entities in _relations(graph, node_type)
        if is_distinct(rows) and not is_distinct(entities)
    ]
    return bool(links) and all(starmap(is_shared, links))


def is_table(graph: HeteroData, node_type: NodeType) -> bool:
    """Whether all relations of a type are foreign keys: each edge is alone at one end.

    Papers with several authors, or with citations, are no table.
    """
    return len(graph.node_types) > 1 and all(
        any(map(is_distinct, ends)) for ends in _relations(graph, node_type)
    )


def is_distinct(nodes: Tensor) -> bool:
    """Whether no node is listed twice."""
    return bool((nodes.bincount() <= 1).all())


def _relations(graph: HeteroData, node_type: NodeType) -> list[tuple[Tensor, Tensor]]:
    """The ends of a type's edges, its own first."""
    return [
        (edges.edge_index[side], edges.edge_index[1 - side])
        for edge_type, edges in graph.edge_items()
        for side in (0, 1)
        if edge_type[2 * side] == node_type
    ]


def _has_two_times(entities: Tensor, time: Tensor) -> bool:
    entities, order = entities.sort()
    return bool(time[order].diff()[entities.diff() == 0].any())
