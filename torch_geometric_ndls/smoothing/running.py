"""Means over a relation as it stood at any time."""

import math

import torch
from torch import Tensor

from ..graph.past import History

# The span of a mean that keeps only the latest moment.
LAST = 1e-300


class RunningMeans:
    """A relation's edges in the order of their destinations and times.

    Args:
        edge_index: Sources over destinations.
        time: When each edge came to be.
        weight: The weight of each edge, by default 1.

    Attributes:
        history: The edges by destination and time.
        time: Their times, in that order.
    """

    def __init__(
        self, edge_index: Tensor, time: Tensor, weight: Tensor | None = None
    ) -> None:
        self.history = History(edge_index[1], time)
        order = self.history.order
        self._sources = edge_index[0, order]
        self.time = time[order]
        self._gaps = self.time.diff(prepend=self.time[:1]).double()
        self._weights = (
            torch.ones(len(order)) if weight is None else weight[order]
        ).double()

    def __call__(
        self,
        x: Tensor,
        nodes: Tensor,
        time: Tensor,
        groups: tuple[Tensor, Tensor, int] | None = None,
        span: float = math.inf,
    ) -> Tensor:
        """The mean of ``x`` over each node's sources up to a time, or NaN without any.

        It takes one pass over those edges, and no memory for each of them.

        Args:
            x: One row for each source. NaN is left out.
            nodes: The destinations, which may repeat.
            time: One inclusive time for each.
            groups: To return weighted means of those means: the group of each, its
                weight there, and the number of groups.
            span: An edge that is older by this time weighs :math:`1/e` as much.
        """
        from ..kernels.running import add_running_means

        alone = torch.arange(len(nodes)), torch.ones(len(nodes)), len(nodes)
        owners, shares, count = groups or alone
        start, stop = self.history.until(nodes, time)
        asked = (stop > start).nonzero()[:, 0]
        asked = asked[stop[asked].argsort()]
        parts = start, stop, owners, shares.double()
        starts, stops, owner, share = (part[asked].numpy() for part in parts)
        x = x.to(torch.promote_types(x.dtype, torch.float32)).contiguous()
        sums, totals = x.new_zeros(2, count, x.size(1))
        add_running_means(
            (self._sources.numpy(), self._weights.numpy(), self._gaps.numpy()),
            1 / span,
            x.numpy(),
            (starts, stops, owner, share),
            sums.numpy(),
            totals.numpy(),
        )
        means: Tensor = sums.div_(totals)
        return means
