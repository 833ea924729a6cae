"""Sums up, for a pair of nodes, the known labels of the other edges at its ends."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph.lookup import pair_keys, search_sorted

# A mean is drawn towards the overall one as if by this many more edges.
PRIOR_EDGES = 3


class LabelMeans:
    """The mean label at each end of a pair, without the pair's own or any later one.

    Each end also gets the mean at its edges' far ends, which tells a generous user
    from one who picked good items, and its log count.

    Args:
        pairs: The edges with known labels, ``[2, num_known]``.
        time: Their times; all equal if time does not count.
        labels: Their labels, as columns around 0.
    """

    def __init__(self, pairs: Tensor, time: Tensor, labels: Tensor) -> None:
        self._pairs, pair = pair_keys(*pairs).unique(return_inverse=True)
        self._times, moment = time.unique(return_inverse=True)
        # An event is a pair at a time, and events are numbered in time.
        self._events, event = pair_keys(moment, pair).unique(return_inverse=True)

        values = F.pad(labels, (1, 0), value=1)
        self._sums = [_RunningSums(end, event, values) for end in pairs]
        means = [summary[:, 1:] for summary in self._summaries(pairs, time)]
        self._sums = [
            _RunningSums(end, event, torch.cat([values, far], dim=1))
            for end, far in zip(pairs, means[::-1], strict=True)
        ]

    @staticmethod
    def width(label_width: int) -> int:
        return 2 * (1 + 2 * label_width)

    def __call__(self, pairs: Tensor, time: Tensor) -> Tensor:
        """``[num_pairs, width]``, which is 0 for an end without known labels."""
        return torch.cat(self._summaries(pairs, time), dim=1)

    def _summaries(self, pairs: Tensor, time: Tensor) -> list[Tensor]:
        pair = search_sorted(self._pairs, pair_keys(*pairs))
        moment = search_sorted(self._times, time)
        own = search_sorted(self._events, pair_keys(moment, pair))
        moments = torch.searchsorted(self._times, time.contiguous(), right=True)
        stop = torch.searchsorted(self._events, pair_keys(moments, 0 * moments))
        summaries = []
        for end, sums in zip(pairs, self._sums, strict=True):
            total = sums(end, 0 * stop, stop) - sums(end, own.clamp(min=0), own + 1)
            count, labels = total[:, :1], total[:, 1:]
            columns = [count.log1p() / 3, labels / (count + PRIOR_EDGES)]
            summaries.append(torch.cat(columns, dim=1).float())
        return summaries


class _RunningSums:
    """Sums a node's values over a range of events."""

    def __init__(self, nodes: Tensor, events: Tensor, values: Tensor) -> None:
        self.keys, order = pair_keys(nodes, events).sort()
        self.sums = F.pad(values[order].cumsum(0, dtype=torch.double), (0, 0, 1, 0))

    def __call__(self, nodes: Tensor, start: Tensor, stop: Tensor) -> Tensor:
        first, last = (
            torch.searchsorted(self.keys, pair_keys(nodes, at)) for at in (start, stop)
        )
        return self.sums[last] - self.sums[first]
