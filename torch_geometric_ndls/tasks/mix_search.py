"""Fits the pair model on the visible links, and chooses the mix on validation."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ..graph.lookup import scramble
from ..labels.metrics import top_k_metrics
from .link_filters import Links
from .recommender import Mix, Recommender, Terms

_RANKS = (8, 32, 128, 512)
# Eigenvectors cost time by the square of their number, and sparse links have few that
# are more than noise: so many for each link of the average destination.
_RANK_PER_LINK = 32
# The settings of one entry are searched together, and the entries in turn.
_GRIDS: list[dict[str, tuple[Any, ...]]] = [
    {'hops': (0, 1 / 16, 1 / 4, 1, 4), 'pair': (0, 1 / 4, 1)},
    {'projection': (0, 1 / 4, 1, 4, 16, 64), 'rank': _RANKS, 'damping': (0,)},
    # Damping takes from the popular destinations, so it pays only with more tilt.
    {
        'projection': (1 / 4, 1 / 2),
        'rank': _RANKS[-1:],
        'damping': (2,),
        'tilt': (0, 0.125, 0.25),
        'projection_tilt': (0,),
        'pair': (0, 1 / 4, 1),
    },
    {'tilt': (-0.25, 0, 0.125, 0.25), 'projection_tilt': (0, 0.25)},
]
# The network always keeps a say, since it alone may know a source without links.
_NETWORK_GRID = {'network': tuple(4.0**power for power in range(-4, 4))}
# Less than this share is within the noise of the validation links.
_LEAST_GAIN = 0.005
# A mix is rated on so many sources, and on each term's best 2k candidates. Random
# candidates beside them show how it ranks a link against any other pair.
_SOURCES, _RANDOM_CANDIDATES = 8192, 32
# Halving the pairs that are in the wrong order is worth 2% of recall and NDCG.
_ERROR_POWER = 1 / 32
# The pair model learns from three tenths of the links, each masked in turn.
_FOLDS, _MASKED_FOLDS, _LINKS_PER_FOLD, _NON_LINKS_PER_LINK = 10, 3, 2048, 4


def greatest_rank(links: Links) -> int:
    """The most eigenvectors that are worth trying."""
    limit = _RANK_PER_LINK * links.edge_index.size(1) / links.size[1]
    return max(rank for rank in _RANKS if rank <= max(limit, _RANKS[0]))


def fit_pair_model(
    links: Links, build: Callable[[Links], Recommender]
) -> tuple[float, ...]:
    """The coefficients of a logistic regression that tells masked links from others.

    Args:
        links: The visible links.
        build: Gives the recommender that sees only some of them.
    """
    from sklearn.linear_model import LogisticRegression

    generator = torch.Generator().manual_seed(0)
    index, weight, size = links
    folds = scramble(scramble(index).sum(dim=0)) % _FOLDS  # Alike for both directions.
    rows, is_link = [], []
    for fold in folds.unique()[:_MASKED_FOLDS]:
        kept = folds != fold
        masked = _sample(index[:, ~kept].T, _LINKS_PER_FOLD, generator).T
        shape = (_NON_LINKS_PER_LINK * masked.size(1),)
        others = [torch.randint(n, shape, generator=generator) for n in size]
        pairs = torch.cat([masked, torch.stack(others)], dim=1)
        rest = Links(index[:, kept], None if weight is None else weight[kept], size)
        rows += [torch.cat(t.pair_columns, 1) for t in build(rest).pair_chunks(pairs)]
        is_link.append(torch.arange(pairs.size(1)) < masked.size(1))
    if not rows:
        return ()
    model = LogisticRegression(C=100, solver='newton-cholesky')
    model.fit(torch.cat(rows).double().numpy(), torch.cat(is_link).numpy())
    return tuple(map(float, model.coef_[0]))


def choose_mix(
    recommender: Recommender,
    answers: csr_array,
    taken: csr_array,
    k: int,
    is_seen: bool,
) -> tuple[float, Mix]:
    """The best rating by recall, NDCG and ROC AUC, and the mix that has it.

    Args:
        recommender: Its mix gives the pair model, the power and the greatest rank.
        answers: The validation links.
        taken: The links that are never recommended.
        k: The length of the lists.
        is_seen: Whether pre-training has seen the answers. They then flatter the
            network, so it keeps the share that it starts with.
    """
    generator = torch.Generator().manual_seed(0)
    counts = torch.from_numpy(answers.sum(axis=1)).long()
    sources = _sample(counts.nonzero()[:, 0], _SOURCES, generator)
    fitted = replace(recommender.mix, network=0, hops=0, projection=0, pair=0)
    singles = (
        replace(fitted, network=1),
        replace(fitted, hops=1),
        replace(fitted, pair=1),
    )
    proposers = [*singles, replace(fitted, projection=1, rank=_RANKS[1])]
    chunks: list[Terms] = []
    marks = []
    for part, terms in recommender.chunks(sources):
        scores = [mix(terms) for mix in proposers]
        if not chunks:
            spread = torch.stack([s.std(1, correction=0).mean() for s in scores[:3]])
        own = answers[part.numpy()], taken[part.numpy()]
        columns, mark = _shortlist(scores, *own, 2 * k, generator)
        chunks.append(terms.at(columns))
        marks.append(mark)
    is_hit, is_open = torch.cat(marks, dim=1)
    network, hops, pair = spread.reciprocal().where(spread > 0, 0).tolist()

    def in_units(mix: Mix) -> Mix:
        """Hops and pairs count in their spreads, and the rest in shares of them."""
        return replace(
            mix,
            network=mix.network * (mix.hops + mix.pair) * network,
            hops=mix.hops * hops,
            projection=mix.projection * mix.hops * hops,
            rank=min(mix.rank, fitted.rank),
            pair=mix.pair * pair,
        )

    @cache
    def rate(mix: Mix) -> float:
        scores = torch.cat([in_units(mix)(terms) for terms in chunks])
        listed, answer, others = scores.split(
            [is_hit.size(1), 1, _RANDOM_CANDIDATES], 1
        )
        best = listed.where(is_open, -torch.inf).topk(min(k, listed.size(1))).indices
        top = sum(top_k_metrics(is_hit.gather(1, best), counts[sources]).values())
        # Any source's random pairs are rivals, so scores compare across sources.
        others = torch.from_numpy(np.sort(others.numpy(), axis=None))
        error = 1 - torch.searchsorted(others, answer.contiguous()) / len(others)
        noise = 1 / len(sources)
        return float((top + noise) / (error.mean() + noise) ** _ERROR_POWER)

    best = replace(fitted, network=1 / 4, hops=1 / 16, pair=1, projection_tilt=0)
    grids = _GRIDS if is_seen else [*_GRIDS, _NETWORK_GRID]
    for grid in grids * 2:
        settings = (dict(zip(grid, v, strict=True)) for v in product(*grid.values()))
        rival = max((replace(best, **setting) for setting in settings), key=rate)
        best = rival if rate(rival) > rate(best) * (1 + _LEAST_GAIN) else best
    return rate(best), in_units(best)


def _shortlist(
    proposals: list[Tensor],
    answers: csr_array,
    taken: csr_array,
    length: int,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Each source's best candidates, then one answer, then random candidates.

    Returns:
        Their ids, and two marks of the best ones: hits, and those that may be listed.
    """
    is_answer, is_taken = (
        torch.from_numpy(links.astype(bool).toarray()) for links in (answers, taken)
    )
    count, width = is_answer.shape
    free = (scores.masked_fill_(is_taken, -torch.inf) for scores in proposals)
    best = [scores.topk(min(length, width)).indices for scores in free]
    listed = torch.cat(best, dim=1).sort(dim=1).values
    is_open = ~is_taken.gather(1, listed)
    is_open[:, 1:] &= listed[:, 1:] != listed[:, :-1]

    starts = torch.from_numpy(answers.indptr).long()
    offsets = torch.rand(count, generator=generator) * starts.diff()
    answer = torch.from_numpy(answers.indices).long()[starts[:-1] + offsets.long()]
    others = torch.randint(width, (count, _RANDOM_CANDIDATES), generator=generator)
    columns = torch.cat([listed, answer[:, None], others], dim=1)
    return columns, torch.stack([is_answer.gather(1, listed) & is_open, is_open])


def _sample(rows: Tensor, limit: int, generator: torch.Generator) -> Tensor:
    return rows[torch.randperm(len(rows), generator=generator)[:limit]]
