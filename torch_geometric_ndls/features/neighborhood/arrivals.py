"""Estimates NDLS for nodes that come after a smoothed graph: later rows, or requests.

A node's mean over hops 0 to K is one part its own row, and K parts its neighbours' mean
over hops 0 to K - 1. For that, their smoothed rows stand in. All of it is done on a
*state*: smoothed rows as a random walk would have them, with the hops as a last column.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from .paths import Step
from .view import GraphView

ROUNDS = 5
# A node that has just joined has a low degree, and so fewer hops than its neighbours.
HOP_SHARE = 0.7


def walk_state(view: GraphView, smoothed: Tensor, hops: Tensor) -> Tensor:
    """The state of a view's nodes, from their smoothed rows and their hops."""
    degree = view.total_degree(view.node_type)[:, 1:] + 1
    return torch.cat([smoothed / degree**view.scope.r, hops[:, None]], dim=1)


def smooth_arrivals(
    view: GraphView,
    x: Tensor,
    state: Tensor,
    arrivals: Tensor,
    sent: Callable[[Step, Tensor], Tensor],
) -> Tensor:
    """The smoothed rows of some nodes.

    Args:
        view: The graph.
        x: The unsmoothed rows of the arrivals.
        state: That of all nodes without the arrivals, whose rows are overwritten.
        arrivals: The nodes.
        sent: What a step's sources hold, given the state. Those of another type relay
            the mean of their neighbours.
    """
    steps = view.steps_to(view.node_type)
    if not steps:
        return x
    degree = view.total_degree(view.node_type)[arrivals, 1:].to(x) + 1
    direct = [step for step in steps if step.source == step.target]
    linked = sum((view.degree(step)[arrivals, 1:] for step in direct), 0 * degree)
    # Through another type, a walk is back among these nodes only every second hop.
    pace = HOP_SHARE * (1 + (linked / (degree - 1)).nan_to_num()) / 2
    scale = degree**view.scope.r
    loop = (linked > 0) / degree
    x = x / scale
    state[arrivals] = torch.cat([x, torch.full_like(degree, torch.nan)], dim=1)
    shares = [view.degree(step)[arrivals, 1:] for step in steps]
    for _ in range(ROUNDS):
        means = [
            view.aggregation(step).mean(sent(step, state), arrivals) for step in steps
        ]
        around = _join(means, shares)
        hops = around[:, -1:].nan_to_num().clamp(min=1)
        around = around[:, :-1].where(~around[:, :1].isnan(), x)
        around = around.lerp(state[arrivals, :-1], loop)
        state[arrivals] = torch.cat([around.lerp(x, 1 / (1 + pace * hops)), hops], 1)
    return state[arrivals, :-1] * scale


def _join(means: list[Tensor], shares: list[Tensor]) -> Tensor:
    """The weighted mean of the steps' means, leaving NaN out."""
    if len(means) == 1:
        return means[0]
    values = torch.stack(means)
    weights = torch.stack(shares) * ~values.isnan()
    return (weights * values).nansum(dim=0) / weights.sum(dim=0)
