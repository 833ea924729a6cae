"""Sparse matrices in CSR form, and their product by libraries alone."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..kernels.memory import BLOCK

Array = NDArray[Any]

MAX_NODES = 2**31 - 1  # Two node numbers share one int64 key.
# The most nodes and edges, together, of a graph that needs no kernel. The library's
# product takes about four times as long as a kernel, which up to this size is a few
# hundredths of a second for a call. Compiling takes seconds.
MAX_SMALL_SIZE = 2**16
ROW_COST = 3  # The loads and the store of a row itself, counted as neighbours.


def is_small(size: int) -> bool:
    """Whether a graph with this many nodes and edges can be left to the libraries."""
    return size <= MAX_SMALL_SIZE


def pack(high: Array, low: Array, out: Array | None = None) -> Array:
    """Joins pairs of numbers into int64 keys, which sort as the pairs do."""
    keys: Array = np.left_shift(high, 32, out=out, dtype=np.int64)
    keys |= low
    return keys


def group_by(
    groups: Array, values: Array, num_groups: int, by_library: bool = False
) -> tuple[Array, Array]:
    """Where each group starts, and the values in a stable order of their groups.

    ``by_library`` takes several times as long, but compiles nothing.
    """
    ptr = np.zeros(num_groups + 2, np.int32 if len(groups) <= MAX_NODES else np.int64)
    if by_library:
        np.bincount(groups, minlength=num_groups).cumsum(out=ptr[1:-1])
        order = np.sort(pack(groups, np.arange(len(groups)))).astype(np.int32)
        return ptr[:-1].astype(np.int64), values.take(order)

    from ..kernels import layout  # Small graphs need no kernel.

    out = np.empty_like(values)
    layout.group_by(groups, values, ptr, out)
    return ptr[:-1].astype(np.int64), out


class SparseProduct:
    """Multiplies dense matrices by one CSR matrix, on any device.

    A running float32 sum over a hub would lose its digits. So a long row is summed in
    blocks, and those sums in blocks again.

    Args:
        ptr: Where each row starts in ``index``.
        index: The columns of the entries.
        weight: Their values, in the type and on the device of the dense matrices.
    """

    def __init__(self, ptr: Array, index: Array, weight: Tensor) -> None:
        counts = np.diff(ptr)
        self.num_rows = len(counts)
        hubs = np.flatnonzero(counts > BLOCK)
        self.hubs = torch.from_numpy(hubs).to(weight.device)
        if len(hubs):  # Their rows are left empty, and their blocks follow as rows.
            order = np.argsort(np.repeat(counts > BLOCK, counts), kind='stable')
            index = index[order]
            weight = weight[order]
            hub_ptr = np.append(0, np.cumsum(-(-counts[hubs] // BLOCK)))
            sizes = np.full(hub_ptr[-1], BLOCK)
            sizes[hub_ptr[1:] - 1] = (counts[hubs] - 1) % BLOCK + 1
            ptr = np.concatenate([[0], counts * (counts <= BLOCK), sizes]).cumsum()
            blocks = self.num_rows + np.arange(len(sizes))
            self.join_blocks = SparseProduct(
                hub_ptr, blocks, weight.new_ones(len(sizes))
            )
        dtype = torch.int32 if len(index) <= MAX_NODES else torch.int64
        self.ptr = torch.from_numpy(ptr).to(weight.device, dtype)
        self.index = torch.from_numpy(index).to(weight.device, dtype)
        self.weight = weight

    def __call__(self, x: Tensor, round_terms: bool = False) -> Tensor:
        """The product with ``x``, which has a row for each column of the matrix.

        A library may or may not round a term before it adds it. ``round_terms`` makes
        sure that it does, and takes a row of memory for each entry.
        """
        index, weight = self.index, self.weight
        if round_terms:
            x = x.index_select(0, index).mul_(weight[:, None])
            index = torch.arange(len(x), dtype=index.dtype, device=x.device)
            weight = torch.ones_like(weight)
        if x.is_cpu and x.dtype == torch.float64 and not x.requires_grad:
            # In float64, embedding_bag has no vector code.
            arrays = weight.numpy(), index.numpy(), self.ptr.numpy()
            matrix = csr_array(arrays, (len(self.ptr) - 1, len(x)))
            out = torch.from_numpy(matrix @ x.numpy())
        else:
            out = embedding_bag(
                index,
                x,
                self.ptr,
                mode='sum',
                per_sample_weights=weight,
                include_last_offset=True,
            )
        if len(self.hubs):
            out = out.index_copy_(0, self.hubs, self.join_blocks(out))[: self.num_rows]
        return out
