"""Scores links with no training, by spreading each node's links over the graph."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array, diags_array, eye_array
from torch import Tensor

from ..features.columns.projection import leading_directions
from ..smoothing.aggregation import Aggregation

# The singular vectors take at most 1 GB.
_BASIS_ENTRIES = 2**28
# Features are compared as they are, and summed over a near and a far neighbourhood.
_FEATURE_HOPS = (2, 8)


class Links(NamedTuple):
    """Sources over destinations, their weights if any, and the numbers of both."""

    edge_index: Tensor
    weight: Tensor | None
    size: tuple[int, int]

    def matrix(self, power: float = 0.0) -> csr_array:
        """A power of each pair's total weight."""
        src, dst = self.edge_index.numpy()
        weight = torch.ones(len(src)) if self.weight is None else self.weight
        matrix = csr_array((weight.float().numpy(), (src, dst)), self.size)
        matrix.data **= power
        return matrix


class History(NamedTuple):
    """Some sources' rows of the normalised links, and their degrees."""

    rows: csr_array
    degree: Tensor


class LinkFilters:
    r"""The visible links of a relation, as the filters of `"How Powerful is Graph
    Convolution for Recommendation?" <https://arxiv.org/abs/2108.07567>`_ use them.

    With :math:`N` the symmetrically normalised matrix of links, a source's row
    :math:`n` is taken three hops, :math:`n N^\top N`, or projected on the leading
    eigenvectors of :math:`N^\top N`.

    Args:
        links: The links. Their weights are scaled to a mean of 1.
        loops: Whether both ends are the same nodes. They then get self loops, so that
            three hops include two: the common neighbours.
        power: A pair counts as this power of its total weight, so once with 0.
        rank: The most eigenvectors that will be asked for.
        x: The features of the destinations, ``[num_destinations, *]``.

    Attributes:
        history: That of all sources.
        degree: That of each destination.
    """

    def __init__(
        self, links: Links, loops: bool, power: float, rank: int, x: Tensor
    ) -> None:
        self.loops, self.power = loops, power
        self.rank = min(rank, _BASIS_ENTRIES // max(*links.size, 1))
        self.x = F.normalize(x)
        matrix = links.matrix(power)
        self._mean_weight = float(matrix.sum()) / max(matrix.nnz, 1) or 1.0
        matrix /= self._mean_weight
        if loops:
            matrix = matrix.maximum(eye_array(len(x), dtype=np.float32))
        self.degree = torch.from_numpy(matrix.sum(axis=0))
        self.history = self._normalise(matrix, matrix.sum(axis=1))
        self._transposed = self.history.rows.T.tocsr()

    def history_of(self, links: Links) -> History:
        """That of sources outside the graph, which their links leave as it is."""
        matrix = links.matrix(self.power) / self._mean_weight
        return self._normalise(matrix, matrix.sum(axis=1) + self.loops)

    def walks(self, rows: csr_array) -> list[Tensor]:
        """Three hops to every destination, ``[num_rows, num_destinations]``.

        Four hops follow them if both ends are the same nodes.
        """
        back, forth = self._steps
        three = forth.sum(back.sum(torch.from_numpy(rows.T.toarray(order='C'))))
        walks = [three, back.sum(three)] if self.loops else [three]
        return [walk.T.contiguous() for walk in walks]

    def walks_to(self, rows: csr_array, destinations: Tensor) -> list[Tensor]:
        """The same to one destination for each row, from their surroundings alone."""
        middle, ids = rows @ self._transposed, destinations.numpy()
        ends = [self._transposed[ids]]
        if self.loops:
            ends.append(self.history.rows[ids] @ self._transposed)
        return [torch.from_numpy(middle.multiply(end).sum(axis=1)) for end in ends]

    @cached_property
    def spectrum(self) -> tuple[Tensor, Tensor]:
        """The leading eigenvalues, from 1 down, and their vectors as columns."""
        if self.history.rows.nnz == 0:
            return torch.zeros(0), torch.zeros(len(self.degree), 0)
        values, vectors = leading_directions(self.history.rows, self.rank, seed=0)
        # Past the rank of the matrix, the directions are arbitrary.
        return values.square(), vectors * (values > 1e-4)

    @cached_property
    def smoothed(self) -> list[Tensor]:
        """The destinations' features summed over some hops, in rows of length 1."""
        if not self.loops:
            return [self.x] * len(_FEATURE_HOPS)
        total, kept = self.x, []
        for hops in range(1, max(_FEATURE_HOPS) + 1):
            total = self.x + torch.from_numpy(self.history.rows @ total.numpy())
            kept += [F.normalize(total)] if hops in _FEATURE_HOPS else []
        return kept

    @cached_property
    def _steps(self) -> tuple[Aggregation, Aggregation]:
        """From destinations back to sources, and forth again."""
        links = self.history.rows.tocoo()
        index = torch.from_numpy(np.stack([links.row, links.col]))
        weight = torch.from_numpy(links.data)
        back = Aggregation(index.flip(0), links.shape[::-1], weight)
        return back, Aggregation(index, links.shape, weight)

    def _normalise(self, matrix: csr_array, degree: np.ndarray) -> History:
        src, dst = (
            np.where(d > 0, d, 1) ** -0.5 for d in (degree, self.degree.numpy())
        )
        rows = (diags_array(src) @ matrix @ diags_array(dst)).astype(np.float32)
        return History(rows.tocsr(), torch.from_numpy(degree).float())
