"""Ranks all destinations for a few sources at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..graph.lookup import Groups, pair_keys
from ..labels.metrics import top_k_metrics
from .link_filters import LinkFilters, Mix, score_parts

# The mix is chosen on this many sources, among each part's best candidates. Random
# candidates beside them show how it ranks a link against any other pair.
_CHOICE_SOURCES, _SHORTLIST_PER_K, _RANDOM_CANDIDATES = 6000, 2, 32
_ROC_AUC_POWER = 0.125


class Links:
    """A set of links that marks those of some sources."""

    def __init__(
        self, links: Tensor, size: tuple[int, int], loops: bool = False
    ) -> None:
        self.links, self.size, self.loops = links, size, loops
        self._by_source = Groups(links[0], size[0])

    def has(self, pairs: Tensor) -> Tensor:
        """Marks the pairs that are in the set."""
        is_loop = (pairs[0] == pairs[1]) & self.loops
        return is_loop | torch.isin(pair_keys(*pairs), pair_keys(*self.links))

    def mask(self, sources: Tensor) -> Tensor:
        """``[sources, destinations]``; with ``loops``, each source itself too."""
        row, ids = self._by_source(sources)
        mask = torch.zeros(len(sources), self.size[1], dtype=torch.bool)
        mask[row, self.links[1, ids]] = True
        if self.loops:
            mask[torch.arange(len(sources)), sources] = True
        return mask


@dataclass(frozen=True, eq=False)
class Recommender:
    """Mixes a network's logits with the history.

    Attributes:
        logits: Gives some sources' logits with all destinations, on the CPU.
        history: The visible links.
        mix: The weights of both.
    """

    logits: Callable[[Tensor], Tensor]
    history: LinkFilters
    mix: Mix

    def top_k(self, sources: Tensor, k: int, taken: Links) -> tuple[Tensor, Tensor]:
        """The best free destinations, padded with -1, and their scores."""
        ids = torch.full((len(sources), k), -1)
        values = torch.full((len(sources), k), -torch.inf)
        for places, scores in self._chunks(sources):
            scores.masked_fill_(taken.mask(sources[places]), -torch.inf)
            best = scores.topk(min(k, scores.size(1)))
            values[places, : scores.size(1)] = best.values
            ids[places, : scores.size(1)] = best.indices
        return ids.masked_fill_(values.isneginf(), -1), values

    def score_pairs(self, pairs: Tensor) -> Tensor:
        sources, row = pairs[0].unique(return_inverse=True)
        by_source, out = Groups(row, len(sources)), torch.empty(len(row))
        for places, scores in self._chunks(sources):
            owner, ids = by_source(places)
            out[ids] = scores[owner, pairs[1, ids]]
        return out

    def choose_mix(self, answers: Links, taken: Links, k: int) -> Mix:
        """The mix with the best recall and NDCG at ``k``. ROC AUC settles near ties."""
        generator = torch.Generator().manual_seed(0)
        sources = answers.links[0].unique()
        sources = sources[torch.randperm(len(sources), generator=generator)]
        chunks = sources[:_CHOICE_SOURCES].split(self.history.rows_per_chunk)
        lists = [self._shortlist(c, answers, taken, k, generator) for c in chunks]
        parts, columns, is_hit, is_open, counts = (
            torch.cat(part, dim=1 if part[0].dim() == 3 else 0)
            for part in zip(*lists, strict=True)
        )
        # The last columns are the random ones, and the one before them an answer.
        answer = -_RANDOM_CANDIDATES - 1

        def measure(scores: Tensor) -> float:
            margins = scores[:, answer, None] - scores[:, answer + 1 :]
            ranked = scores[:, :answer].where(is_open, -torch.inf)
            hits = is_hit.gather(1, ranked.topk(min(k, ranked.size(1))).indices)
            top = sum(top_k_metrics(hits, counts).values()) + 1 / len(hits)
            roc_auc = float(margins.sign().mean() + 1) / 2
            return top * math.pow(roc_auc, _ROC_AUC_POWER)

        return Mix.choose(parts, self.history.degree[columns], measure)

    def _shortlist(
        self,
        sources: Tensor,
        answers: Links,
        taken: Links,
        k: int,
        generator: torch.Generator,
    ) -> tuple[Tensor, ...]:
        parts = score_parts(self.logits(sources), self.history, sources)
        is_answer, is_taken = answers.mask(sources), taken.mask(sources)
        length = min(_SHORTLIST_PER_K * k, parts.size(2))
        best = [p.masked_fill(is_taken, -torch.inf).topk(length).indices for p in parts]
        listed = torch.cat(best, dim=1).sort(dim=1).values
        is_open = ~is_taken.gather(1, listed)
        is_open[:, 1:] &= listed[:, 1:] != listed[:, :-1]

        answer = is_answer.float().multinomial(1, generator=generator)
        shape = len(sources), _RANDOM_CANDIDATES
        others = torch.randint(parts.size(2), shape, generator=generator)
        columns = torch.cat([listed, answer, others], dim=1)
        parts = parts.gather(2, columns.expand(len(parts), -1, -1))
        is_hit = is_answer.gather(1, listed) & is_open
        return parts, columns, is_hit, is_open, is_answer.sum(dim=1)

    def _chunks(self, sources: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for places in torch.arange(len(sources)).split(self.history.rows_per_chunk):
            if len(part := sources[places]):
                yield places, self.mix(self.logits(part), self.history, part)
