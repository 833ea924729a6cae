"""What a model must remember of a graph in order to read others like it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch_geometric.data import HeteroData
from torch_geometric.typing import SparseTensor

from .derived import LAYOUT_ATTR, Layout, layout_width
from .hetero import EdgeType, NodeType, store_name
from .reverse import Reverses, find_reverses
from .time import Times

# The units of scaled time between a graph's early and late times.
TIME_SPAN = 50


@dataclass(frozen=True)
class Schema:
    """The types of a prepared graph, in order.

    Attributes:
        widths: The number of input features of each node type.
        derived: How the features of types without their own are laid out.
        reverses: Each relation with its reverse, which may be itself.
        added: The relations that the user's graph lacked.
        time_scale: The length of one unit of scaled time, if there are times.
    """

    widths: dict[NodeType, int] = field(default_factory=dict)
    derived: dict[NodeType, Layout] = field(default_factory=dict)
    reverses: Reverses = field(default_factory=dict)
    added: tuple[EdgeType, ...] = ()
    time_scale: float | None = None

    @property
    def metadata(self) -> tuple[list[NodeType], list[EdgeType]]:
        return list(self.widths), list(self.reverses)

    def extended(
        self, graph: HeteroData, times: Times, replaced: Collection[NodeType]
    ) -> 'Schema':
        """Adds the types of ``graph`` that are new; known ones stay as they are.

        Raises:
            ValueError: If a known type's feature width has changed.
        """
        reverses = find_reverses(graph, self.reverses)
        given = {t: w for t, w in self.widths.items() if t not in self.derived}
        for node_type, store in graph.node_items():
            is_given = 'x' in store and LAYOUT_ATTR not in store
            width = 0
            if is_given and node_type not in replaced:
                width = _width(store.x)
            expected = given.get(node_type, 0)
            if node_type in self.widths and width != expected and store.num_nodes:
                raise ValueError(
                    f'{store_name(node_type)}.x has {width or "no"} features, but '
                    f'the model was built for {expected or "none"}'
                )
            if node_type not in self.widths and width:
                given[node_type] = width

        widths, derived = dict(self.widths), dict(self.derived)
        for node_type in sorted(graph.node_types):
            if node_type in given:
                widths[node_type] = given[node_type]
            elif node_type not in derived:
                incoming = sorted(t for t in reverses if t[2] == node_type)
                derived[node_type] = {t: given.get(t[0], 0) for t in incoming}
                widths[node_type] = layout_width(derived[node_type])

        present = {*self.reverses, *graph.edge_types}
        added = (*self.added, *(t for t in reverses if t not in present))
        return Schema(
            widths, derived, reverses, added, self.time_scale or _scale(times)
        )

    def ordered(
        self, node_types: Sequence[NodeType], edge_types: Sequence[EdgeType]
    ) -> 'Schema':
        """The same types in another order."""
        widths = {t: self.widths[t] for t in node_types}
        return replace(
            self, widths=widths, reverses={t: self.reverses[t] for t in edge_types}
        )

    def new_in(self, other: 'Schema') -> list[NodeType | EdgeType]:
        """The node and edge types that only ``other`` has."""
        known = {*self.widths, *self.reverses}
        types: list[NodeType | EdgeType] = [*other.widths, *other.reverses]
        return [key for key in types if key not in known]

    def to_json(self) -> dict[str, Any]:
        return {
            'widths': self.widths,
            'derived': {t: list(layout.items()) for t, layout in self.derived.items()},
            'reverses': list(self.reverses.items()),
            'added': self.added,
            'time_scale': self.time_scale,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls(
            widths=saved['widths'],
            derived={
                node_type: {tuple(edge_type): width for edge_type, width in layout}
                for node_type, layout in saved['derived'].items()
            },
            reverses={
                tuple(first): tuple(second) for first, second in saved['reverses']
            },
            added=tuple(tuple(edge_type) for edge_type in saved['added']),
            time_scale=saved['time_scale'],
        )


def _width(x: Any) -> int:
    shape = x.sizes() if isinstance(x, SparseTensor) else np.shape(x)
    return math.prod(shape[1:])


def _scale(times: Times) -> float | None:
    """Rests on quantiles, so that a few placeholder times do not squash the rest."""
    if not any(len(time) for time in times.values()):
        return None
    values = torch.cat(list(times.values()))
    offsets = (values - values.min()).numpy()
    first, early, late, last = np.quantile(offsets, [0, 0.01, 0.99, 1])
    return float(late - early or last - first or TIME_SPAN) / TIME_SPAN
