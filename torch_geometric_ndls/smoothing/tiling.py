"""Chooses the width of the column tiles, and how threads share them."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..kernels.memory import CACHE_LINE
from .adjacency import Array
from .request import Request

WIDTHS = (4, 8, 16, 32, 64)
MAX_ROW_BYTES = 2 * CACHE_LINE
# Buffers that stay in the last cache of most CPUs.
CACHE_BYTES = 16 * 2**20
# Without a limit, all else takes at most this share of a wide output's memory.
OUTPUT_SHARE = 0.5
BYTES_PER_NODE = 80  # The vectors beside the tiles, and temporaries that make them.
# Threads that share a tile pass rows between their caches, which small steps feel.
STEP_BYTES_PER_THREAD = 2**25


class Tiling(NamedTuple):
    """Several tiles run at once, and several threads share the chunks of each."""

    width: int
    tiles_at_once: int
    threads_per_tile: int
    chunks: Array


def plan_tiles(
    request: Request, out: Tensor, dtype: type, budget: int | None
) -> Tiling:
    """The fastest tiling for outputs like ``out``, within ``budget`` bytes of tiles."""
    adjacency, itemsize = request.adjacency, np.dtype(dtype).itemsize
    num_threads, num_columns = torch.get_num_threads(), out.size(1)
    column_bytes = (2 + len(request.hops)) * adjacency.num_nodes * itemsize
    if budget is None:
        out_bytes = len(request.hops) * out.nbytes
        share = int(OUTPUT_SHARE * out_bytes) - fixed_bytes(request)
        # Rows of one cache line are a must, and the widest are worth a second output.
        line, full = (
            size // itemsize * column_bytes for size in (CACHE_LINE, MAX_ROW_BYTES)
        )
        budget = max(share, CACHE_BYTES, line, min(full, out_bytes))

    widest = min(2 * num_columns - 1, MAX_ROW_BYTES // itemsize, budget // column_bytes)
    width = max(w for w in WIDTHS if w <= max(widest, WIDTHS[0]))
    step_bytes = adjacency.step_bytes(width * itemsize)
    wanted = math.ceil(num_threads * STEP_BYTES_PER_THREAD / step_bytes)
    possible = min(math.ceil(num_columns / width), budget // (width * column_bytes))
    per_tile = math.ceil(num_threads / max(min(wanted, possible), 1))
    chunks = adjacency.chunks(width * itemsize, per_tile)
    return Tiling(width, num_threads // per_tile, per_tile, chunks)


def fixed_bytes(request: Request) -> int:
    """The memory that smoothing needs beside its input, output and tiles."""
    adjacency = request.adjacency
    casts = (
        2 * adjacency.cast_bytes
    )  # For the series, and for the check of its rounding.
    return adjacency.nbytes + casts + BYTES_PER_NODE * adjacency.num_nodes
