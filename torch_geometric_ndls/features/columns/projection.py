"""Finds the leading directions of a matrix, from a sample of its rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

OVERSAMPLING = 32  # Spare directions make a randomised SVD's leading ones accurate.


def leading_directions(matrix: Any, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """The greatest singular values of a dense or SciPy matrix, and their columns."""
    from sklearn.utils.extmath import randomized_svd

    _, values, vectors = randomized_svd(
        matrix,
        min(count, *matrix.shape),
        n_oversamples=OVERSAMPLING,
        n_iter=3,
        random_state=seed,
    )
    return torch.from_numpy(values), torch.from_numpy(np.ascontiguousarray(vectors.T))


def sample_rows(size: int, limit: int, seed: int) -> Tensor:
    """At most ``limit`` of the numbers below ``size``, sorted."""
    chosen = np.random.default_rng(seed).choice(size, min(size, limit), replace=False)
    return torch.from_numpy(np.sort(chosen))
