import copy
import warnings
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import pandas as pd
import torch
from pandas.api.types import is_numeric_dtype
from torch_geometric.data import HeteroData
from torch_geometric.data.datapipes import functional_transform
from torch_geometric.transforms import BaseTransform

from ...graph.derived import append_columns, derive_features, layout_width, own_features
from ...graph.features import read_matrix
from ...graph.header import Header
from ...graph.hetero import (
    CheckedGraph,
    Graph,
    NodeType,
    graph_device,
    read_graph,
    resolve_node_type,
    store_items,
    store_name,
    to_user,
)
from ...graph.lazy import LazyRows
from ...graph.reverse import add_reverses, check_reverses, find_reverses
from ...graph.schema import Place
from ...graph.time import DEFAULT_TIME_ATTR, SCALED_TIME, Times, find_times, read_times
from ...storage.encoding import stored
from ..columns.placeholders import find_identities, warn_of_placeholders
from .closed_form import ClosedForm
from .given import (
    EDGE_ATTRS,
    check_precision,
    find_neighbor_means,
    given_width,
    read_given,
)
from .input import X_DIGEST, EncoderInput
from .schema import EDGE_INPUT, PreparedSchema, time_scale


@stored('prepare_graph')
@functional_transform('prepare_graph')
class PrepareGraph(BaseTransform):
    r"""Adds what an encoder needs to a graph (functional name: ``prepare_graph``).

    - Every relation gets a reverse, ``rev_{relation}``, unless the graph has one
      under any name. A :class:`~torch_geometric.data.Data` becomes undirected.
    - A node type without ``x`` gets, for each incoming relation, the mean of its
      neighbours' features and :math:`\log(1 + \text{degree})`.
    - Times are written to ``scaled_time`` in float64, whatever their unit.
    - ``x`` becomes dense, in torch's default type. Lists and arrays of strings, which
      PyG's loaders cannot slice, are left out.

    The result has its types in alphabetical order, and applying the transform again
    changes nothing. ``model.prepare`` is a fitted one: it gives every graph the types,
    their order and the scales that the model was trained with.

    Args:
        time_attr: The node or edge attribute that holds times. By default
            ``'time'``, where present.
        replace_features: Node types whose ``x`` is replaced by derived features. By
            default those whose ``x`` is the mean of their neighbours', which would
            give away the targets of pre-training, and with an input stage those whose
            ``x`` is a large identity matrix. With ``[]`` all stay.
        input_stage: Whether to also scale the input, as :class:`HGTEncoder` does. Bags
            of words are weighted and projected, other columns scaled robustly, and NaN
            is a missing value. Every type gets its log degrees, and one with no
            features on itself or its neighbours gets a projection of its edges.
            ``edge_weight`` and ``edge_attr`` become ``edge_input``.

    Attributes:
        schema: The fitted types, widths and time scale.
        replaced: The types whose ``x`` is replaced, as given or as found.
        closed_form: What :func:`pretrain` has solved without training, if anything.
            Its columns are the last of each ``x``.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> PrepareGraph(input_stage=True)(KarateClub()[0]).x.shape
        torch.Size([34, 35])
    """

    closed_form: ClosedForm | None = None

    def __init__(
        self,
        time_attr: str | None = None,
        replace_features: Iterable[NodeType] | None = None,
        *,
        input_stage: bool = False,
    ) -> None:
        if isinstance(replace_features, str):
            replace_features = [replace_features]
        self.time_attr = time_attr
        self.replace_features = (
            None if replace_features is None else [*replace_features]
        )
        self.input_stage = input_stage
        self.schema = PreparedSchema()
        self.input = EncoderInput()
        self.replaced = list(self.replace_features or ())

    def fit(self, data: Graph) -> Self:
        """Learns the types and scales of ``data``, and returns this transform."""
        graph = read_graph(data)
        self.replaced = self.find_replaced(graph)
        if self.input_stage and self.replace_features is None:
            warn_of_placeholders(graph)
            self.replaced += [
                t for t in find_identities(graph) if t not in self.replaced
            ]
        self.schema = PreparedSchema()
        self.input = EncoderInput()
        self.closed_form = None
        read_times(graph, self.time_attr)
        self._add_types(graph)
        return self

    def find_replaced(self, graph: CheckedGraph) -> list[NodeType]:
        """The types to replace. A part of a graph may hide what the whole has shown."""
        if self.replace_features is not None:
            return [resolve_node_type(graph, t) for t in self.replace_features]
        found = find_neighbor_means(graph)
        if new := {t: source for t, source in found.items() if t not in self.replaced}:
            warnings.warn(
                f'The features of {list(new)} are means of those of '
                f'{sorted(set(new.values()))}, which they would give away, so they are '
                f'derived anew for each batch. Keep them with replace_features=[]',
                stacklevel=4,
            )
        return [*self.replaced, *new]

    def extended(self, graph: CheckedGraph, time_attr: str | None = None) -> Self:
        """A copy that also knows the new types of ``graph``. Known ones stay as is.

        Raises:
            ValueError: If a known type's feature width has changed.
        """
        other = copy.copy(self)
        other.time_attr = time_attr or self.time_attr
        if not self.schema.widths:
            return other.fit(graph)
        if other._time_name != self._time_name:
            other.schema = replace(self.schema, time_scale=None, clock=None)
        if time_attr is not None:
            read_times(graph, time_attr)
        other._add_types(graph)
        return other

    def with_closed_form(self, closed_form: ClosedForm | None) -> Self:
        """A copy that writes another closed form, or none."""
        other = copy.copy(self)
        other.closed_form = closed_form
        return other

    @property
    def widths(self) -> dict[NodeType, int]:
        """The width of each type's prepared ``x``."""
        last = 0 if self.closed_form is None else self.closed_form.channels
        return {t: width + last for t, width in self.schema.widths.items()}

    def check(self, graph: CheckedGraph) -> None:
        """Refuses a graph that the fitted input would misread."""
        self.schema.check(graph)
        self.input.check_structure(graph)

    def forward(self, data: Graph) -> Graph:
        checked = read_graph(data)
        check_reverses(checked)
        self.check(checked)
        graph, device = self.to_hetero(checked), graph_device(data)
        for _, store in store_items(graph):
            store.pop(X_DIGEST, None)
            for key, value in store.items():
                if isinstance(value, LazyRows):  # PyG's loaders need tensors.
                    store[key] = value = value[:]
                # Encoders read times on the CPU, and MPS has no float64.
                if isinstance(value, torch.Tensor) and key != SCALED_TIME:
                    store[key] = value.to(device)
        return to_user(graph, like=data)

    def to_hetero(self, data: Graph) -> CheckedGraph:
        """The prepared graph in our own form, with mapped features still unread."""
        data = read_graph(data)
        fitted = self.extended(data)
        schema, source = fitted.schema, fitted.add_reverses(data)
        graph = CheckedGraph()
        for node_type in schema.widths:
            graph[node_type].num_nodes = 0
        for key, store in store_items(source):
            graph[key].update(_sliceable(store.items()))
        fitted.input.write(graph, source, schema, missing=self.input_stage)
        if self.closed_form is not None:
            append_columns(graph, self.closed_form(graph))

        times = {key: time for key, time in fitted.times(source).items() if len(time)}
        if times and schema.time_scale:
            # Shifted first, since float64 cannot hold every int64.
            origin = min(time.min().item() for time in times.values())
            for key, time in times.items():
                shifted = (time if isinstance(origin, int) else time.double()) - origin
                graph[key][SCALED_TIME] = shifted.double() / schema.time_scale
        return graph

    def derive(self, prepared: CheckedGraph, lazy: bool = False) -> CheckedGraph:
        """A copy of a prepared graph, with columns derived from its present edges.

        With ``lazy``, they are computed for each batch, and take no memory.
        """
        graph = copy.copy(prepared)
        own = {t: own_features(store) for t, store in graph.node_items()}
        derive_features(graph, own, lazy)
        if self.closed_form is not None:
            append_columns(graph, self.closed_form(graph))
        return graph

    def add_reverses(self, data: Graph) -> CheckedGraph:
        """Only reads the tables and times, and adds the reverses that it knows."""
        graph = self.schema.read(read_graph(data))
        for edges in graph.edge_stores:
            for attr, value in edges.items():  # Reverses copy arrays alone.
                if isinstance(value, LazyRows):
                    edges[attr] = value[:]
        return add_reverses(graph, self.schema.reverses, self._time_name)

    def times(self, graph: HeteroData) -> Times:
        """The unscaled times, or none if the graph lacks the time attribute."""
        return find_times(graph, self.time_attr)

    def to_fields(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_fields(cls, **fields: Any) -> Self:
        prepare = cls()
        vars(prepare).update(fields)
        return prepare

    @property
    def _time_name(self) -> str:
        return self.time_attr or DEFAULT_TIME_ATTR

    def _add_types(self, graph: CheckedGraph) -> None:
        old = replace(self.schema, time_attr=self._time_name)
        new = sorted(set(graph.node_types) - set(old.widths))
        reverses = find_reverses(graph, old.reverses)
        fresh = [t for t in graph.edge_types if t in reverses and t not in old.reverses]
        self._check_features(graph)
        old.read_times(graph)

        given = [t for t in graph.node_types if t in new or t in old.given]
        tables: list[Place] = [(t, 'x') for t in given if t not in self.replaced]
        edge_given = dict(old.edge_given)
        for edge_type in fresh if self.input_stage else ():
            edges = graph[edge_type]
            found = tuple(
                Header.of(edges[a]).width if a in edges else 0 for a in EDGE_ATTRS
            )
            if any(found):
                tables.append((edge_type, 'edge_attr'))
                edge_given[edge_type] = found
                edge_given.setdefault(reverses[edge_type], found)
        edge_attrs = {
            t: [a for a in compress(EDGE_ATTRS, edge_given.get(t, ())) if a in edges]
            for t, edges in graph.edge_items()
        }
        schema = old.fit(_own_columns(graph), tables, edge_attrs)
        headers = dict(schema.headers)
        for (key, attr), header in schema.headers.items():
            if not isinstance(key, str):  # A later graph may list the reverse too.
                headers.setdefault((reverses[key], attr), header)
        present = {*old.reverses, *graph.edge_types}
        schema = replace(
            schema,
            headers=headers,
            reverses=reverses,
            added=(*old.added, *(t for t in reverses if t not in present)),
            edge_given=edge_given,
            time_scale=old.time_scale or time_scale(self.times(graph)),
        )
        if self.input_stage:
            self.input = self.input.extended(schema.read(graph), schema, new)
        elif unchecked := schema.given.keys() & new:
            numeric = schema.read(graph)
            for node_type in unchecked:
                check_precision(read_given(numeric, node_type), node_type)
        widths, derived = dict(old.widths), dict(old.derived)
        for node_type in new:
            if node_type not in schema.given or self.input_stage:
                derived[node_type] = self.input.layout(node_type, schema)
            own = self.input.width(node_type, schema)
            widths[node_type] = own + layout_width(derived.get(node_type, {}))
        on_edges = {t: self.input.stages[t].width() for t in edge_given}
        self.schema = replace(
            schema, widths=widths, derived=derived, edge_widths=on_edges
        )

    def _check_features(self, graph: CheckedGraph) -> None:
        given = self.schema.given
        for node_type, store in graph.node_items():
            if node_type not in self.schema.widths or not store.num_nodes:
                continue
            if (
                isinstance(x := store.get('x'), pd.DataFrame)
                and Header.of(x).categories
            ):
                continue  # The fitted categories decide its width.
            width = 0 if node_type in self.replaced else given_width(store)
            is_same = width == given.get(node_type, 0)
            if not (is_same or self.input.has_staged(node_type, store)):
                raise ValueError(
                    f'{store_name(node_type)}.x has {width or "no"} features, but '
                    f'the model was built for {given.get(node_type, "none")}'
                )

    def __repr__(self) -> str:
        staged = ', input_stage=True' if self.input_stage else ''
        fitted = f', schema={self.schema}' if self.schema.widths else ''
        return (
            f'{type(self).__name__}(time_attr={self.time_attr!r}, '
            f'replace_features={self.replace_features}{staged}{fitted})'
        )


def _own_columns(graph: CheckedGraph) -> CheckedGraph:
    """A graph that may have been prepared before, without its derived columns."""
    graph = copy.copy(graph)
    for store in graph.node_stores:
        if 'x' in store:
            store.x = own_features(store)
    return graph


def _sliceable(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for key, value in items:
        if isinstance(value, pd.DataFrame) and all(map(is_numeric_dtype, value.dtypes)):
            value = read_matrix(value, len(value), key)
        if isinstance(value, torch.Tensor):
            if value.layout == torch.strided and key not in (SCALED_TIME, EDGE_INPUT):
                kept[key] = value
        elif isinstance(value, str | int | float):
            kept[key] = value
    return kept
