"""Splits a graph into a part to pre-train on and labelled rows to fine-tune on."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph.clock import TimeLike
from ..graph.features import read_column
from ..graph.hetero import (
    EdgeType,
    Graph,
    NodeType,
    graph_device,
    read_graph,
    resolve_edge_type,
    resolve_node_type,
    store_name,
    to_user,
)
from ..graph.rows import Table, split_attrs
from ..graph.subgraph import masks_until, only_in_dropped, part_of
from ..graph.time import read_cut_off, read_times, row_times, up_to
from ..tasks.hiding import mark, with_original_ids
from ..tasks.pairs import first_copies
from ..utils.seeding import seeded


class TransferSplit(NamedTuple):
    """Two graphs from :func:`transfer_split`.

    Attributes:
        pretrain: The part that pre-training may see, renumbered. Its nodes hold their
            old numbers as ``original_id``.
        finetune: The whole graph, with ``train_mask``, ``val_mask`` and ``test_mask``
            on the rows, and ``known_mask`` for those of the pre-training part.

    Example:
        >>> import torch
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> data.time = torch.arange(34)
        >>> split = transfer_split(data, times=(9, 19, 24))
        >>> split.pretrain.num_nodes, split.finetune.num_nodes
        (10, 34)
    """

    pretrain: Graph
    finetune: Graph


def transfer_split(
    graph: Graph,
    rows: NodeType | EdgeType | None = None,
    *,
    times: tuple[TimeLike, TimeLike, TimeLike] | None = None,
    time_attr: str | None = None,
    field: Tensor | None = None,
    label_fraction: float = 1.0,
    seed: int = 0,
) -> TransferSplit:
    """Splits a graph for time, field or combined transfer, as in the GPT-GNN paper.

    ============= ================================== ===========================
    Given         Pre-training sees                  Fine-tuning rows
    ============= ================================== ===========================
    ``times``     Everything up to the first time    Later ones, split by time
    ``field``     Everything but the field's rows    The field's, 60/20/20
    both          Other fields, up to the first time The field's, split by time
    neither       Everything                         All, 60/20/20
    ============= ================================== ===========================

    With neither, pre-training sees every edge, so use it only for tasks whose labels
    are not edges. Edges between the same two nodes, in either direction, go into the
    same random split.

    Args:
        graph: The graph. It is not changed.
        rows: The node type or relation that holds the labels; by default the nodes of
            a ``Data``.
        times: The last times of pre-training, of training and of validation.
        time_attr: The attribute that holds times, by default ``'time'``.
        field: Marks the rows of the field to fine-tune on.
        label_fraction: The share of the training rows that is kept.
        seed: Picks that share, and a random split.

    Example:
        >>> import torch
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> data.time = torch.arange(34)
        >>> past, data = transfer_split(data, times=(9, 19, 24))
        >>> past.num_nodes, int(data.train_mask.sum()), int(data.test_mask.sum())
        (10, 10, 9)
    """
    if not 0 < label_fraction <= 1:
        raise ValueError(f"'label_fraction' must lie in (0, 1] (got {label_fraction})")
    whole = copy.copy(read_graph(graph))
    key: NodeType | EdgeType
    if isinstance(rows, tuple):
        key = resolve_edge_type(whole, rows)
    else:
        key = resolve_node_type(whole, rows)
    count = Table.of(whole, key).num_rows
    labelled = torch.ones(count, dtype=torch.bool)
    if field is not None:
        labelled = read_column(field, 'field')
        if labelled.dtype != torch.bool or labelled.shape != (count,):
            raise ValueError(f"'field' must be a boolean mask of the {count} rows")

    masks, time = {}, None
    if times is not None:
        cut_offs = [read_cut_off(whole, time_attr, each) for each in times]
        if len(times) != 3 or not cut_offs[0] < cut_offs[1] < cut_offs[2]:
            raise ValueError(f"'times' must be three rising times (got {times})")
        masks = dict(masks_until(whole, time_attr, cut_offs[0]))
        time = row_times(whole, key, read_times(whole, time_attr))
        if time is None:
            raise ValueError(f'{store_name(key)} has no times to split by')
        until = [up_to(time, cut_off) for cut_off in cut_offs]
        masks[key] = until[0]
    first = torch.arange(count)
    if not isinstance(key, str):
        first = first_copies(whole[key].edge_index, time, unordered=key[0] == key[2])
    if times is None:
        distinct, place = first.unique(return_inverse=True)
        with seeded(seed, 0):
            place = torch.randperm(len(distinct))[place] / len(distinct)
        until = [place < share for share in (0, 0.6, 0.8)]
    if field is not None:
        masks[key] = masks.get(key, True) & ~torch.isin(first, first[labelled])
        for other in masks:  # Reverses with times of their own.
            if other != key and isinstance(other, tuple):
                in_field = only_in_dropped(whole, other, {key: ~labelled})
                masks[other] = masks[other] & ~in_field
    part = part_of(with_original_ids(whole) if masks else whole, masks)

    train = labelled & until[1] & ~until[0]
    kept = first[train].unique()
    with seeded(seed, 1):
        order = torch.randperm(len(kept))
    kept = kept[order[: max(round(label_fraction * len(kept)), 1)]]
    # The stores of a Data are merged again, so all of its old splits must go.
    for store in whole.stores if isinstance(graph, Data) else [whole[key]]:
        for attr in split_attrs('train', 'val', 'test', 'known'):
            store.pop(attr, None)
    store = whole[key]
    store.train_mask = train & mark(kept, count)[first]
    store.val_mask = labelled & until[2] & ~until[1]
    store.test_mask = labelled & ~until[2]
    store.known_mask = masks.get(key, torch.zeros_like(labelled))
    device = graph_device(graph)
    halves = (to_user(half, like=graph) for half in (part, whole))
    return TransferSplit(*(h if device.type == 'cpu' else h.to(device) for h in halves))
