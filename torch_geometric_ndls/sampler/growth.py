"""Grows one subgraph by budget sampling."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ..graph.hetero import EdgeType, NodeType
from ..kernels import budget as kernels
from ..kernels.hashing import index_keys
from .relation import Indices, Relation


class Budget:
    """The scores of one type's candidates. Chosen nodes stay in it, marked."""

    def __init__(self, seeds: Indices) -> None:
        self.size = 0
        self.nodes, self.scores = np.empty(0, np.int64), np.empty(0)
        self.table = index_keys(self.nodes, 0)
        self.add(seeds, np.full(len(seeds), kernels.CHOSEN))

    def add(self, nodes: Indices, shares: NDArray[np.float64]) -> None:
        if self.size + len(nodes) > len(self.nodes):
            capacity = 2 * (self.size + len(nodes))
            self.table = index_keys(self.nodes[: self.size], capacity)
            spare = len(self.table) // 2 - self.size
            self.nodes = np.append(self.nodes[: self.size], np.empty(spare, np.int64))
            self.scores = np.append(self.scores[: self.size], np.empty(spare))
        self.size = kernels.add_scores(
            self.table, self.nodes, self.scores, self.size, nodes, shares
        )

    def draw(self, count: int, state: NDArray[np.uint64]) -> Indices:
        return kernels.draw(self.nodes, self.scores[: self.size], count, state)


def sample_subgraph(
    relations: Mapping[EdgeType, Relation],
    seeds: Mapping[NodeType, Indices],
    width: int,
    depth: int,
    max_time: float | None,
    seed: int,
) -> tuple[dict[NodeType, Indices], dict[EdgeType, Indices]]:
    """Returns each type's nodes, and each relation's local ends and edge ids.

    ``seeds`` has an entry, which may be empty, for every node type.
    """
    state = np.array([seed], np.uint64)
    limits = {key: relation.limit(max_time) for key, relation in relations.items()}
    budgets = {node_type: Budget(nodes) for node_type, nodes in seeds.items()}
    newest = {t: budget.nodes[: budget.size] for t, budget in budgets.items()}
    repeated = [t for t, nodes in seeds.items() if len(newest[t]) < len(nodes)]

    rounds = [seeds]
    for _ in range(depth):
        for key, relation in relations.items():
            picked = kernels.pick_neighbours(
                *relation.incoming, limits[key], newest[key[2]], width, state
            )
            budgets[key[0]].add(*picked)
        newest = {t: budget.draw(width, state) for t, budget in budgets.items()}
        rounds.append(newest)

    nodes = {t: np.concatenate([chosen[t] for chosen in rounds]) for t in seeds}
    # Most look-ups miss, which is quickest in a sparse table.
    sets = {t: (index_keys(ids, 4 * len(ids)), ids) for t, ids in nodes.items()}
    edges = {}
    for key, relation in relations.items():
        edges[key] = relation.among(sets[key[0]], sets[key[2]], limits[key])
        if key[2] in repeated:
            edges[key] = _reach_copies(edges[key], seeds[key[2]])
    return nodes, edges


def _reach_copies(edges: Indices, seeds: Indices) -> Indices:
    """Gives each copy of a repeated seed the incoming edges of the first."""
    _, first, inverse = np.unique(seeds, return_index=True, return_inverse=True)
    copies = np.flatnonzero(first[inverse] != np.arange(len(seeds)))
    originals = first[inverse[copies]]
    edges = edges[:, edges[1].argsort(kind='stable')]
    starts, ends = edges[1].searchsorted([originals, originals + 1])
    extra = np.hstack([edges[:, a:b] for a, b in zip(starts, ends, strict=True)])
    extra[1] = copies.repeat(ends - starts)
    return np.hstack([edges, extra])
