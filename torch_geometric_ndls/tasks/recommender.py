"""The score of a link: a network's logit, the source's history and a pair model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import Module

from ..storage.encoding import stored
from .link_filters import History, LinkFilters

# The scores that are held at once, and the most sources that they belong to.
_CHUNK_ENTRIES, _CHUNK_SOURCES = 2**23, 256
# Three hops lead to a share of about a thousandth, where the logarithm should bend.
_HOPS_SCALE = 1e3


class Sources(NamedTuple):
    """Source nodes: their embeddings, their history, and features like the candidates'.

    The last are zeros if the two ends of a link are different types.
    """

    z: Tensor
    history: History
    x: Tensor

    def at(self, ids: Tensor) -> 'Sources':
        history = History(self.history.rows[ids.numpy()], self.history.degree[ids])
        return Sources(self.z[ids], history, self.x[ids])


class Candidates(NamedTuple):
    """All destinations: the network's scorer, embeddings and bias, and the links."""

    scorer: Module
    z: Tensor
    popularity: Tensor
    filters: LinkFilters


@dataclass(eq=False)
class Terms:
    """The terms in the scores of some sources, each computed when it is first needed.

    Attributes:
        destinations: One for each source, ``[num_sources, 1]``, or after :meth:`at`
            several. By default all. The terms have this shape.
    """

    sources: Sources
    candidates: Candidates
    destinations: Tensor | None = None
    _projections: dict[tuple[int, float], Tensor] = field(default_factory=dict)

    def at(self, destinations: Tensor) -> Self:
        """Narrows the terms of all destinations to some for each source."""
        terms = type(self)(self.sources, self.candidates, destinations)
        terms.logits = self.logits.gather(1, destinations)
        terms.hops = self.hops.gather(1, destinations)
        terms.pair_columns = [
            column.expand_as(self.hops).gather(1, destinations)
            for column in self.pair_columns
        ]
        return terms

    @cached_property
    def logits(self) -> Tensor:
        scorer, z, popularity, _ = self.candidates
        if self.destinations is None:
            logits: Tensor = scorer(self.sources.z, z)
        else:
            logits = scorer(self.sources.z, z[self.destinations[:, 0]]).diag()[:, None]
        return logits.float().cpu() + self._pick(popularity)

    @cached_property
    def walks(self) -> list[Tensor]:
        filters, rows = self.candidates.filters, self.sources.history.rows
        if self.destinations is None:
            return filters.walks(rows)
        return [x[:, None] for x in filters.walks_to(rows, self.destinations[:, 0])]

    @cached_property
    def hops(self) -> Tensor:
        return self.walks[0]

    @cached_property
    def degree(self) -> Tensor:
        return self._pick(self.candidates.filters.degree)

    def projection(self, rank: int, damping: float) -> Tensor:
        """The history along the first eigenvectors, times ``1 - damping * value``."""
        if (rank, damping) not in self._projections:
            values, vectors = self.candidates.filters.spectrum
            place = _times(self.sources.history.rows, vectors) * (1 - damping * values)
            scores = self._dot(place[:, :rank], vectors[:, :rank])
            self._projections[rank, damping] = scores
        return self._projections[rank, damping]

    @cached_property
    def pair_columns(self) -> list[Tensor]:
        """What the pair model reads: three cosines, the walks and the degrees."""
        filters, (_, history, x) = self.candidates.filters, self.sources
        x = F.normalize(x)
        columns = [self._dot(x, filters.x)]
        for smoothed in filters.smoothed:
            context = F.normalize(x + _times(history.rows, smoothed))
            columns.append(self._dot(context, smoothed))
        own = history.degree[:, None]
        least = own.minimum(self.degree)
        positive = *(_HOPS_SCALE * walk for walk in self.walks), own, self.degree, least
        is_isolated = least <= filters.loops
        return [*columns, *map(torch.log1p, positive), is_isolated.float()]

    def _pick(self, values: Tensor) -> Tensor:
        return values if self.destinations is None else values[self.destinations]

    def _dot(self, own: Tensor, others: Tensor) -> Tensor:
        if self.destinations is None:
            return own @ others.T
        return torch.einsum('sd,scd->sc', own, others[self.destinations])


