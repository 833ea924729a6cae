"""Splits a graph into a part to pre-train on and labelled rows to fine-tune on."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph.hetero import (
    EdgeType,
    Graph,
    NodeType,
    as_cpu_hetero,
    as_homogeneous,
    resolve_edge_type,
    resolve_node_type,
    store_name,
)
from ..graph.old_splits import split_attrs
from ..graph.subgraph import masks_until, only_in_dropped, part_of
from ..graph.time import read_times, up_to
from ..utils.seeding import seeded


class TransferSplit(NamedTuple):
    """Two graphs from :func:`transfer_split`.

    Attributes:
        pretrain: The part that pre-training may see, renumbered.
        finetune: The whole graph, with ``train_mask``, ``val_mask`` and ``test_mask``
            on the rows, and ``known_mask`` for those of the pre-training part.
    """

    pretrain: Graph
    finetune: Graph


def transfer_split(
    graph: Graph,
    rows: NodeType | EdgeType | None = None,
    *,
    times: tuple[float, float, float] | None = None,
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
    are not edges.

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
        >>> split = transfer_split(graph, 'paper', times=(2013, 2016, 2017),
        ...                        time_attr='year', label_fraction=0.1)
        >>> model = pretrain(split.pretrain, 'paper', time_attr='year')
        >>> tuned = finetune(model.encoder, split.finetune, task)
    """
    if not 0 < label_fraction <= 1:
        raise ValueError(f"'label_fraction' must lie in (0, 1] (got {label_fraction})")
    whole = as_cpu_hetero(graph)
    key: NodeType | EdgeType
    if isinstance(rows, tuple):
        key = resolve_edge_type(whole, rows)
        count = whole[key].num_edges
    else:
        key = resolve_node_type(whole, rows)
        count = whole[key].num_nodes
    if field is not None and (field.dtype != torch.bool or field.shape != (count,)):
        raise ValueError(f"'field' must be a boolean mask of the {count} rows")

    masks = {}
    if times is None:
        with seeded(seed, 0):
            place = torch.randperm(count) / count
        until = [place < share for share in (0, 0.6, 0.8)]
    else:
        if len(times) != 3 or not times[0] < times[1] < times[2]:
            raise ValueError(f"'times' must be three rising times (got {times})")
        masks = dict(masks_until(whole, time_attr, times[0]))
        if key not in masks:
            raise ValueError(f'{store_name(key)} has no times to split by')
        until = [up_to(read_times(whole, time_attr)[key], time) for time in times]
    if field is not None:
        masks[key] = masks.get(key, True) & ~field
        for other in masks:  # Reverses with times of their own.
            if other != key and isinstance(other, tuple):
                masks[other] = masks[other] & ~only_in_dropped(
                    whole, other, {key: ~field}
                )
    part = part_of(whole, masks)

    labelled = torch.ones(count, dtype=torch.bool) if field is None else field
    train = (labelled & until[1] & ~until[0]).nonzero()[:, 0]
    with seeded(seed, 1):
        train = train[
            torch.randperm(len(train))[: max(round(label_fraction * len(train)), 1)]
        ]
    # The stores of a Data are merged again, so all of its old splits must go.
    for store in whole.stores if isinstance(graph, Data) else [whole[key]]:
        for attr in split_attrs('train', 'val', 'test', 'known'):
            store.pop(attr, None)
    store = whole[key]
    store.train_mask = torch.zeros_like(labelled).index_fill_(0, train, True)
    store.val_mask = labelled & until[2] & ~until[1]
    store.test_mask = labelled & ~until[2]
    store.known_mask = masks.get(key, torch.zeros_like(labelled))
    if isinstance(graph, Data):
        return TransferSplit(as_homogeneous(part), as_homogeneous(whole))
    return TransferSplit(part, whole)
