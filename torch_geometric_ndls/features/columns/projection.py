"""Finds the leading directions of a matrix, from a sample of its rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

OVERSAMPLING = 32  # Spare directions make a randomised SVD's leading ones accurate.
# With both sides this long, scikit-learn spends most of its time on factorisations.
LONG_SIDE = 2**15


def leading_directions(matrix: Any, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """The greatest singular values of a dense or SciPy matrix, and their columns."""
    from sklearn.utils.extmath import randomized_svd

    if min(matrix.shape) >= LONG_SIDE:
        return _by_gram_matrices(matrix, count, seed)
    _, values, vectors = randomized_svd(
        matrix,
        min(count, *matrix.shape),
        n_oversamples=OVERSAMPLING,
        n_iter=3,
        random_state=seed,
    )
    return torch.from_numpy(values), torch.from_numpy(np.ascontiguousarray(vectors.T))


def _by_gram_matrices(matrix: Any, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Subspace iteration that decomposes only small matrices, and so is fast."""
    generator = torch.Generator().manual_seed(seed)
    space = torch.randn(matrix.shape[0], count + count // 4, generator=generator)
    for factor in [matrix.T, matrix] * 2 + [matrix.T]:
        space = torch.from_numpy(factor @ space.float().numpy())
        squares, rotation = torch.linalg.eigh((space.T @ space).double())
        # Float32 cannot tell a direction that is weaker than this from none.
        values = squares.where(squares > 1e-6 * squares[-1], 0).sqrt().to(space)
        space = space @ (rotation.to(space) / values).nan_to_num(posinf=0, neginf=0)
    return values.flip(0)[:count], space[:, -count:].flip(1)


def sample_rows(size: int, limit: int, seed: int) -> Tensor:
    """At most ``limit`` of the numbers below ``size``, sorted."""
    chosen = np.random.default_rng(seed).choice(size, min(size, limit), replace=False)
    return torch.from_numpy(np.sort(chosen))
