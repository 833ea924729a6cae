"""Walks rows down decision trees."""

import numpy as np

from .jit import kernel
from .simd import Array


@kernel
def add_leaves(
    x: Array,
    out: Array,
    roots: Array,
    children: Array,
    feature: Array,
    threshold: Array,
    nan_goes_right: Array,
    value: Array,
) -> None:
    """Adds to ``out[row, k]`` the row's leaf in each of the trees ``roots[:, k]``.

    All rows go down one level together, so the processor overlaps their steps and has
    no branch to guess. A leaf is its own child.
    """
    nodes = np.empty(len(x), np.uint32)
    for (_, column), root in np.ndenumerate(roots):
        nodes[:] = root
        walking = np.arange(len(x)).astype(np.uint32)
        count = len(x)
        while count:
            left_over = 0
            for position in range(count):
                row = walking[position]
                node = nodes[row]
                entry = x[row, np.uint32(feature[node])]
                is_missing = np.isnan(entry) & nan_goes_right[node]
                side = np.uint8((entry > threshold[node]) | is_missing)
                nodes[row] = children[node, side]
                walking[np.uint32(left_over)] = row
                left_over += nodes[row] != node
            count = left_over
        for row in range(len(x)):
            out[row, column] += value[nodes[row]]
