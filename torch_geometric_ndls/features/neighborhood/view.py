"""A graph as the row models see it: means along relations, and smoothing."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch_geometric.utils import coalesce

from ...graph.hetero import CheckedGraph, EdgeType, NodeType, store_name
from ...graph.lazy import Matrix
from ...smoothing import Smoother
from ...smoothing.aggregation import Aggregation
from ...smoothing.labels import MAX_COLUMNS, Depth
from ..columns.reader import open_matrix
from .paths import Step, list_edges

T = TypeVar('T')


class Scope(NamedTuple):
    """What a model reads of any graph.

    Attributes:
        node_type: The type whose nodes are the rows.
        edge_types: The relations to smooth on, or :obj:`None` for all.
        steps: The steps along them.
        r: The exponent of the normalisation in smoothing.
    """

    node_type: NodeType
    edge_types: list[EdgeType] | None
    steps: list[Step]
    r: float


class GraphView:
    """A whole graph. It lays relations out on first use, and keeps what has a key.

    Subclasses show a graph at an earlier time, or new nodes beside a graph.
    """

    # How many columns of predictions are smoothed at a time.
    max_columns = MAX_COLUMNS

    def __init__(self, graph: CheckedGraph, scope: Scope) -> None:
        self.graph, self.scope = graph, scope
        self.origin = graph  # The graph that this one was cut from.
        self.node_type = scope.node_type
        self.cache: dict[Hashable, Any] = {}
        self.matrices: dict[tuple[NodeType, str], Matrix] = {}
        self._depths: set[Depth] = set()
        self._hops: dict[float, tuple[int, Tensor]] = {}

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self.cache:
            self.cache[key] = compute()
        result: T = self.cache[key]
        return result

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

    def matrix(self, node_type: NodeType, attr: str, width: int | None) -> Matrix:
        """A checked attribute of those nodes, which had ``width`` columns in fit."""
        name, count = f'{store_name(node_type)}.{attr}', self.count(node_type)
        if attr not in self.attrs(node_type):
            if count == 0 and width is not None:
                return torch.empty(0, width)
            raise ValueError(f'{store_name(node_type)} has no features: set {attr!r}')
        value = self.attrs(node_type)[attr]
        if (node_type, attr) not in self.matrices:
            self.matrices[node_type, attr] = open_matrix(value, count, name)
        x = self.matrices[node_type, attr]
        if width not in (None, x.shape[1]):
            raise ValueError(
                f'{name} has {x.shape[1]} features, but the model was fitted on {width}'
            )
        return x

    def names(self, node_type: NodeType, attr: str) -> list[str]:
        """The names of a ``DataFrame``'s columns, or else ``x0``, ``x1`` and so on."""
        width = self.matrix(node_type, attr, None).shape[1]
        names = getattr(self.origin[node_type].get(attr), 'columns', None)
        return (
            [f'{attr}{i}' for i in range(width)]
            if names is None
            else [*map(str, names)]
        )

    def complete(
        self, key: Hashable, node_type: NodeType, compute: Callable[[], Tensor]
    ) -> Tensor:
        """Values for all nodes of a type, from those of its first :meth:`count`."""
        return self.cached(key, compute)

    def edges(
        self, step: Step, values: dict[Any, Tensor]
    ) -> tuple[Tensor, Tensor | None]:
        """The edges that can be seen; see :func:`list_edges`."""
        return list_edges(self.graph, step, values)

    def aggregation(self, step: Step) -> Aggregation:
        """A step without self loops. Repeated edges keep their greatest weight."""

        def lay_out() -> Aggregation:
            index, weight = self._distinct_edges(step)
            size = self.size(step.source), self.size(step.target)
            return Aggregation(index, size, weight)

        return self.cached(('layout', step), lay_out)

    def degree(self, step: Step) -> Tensor:
        """Two columns: each node's number of neighbours, and their total weight."""

        def find() -> Tensor:
            layout = self.aggregation(step)
            count = layout.degree[:, None].float()
            if layout.weight is None:
                return count.expand(-1, 2)
            return torch.cat([count, layout.sum(torch.ones(layout.size[0], 1))], dim=1)

        return self.cached(('degree', step), find)

    def steps_to(self, node_type: NodeType) -> list[Step]:
        return [step for step in self.scope.steps if step.target == node_type]

    def total_degree(self, node_type: NodeType) -> Tensor:
        """:meth:`degree` over all steps to a type."""

        def add() -> Tensor:
            zero = torch.zeros(self.size(node_type), 2)
            return sum(map(self.degree, self.steps_to(node_type)), zero)

        return self.cached(('total degree', node_type), add)

    def mean(self, step: Step, x: Tensor, key: Hashable = None) -> Tensor:
        """The mean of each node's neighbours, or NaN. It is kept under a ``key``."""
        if key is None:
            return self.aggregation(step).mean(x)
        return self.cached(key, lambda: self.aggregation(step).mean(x))

    @cached_property
    def smoother(self) -> Smoother:
        node_type, edge_types, _, r = self.scope
        return Smoother.from_data(self.graph, node_type, r, edge_types)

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

    def _distinct_edges(self, step: Step) -> tuple[Tensor, Tensor | None]:
        stores = [(t, self.graph[t]) for t in step[:2] if t in self.graph.edge_types]
        weights = {t: s.edge_weight.detach() for t, s in stores if 'edge_weight' in s}
        index, weight = self.edges(step, weights)
        if step.source == step.target:
            kept = index[0] != index[1]
            index, weight = index[:, kept], None if weight is None else weight[kept]
        bound = max(self.size(step.source), self.size(step.target), 1)
        if weight is not None:
            return coalesce(index, weight.double(), bound, 'max')
        keys = index[1] * bound + index[0]
        keys.numpy().sort()  # Several times faster than torch's.
        keys = keys.unique_consecutive()
        return torch.stack([keys % bound, keys // bound]), None
