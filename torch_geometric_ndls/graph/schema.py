"""What every model remembers of its graph, and checks later graphs against."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor
from torch_geometric.data.storage import BaseStorage

from ..storage.encoding import stored
from .clock import Clock
from .header import Header
from .hetero import CheckedGraph, EdgeType, NodeType, store_items, store_name
from .lazy import Matrix
from .rows import Table
from .time import DEFAULT_TIME_ATTR, find_times, with_numeric_times

Key = NodeType | EdgeType
# An attribute of a node type or of a relation.
Place = tuple[Key, str]

# A table that was read has lost its names, so its header is kept under this suffix.
_HEADER = '_ndls_header'


@stored('schema')
@dataclass(frozen=True, kw_only=True)
class Schema:
    """The tables, relations and times that a model reads.

    Attributes:
        headers: The columns of each table.
        relations: The relations that had edges. Each says of the attributes that the
            model reads on it whether they were there.
        timed: The stores that had times.
        time_attr: The attribute that holds times, or ``None`` if none are read.
        clock: What those times were.
    """

    headers: dict[Place, Header] = field(default_factory=dict)
    relations: dict[EdgeType, dict[str, bool]] = field(default_factory=dict)
    timed: list[Key] = field(default_factory=list)
    time_attr: str | None = None
    clock: Clock | None = None

    def fit(
        self,
        graph: CheckedGraph,
        tables: Iterable[Place],
        edge_attrs: Mapping[EdgeType, Iterable[str]],
    ) -> Self:
        """A copy that expects graphs like this one. Known tables keep their headers.

        Args:
            graph: The graph.
            tables: The tables to read, where the graph has them.
            edge_attrs: The relations to read, each with the attributes that later
                graphs must have too.
        """
        timed, clock = [], None
        if self.time_attr is not None:
            graph, clock = with_numeric_times(graph, self.time_attr)
            timed = [k for k, t in find_times(graph, self.time_attr).items() if len(t)]
        dated = timed if clock and clock.kind != 'numbers' else []
        headers = dict(self.headers)
        stores = dict(store_items(graph))
        for key, attr in tables:
            if attr in stores[key] and (header := _header(stores[key], attr)).width:
                if header.dates and attr + _HEADER not in stores[key]:
                    header = replace(header, is_timed=key in dated)
                known = headers.get((key, attr), header)
                is_like = known.names is None and known.width == header.width
                names = header.names if is_like else known.names
                headers[key, attr] = replace(known, names=names)
        relations = {
            edge_type: {attr: attr in stores[edge_type] for attr in attrs}
            for edge_type, attrs in edge_attrs.items()
            if stores[edge_type].num_edges
        }
        return replace(
            self,
            headers=headers,
            relations=relations,
            timed=timed,
            clock=clock or self.clock,
        )

    def read(self, graph: CheckedGraph) -> CheckedGraph:
        """A copy with the known tables as matrices of floats, and times as numbers.

        Raises:
            ValueError: If a table has other columns, or the times are of another kind.
        """
        graph = self.read_times(graph)
        for key, store in store_items(graph):
            for attr in [attr for attr in store if (key, attr) in self.headers]:
                header = self.headers[key, attr]
                if not (
                    store.get(attr + _HEADER) == header or self._is_read(store, attr)
                ):
                    store[attr + _HEADER] = header
                    store[attr] = read_table(graph, key, attr, header, self.time_attr)
        return graph

    def read_times(self, graph: CheckedGraph) -> CheckedGraph:
        """The half of :meth:`read` that concerns times."""
        if self.time_attr is None:
            return copy.copy(graph)
        graph, clock = with_numeric_times(graph, self.time_attr)
        if self.clock and clock:
            self.clock.check(clock, 'the fitted graph', "this graph's times")
        return graph

    def check(self, graph: CheckedGraph, is_request: bool = False) -> None:
        """Refuses a graph to predict on that lacks what the model has learned from.

        It may lack whole types and relations, unless it has others in their place.
        The nodes and edges of a request may come without times.
        """
        linked = [t for t, edges in graph.edge_items() if edges.num_edges]
        for edge_type in linked:
            for attr, was_there in self.relations.get(edge_type, {}).items():
                if was_there and attr not in graph[edge_type]:
                    raise missing(edge_type, attr)
                if attr in graph[edge_type] and not was_there:
                    raise ValueError(
                        f'The model was fitted without {store_name(edge_type)}.{attr}: '
                        f'delete it, or fit a model with it'
                    )
        if is_request:
            return
        self._check_names(linked)
        times = find_times(graph, self.time_attr) if self.timed else {}
        for key, _ in store_items(graph):
            has_times = key in times or self._reverse(key) in times
            if key in self.timed and not has_times and Table.of(graph, key).num_rows:
                raise missing(key, self.time_attr or DEFAULT_TIME_ATTR)

    def _knows(self, edge_type: EdgeType) -> bool:
        return edge_type in self.relations

    def _reverse(self, key: Key) -> Key:
        """The store that can stand in for another."""
        return key

    def _is_read(self, store: BaseStorage, attr: str) -> bool:
        """Whether a table has been through more than this schema already."""
        return False

    def _check_names(self, linked: list[EdgeType]) -> None:
        absent = [t for t in self.relations if {t, self._reverse(t)}.isdisjoint(linked)]
        for new in (t for t in linked if not self._knows(t)):
            for old in absent:
                if set(new[::2]) == set(old[::2]) or new[1] == old[1] != 'to':
                    raise ValueError(
                        f'The graph lacks {old}, which the model was fitted on, and '
                        f'has {new}, which it does not know. If they are the same '
                        f'relation, give it the old name'
                    )


def _header(store: BaseStorage, attr: str) -> Header:
    return store.get(attr + _HEADER) or Header.of(store[attr])


def read_table(
    graph: CheckedGraph,
    key: Key,
    attr: str,
    header: Header,
    time_attr: str | None = None,
) -> Matrix:
    """One table of a graph, as a header reads it."""
    table = Table.of(graph, key)
    if attr not in table.attrs:
        raise missing(key, attr)
    value = table.attrs[attr]
    if not isinstance(key, str) and isinstance(value, Tensor) and value.dim() > 2:
        value = value.flatten(1)
    if table.num_rows == 0:
        return torch.empty(0, header.width)
    time = table.attrs.get(time_attr or DEFAULT_TIME_ATTR)
    return header.read(value, table.num_rows, f'{table.name}.{attr}', time)


def missing(key: Key, attr: str) -> ValueError:
    return ValueError(
        f'{store_name(key)}.{attr} is missing, but the model was fitted with it'
    )
