"""Finds what states a node's label outright: a relation, or the order of the ids."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ..graph.hetero import CheckedGraph, EdgeType, NodeType, store_name
from ..graph.lookup import search_sorted
from .encoding import Labels
from .metrics import indicators

# A copy may have a few stale edges, but is too large to match by chance.
_LEAST_AGREEMENT, _LEAST_BITS = 0.98, 16
# Labels in the order of sorted ids repeat the one before. A drift does far less.
_SORTED_CORRELATION = 0.5
# A list of edges in the order of their ends may have gained a few since.
_STRAY_SHARE = 0.01
# Random edges reach this correlation of direction and id once 3% of nodes have one.
_TELLING_CORRELATION = 0.1


def check_no_label_copy(
    graph: CheckedGraph,
    node_type: NodeType,
    labels: Labels,
    edge_types: Iterable[EdgeType],
    remedy: str,
) -> None:
    """Refuses relations in which each class has one node that its rows are linked to.

    Of two classes, it is enough that one has, or that only one has such edges at all.
    A relation that is merely strong, such as venues that each keep to one of a few
    fields, is welcome. Only the training labels are read.

    Args:
        graph: The graph.
        node_type: The labelled type.
        labels: Its labels.
        edge_types: The relations that the model would use.
        remedy: How to leave relations out, with ``{copies}`` for their list and
            ``{others}`` for that of the rest.
    """
    edge_types = list(edge_types)
    copies = find_label_copies(graph, node_type, labels, edge_types)
    if copies:
        others = [edge_type for edge_type in edge_types if edge_type not in copies]
        raise ValueError(
            f'{copies[0]} is a copy of the label of {node_type!r}: its edges say '
            f'the class outright, so any score would be inflated. '
            + remedy.format(copies=copies, others=others)
        )


def find_label_copies(
    graph: CheckedGraph,
    node_type: NodeType,
    labels: Labels,
    edge_types: Iterable[EdgeType],
) -> list[EdgeType]:
    """The relations that :func:`check_no_label_copy` refuses."""
    if labels.encoding.kind == 'regression':
        return []
    return [
        edge_type
        for edge_type in edge_types
        for side in (0, 1)
        if edge_type[2 * side] == node_type != edge_type[2 - 2 * side]
        and _is_copy(graph[edge_type].edge_index, side, labels)
    ]


def in_id_order(
    graph: CheckedGraph, node_type: NodeType, edge_types: Iterable[EdgeType]
) -> list[EdgeType]:
    """The relations within a type that lead only to greater ids, or only to lesser.

    Undirected edges are often listed so.
    """

    def is_in_order(src: Tensor, dst: Tensor) -> bool:
        up, down = int((src < dst).sum()), int((src > dst).sum())
        return up + down > 0 and min(up, down) <= _STRAY_SHARE * (up + down)

    within = (t for t in edge_types if t[0] == t[2] == node_type)
    return [t for t in within if is_in_order(*graph[t].edge_index)]


def telling_ids(
    graph: CheckedGraph, node_type: NodeType, edge_types: Iterable[EdgeType]
) -> list[EdgeType]:
    """Those :func:`in_id_order` in which a node's share of incoming edges tells its id.

    It does not in a batch of trees, or if few nodes have an edge.
    """
    ids = torch.arange(graph[node_type].num_nodes)

    def tells(edge_index: Tensor) -> bool:
        sent, received = (end.bincount(minlength=len(ids)) for end in edge_index)
        balance = (received - sent) / (received + sent).clamp(min=1)
        correlation = torch.stack([balance, ids]).corrcoef()[0, 1]
        chance = 4 / math.sqrt(len(ids))  # Four standard errors.
        return bool(correlation.abs() > max(_TELLING_CORRELATION, chance))

    ordered = in_id_order(graph, node_type, edge_types)
    return [t for t in ordered if tells(graph[t].edge_index)]


def check_no_telling_ids(edge_types: Sequence[EdgeType], labels: Labels) -> None:
    """Refuses relations from :func:`telling_ids`, if the ids tell the labels."""
    is_beyond_chance = len(labels.train) >= _LEAST_BITS
    if edge_types and is_beyond_chance and are_sorted_by_label(labels):
        raise ValueError(
            f'{store_name(edge_types[0])} lists its edges one way, in the order of the '
            f'ids, and the ids are sorted by label, so the direction would give the '
            f'label away. List undirected edges both ways, as ToUndirected does. If '
            f'the direction is real, number the nodes at random'
        )


def are_sorted_by_label(labels: Labels) -> bool:
    """Whether each training row's label is much like that of the one before it."""
    y = indicators(labels.train_targets, len(labels.encoding.classes)).double()
    y = (y - y.nanmean(dim=0)).nan_to_num()
    correlation = torch.cosine_similarity(y[1:].flatten(), y[:-1].flatten(), dim=0)
    return bool(correlation > _SORTED_CORRELATION)


def _is_copy(edge_index: Tensor, side: int, labels: Labels) -> bool:
    nodes, neighbors = edge_index[side], edge_index[1 - side]
    row = search_sorted(labels.train, nodes)
    linked, row_of = row[row >= 0].unique(return_inverse=True)
    if len(linked) == 0:
        return False
    _, neighbor_of = neighbors[row >= 0].unique(return_inverse=True)
    if labels.encoding.kind == 'multiclass' and len(labels.encoding.classes) == 2:
        links = _matrix(row_of, neighbor_of)
        if _marks_a_class(links, labels.train_targets, linked):
            return True
    edges, classes = (
        _matrix(row_of, neighbor_of),
        _classes(labels.train_targets[linked]),
    )
    size = classes.sum(axis=0)
    num_classes = int(np.count_nonzero(size))
    if (size.sum() - num_classes) * math.log2(max(num_classes, 1)) < _LEAST_BITS:
        return False

    # Each class is matched with the neighbour whose rows are most like its own.
    pairs = (classes.T @ edges).tocoo()
    union = size[pairs.row] + edges.sum(axis=0)[pairs.col] - pairs.data
    likeness = csr_array((pairs.data / union, (pairs.row, pairs.col)), pairs.shape)
    best = likeness.max(axis=1).toarray().ravel()
    return bool(np.average(best, weights=size) >= _LEAST_AGREEMENT)


def _marks_a_class(links: csr_array, targets: Tensor, linked: Tensor) -> bool:
    """Whether just the rows of one of two classes link to some node, or to any."""
    size = targets.bincount().numpy()
    classes = indicators(targets[linked], 2).numpy()
    counts = np.vstack([links.T @ classes, classes.sum(axis=0)])
    errors = counts + (size - counts)[:, ::-1]
    return bool(
        2 * size.min() >= _LEAST_BITS
        and errors.min() <= (1 - _LEAST_AGREEMENT) * size.min()
    )


def _classes(targets: Tensor) -> csr_array:
    if targets.dim() == 2:
        return csr_array((targets == 1).double().numpy())
    return _matrix(torch.arange(len(targets)), targets)


def _matrix(row: Tensor, column: Tensor) -> csr_array:
    matrix = csr_array((np.ones(len(row)), (row.numpy(), column.numpy())))
    matrix.data[:] = 1  # Repeated edges count once.
    return matrix
