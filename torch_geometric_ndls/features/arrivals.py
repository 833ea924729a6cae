"""Estimates NDLS for nodes that the smoothing has not seen, from their neighbours.

A node's mean over hops 0 to K is one part its own row, and K parts its neighbours' mean
over hops 0 to K - 1. For that, their smoothed rows stand in. All of it is done on a
*state*: smoothed rows as a random walk would have them, with the hops as a last column.
"""

from collections.abc import Hashable

import torch
from torch import Tensor

from .paths import Step
from .view import GraphView

ROUNDS = 5
# A node that has just joined has a low degree, and so fewer hops than its neighbours.
HOP_SHARE = 0.7


def walk_state(view: GraphView, smoothed: Tensor, hops: Tensor) -> Tensor:
    return torch.cat([smoothed / _degree(view) ** view.scope.r, hops[:, None]], dim=1)


def relayed(view: GraphView, step: Step, state: Tensor, key: Hashable) -> Tensor:
    """What a step's sources hold. Other types relay the mean of their neighbours."""
    if step.source == step.target:
        return state
    return view.mean(step.flipped, state, None if key is None else (key, step))


def estimate(
    view: GraphView, x: Tensor, state: Tensor, arrivals: Tensor, key: Hashable = None
) -> Tensor:
    """The smoothed rows of some nodes.

    Args:
        view: The graph.
        x: The unsmoothed rows of the arrivals.
        state: The state of all nodes. That of the arrivals is overwritten.
        arrivals: The nodes.
        key: For new nodes beside a bound graph, the key of its relayed means. Then the
            view has only the new edges, and old nodes hear from the arrivals too.
    """
    steps, degree = view.steps_to(view.node_type), _degree(view)[arrivals].to(x)
    if not steps:
        return x
    direct = [step for step in steps if step.source == step.target]
    linked = sum((view.degree(step)[arrivals, 1:] for step in direct), 0 * degree)
    # Through another type, a walk is back among these nodes only every second hop.
    pace = HOP_SHARE * (1 + (linked / (degree - 1)).nan_to_num()) / 2
    scale, before = degree**view.scope.r, None if key is None else state.clone()
    x = x / scale
    state[arrivals] = torch.cat([x, torch.full_like(degree, torch.nan)], dim=1)
    shares = [view.degree(step)[arrivals, 1:] for step in steps]
    loop, rows = (linked > 0) / degree, arrivals if before is None else None
    for _ in range(ROUNDS):
        means = [
            view.aggregation(step).mean(relayed(view, step, state, key), rows)
            for step in steps
        ]
        around = _join(
            means if before is None else [m[arrivals] for m in means], shares
        )
        hops = around[:, -1:].nan_to_num().clamp(min=1)
        around = around[:, :-1].where(~around[:, :1].isnan(), x)
        around = around.lerp(state[arrivals, :-1], loop)
        own = torch.cat([around.lerp(x, 1 / (1 + pace * hops)), hops], dim=1)
        if before is not None and direct:
            state = _answer(view, dict(zip(steps, means, strict=True)), before)
        state[arrivals] = own
    return state[arrivals, :-1] * scale


def _join(means: list[Tensor], shares: list[Tensor]) -> Tensor:
    """The weighted mean of the steps' means, leaving NaN out."""
    if len(means) == 1:
        return means[0]
    values = torch.stack(means)
    weights = torch.stack(shares) * ~values.isnan()
    return (weights * values).nansum(dim=0) / weights.sum(dim=0)


def _answer(view: GraphView, means: dict[Step, Tensor], before: Tensor) -> Tensor:
    """The old nodes' state, moved towards the means of their new neighbours."""
    degree, change = _degree(view), torch.zeros_like(before)
    for step, mean in means.items():
        if step.source == step.target:
            share = GraphView.degree(view, step)[:, 1:] / degree
            change.addcmul_(share, (mean - before).nan_to_num_())
    hops = (before[:, -1:] + 2 * change[:, -1:].clamp(min=0)).clamp(min=1)
    onward = hops / (hops + 1)
    # What a node takes in comes round again through its self loop.
    return before.addcmul(change, onward / (1 - onward / degree))


def _degree(view: GraphView) -> Tensor:
    """The weighted degree of the described nodes, with their self loops."""
    return view.total_degree(view.node_type)[:, 1:] + 1
