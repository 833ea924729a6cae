"""The loss and ranks of true edges among negatives."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Finite, so that a row without negatives has a loss of 0 and no NaN gradient.
_EXCLUDED = -1e30


def ranking_loss(logits: Tensor, positives: Tensor, is_negative: Tensor) -> Tensor:
    """The mean ``-log softmax`` of each positive among its negatives.

    Args:
        logits: The scores, ``[num_queries, num_candidates]``.
        positives: Rows over columns, ``[2, num_positives]``.
        is_negative: Marks each row's negatives.
    """
    logits = logits.float()
    row, column = positives
    rivals = _log_sum_exp(logits.where(is_negative, _EXCLUDED))
    return F.softplus(rivals[row] - logits[row, column]).sum() / max(len(row), 1)


def _log_sum_exp(logits: Tensor) -> Tensor:
    """Through the fused ``log_softmax``, which is faster than ``logsumexp``."""
    best = logits.detach().argmax(dim=1, keepdim=True)
    return (logits.gather(1, best) - logits.log_softmax(dim=1).gather(1, best))[:, 0]


@torch.no_grad()
def mean_ranks(logits: Tensor, positives: Tensor, is_rival: Tensor) -> Tensor:
    """The rank of each positive among its rivals, with ties at their mean rank."""
    row, column = positives
    rivals = logits.float().where(is_rival, -torch.inf)
    ranks = [logits.new_zeros(0, dtype=torch.float)]
    for part in torch.arange(len(row), device=row.device).split(1024):
        own, others = logits[row[part], column[part], None], rivals[row[part]]
        others[torch.arange(len(part)), column[part]] = -torch.inf
        ranks.append(1 + (others > own).sum(dim=1) + (others == own).sum(dim=1) / 2)
    return torch.cat(ranks)


def ranking_metrics(logits: Tensor, relevant: Tensor) -> dict[str, Tensor]:
    """The reciprocal rank of the best answer, and NDCG, for each row that has one."""
    answered = relevant.any(dim=1)
    logits, relevant = logits[answered], relevant[answered]
    positives = relevant.nonzero().t()
    ranks = mean_ranks(logits, positives, torch.ones_like(relevant))
    zeros = ranks.new_zeros(len(logits))
    best = zeros.scatter_reduce(0, positives[0], 1 / ranks, 'amax')
    gain = zeros.index_add(0, positives[0], 1 / (1 + ranks).log2())
    places = torch.arange(logits.size(1), device=logits.device) + 2
    ideal = (1 / places.log2()).cumsum(0)[relevant.sum(dim=1) - 1]
    return {'mrr': best, 'ndcg': gain / ideal}
