"""Writes known labels into the scores of a model that we know nothing of."""

import numpy as np
import torch
from torch import Tensor

from ..graph.hetero import CheckedGraph, EdgeType, NodeType
from ..graph.rows import Table
from ..labels.encoding import LabelEncoding, Labels, MinusOne, read_values
from ..labels.leaks import check_no_label_copy
from ..labels.metrics import Kind
from ..smoothing.labels import Known, write_known

ROUNDING = 1e-2


def write_known_labels(
    scores: Tensor,
    graph: CheckedGraph,
    node_type: NodeType,
    edge_types: list[EdgeType],
    known: str,
    minus_one: MinusOne,
) -> Tensor:
    """Returns ``scores`` with the labels of the rows that ``known`` names.

    Class ids are column numbers. Where they cannot be, the columns are the known
    classes in ascending order. One column is the chance of class 1.
    """
    table = Table.of(graph, node_type)
    rows, y = read_values(table, table.rows(known, 'known').unique(), 'y', minus_one)
    if len(rows) == 0:
        return scores
    if scores.min() < -ROUNDING or scores.max() > 1 + ROUNDING:
        raise ValueError(
            f'The scores of {table.name} must be probabilities to mix with known '
            f'labels; apply softmax or sigmoid first'
        )

    num_classes = num_columns = scores.size(1)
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
    kind: Kind = 'multiclass' if targets.dim() == 1 else 'multilabel'
    encoding = LabelEncoding(kind, list(range(num_columns)))
    labels = Labels(encoding, rows, rows[:0], targets, targets[:0])
    remedy = 'Leave it out with edge_types={others}'
    check_no_label_copy(graph, node_type, labels, edge_types, remedy)
    return write_known(scores, Known(rows, targets))