@stored('link_mix')
@dataclass(frozen=True)
class Mix:
    r"""The weights in the score of a link to a destination of degree :math:`d`:

    .. math::
        w_n \, \mathrm{logit} + w_c \, \beta^\top \mathrm{columns} + d^{1/4 + t}
        (w_h \, \mathrm{hops} + w_p \, d^{t_p} \, \mathrm{projection})

    Attributes:
        network: :math:`w_n`, the weight of the network's logit.
        hops: :math:`w_h`, that of the history after three hops.
        projection: :math:`w_p`, that of the projected history.
        rank: The number of eigenvectors that it is projected on.
        damping: Each counts ``1 - damping * eigenvalue`` times. With the hops, that
            makes a filter which is flat over the broadest communities.
        tilt: :math:`t`, which favours popular destinations.
        projection_tilt: :math:`t_p`, the same for the projection alone.
        pair: :math:`w_c`, the weight of the pair model.
        coefficients: :math:`\beta`, its logistic regression.
        power: A link counts as this power of the total weight of its repeats.
    """

    network: float = 1.0
    hops: float = 0.0
    projection: float = 0.0
    rank: int = 32
    damping: float = 0.0
    tilt: float = 0.0
    projection_tilt: float = 0.25
    pair: float = 0.0
    coefficients: Sequence[float] = ()
    power: float = 0.0

    def __call__(self, terms: Terms) -> Tensor:
        scores = self.network * terms.logits
        degree = terms.degree.clamp(min=1)
        tilt = degree ** (0.25 + self.tilt)
        if self.hops:
            scores.addcmul_(terms.hops, tilt, value=self.hops)
        if self.projection:
            projection = terms.projection(self.rank, self.damping)
            tilt = tilt * degree**self.projection_tilt
            scores.addcmul_(projection, tilt, value=self.projection)
        if self.pair and self.coefficients:
            for weight, column in zip(
                self.coefficients, terms.pair_columns, strict=True
            ):
                scores.add_(column, alpha=self.pair * weight)
        return scores


class Recommender(NamedTuple):
    """Scores the links from some sources, a few hundred sources at a time."""

    sources: Sources
    candidates: Candidates
    mix: Mix

    def chunks(self, ids: Tensor) -> Iterator[tuple[Tensor, Terms]]:
        """Parts of the given sources, each with its terms for all destinations."""
        size = _CHUNK_ENTRIES // max(len(self.sources.z), len(self.candidates.z), 1)
        for part in ids.split(min(size + 1, _CHUNK_SOURCES)) if len(ids) else ():
            yield part, Terms(self.sources.at(part), self.candidates)

    def pair_chunks(self, pairs: Tensor) -> Iterator[Terms]:
        """The terms of the given pairs, in parts."""
        for src, dst in pairs.split(_CHUNK_SOURCES, dim=1) if pairs.numel() else ():
            yield Terms(self.sources.at(src), self.candidates, dst[:, None])

    def top_k(
        self, ids: Tensor, k: int, taken: csr_array, closed: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The best destinations, padded with -1, and their scores, ``[len(ids), k]``.

        Args:
            ids: The sources.
            k: The length of each list.
            taken: Sources by destinations; the pairs to leave out.
            closed: Marks the destinations to leave out for all sources.
        """
        best, values = [torch.empty(0, k, dtype=torch.long)], [torch.empty(0, k)]
        for part, terms in self.chunks(ids):
            scores = self.mix(terms)
            scores[taken[part.numpy()].nonzero()] = -torch.inf
            if closed is not None:
                scores.masked_fill_(closed, -torch.inf)
            if missing := max(k - scores.size(1), 0):
                scores = F.pad(scores, (0, missing), value=-torch.inf)
            top = scores.topk(k)
            best.append(top.indices.masked_fill(top.values.isneginf(), -1))
            values.append(top.values)
        return torch.cat(best), torch.cat(values)

    def score_pairs(self, pairs: Tensor) -> Tensor:
        """The scores of ``[2, num_pairs]`` pairs, from their surroundings alone."""
        parts = map(self.mix, self.pair_chunks(pairs))
        return torch.cat([torch.empty(0, 1), *parts])[:, 0]


def _times(rows: csr_array, dense: Tensor) -> Tensor:
    return torch.from_numpy(rows @ dense.numpy())
