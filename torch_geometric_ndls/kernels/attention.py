"""One head of HGT's attention, forward and backward, with no per-edge vectors.

The edges of one relation into one node form a *group*. Since ``(k W) . q`` equals
``k . (q W^T)`` and a weighted sum commutes with ``W``, a relation's matrices are
applied once per group, on the receiving side, to a tile of groups that stays in the
first-level cache. The backward pass computes those tiles again.

Matrices have a row for each entry of a source's key or value, followed by a row for
each column of ``basis``, the per-edge time encoding, which may have no columns.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .blocks import Floats, add_product, add_row, clear, dot, new_tile
from .jit import kernel

Indices = NDArray[np.int64]

TILE = 32
# Weights below exp(-60) change no sum, and would lead to slow denormal numbers.
LEAST_SCORE = -60


class Edges(NamedTuple):
    """Edges sorted by relation and then by destination."""

    src: Indices  # Per edge.
    group: Indices  # Per edge.
    dst: Indices  # Per group.
    edge_ptr: Indices  # The first edge of each group.
    group_ptr: Indices  # The first group of each relation.
    basis: Floats


@kernel
def attention_weights(
    edges: Edges, query: Floats, key: Floats, key_matrix_t: Floats, weight: Floats
) -> None:
    """Writes each edge's softmax weight among the edges into its destination."""
    src, group, dst, edge_ptr, group_ptr, basis = edges
    width = query.shape[1]
    queries, related = new_tile(TILE, width), new_tile(TILE, width + basis.shape[1])
    peak = np.full(len(query), -np.inf, np.float32)
    for relation in range(len(group_ptr) - 1):
        for first in range(group_ptr[relation], group_ptr[relation + 1], TILE):
            last = min(first + TILE, group_ptr[relation + 1])
            _relate(related, queries, query, dst[first:last], key_matrix_t[relation])
            for edge in range(edge_ptr[first], edge_ptr[last]):
                row, node = group[edge] - first, dst[group[edge]]
                score = dot(related, row, 0, key, src[edge])
                if basis.shape[1]:
                    score += dot(related, row, width, basis, edge)
                weight[edge] = score
                peak[node] = max(peak[node], score)

    total = np.zeros(len(query))
    for edge in range(len(src)):
        node = dst[group[edge]]
        score = weight[edge] - peak[node]
        weight[edge] = 0 if score < LEAST_SCORE else np.exp(score)
        total[node] += weight[edge]
    for edge in range(len(src)):
        weight[edge] /= total[dst[group[edge]]]


@kernel
def sum_messages(
    edges: Edges, weight: Floats, value: Floats, value_matrix: Floats, out: Floats
) -> None:
    """Adds the weighted messages to ``out``."""
    src, group, dst, edge_ptr, group_ptr, basis = edges
    width = value.shape[1]
    messages, sums = new_tile(TILE, width), new_tile(TILE, width + basis.shape[1])
    for relation in range(len(group_ptr) - 1):
        for first in range(group_ptr[relation], group_ptr[relation + 1], TILE):
            last = min(first + TILE, group_ptr[relation + 1])
            clear(sums, last - first)
            for edge in range(edge_ptr[first], edge_ptr[last]):
                row = group[edge] - first
                add_row(sums, row, 0, value, src[edge], weight[edge])
                add_row(sums, row, width, basis, edge, weight[edge])
            _deliver(out, dst[first:last], messages, sums, value_matrix[relation])


@kernel
def attention_gradients(
    edges: Edges,
    inputs: tuple[Floats, Floats, Floats, Floats, Floats, Floats],
    outputs: tuple[Floats, Floats, Floats],
    gradients: tuple[Floats, Floats, Floats, Floats, Floats],
) -> None:
    """Adds to the gradients of the queries, keys, values and both matrices."""
    src, group, dst, edge_ptr, group_ptr, basis = edges
    query, key, value, key_matrix, key_matrix_t, value_matrix_t = inputs
    weight, out, d_out = outputs
    d_query, d_key, d_value, d_key_matrix, d_value_matrix = gradients

    width = query.shape[1]
    full = width + basis.shape[1]
    queries, d_messages = new_tile(TILE, width), new_tile(TILE, width)
    related, d_related = new_tile(TILE, full), new_tile(TILE, full)
    sums, d_sums = new_tile(TILE, full), new_tile(TILE, full)

    # The softmax needs the weighted mean of the weights' gradients, which is this.
    mean = np.empty(len(query), np.float32)
    for node in range(len(query)):
        mean[node] = dot(out, node, 0, d_out, node)

    for relation in range(len(group_ptr) - 1):
        for first in range(group_ptr[relation], group_ptr[relation + 1], TILE):
            last = min(first + TILE, group_ptr[relation + 1])
            nodes = dst[first:last]
            _relate(related, queries, query, nodes, key_matrix_t[relation])
            _relate(d_sums, d_messages, d_out, nodes, value_matrix_t[relation])
            clear(sums, len(nodes))
            clear(d_related, len(nodes))
            for edge in range(edge_ptr[first], edge_ptr[last]):
                row, source, share = group[edge] - first, src[edge], weight[edge]
                d_share = dot(d_sums, row, 0, value, source)
                if basis.shape[1]:
                    d_share += dot(d_sums, row, width, basis, edge)
                d_score = share * (d_share - mean[dst[group[edge]]])
                add_row(sums, row, 0, value, source, share)
                add_row(d_value, source, 0, d_sums, row, share)
                add_row(d_related, row, 0, key, source, d_score)
                add_row(d_key, source, 0, related, row, d_score)
                add_row(sums, row, width, basis, edge, share)
                add_row(d_related, row, width, basis, edge, d_score)
            add_product(d_value_matrix[relation], sums.T, d_messages, full, len(nodes))
            add_product(d_key_matrix[relation], d_related.T, queries, full, len(nodes))
            _deliver(d_query, nodes, queries, d_related, key_matrix[relation])


@kernel
def _relate(
    tile: Floats, gathered: Floats, table: Floats, nodes: Indices, matrix: Floats
) -> None:
    """``tile = table[nodes] @ matrix``, leaving ``table[nodes]`` in ``gathered``."""
    clear(gathered, len(nodes))
    for row in range(len(nodes)):
        add_row(gathered, row, 0, table, nodes[row], 1.0)
    clear(tile, len(nodes))
    add_product(tile, gathered, matrix, len(nodes), len(matrix))


@kernel
def _deliver(
    table: Floats, nodes: Indices, scratch: Floats, tile: Floats, matrix: Floats
) -> None:
    """``table[nodes] += tile @ matrix``."""
    clear(scratch, len(nodes))
    add_product(scratch, tile, matrix, len(nodes), len(matrix))
    for row in range(len(nodes)):
        add_row(table, nodes[row], 0, scratch, row, 1.0)
