"""Features for nodes that have none, from whom they are linked to."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor

from ...graph.hetero import CheckedGraph, EdgeType, NodeType, store_name
from ...graph.lookup import pair_keys, search_sorted
from .projection import Fitted, leading_directions, sample_rows

COMPONENTS = 128
# A graph is the fitted one, perhaps grown or thinned, if it has this share of a sample
# of the fitted links, beyond what chance gives.
_SAMPLED_LINKS, _LEAST_SHARE = 1024, 0.25


class Structure(Fitted):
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
    """

    vectors: Tensor
    sampled_links: Tensor

    def __init__(self) -> None:
        super().__init__('vectors', 'sampled_links')
        self.node_type: NodeType = ''
        self.edge_types: list[EdgeType] = []
        self.sizes: dict[NodeType, int] = {}

    @property
    def out_channels(self) -> int:
        return self.vectors.size(1)

    def fit(
        self,
        graph: CheckedGraph,
        node_type: NodeType,
        edge_types: Iterable[EdgeType] | None = None,
        components: int = COMPONENTS,
        seed: int = 0,
    ) -> Self:
        """Fits to those of ``edge_types``, by default all, that touch ``node_type``."""
        chosen = graph.edge_types if edge_types is None else edge_types
        self.node_type = node_type
        self.edge_types = sorted(t for t in chosen if node_type in t[::2])
        others = sorted({other for other, _, _ in self._ends(graph)})
        self.sizes = {t: _id_bound(graph, t) for t in others}

        links = self._links(graph)
        row, column = (torch.from_numpy(part).long() for part in links.nonzero())
        sample = sample_rows(len(row), _SAMPLED_LINKS, seed)
        ids = _ids(graph, node_type, row[sample])
        self.sampled_links = torch.stack([ids, column[sample]])
        if len(row) == 0:
            self.vectors = torch.zeros(links.shape[1], 0)
            return self

        rows = diags_array(links.sum(axis=1).clip(min=1) ** -0.5) @ links
        values, directions = leading_directions(rows, components, seed)
        # A direction past the matrix's rank is arbitrary.
        directions *= values > 1e-4 * values[0]
        self.vectors = directions * (links.shape[0] / values.square().mean()).sqrt()
        return self

    def forward(self, graph: CheckedGraph) -> Tensor:
        """The features of all nodes of the type, on the CPU.

        Raises:
            ValueError: If the graph is not the fitted one.
        """
        links = self._links(graph)
        self._check(graph, links)
        count = torch.from_numpy(links.sum(axis=1))
        for other, row, ids in self._ends(graph):
            count += row[ids >= self.sizes.get(other, 0)].bincount(minlength=len(count))
        sums = torch.from_numpy(links @ self.vectors.numpy(force=True))
        return self.scale(sums, count)

    def matches(self, graph: CheckedGraph) -> bool:
        """Whether this is the fitted graph, perhaps grown or thinned."""
        return self._has_fitted_links(graph, self._links(graph))

    def check(self, graph: CheckedGraph) -> None:
        """Raises a :class:`ValueError` unless the graph :meth:`matches`."""
        self._check(graph, self._links(graph))

    def vectors_of(self, node_type: NodeType) -> Tensor:
        """The vectors of the fitted neighbours of one type, by id."""
        parts: list[Tensor] = self.vectors.split(list(self.sizes.values()))
        return dict(zip(self.sizes, parts, strict=True))[node_type]

    @staticmethod
    def scale(sums: Tensor, count: Tensor) -> Tensor:
        """Features from each node's sum of vectors and its number of neighbours."""
        return sums * count.clamp(min=1).rsqrt()[:, None]

    def get_extra_state(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ('node_type', 'edge_types', 'sizes')}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _check(self, graph: CheckedGraph, links: csr_array) -> None:
        if not self._has_fitted_links(graph, links):
            raise ValueError(
                f'{store_name(self.node_type)} has no features, so the model learned '
                f'from its edges, and this graph has other edges or other node ids. '
                f'Keep the ids and append new nodes, or fit a model to this graph'
            )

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


def _ids(graph: CheckedGraph, node_type: NodeType, rows: Tensor) -> Tensor:
    store = graph[node_type]
    return store.n_id[rows] if 'n_id' in store else rows


def _id_bound(graph: CheckedGraph, node_type: NodeType) -> int:
    ids = _ids(graph, node_type, torch.arange(graph[node_type].num_nodes))
    return int(ids.max()) + 1 if len(ids) else 0
