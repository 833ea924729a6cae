"""Features for nodes that have none, from whom they are linked to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array
from scipy.special import bdtrc
from torch import Tensor

from ...graph.hetero import CheckedGraph, EdgeType, NodeType, store_name
from ...graph.lookup import pair_keys, scramble, search_sorted
from ...storage.encoding import stored
from .projection import leading_directions, sample_rows

COMPONENTS = 128
# A graph is the fitted one, perhaps grown or thinned, if it has this share of a sample
# of the fitted links, beyond what chance gives.
_SAMPLED_LINKS, _LEAST_SHARE = 1024, 0.25
# Ids have shifted if, from some id on, this share of the nodes has other neighbours,
# and the chance of that is below the second number.
_SHIFTED_SHARE, _SHIFT_BY_CHANCE = 0.6, 1e-4
# The vectors of so many ids that a part of a graph lacks take 8 GB.
_MOST_ABSENT_IDS = 2**24


@stored('structure')
@dataclass(frozen=True, eq=False)
class Structure:
    """Reads each node's neighbours as a bag of words, and projects it.

    Each fitted neighbour has a vector, and a node's features are the sum of its
    neighbours' vectors over the root of their number. So new nodes get theirs from
    their neighbours. A node that shares few of them with others stays near 0, and has
    little say when the features are smoothed.

    The vectors belong to node ids. A later graph may lack some edges, and have more
    edges and appended nodes; any other is refused. If a graph is a part with ``n_id``,
    those count as its ids.

    Attributes:
        node_type: The type that gets features.
        edge_types: The relations that are read, in both directions.
        sizes: The number of fitted neighbours of each type.
        vectors: Their vectors, type after type; see :meth:`vectors_of`.
        sampled_links: The ids of some nodes over the places of a neighbour each.
        signatures: By id, each node's neighbours as one of 64 bits each; and then the
            same for the fitted neighbours.
    """

    node_type: NodeType
    edge_types: list[EdgeType]
    sizes: dict[NodeType, int]
    vectors: Tensor
    sampled_links: Tensor
    signatures: tuple[Tensor, Tensor] | None = None

    @property
    def out_channels(self) -> int:
        return self.vectors.size(1)

    @classmethod
    def fit(
        cls,
        graph: CheckedGraph,
        node_type: NodeType,
        edge_types: Iterable[EdgeType] | None = None,
        components: int = COMPONENTS,
        seed: int = 0,
    ) -> Self:
        """Fits to those of ``edge_types``, by default all, that touch ``node_type``."""
        chosen = graph.edge_types if edge_types is None else edge_types
        own = sorted(t for t in chosen if node_type in t[::2])
        blank = cls(node_type, own, {}, torch.empty(0), torch.empty(0))
        others = sorted({other for other, _, _ in blank._ends(graph)})
        blank = replace(blank, sizes={t: _id_bound(graph, t) for t in others})
        links = blank._links(graph)
        row, column = (torch.from_numpy(part).long() for part in links.nonzero())
        sample = sample_rows(len(row), _SAMPLED_LINKS, seed)
        ids = _ids(graph, node_type, row[sample])
        blank = replace(
            blank,
            sampled_links=torch.stack([ids, column[sample]]),
            signatures=blank._sign(graph, links, _id_bound(graph, node_type)),
        )
        if len(row) == 0:
            return replace(blank, vectors=torch.zeros(links.shape[1], 0))

        rows = diags_array(links.sum(axis=1).clip(min=1) ** -0.5) @ links
        values, directions = leading_directions(rows, components, seed)
        # A direction past the matrix's rank is arbitrary.
        directions *= values > 1e-4 * values[0]
        gain = (links.shape[0] / values.square().mean()).sqrt()
        return replace(blank, vectors=directions * gain)

    def __call__(self, graph: CheckedGraph) -> Tensor:
        """The features of all nodes of the type, on the CPU."""
        links = self._links(graph)
        count = torch.from_numpy(links.sum(axis=1))
        for other, row, ids in self._ends(graph):
            count += row[ids >= self.sizes.get(other, 0)].bincount(minlength=len(count))
        sums = torch.from_numpy(links @ self.vectors.numpy(force=True))
        return self.scale(sums, count)

    def matches(self, graph: CheckedGraph) -> bool:
        """Whether this is the fitted graph, perhaps grown or thinned."""
        links = self._links(graph)
        return self._has_fitted_links(graph, links) and not self._has_shifted(
            graph, links
        )

    def check(self, graph: CheckedGraph) -> None:
        """Raises a :class:`ValueError` unless the graph :meth:`matches`."""
        if not self.matches(graph):
            raise ValueError(
                f'{store_name(self.node_type)} has no features, so the model learned '
                f'from its edges, and this graph has other edges or other node ids. '
                f'Keep the ids and append new nodes, or fit a model to this graph'
            )

    def aligned_with(self, old: 'Structure') -> Self:
        """A copy whose vectors are rotated to lie as near as they can to other ones.

        Weights that were trained on those then go on working. A rotation keeps all
        distances, so it brings back nothing of the other graph's links.
        """
        overlap = self.vectors.new_zeros(self.out_channels, old.out_channels)
        for node_type in sorted(self.sizes.keys() & old.sizes.keys()):
            own, others = self.vectors_of(node_type), old.vectors_of(node_type)
            overlap += own[: len(others)].T @ others[: len(own)]
        left, _, right = torch.linalg.svd(overlap, full_matrices=False)
        return replace(self, vectors=self.vectors @ (left @ right))

    def vectors_of(self, node_type: NodeType) -> Tensor:
        """The vectors of the fitted neighbours of one type, by id."""
        parts: list[Tensor] = self.vectors.split(list(self.sizes.values()))
        return dict(zip(self.sizes, parts, strict=True))[node_type]

    @staticmethod
    def scale(sums: Tensor, count: Tensor) -> Tensor:
        """Features from each node's sum of vectors and its number of neighbours."""
        return sums * count.clamp(min=1).rsqrt()[:, None]

    def _sign(
        self, graph: CheckedGraph, links: csr_array, size: int
    ) -> tuple[Tensor, Tensor]:
        """The signatures of the first ``size`` ids, and of the fitted neighbours."""
        row, column = links.nonzero()
        ids = _ids(graph, self.node_type, torch.from_numpy(row).long()).numpy()
        ids, column = ids[ids < size], column[ids < size]
        return _bits(ids, column, size), _bits(column, ids, links.shape[1])

    def _has_shifted(self, graph: CheckedGraph, links: csr_array) -> bool:
        """Whether a node was deleted or inserted, so that later ones have other ids."""
        if self.signatures is None:
            return False
        own, others = self._sign(graph, links, len(self.signatures[0]))
        sizes = list(self.sizes.values())
        now = [own, *others.split(sizes)]
        fitted = [self.signatures[0], *self.signatures[1].split(sizes)]
        return any(map(_ends_in_strangers, now, fitted))

    def _ends(self, graph: CheckedGraph) -> Iterator[tuple[NodeType, Tensor, Tensor]]:
        """Yields a neighbouring type, and the rows and the neighbours' ids."""
        for edge_type in self.edge_types:
            for side in (0, 1) if edge_type in graph.edge_types else ():
                if edge_type[2 * side] == self.node_type:
                    other, index = edge_type[2 - 2 * side], graph[edge_type].edge_index
                    yield other, index[side], _ids(graph, other, index[1 - side])

    def _links(self, graph: CheckedGraph) -> csr_array:
        """Marks the fitted neighbours of each node, however many edges lead there."""
        starts = np.cumsum([0, *self.sizes.values()]).tolist()
        start = dict(zip(self.sizes, starts, strict=False))
        parts = [torch.empty(2, 0, dtype=torch.long)]
        for other, row, ids in self._ends(graph):
            is_fitted = ids < self.sizes.get(other, 0)
            parts.append(torch.stack([row, ids + start.get(other, 0)])[:, is_fitted])
        row, column = torch.cat(parts, dim=1).numpy()
        shape = graph[self.node_type].num_nodes, starts[-1]
        links = csr_array((np.ones(len(row), np.float32), (row, column)), shape)
        links.data[:] = 1
        return links

    def _has_fitted_links(self, graph: CheckedGraph, links: csr_array) -> bool:
        ids, column = self.sampled_links.cpu()
        if len(ids) == 0:
            return True
        nodes = _ids(graph, self.node_type, torch.arange(links.shape[0]))
        ordered, order = nodes.sort()
        place = search_sorted(ordered, ids)
        row, column = order[place[place >= 0]], column[place >= 0]
        at, neighbor = map(torch.from_numpy, links[row.unique().numpy()].nonzero())
        keys = pair_keys(row.unique()[at], neighbor.long())
        found, chance = (
            torch.isin(pair_keys(row, wanted), keys).double().mean()
            for wanted in (column, column.roll(len(column) // 2))
        )
        # A part that holds none of the sample cannot be told apart, but says its ids.
        is_part = 'n_id' in graph[self.node_type] and len(row) == 0
        return is_part or bool(found - chance >= _LEAST_SHARE * (1 - chance))


def _bits(nodes: NDArray[Any], neighbors: NDArray[Any], size: int) -> Tensor:
    out = np.zeros(size, np.int64)
    bit = scramble(torch.from_numpy(neighbors).long()).numpy() % 64
    np.bitwise_or.at(out, nodes, 1 << bit)
    return torch.from_numpy(out)


def _ends_in_strangers(now: Tensor, fitted: Tensor) -> bool:
    """A stranger has under a third of its neighbours left, beyond chance."""
    own, other, common = (
        np.unpackbits(bits.numpy().view(np.uint8)).reshape(-1, 64).sum(1, dtype=int)
        for bits in (now, fitted, now & fitted)
    )
    chance = own * other / 64
    room = np.minimum(own, other) - chance
    # Nodes without edges tell nothing, and nor do hubs, which have most bits set.
    is_telling = (room > 0) & (np.maximum(own, other) <= 48)
    is_stranger = (common - chance < room / 3)[is_telling]
    if not is_stranger.any():
        return False
    # Of the last `count` nodes, `strangers` are strangers.
    strangers = is_stranger[::-1].cumsum()
    count = np.arange(1, len(strangers) + 1)
    is_many = strangers >= _SHIFTED_SHARE * count
    luck = bdtrc(strangers[is_many] - 1, count[is_many], is_stranger.mean())
    return bool((luck < _SHIFT_BY_CHANCE).any())


def _ids(graph: CheckedGraph, node_type: NodeType, rows: Tensor) -> Tensor:
    store = graph[node_type]
    return store.n_id[rows] if 'n_id' in store else rows


def _id_bound(graph: CheckedGraph, node_type: NodeType) -> int:
    ids = _ids(graph, node_type, torch.arange(graph[node_type].num_nodes))
    bound = int(ids.max()) + 1 if len(ids) else 0
    if bound - len(ids) > _MOST_ABSENT_IDS:
        raise ValueError(
            f'{store_name(node_type)} has {len(ids)} nodes with ids up to {bound - 1}, '
            f'and each id would get a vector. Delete n_id, or give it another name'
        )
    return bound
