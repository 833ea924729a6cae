"""Sets known labels beside the scores of a model that we know nothing of."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph.hetero import CheckedGraph, EdgeType, NodeType
from ..graph.rows import Table
from ..labels.encoding import LabelEncoding, Labels, MinusOne, read_values
from ..labels.leaks import check_no_label_copy
from ..labels.metrics import Kind
from ..smoothing.labels import Known, write_known

ROUNDING = 1e-2  # How far probabilities in half precision may stray from 0 to 1.
# Neighbours agree if their scores correlate this well with a node's label. Where they
# differ in class we measured at most 0.31, and in citation graphs at least 0.73.
MIN_CORRELATION = 0.5
MIN_REACH = 1e-3  # A node that hears less than this from others has only rounding.


def read_known(
    table: Table, known: str, num_columns: int, minus_one: MinusOne
) -> Known:
    """The labelled rows that ``known`` names, with labels that fit the scores.

    Class ids are column numbers. Where they cannot be, the columns are the known
    classes in ascending order. One column is the chance of class 1.
    """
    rows, y = read_values(table, table.rows(known, 'known').unique(), 'y', minus_one)
    if len(rows) == 0:
        return Known(rows, rows)
    num_classes = num_columns
    if isinstance(y, Tensor) and y.dim() == 2:
        targets, num_classes = y, y.size(1)
    elif isinstance(y, Tensor) and y.min() >= 0 and y.max() < max(num_columns, 2):
        targets = y[:, None].float() if num_columns == 1 else y
    else:
        classes, positions = np.unique(np.asarray(y), return_inverse=True)
        targets, num_classes = torch.from_numpy(positions), len(classes)
    if num_classes != num_columns:
        raise ValueError(
            f'The known rows of {table.name}.y have {num_classes} classes, which do '
            f'not match the {num_columns} columns of the scores'
        )
    return Known(rows, targets)


def write_known_labels(
    scores: Tensor,
    graph: CheckedGraph,
    node_type: NodeType,
    edge_types: list[EdgeType],
    known: str,
    minus_one: MinusOne,
) -> Tensor:
    """Returns ``scores`` with the labels of the rows that ``known`` names."""
    table = Table.of(graph, node_type)
    if ((scores < -ROUNDING) | (scores > 1 + ROUNDING)).any():
        raise ValueError(
            f'The scores of {table.name} must be probabilities to mix with known '
            f'labels; apply softmax or sigmoid first'
        )
    rows, targets = read_known(table, known, scores.size(1), minus_one)
    if len(rows) == 0:
        return scores
    kind: Kind = 'multiclass' if targets.dim() == 1 else 'multilabel'
    encoding = LabelEncoding(kind, list(range(scores.size(1))))
    labels = Labels(encoding, rows, rows[:0], targets, targets[:0])
    remedy = 'Leave it out with edge_types={others}'
    check_no_label_copy(graph, node_type, labels, edge_types, remedy)
    return write_known(scores, Known(rows, targets))


def neighbors_disagree(
    smooth: Callable[[Tensor], Tensor], scores: Tensor, known: Known
) -> bool:
    """Whether the scores around known nodes clearly fail to tell their labels.

    Half of the known nodes are left out of the smoothing, because a model's scores for
    its training rows tell their labels on any graph. The correlation must fall short
    by two standard errors, so a handful of labels decides nothing. It
    must also be below that of the nodes' own scores.
    """
    generator = torch.Generator().manual_seed(0)
    half = torch.randperm(len(known.rows), generator=generator)[::2]
    rows, targets = (part[half].to(scores.device) for part in known)
    scores = scores.detach().float()
    others = F.pad(scores, (0, 1), value=1).index_fill(0, rows, 0)
    sums, reach = smooth(others)[rows].split(scores.size(1), dim=1)
    is_reached = reach[:, 0] > MIN_REACH
    heard = (sums / reach)[is_reached]
    labels = write_known(heard, Known(torch.arange(len(heard)), targets[is_reached]))
    correlation = _correlation(heard, labels)
    error = 1 / math.sqrt(max(len(heard), 1))
    own = _correlation(scores[rows[is_reached]], labels)
    return correlation < own and correlation + 2 * error < MIN_CORRELATION


def _correlation(scores: Tensor, labels: Tensor) -> float:
    """Pearson's, over all columns at once."""
    scores = scores - scores.mean(dim=0)
    labels = labels - labels.mean(dim=0)
    return float(F.cosine_similarity(scores.flatten(), labels.flatten(), dim=0))
