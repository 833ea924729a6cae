"""Fitted boosted trees as plain arrays, which outlast any release of scikit-learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from torch import Tensor

from ..kernels.threads import ThreadPool
from ..storage.encoding import stored

# So many rows stay in the processor's cache while all trees are walked.
ROWS_PER_CHUNK = 256


@stored('boosted_trees')
@dataclass(frozen=True, eq=False, repr=False)
class BoostedTrees:
    """The default trees once fitted, with the predictions of scikit-learn's.

    A row's score is ``baseline`` plus the ``value`` of its leaf in each round's tree.
    It is the amount itself, the log-odds of the second of two classes, or one logit for
    each of more. The nodes of all trees are numbered together.

    Attributes:
        baseline: The scores before any tree, ``[scores]``.
        roots: The first node of each tree, ``[rounds, scores]``.
        children: The left and right child, ``[nodes, 2]``. A leaf is its own child.
        feature: The column that a node tests, ``[nodes]``.
        threshold: Rows with a greater entry go right, ``[nodes]``.
        nan_goes_right: Where a missing entry goes, ``[nodes]``.
        value: What a leaf adds to the score, ``[nodes]``.
        n_features_in_: The number of columns.
        classes_: The classes, or ``None`` for amounts.
    """

    baseline: Tensor
    roots: Tensor
    children: Tensor
    feature: Tensor
    threshold: Tensor
    nan_goes_right: Tensor
    value: Tensor
    n_features_in_: int
    classes_: list[int] | None

    def __post_init__(self) -> None:
        """The compiled walk checks no bounds, so a damaged file must stop here."""
        own = torch.arange(len(self.value))[:, None]
        per_node = self.feature, self.threshold, self.nan_goes_right, self.value
        if not (
            all(each.shape == (len(own),) for each in per_node)
            and self.children.shape == (len(own), 2)
            and self.roots.shape[1:] == self.baseline.shape
            and ((self.children >= own) & (self.children < len(own))).all()
            and ((self.roots >= 0) & (self.roots < len(own))).all()
            and ((self.feature >= 0) & (self.feature < self.n_features_in_)).all()
        ):
            raise ValueError('The arrays of the boosted trees are damaged')

    def __repr__(self) -> str:
        return f'BoostedTrees(rounds={len(self.roots)}, nodes={len(self.value)})'

    def predict(self, x: ArrayLike) -> NDArray[Any]:
        """The amount or the likeliest class, ``[rows]``, for ``[rows, columns]``."""
        if self.classes_ is None:
            return self._scores(x)[:, 0]
        return np.asarray(np.take(self.classes_, self.predict_proba(x).argmax(axis=1)))

    def predict_proba(self, x: ArrayLike) -> NDArray[np.float64]:
        """The probabilities, ``[rows, classes]``, for ``[rows, columns]``."""
        if self.classes_ is None:
            raise ValueError('These trees predict amounts: call predict')
        logits = self._scores(x)
        if logits.shape[1] == 1:
            logits = np.hstack([np.zeros_like(logits), logits])
        return np.asarray(softmax(logits, axis=1))

    def _scores(self, x: ArrayLike) -> NDArray[np.float64]:
        from ..kernels.trees import add_leaves

        rows = np.asarray(x)
        if rows.shape[1:] != (self.n_features_in_,):
            raise ValueError(
                f'Expected rows of {self.n_features_in_} columns (got {rows.shape})'
            )
        splits = self.feature, self.threshold, self.nan_goes_right
        trees = [t.numpy() for t in (self.roots, self.children, *splits, self.value)]
        out = np.tile(self.baseline.numpy(), (len(rows), 1))

        def walk(start: int) -> None:
            chunk = slice(start, start + ROWS_PER_CHUNK)
            add_leaves(np.array(rows[chunk], float, order='C'), out[chunk], *trees)

        with ThreadPool() as pool:
            pool.map(walk, range(0, len(rows), ROWS_PER_CHUNK))
        return out
