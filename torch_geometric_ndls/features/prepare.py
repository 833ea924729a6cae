from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.datapipes import functional_transform
from torch_geometric.transforms import BaseTransform

from ..graph.derived import derive_features
from ..graph.features import read_features
from ..graph.hetero import (
    Graph,
    NodeType,
    as_cpu_hetero,
    as_homogeneous,
    resolve_node_type,
    store_name,
)
from ..graph.reverse import add_reverses
from ..graph.schema import Schema
from ..graph.time import (
    DEFAULT_TIME_ATTR,
    SCALED_TIME,
    Times,
    find_times,
    read_times,
    up_to,
)


@functional_transform('prepare_graph')
class PrepareGraph(BaseTransform):
    r"""Adds what an encoder needs to a graph (functional name: ``prepare_graph``).

    - Every relation gets a reverse, ``rev_{relation}``, unless the graph has one
      under any name. A :class:`~torch_geometric.data.Data` becomes undirected.
    - A node type without ``x`` gets, for each incoming relation, the mean of its
      neighbours' features and :math:`\log(1 + \text{degree})`. No weight belongs to
      a node id, so a model works on new nodes.
    - Times are written to ``scaled_time`` in float64, whatever their unit.
    - ``x`` becomes dense, in torch's default type. Lists and arrays of strings, which
      PyG's loaders cannot slice, are left out.

    The result is on the CPU, with its types in alphabetical order, and applying the
    transform again changes nothing. ``model.prepare`` is a fitted one: it gives every
    graph the types, their order and the time scale that the model was trained with.

    Args:
        time_attr: The node or edge attribute that holds times. By default
            ``'time'``, where present.
        replace_features: Node types whose ``x`` is replaced by derived features.
            Use it where ``x`` was itself made from the neighbours' features, which
            would give away the targets of pre-training.

    Example:
        >>> metadata = PrepareGraph()(graph).metadata()
    """

    def __init__(
        self, time_attr: str | None = None, replace_features: Iterable[NodeType] = ()
    ) -> None:
        if isinstance(replace_features, str):
            replace_features = [replace_features]
        self.time_attr = time_attr
        self.replace_features = list(replace_features)
        self.schema = Schema()

    def fit(
        self,
        data: Graph,
        *,
        time_attr: str | None = None,
        max_time: float | None = None,
    ) -> Self:
        """Returns a transform that also knows the types and time scale of ``data``.

        Args:
            data: The graph.
            time_attr: Replaces this transform's time attribute.
            max_time: Later times have no say in the scale.
        """
        graph = as_cpu_hetero(data)
        fitted = type(self)(time_attr or self.time_attr, self.replace_features)
        schema = self.schema
        if fitted._time_name != self._time_name:
            schema = replace(schema, time_scale=None)
        if not schema.widths:
            for node_type in self.replace_features:
                resolve_node_type(graph, node_type)

        if time_attr is not None or not schema.widths:
            times = read_times(graph, fitted.time_attr)
        else:
            times = fitted.times(graph)
        if max_time is not None:
            times = {key: time[up_to(time, max_time)] for key, time in times.items()}
        fitted.schema = schema.extended(graph, times, self.replace_features)
        return fitted

    def forward(self, data: Graph) -> Graph:
        graph = self.to_hetero(data)
        return as_homogeneous(graph) if isinstance(data, Data) else graph

    def to_hetero(self, data: Graph) -> HeteroData:
        """Like a call, but returns a ``Data`` as a graph with one node type."""
        schema = self.fit(data).schema
        source = add_reverses(as_cpu_hetero(data), schema.reverses, self._time_name)

        graph = HeteroData()
        for node_type, width in schema.widths.items():
            store = graph[node_type]
            store.num_nodes = 0
            if node_type in source.node_types:
                store.update(_sliceable(source[node_type].items()))
            if node_type not in schema.derived:
                x = source[node_type].x if store.num_nodes else torch.empty(0, width)
                name = f'{store_name(node_type)}.x'
                x = read_features(x, store.num_nodes, name).detach()
                store.x = x.to(torch.get_default_dtype())
        for edge_type, store in source.edge_items():
            graph[edge_type].update(_sliceable(store.items()))

        for node_type, layout in schema.derived.items():
            derive_features(graph, node_type, layout)
        times = {key: time for key, time in self.times(source).items() if len(time)}
        if times and schema.time_scale:
            # Shifted first, since float64 cannot hold every int64.
            origin = min(time.min().item() for time in times.values())
            for key, time in times.items():
                shifted = (time if isinstance(origin, int) else time.double()) - origin
                graph[key][SCALED_TIME] = shifted.double() / schema.time_scale
        return graph

    def add_reverses(self, data: Graph) -> HeteroData:
        """Only adds the reverses that this fitted transform knows."""
        return add_reverses(as_cpu_hetero(data), self.schema.reverses, self._time_name)

    def to_json(self) -> dict[str, Any]:
        return {
            'time_attr': self.time_attr,
            'replace_features': self.replace_features,
            'schema': self.schema.to_json(),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        prepare = cls(saved['time_attr'], saved['replace_features'])
        prepare.schema = Schema.from_json(saved['schema'])
        return prepare

    @property
    def _time_name(self) -> str:
        return self.time_attr or DEFAULT_TIME_ATTR

    def times(self, graph: HeteroData) -> Times:
        """The unscaled times, or none if the graph lacks the time attribute."""
        return find_times(graph, self.time_attr)

    def __repr__(self) -> str:
        fitted = f', schema={self.schema}' if self.schema.widths else ''
        return (
            f'{type(self).__name__}(time_attr={self.time_attr!r}, '
            f'replace_features={self.replace_features}{fitted})'
        )


def _sliceable(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for key, value in items:
        if isinstance(value, torch.Tensor):
            if value.layout == torch.strided and key != SCALED_TIME:
                kept[key] = value
        elif isinstance(value, str | int | float):
            kept[key] = value
    return kept
