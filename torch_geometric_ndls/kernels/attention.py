"""HGT's attention, forward and backward, with no per-edge vectors.

The edges of one relation into one node form a *group*. Since ``(k W) . q`` equals
``k . (q W^T)`` and a weighted sum commutes with ``W``, a relation's matrices are
applied once per group, on the receiving side, to a tile of groups that stays in the
cache. The backward pass computes those tiles again.

Tables are ``[nodes, heads, width]``, and the senders' has all keys, then all values.
Matrices are ``[relations, heads, rows, width]``, with a row for each entry of a key or
value and then one for each entry of an edge's basis, which holds its time and features.
A call computes a run of heads, from ``start`` on, and has a column of ``weight`` for
each.
"""

from typing import Any, NamedTuple

import numpy as np

from .jit import inline, kernel
from .products import LANES, NARROW, Floats, Indices, multiply, new_tile
from .simd import fma, lane_sum, load, prefetch, store, zeros

TILE = 128
LOOK_AHEAD = 4  # How many edges early a sender's row is asked for.
# Weights below exp(-60) change no sum, and would lead to slow denormal numbers.
LEAST_SCORE = -60


class Edges(NamedTuple):
    """Edges sorted by relation and then by destination."""

    src: Indices  # Per edge.
    group: Indices  # Per edge.
    dst: Indices  # Per group.
    edge_ptr: Indices  # The first edge of each group.
    group_ptr: Indices  # The first group of each relation.
    basis: Floats  # `[edges, 1, a multiple of LANES]`
    basis_size: Indices  # Per relation: the leading columns that are not all 0.


@kernel
def attention_scores(
    edges: Edges,
    start: int,
    query: Floats,
    key_value: Floats,
    key_matrix_t: Floats,
    score: Floats,
) -> None:
    """Writes each edge's score, less the greatest among those into its destination."""
    src, group, dst, edge_ptr, group_ptr, basis, basis_size = edges
    count, width = score.shape[1], query.shape[2]
    related = new_tile(TILE, count, width + basis.shape[2])
    peak = np.full((len(query), count), -np.inf, np.float32)
    for relation, extra in enumerate(basis_size):
        for first in range(group_ptr[relation], group_ptr[relation + 1], TILE):
            last = min(first + TILE, group_ptr[relation + 1])
            nodes = dst[first:last]
            _relate(related, query, nodes, start, key_matrix_t[relation], width + extra)
            for edge in range(edge_ptr[first], edge_ptr[last]):
                row, node = group[edge] - first, dst[group[edge]]
                _fetch(key_value, src, edge, start, count)
                for h in range(count):
                    key = key_value, src[edge], start + h, basis, edge, extra
                    score[edge, h] = _dot(related, row, h, key)
                    peak[node, h] = max(peak[node, h], score[edge, h])

    for edge in range(len(src)):
        node = dst[group[edge]]
        for h in range(count):
            below = score[edge, h] - peak[node, h]
            score[edge, h] = -np.inf if below < LEAST_SCORE else below


@kernel
def sum_messages(
    edges: Edges,
    start: int,
    weight: Floats,
    key_value: Floats,
    value_matrix: Floats,
    out: Floats,
) -> None:
    """Scales the weights into each node to a sum of 1, and adds the messages."""
    src, group, dst, edge_ptr, group_ptr, basis, basis_size = edges
    count, (heads, width) = weight.shape[1], out.shape[1:]
    total = np.zeros((len(out), count))
    for edge in range(len(src)):
        node = dst[group[edge]]
        for h in range(count):
            total[node, h] += weight[edge, h]

    sums = new_tile(TILE, count, width + basis.shape[2])
    for relation, extra in enumerate(basis_size):
        for first in range(group_ptr[relation], group_ptr[relation + 1], TILE):
            last = min(first + TILE, group_ptr[relation + 1])
            _clear(sums, last - first)
            for edge in range(edge_ptr[first], edge_ptr[last]):
                row, node = group[edge] - first, dst[group[edge]]
                _fetch(key_value, src, edge, heads + start, count)
                for h in range(count):
                    weight[edge, h] /= total[node, h]
                    value = key_value, src[edge], heads + start + h, basis, edge, extra
                    _add_message(sums, row, h, value, weight[edge, h])
            nodes = dst[first:last]
            _deliver(sums, out, nodes, start, value_matrix[relation], width + extra)


