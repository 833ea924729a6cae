"""HGT's attention over planned messages: compiled on the CPU, in torch elsewhere."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch_geometric.utils import softmax

from ...kernels.memory import allocate_tensor
from ...kernels.threads import ThreadPool
from .plan import Messages
from .transfers import upload
from .typed_edges import Indices, never_compiled

if TYPE_CHECKING:
    from ...kernels.attention import Edges

# The torch path holds at most this many entries of a per-edge matrix at once.
CHUNK_ENTRIES = 1 << 24
THREAD_ENTRIES = 1 << 17  # The least work for a thread.


@never_compiled
def attend(
    messages: Messages,
    query: Tensor,
    key_value: Tensor,
    key_matrix: Tensor,
    value_matrix: Tensor,
    factors: Tensor | None = None,
) -> Tensor:
    """Sums each receiver's messages, weighted by a softmax over all of them.

    With ``H`` heads of width ``D``, ``R`` relations and ``B`` columns of basis:

    Args:
        messages: The edges.
        query: ``[receivers, H, D]``.
        key_value: ``[senders, 2 * H, D]``, keys first.
        key_matrix: ``[R, H, D + B, D]``. A message's key is its source's key,
            followed by its basis, times its relation's matrix.
        value_matrix: The same for values.
        factors: What each message is multiplied by, after the softmax.

    Returns:
        ``[receivers, H, D]``, in at least float32.
    """
    dtype = torch.promote_types(key_matrix.dtype, torch.float32)
    tensors = [t.to(dtype) for t in (query, key_value, key_matrix, value_matrix)]
    is_plain = factors is None and not messages.basis.requires_grad
    with torch.autocast(query.device.type, enabled=False):
        if is_plain and query.is_cpu and dtype == torch.float32:
            return _attend_compiled(messages, *tensors)
        return _attend_torch(messages, factors, *tensors)


def _attend_compiled(messages: Messages, *tensors: Tensor) -> Tensor:
    """Pads heads and the basis to whole vectors."""
    from ...kernels.products import LANES

    width = tensors[0].size(-1)
    padding = -width % LANES
    if padding:
        query, key_value, *matrices = (F.pad(t, (0, padding)) for t in tensors)
        for index, matrix in enumerate(matrices):
            node_rows = F.pad(matrix[:, :, :width], (0, 0, 0, padding))
            matrices[index] = torch.cat([node_rows, matrix[:, :, width:]], dim=2)
        tensors = query, key_value, *matrices
    if spare := -messages.basis.size(1) % LANES:
        tensors = *tensors[:2], *(F.pad(t, (0, 0, 0, spare)) for t in tensors[2:])
    inputs = (tensor.contiguous() for tensor in tensors)
    out: Tensor = _Attention.apply(messages, *inputs)  # type: ignore[no-untyped-call]
    return out[..., :width] if padding else out


class _Attention(torch.autograd.Function):
    """Heads share no sums, so the result is the same on any number of threads."""

    @staticmethod
    def forward(ctx: Any, messages: Messages, *inputs: Tensor) -> Tensor:
        from ...kernels.attention import attention_scores, sum_messages

        edges = _kernel_edges(messages)
        out = allocate_tensor(inputs[0].shape, torch.float32).zero_()
        query, key_value, key_matrix_t, value_matrix, sums = _arrays(
            *inputs[:2], inputs[2].mT, inputs[3], out
        )

        def run(heads: Indices) -> NDArray[np.float32]:
            weight = np.empty((len(edges.src), len(heads)), np.float32)
            attention_scores(edges, heads[0], query, key_value, key_matrix_t, weight)
            np.exp(weight, out=weight)
            sum_messages(edges, heads[0], weight, key_value, value_matrix, sums)
            return weight

        runs = _share_heads(len(edges.src), *out.shape[1:])
        with ThreadPool() as pool:
            weights = map(torch.from_numpy, pool.map(run, runs))
        ctx.edges, ctx.starts = edges, [heads[0] for heads in runs]
        ctx.key_matrix_t = torch.from_numpy(key_matrix_t)
        ctx.save_for_backward(*inputs, out, *weights)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        from ...kernels.attention import attention_gradients

        query, key_value, key_matrix, value_matrix, out, *weights = ctx.saved_tensors
        gradients = [
            torch.zeros_like(t) for t in (query, key_value, key_matrix, value_matrix)
        ]
        shared = (
            _arrays(query, key_value, out, d_out),
            _arrays(key_matrix, ctx.key_matrix_t, value_matrix.mT),
            _arrays(*gradients),
        )
        with ThreadPool() as pool:
            pool.map(
                lambda run: attention_gradients(ctx.edges, *run, *shared),
                zip(ctx.starts, _arrays(*weights), strict=True),
            )
        return None, *gradients


def _share_heads(num_edges: int, heads: int, width: int) -> list[Indices]:
    """A run of heads for each thread that is worth starting."""
    worthwhile = max(num_edges * heads * width // THREAD_ENTRIES, 1)
    count = min(worthwhile, heads, torch.get_num_threads())
    return np.array_split(np.arange(heads), count)


def _arrays(*tensors: Tensor) -> Any:
    return tuple(tensor.detach().contiguous().numpy() for tensor in tensors)


def _kernel_edges(m: Messages) -> 'Edges':
    from ...kernels.attention import Edges
    from ...kernels.products import LANES

    spare = -m.basis.size(1) % LANES
    basis = (F.pad(m.basis, (0, spare)) if spare else m.basis).numpy()[:, None]
    sizes = m.basis_size + -m.basis_size % LANES
    return Edges(m.src, m.group, m.dst, m.edge_ptr, m.group_ptr, basis, sizes)


def _attend_torch(
    messages: Messages,
    factors: Tensor | None,
    query: Tensor,
    key_value: Tensor,
    key_matrix: Tensor,
    value_matrix: Tensor,
) -> Tensor:
    num_receivers, heads, width = query.shape
    query = query.transpose(0, 1)
    key, value = key_value.transpose(0, 1).chunk(2)
    src, group, dst, basis = (
        upload(values, query.device)
        for values in (messages.src, messages.group, messages.dst, messages.basis)
    )
    chunks = list(_chunks(messages, max(CHUNK_ENTRIES // (heads * width), 1)))

    def sources(table: Tensor, edges: slice) -> Tensor:
        own = basis[edges].expand(heads, -1, -1)
        return torch.cat([table.index_select(1, src[edges]), own], dim=2)

    scores = []
    for relation, edges, groups in chunks:
        related = query.index_select(1, dst[groups]) @ key_matrix[relation].mT
        related = related.index_select(1, group[edges] - groups.start)
        scores.append((related * sources(key, edges)).sum(2))
    weight = softmax(torch.cat(scores, 1), dst[group], num_nodes=num_receivers, dim=1)
    weight = weight if factors is None else weight * factors

    out = torch.zeros_like(query)
    for relation, edges, groups in chunks:
        weighted = sources(value, edges) * weight[:, edges, None]
        sums = weighted.new_zeros(heads, groups.stop - groups.start, weighted.size(2))
        sums.index_add_(1, group[edges] - groups.start, weighted)
        out.index_add_(1, dst[groups], sums @ value_matrix[relation])
    return out.transpose(0, 1)


def _chunks(messages: Messages, size: int) -> Iterator[tuple[int, slice, slice]]:
    """Yields a relation, at most ``size`` of its edges, and the groups they are in."""
    bounds = messages.edge_ptr[messages.group_ptr].tolist()
    for relation in range(len(messages.edge_types)):
        for start in range(bounds[relation], bounds[relation + 1], size):
            stop = min(start + size, bounds[relation + 1])
            first, last = messages.group[[start, stop - 1]].tolist()
            yield relation, slice(start, stop), slice(first, last + 1)
