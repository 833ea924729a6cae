"""Estimates NDLS for nodes that come after a smoothed graph, and only hear from it.

A node's mean over hops 0 to K is one part its own row, and K parts its neighbours' mean
over hops 0 to K - 1. For that, their smoothed rows stand in. All of it is done on a
*state*: smoothed rows as a random walk would have them, with the hops as a last column.
"""

import torch
from torch import Tensor

from .paths import Step
from .view import GraphView

ROUNDS = 5
# A node that has just joined has a low degree, and so fewer hops than its neighbours.
HOP_SHARE = 0.7


def smooth_arrivals(
    view: GraphView, x: Tensor, smoothed: Tensor, hops: Tensor, arrivals: Tensor
) -> Tensor:
    """The smoothed rows of some nodes.

    Args:
        view: The graph.
        x: The unsmoothed rows of the arrivals.
        smoothed: The rows of all nodes, smoothed without the arrivals.
        hops: The hops that they took.
        arrivals: The nodes.
    """
    steps = view.steps_to(view.node_type)
    if not steps:
        return x
    degree = view.total_degree(view.node_type)[:, 1:] + 1
    state = torch.cat([smoothed / degree**view.scope.r, hops[:, None]], dim=1)
    degree = degree[arrivals].to(x)
    direct = [step for step in steps if step.source == step.target]
    linked = sum((view.degree(step)[arrivals, 1:] for step in direct), 0 * degree)
    # Through another type, a walk is back among these nodes only every second hop.
    pace = HOP_SHARE * (1 + (linked / (degree - 1)).nan_to_num()) / 2
    scale, loop = degree**view.scope.r, (linked > 0) / degree
    x = x / scale
    state[arrivals] = torch.cat([x, torch.full_like(degree, torch.nan)], dim=1)
    shares = [view.degree(step)[arrivals, 1:] for step in steps]
    for _ in range(ROUNDS):
        means = [
            view.aggregation(step).mean(_relayed(view, step, state), arrivals)
            for step in steps
        ]
        around = _join(means, shares)
        hops = around[:, -1:].nan_to_num().clamp(min=1)
        around = around[:, :-1].where(~around[:, :1].isnan(), x)
        around = around.lerp(state[arrivals, :-1], loop)
        state[arrivals] = torch.cat([around.lerp(x, 1 / (1 + pace * hops)), hops], 1)
    return state[arrivals, :-1] * scale


def _relayed(view: GraphView, step: Step, state: Tensor) -> Tensor:
    """What a step's sources hold. Other types relay the mean of their neighbours."""
    return state if step.source == step.target else view.mean(step.flipped, state)


def _join(means: list[Tensor], shares: list[Tensor]) -> Tensor:
    """The weighted mean of the steps' means, leaving NaN out."""
    if len(means) == 1:
        return means[0]
    values = torch.stack(means)
    weights = torch.stack(shares) * ~values.isnan()
    return (weights * values).nansum(dim=0) / weights.sum(dim=0)