@kernel
def attention_gradients(
    edges: Edges,
    start: int,
    weight: Floats,
    tables: tuple[Floats, Floats, Floats, Floats],
    matrices: tuple[Floats, Floats, Floats],
    gradients: tuple[Floats, Floats, Floats, Floats],
) -> None:
    """Adds to the gradients of the queries, keys, values and both matrices."""
    src, group, dst, edge_ptr, group_ptr, basis, basis_size = edges
    query, key_value, out, d_out = tables
    key_matrix, key_matrix_t, value_matrix_t = matrices
    d_query, d_key_value, d_key_matrix, d_value_matrix = gradients

    count, (heads, width) = weight.shape[1], out.shape[1:]
    shape = TILE, count, width + basis.shape[2]
    related, d_related = new_tile(*shape), new_tile(*shape)
    sums, d_sums = new_tile(*shape), new_tile(*shape)
    d_score = np.empty(count, np.float32)

    # The softmax needs the weighted mean of the weights' gradients, which is this.
    mean = np.empty((len(out), count), np.float32)
    for node in range(len(out)):
        for h in range(count):
            arriving = d_out, node, start + h, basis, 0, 0
            mean[node, h] = _dot(out, node, start + h, arriving)

    for relation, extra in enumerate(basis_size):
        size = width + extra
        for first in range(group_ptr[relation], group_ptr[relation + 1], TILE):
            last = min(first + TILE, group_ptr[relation + 1])
            nodes = dst[first:last]
            _relate(related, query, nodes, start, key_matrix_t[relation], size)
            _relate(d_sums, d_out, nodes, start, value_matrix_t[relation], size)
            _clear(sums, len(nodes))
            _clear(d_related, len(nodes))
            for edge in range(edge_ptr[first], edge_ptr[last]):
                row, node, source = group[edge] - first, dst[group[edge]], src[edge]
                _fetch(key_value, src, edge, heads + start, count)
                _fetch(d_key_value, src, edge, heads + start, count)
                for h in range(count):
                    head, share = heads + start + h, weight[edge, h]
                    value = key_value, source, head, basis, edge, extra
                    d_score[h] = share * (_dot(d_sums, row, h, value) - mean[node, h])
                    _add_message(sums, row, h, value, share)
                    sender = source, head, 0
                    _add_row(d_key_value, sender, d_sums, (row, h), width, share)
                _fetch(key_value, src, edge, start, count)
                _fetch(d_key_value, src, edge, start, count)
                for h in range(count):
                    head, share = start + h, d_score[h]
                    key = key_value, source, head, basis, edge, extra
                    _add_message(d_related, row, h, key, share)
                    sender = source, head, 0
                    _add_row(d_key_value, sender, related, (row, h), width, share)
            _correlate(sums, d_out, nodes, start, d_value_matrix[relation], size)
            _correlate(d_related, query, nodes, start, d_key_matrix[relation], size)
            _deliver(d_related, d_query, nodes, start, key_matrix[relation], size)


# One head of a sender's row, then an edge's basis: the table, row and head, and
# the basis, edge and number of entries.
Message = tuple[Floats, int, int, Floats, int, int]
Entry = tuple[int, int, int]


@inline
def _fetch(table: Floats, src: Indices, edge: int, head: int, count: int) -> None:
    """Prefetches ``count`` heads of the sender of a later edge."""
    node = src[min(edge + LOOK_AHEAD, len(src) - 1)]
    for column in range(0, count * table.shape[2], LANES):
        prefetch(table, (node, head, column), NARROW)


@inline
def _dot(tile: Floats, row: int, h: int, message: Message) -> float:
    table, node, head, basis, edge, extra = message
    width = table.shape[2]
    total = _add_products(zeros(NARROW), tile, (row, h, 0), table, (node, head), width)
    total = _add_products(total, tile, (row, h, width), basis, (edge, 0), extra)
    result: float = lane_sum(total)
    return result


@inline
def _add_message(tile: Floats, row: int, h: int, message: Message, by: float) -> None:
    table, node, head, basis, edge, extra = message
    width = table.shape[2]
    _add_row(tile, (row, h, 0), table, (node, head), width, by)
    _add_row(tile, (row, h, width), basis, (edge, 0), extra, by)


@inline
def _add_products(
    total: Any, a: Floats, start: Entry, b: Floats, row: tuple[int, int], size: int
) -> Any:
    """Adds the products of ``size`` entries of ``a`` and of a row of ``b``."""
    column = 0
    while column < size:
        left = load(a, (start[0], start[1], start[2] + column), NARROW)
        total = fma(left, load(b, (row[0], row[1], column), NARROW), total)
        column += LANES
    return total


@inline
def _add_row(
    a: Floats, start: Entry, b: Floats, row: tuple[int, int], size: int, by: float
) -> None:
    """Adds ``by`` times ``size`` entries of a row of ``b`` to ``a``."""
    column = 0
    while column < size:
        index = start[0], start[1], start[2] + column
        term = load(b, (row[0], row[1], column), NARROW)
        store(a, index, fma(term, by, load(a, index, NARROW)))
        column += LANES


@kernel
def _clear(tile: Floats, rows: int) -> None:
    entries = tile[:rows].reshape(-1)
    for entry in range(len(entries)):
        entries[entry] = 0


@kernel
def _relate(
    tile: Floats, table: Floats, nodes: Indices, start: int, matrix: Floats, size: int
) -> None:
    """``tile = table[nodes] @ matrix``, for ``size`` columns of each head."""
    rows, inner = np.arange(len(nodes)), np.arange(table.shape[2])
    for h in range(tile.shape[1]):
        a, b = table[:, start + h], matrix[start + h, :, :size]
        multiply((tile[:, h], rows), (a, nodes), (b, inner), size, False)


@kernel
def _deliver(
    tile: Floats, table: Floats, nodes: Indices, start: int, matrix: Floats, size: int
) -> None:
    """``table[nodes] += tile @ matrix``, for ``size`` columns of each head."""
    rows, inner, width = np.arange(len(nodes)), np.arange(size), table.shape[2]
    for h in range(tile.shape[1]):
        out, b = table[:, start + h], matrix[start + h, :, :width]
        multiply((out, nodes), (tile[:, h], rows), (b, inner), width, True)


@kernel
def _correlate(
    tile: Floats, table: Floats, nodes: Indices, start: int, matrix: Floats, size: int
) -> None:
    """``matrix += tile.T @ table[nodes]``, for ``size`` columns of each head."""
    rows, width = np.arange(size), table.shape[2]
    for h in range(tile.shape[1]):
        out, b = matrix[start + h, :, :width], table[:, start + h]
        multiply((out, rows), (tile[:, h].T, rows), (b, nodes), width, True)
