"""Writes known labels into predicted scores."""

import torch
from torch import Tensor
from torch_geometric.data.storage import BaseStorage

from ..graph.labels import read_labelled_rows
from ..graph.splits import read_rows

ROUNDING = 1e-2


def write_known_labels(
    scores: Tensor, store: BaseStorage, known: str, name: str
) -> Tensor:
    """Returns ``scores`` with the labels of the rows that ``store[known]`` selects.

    Class ids are column numbers. Where they are too large for that, the columns are
    the known classes in ascending order. One column is the chance of class 1.
    """
    num_nodes, num_columns = scores.shape
    rows = read_rows(store, known.rpartition('_')[0], num_nodes, name)
    if rows is None:
        raise ValueError(
            f"known must name an attribute of {name} that ends in '_mask', '_idx' or "
            f"'_index' (got {known!r})"
        )
    rows, y = read_labelled_rows(store, rows, num_nodes, name)
    if len(rows) == 0:
        return scores
    if scores.min() < -ROUNDING or scores.max() > 1 + ROUNDING:
        raise ValueError(
            f'The scores of {name} must be probabilities to mix with known labels; '
            f'apply softmax or sigmoid first'
        )

    if y.dim() == 1 and num_columns == 1 and y.max() <= 1:
        y = y[:, None]
    elif y.dim() == 1:
        is_column = y.max() < num_columns
        y = y if is_column else y.unique(return_inverse=True)[1]
        y = torch.nn.functional.one_hot(y, num_columns if is_column else -1)
    if y.size(1) != num_columns:
        raise ValueError(
            f'The known rows of {name}.y have {y.size(1)} classes, which do not match '
            f'the {num_columns} columns of the scores'
        )
    return scores.index_copy(0, rows.to(scores.device), y.to(scores))
