"""Chooses the width of the column tiles, and how threads share them."""

import math
from typing import NamedTuple

import numpy as np
import torch

from .memory import CACHE_LINE
from .task import Task

WIDTHS = (4, 8, 16, 32, 64)
MAX_ROW_BYTES = 4 * CACHE_LINE
# Buffers that stay in the last cache of most CPUs.
CACHE_BYTES = 16 * 2**20
# Without a limit, the buffers of a wide matrix take this share of its output.
OUTPUT_SHARE = 0.4


class Tiling(NamedTuple):
    """Threads either take a tile each, or share the row ``chunks`` of one."""

    width: int
    tiles_at_once: int
    threads_per_tile: int
    chunks: list[tuple[int, int]]


def plan_tiles(task: Task, num_columns: int, dtype: type, budget: int | None) -> Tiling:
    """The fastest tiling whose buffers take at most ``budget`` bytes."""
    adjacency, itemsize = task.adjacency, np.dtype(dtype).itemsize
    num_threads = torch.get_num_threads()
    column_bytes = (2 + len(task.hops)) * adjacency.num_nodes * itemsize
    if budget is None:
        share = OUTPUT_SHARE * task.hops.size * num_columns * itemsize
        budget = max(int(share), CACHE_BYTES, CACHE_LINE // itemsize * column_bytes)

    widest = min(2 * num_columns - 1, MAX_ROW_BYTES // itemsize, budget // column_bytes)
    width = max(w for w in WIDTHS if w <= max(widest, WIDTHS[0]))
    # Whole tiles per thread need no wait after each step, which small graphs feel.
    if column_bytes * 32 * 2 <= CACHE_BYTES:
        while width > 16 and width * column_bytes * 2 > CACHE_BYTES:
            width //= 2
    chunks = adjacency.chunks(width * itemsize, num_threads)
    at_once = min(
        num_threads, math.ceil(num_columns / width), budget // (width * column_bytes)
    )
    if at_once > 1 and at_once >= min(len(chunks), num_threads):
        return Tiling(width, at_once, 1, [(0, adjacency.num_nodes)])
    return Tiling(width, 1, num_threads, chunks)
