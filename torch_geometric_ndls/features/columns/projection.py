"""A module whose buffers get their shapes from the data that it is fitted to."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

OVERSAMPLING = 32  # Spare directions make a randomised SVD's leading ones accurate.


class Fitted(Module):
    """A new instance loads the state dict of a fitted one."""

    def __init__(self, *buffers: str) -> None:
        super().__init__()
        for name in buffers:
            self.register_buffer(name, torch.empty(0))

    def _load_from_state_dict(
        self, state_dict: Mapping[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if (saved := state_dict.get(prefix + name)) is not None:
                setattr(self, name, torch.empty_like(saved, device=buffer.device))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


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
