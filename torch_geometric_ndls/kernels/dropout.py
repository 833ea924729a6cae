"""Draws a dropout mask from a hash of each entry's position, which vectorises."""

import numpy as np
from numpy.typing import NDArray

from .jit import kernel

LEVELS = 1 << 32


@kernel
def fill_mask(mask: NDArray[np.float32], p: float, seed: int) -> None:
    """Writes 0 with probability ``p``, and else ``1 / (1 - p)``."""
    threshold, scale = np.uint32(p * LEVELS), np.float32(1 / (1 - p))
    offset, key = np.uint32(seed), np.uint32(seed >> 32)
    for position in range(len(mask)):
        # MurmurHash3's finaliser. With the key, no mask is a shifted copy of another.
        bits = np.uint32((np.uint32(position) + offset) * np.uint32(0x9E3779B9))
        bits = np.uint32((bits ^ (bits >> np.uint32(16)) ^ key) * np.uint32(0x85EBCA6B))
        bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
        kept = np.uint32(bits ^ (bits >> np.uint32(16))) >= threshold
        mask[position] = scale if kept else np.float32(0)
