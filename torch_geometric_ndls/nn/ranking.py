"""The loss of true edges among negatives."""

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
    rivals = logits.where(is_negative, _EXCLUDED).logsumexp(dim=1)
    return F.softplus(rivals[row] - logits[row, column]).sum() / max(len(row), 1)
