"""A graph as the row models see it: means along relations, and smoothing."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.utils import coalesce

from ...graph.hetero import CheckedGraph, NodeType
from ...graph.lazy import Matrix
from ...graph.schema import Key, missing
from ...smoothing import Smoother
from ...smoothing.aggregation import Aggregation
from ...smoothing.labels import MAX_COLUMNS, Depth
from ...smoothing.sparse import pack
from ...utils.cache import Cache
from .paths import Path, Step, edge_weights, list_edges
from .scope import Scope


class GraphView:
    """A whole graph. It lays relations out on first use, and keeps what has a key.

    Subclasses show a graph at an earlier time, or new nodes beside a graph.
    """

    # How many columns of predictions are smoothed at a time.
    max_columns = MAX_COLUMNS

    def __init__(self, graph: CheckedGraph, scope: Scope) -> None:
        self.graph = graph
        self.scope = scope
        self.node_type = scope.node_type
        self.cache = Cache()
        self._depths: set[Depth] = set()
        self._hops: dict[float, tuple[int, Tensor]] = {}

    def forget(self, *names: str) -> None:
        """Drops all that is kept under keys that begin with one of the names."""
        for key in list(self.cache):
            if isinstance(key, tuple) and key[0] in names:
                del self.cache[key]

    def size(self, node_type: NodeType) -> int:
        """The number of nodes that steps lead from and to."""
        has_type = node_type in self.graph.node_types
        return (self.graph.get_node_store(node_type).num_nodes or 0) if has_type else 0

    def count(self, node_type: NodeType) -> int:
        """The number of nodes whose attributes the view has. They come first."""
        return self.size(node_type)

    def attrs(self, node_type: NodeType) -> Any:
        has_type = node_type in self.graph.node_types
        return self.graph.get_node_store(node_type) if has_type else {}

    def ids(self, node_type: NodeType) -> Tensor:
        """The ids that those nodes have in the graph that this is a part of."""
        ids: Tensor = self.attrs(node_type).get('n_id')
        return torch.arange(self.count(node_type)) if ids is None else ids

    def has(self, key: Key, attr: str) -> bool:
        """Whether the model reads this table."""
        return (key, attr) in self.scope.schema.headers

    def matrix(self, key: Key, attr: str) -> Matrix:
        """A table of those nodes, or of the edges of a relation."""
        if isinstance(key, str):
            attrs, count = self.attrs(key), self.count(key)
        else:
            attrs, count = self.graph[key], self.graph[key].num_edges
        if count == 0:
            return torch.empty(0, self.scope.schema.headers[key, attr].width)
        if attr not in attrs:
            raise missing(key, attr)
        x: Matrix = attrs[attr]
        return x

    def names(self, key: Key, attr: str) -> list[str]:
        """The names of a table's columns."""
        return self.scope.schema.headers[key, attr].labels(attr)

    def complete(
        self, key: Hashable, node_type: NodeType, compute: Callable[[], Tensor]
    ) -> Tensor:
        """Values for all nodes of a type, from those of its first :meth:`count`."""
        return self.cache(key, compute)

    def edges(
        self, step: Step, values: dict[Any, Tensor]
    ) -> tuple[Tensor, Tensor | None]:
        """The edges that can be seen; see :func:`list_edges`."""
        return list_edges(self.graph, step, values)

    def aggregation(self, step: Step) -> Aggregation:
        """A step without self loops. Repeated edges keep their greatest weight."""

        def lay_out() -> Aggregation:
            index, weight = self.distinct_edges(step)
            size = self.size(step.source), self.size(step.target)
            return Aggregation(index, size, weight)

        return self.cache(('layout', step), lay_out)

    def degree(self, step: Step) -> Tensor:
        """Two columns: each node's number of neighbours, and their total weight."""

        def find() -> Tensor:
            layout = self.aggregation(step)
            count = layout.degree[:, None].float()
            if layout.weight is None:
                return count.expand(-1, 2)
            return torch.cat([count, layout.sum(torch.ones(layout.size[0], 1))], dim=1)

        return self.cache(('degree', step), find)

    def steps_to(self, node_type: NodeType) -> list[Step]:
        return [step for step in self.scope.steps if step.target == node_type]

    def total_degree(self, node_type: NodeType) -> Tensor:
        """:meth:`degree` over all steps to a type."""

        def add() -> Tensor:
            zero = torch.zeros(self.size(node_type), 2)
            return sum(map(self.degree, self.steps_to(node_type)), zero)

        return self.cache(('total degree', node_type), add)

    def mean(self, step: Step, x: Tensor, key: Hashable = None) -> Tensor:
        """The mean of each node's neighbours, or NaN. It is kept under a ``key``."""
        if key is None:
            return self.aggregation(step).mean(x)
        return self.cache(key, lambda: self.aggregation(step).mean(x))

    def mean_of_means(
        self, path: Path, x: Tensor, rows: Tensor, key: Hashable
    ) -> Tensor:
        """Some rows' means along the last two steps of a path.

        The means after the first of them are kept under ``key``.
        """
        middle = self.cache(key, lambda: self.mean(path[-2], x, key))
        return self.aggregation(path[-1]).mean(middle, rows)

    @cached_property
    def smoother(self) -> Smoother:
        scope = self.scope
        return Smoother.from_data(
            self.graph, scope.node_type, scope.r, scope.edge_types
        )

    def expect(self, depths: Iterable[Depth]) -> None:
        """Names depths that may be asked for, so that one walk finds them all."""
        self._depths |= set(depths)

    def hops(self, eps: float, max_hops: int) -> Tensor:
        """Each node's LSI."""
        if self._hops.get(eps, (-1,))[0] < max_hops:
            depths = self._depths | {(eps, max_hops)}
            values, cap = sorted({e for e, _ in depths}), max(cap for _, cap in depths)
            for value, hops in zip(
                values, self.smoother.hops_many(values, cap), strict=True
            ):
                self._hops[value] = cap, hops.short()
            self._depths = set()
        return self._hops[eps][1].clamp(max=max_hops)

    def smooth(
        self, x: Tensor, depths: Sequence[Depth], rows: Tensor | None, key: Hashable
    ) -> list[Tensor]:
        """NDLS at several depths. ``key`` says what ``x`` is, for bound graphs."""
        hops = [self.hops(*depth) for depth in depths]
        return self.smoother.smooth_many(x, hops, rows=rows)

    def distinct_edges(self, step: Step) -> tuple[Tensor, Tensor | None]:
        """A step's edges without loops, each pair once and with its greatest weight."""
        index, weight = self.edges(step, edge_weights(self.graph, step))
        sources, targets = index.numpy()
        kept = (sources != targets) | (step.source != step.target)
        if weight is not None:
            bound = max(self.size(step.source), self.size(step.target), 1)
            return coalesce(index[:, kept], weight[kept].double(), bound, 'max')
        # NumPy sorts and filters several times faster than torch.
        keys = pack(targets, sources)[kept]
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) > 0]
        return torch.from_numpy(np.stack([keys & 2**32 - 1, keys >> 32])), None
