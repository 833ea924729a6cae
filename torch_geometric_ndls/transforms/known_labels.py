"""Sets known labels beside the scores of a model that we know nothing of."""

import math
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph.hetero import CheckedGraph, EdgeType, NodeType
from ..graph.rows import Table
from ..labels.encoding import LabelEncoding, Labels, MinusOne, read_values
from ..labels.leaks import check_no_label_copy
from ..labels.metrics import Kind
from ..smoothing import Smoother
from ..smoothing.labels import Known, write_known

ROUNDING = 1e-2  # How far probabilities in half precision may stray from 0 to 1.
# Neighbours agree if their scores correlate this well with a node's label. Where they
# differ in class we measured at most 0.28, and in citation graphs at least 0.7.
MIN_CORRELATION = 0.5
CHECKED_HOPS = 2  # The fewest that reach a node's own type through another.
# Below this correlation, neighbours' scores explain under 1% of a node's own.
MIN_AGREEMENT = 0.1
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


def is_smoothing_harmful(
    smoother: Smoother, scores: Tensor, known: Known | None
) -> bool:
    """Whether the scores around known nodes clearly tell too little of their labels.

    Half of all nodes are hidden, because a model's scores for its training rows tell
    their labels on any graph. Each hidden node hears the mean score of the visible
    nodes near it, and that is correlated with the known labels. It is too little

    - below the correlation with the scores of the other hidden nodes, since the scores
      are then smoother than the labels; or
    - below both 0.5 and the correlation of the known nodes' own scores with the labels.

    It must fall short by two standard errors, so a handful of labels decides nothing.
    Without ``known``, it is harmful only if what a node hears is unlike its own scores.
    """
    scores = scores.detach().cpu().float()
    generator = torch.Generator().manual_seed(0)
    is_hidden = torch.rand(len(scores), generator=generator, device='cpu') < 0.5
    visible = F.pad(scores, (0, 1), value=1) * ~is_hidden[:, None]
    sums = replace(smoother, r=0.0).smooth(visible, CHECKED_HOPS)
    heard = sums[:, :-1] / sums[:, -1:]
    is_judged = is_hidden & (sums[:, -1] > MIN_REACH)
    if known is None:
        return _correlation(heard[is_judged], scores[is_judged]) < MIN_AGREEMENT
    rows = known.rows[is_judged[known.rows]]
    if len(rows) <= 3:  # Fisher's standard error needs more.
        return False

    labels = write_known(heard, known)[rows]
    fisher = math.atanh(0.999 * _correlation(heard[rows], labels))
    at_most = math.tanh(fisher + 2 / math.sqrt(len(rows) - 3))
    is_other = is_judged.index_fill(0, known.rows, False)
    agreement = _correlation(heard[is_other], scores[is_other])
    own = _correlation(scores[rows], labels)
    return at_most < max(agreement, min(own, MIN_CORRELATION))


def _correlation(scores: Tensor, labels: Tensor) -> float:
    """Pearson's, over all columns at once."""
    scores = scores - scores.mean(dim=0)
    labels = labels - labels.mean(dim=0)
    return float(F.cosine_similarity(scores.flatten(), labels.flatten(), dim=0))
