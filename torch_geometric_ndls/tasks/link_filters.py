"""Scores links with no training, by spreading each node's links over the graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from scipy.sparse import csr_array
from torch import Tensor

from ..features.columns.projection import leading_directions
from ..graph.lookup import pair_keys
from ..smoothing.aggregation import Aggregation

RANKS = (8, 32, 128, 512)
# Rows of scores that are held at once, and the singular vectors, have these entries.
_CHUNK_ENTRIES, _BASIS_ENTRIES = 2**23, 2**28
_WEIGHTS = (0.0, *(2.0**power for power in range(-4, 5)))
# The network always keeps a say, since it alone ranks for nodes without a history.
_NETWORK_WEIGHTS = tuple(4.0**power for power in range(-4, 4))
_TILTS = (-0.25, 0.0, 0.25)
# Less than this share is within the noise of the validation links.
_LEAST_GAIN = 0.005


class LinkFilters:
    """The visible links of a relation, as the filters of `"How Powerful is Graph
    Convolution for Recommendation?" <https://arxiv.org/abs/2108.07567>`_ use them.

    With ``N`` the symmetrically normalised matrix of links, a source's row of ``N`` is
    taken three hops, or projected on the leading right singular vectors of ``N``.

    Args:
        links: Sources over destinations. Repeated links count once.
        size: The numbers of sources and of destinations.
        rank: The most singular vectors that will be asked for.
        loops: Whether both ends are the same nodes. They then get self loops, so that
            three hops include two: the common neighbours.
    """

    def __init__(
        self, links: Tensor, size: tuple[int, int], rank: int, loops: bool
    ) -> None:
        if loops:
            links = torch.cat([links, torch.arange(size[0]).repeat(2, 1)], dim=1)
        keys = pair_keys(*links).unique()
        src, dst = links = torch.stack([keys >> 32, keys & 0xFFFFFFFF])
        self.degree = dst.bincount(minlength=size[1]).float()
        weight = (src.bincount(minlength=size[0])[src] * self.degree[dst]).rsqrt()
        self.matrix = csr_array((weight.numpy(), links.numpy()), size)
        self.rank = min(rank, _BASIS_ENTRIES // max(*size, 1))
        self.rows_per_chunk = min(_CHUNK_ENTRIES // max(*size, 1) + 1, 256)
        self._forth = Aggregation(links, size, weight)
        self._back = Aggregation(links.flip(0), size[::-1], weight)

    @cached_property
    def basis(self) -> Tensor:
        if self.matrix.nnz == 0:
            return torch.zeros(len(self.degree), 0)
        values, vectors = leading_directions(self.matrix, self.rank, seed=0)
        return vectors * (values > 1e-4)

    def hops(self, sources: Tensor) -> Tensor:
        """``[sources, destinations]`` scores from three hops."""
        own = torch.from_numpy(self.matrix[sources.numpy()].T.toarray(order='C'))
        return self._forth.sum(self._back.sum(own)).T.mul(self.degree.pow(0.25))

    def projection(self, sources: Tensor, rank: int) -> Tensor:
        """The same from the first singular vectors."""
        place = torch.from_numpy(self.matrix[sources.numpy()] @ self.basis.numpy())
        return (place[:, :rank] @ self.basis[:, :rank].T).mul_(self.degree.sqrt())


@dataclass(frozen=True)
class Mix:
    """The weights of the three scores of a link.

    Attributes:
        network: That of the network's logit.
        hops: That of the history after three hops.
        projection: That of the projected history.
        rank: The number of singular vectors that it is projected on.
        tilt: The history's scores are multiplied by this power of a destination's
            degree.
    """

    network: float = 1.0
    hops: float = 0.0
    projection: float = 0.0
    rank: int = RANKS[1]
    tilt: float = 0.0

    def __call__(self, logits: Tensor, history: LinkFilters, sources: Tensor) -> Tensor:
        """The scores of some sources with all destinations."""
        scores = torch.zeros_like(logits)
        if self.hops:
            scores.add_(history.hops(sources), alpha=self.hops)
        if self.projection:
            scores.add_(history.projection(sources, self.rank), alpha=self.projection)
        tilt = history.degree.clamp(min=1) ** self.tilt
        return scores.mul_(tilt).add_(logits, alpha=self.network)

    @classmethod
    def choose(
        cls, parts: Tensor, degree: Tensor, measure: Callable[[Tensor], float]
    ) -> Self:
        """Finds the best mix, one setting at a time.

        Args:
            parts: ``[parts, sources, candidates]``, from :func:`score_parts`.
            degree: The degree of each of those candidates.
            measure: Rates mixed scores.
        """
        spread = parts.std(dim=2, correction=0).mean(dim=1)
        units = spread.reciprocal().where(spread > 0, 0).tolist()

        def absolute(mix: Self) -> Self:
            return replace(
                mix,
                network=mix.network * units[0],
                hops=mix.hops * units[1],
                projection=mix.projection * units[2 + RANKS.index(mix.rank)],
            )

        def rate(mix: Self) -> float:
            mix = absolute(mix)
            projected = parts[2 + RANKS.index(mix.rank)]
            scores = mix.hops * parts[1] + mix.projection * projected
            tilt = degree.clamp(min=1) ** mix.tilt
            return measure(scores * tilt + mix.network * parts[0])

        best = cls(network=_NETWORK_WEIGHTS[2], hops=1.0, projection=1.0)
        grids: dict[str, tuple[Any, ...]] = {
            'rank': RANKS,
            'projection': _WEIGHTS,
            'network': _NETWORK_WEIGHTS,
            'tilt': _TILTS,
            'hops': _WEIGHTS,
        }
        for name, values in [*grids.items()] * 2:
            changes = ({name: value} for value in values)
            rival = max((replace(best, **change) for change in changes), key=rate)
            best = rival if rate(rival) > rate(best) * (1 + _LEAST_GAIN) else best
        return absolute(best)


def score_parts(logits: Tensor, history: LinkFilters, sources: Tensor) -> Tensor:
    """The logits, the three hops and a projection for each of ``RANKS``, stacked."""
    projections = (history.projection(sources, rank) for rank in RANKS)
    return torch.stack([logits, history.hops(sources), *projections])
