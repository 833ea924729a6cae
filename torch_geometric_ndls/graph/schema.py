"""What a model must remember of a graph in order to read others like it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import torch

from .derived import Layout, layout_width
from .hetero import EdgeType, NodeType
from .reverse import Reverses
from .time import Times

# The units of scaled time between a graph's early and late times.
TIME_SPAN = 50
# On prepared relations: the scaled weights and features, and a task's known labels.
EDGE_INPUT, KNOWN_LABEL = 'edge_input', 'known_label'


@dataclass(frozen=True)
class Schema:
    """The types of a prepared graph, in order.

    Attributes:
        widths: The number of input columns of each node type.
        given: The width of the user's ``x``, where it is read.
        derived: How the columns that come from edges are laid out.
        reverses: Each relation with its reverse, which may be itself.
        added: The relations that the user's graph lacked.
        edge_given: The widths of ``edge_weight`` and ``edge_attr``, where read.
        edge_widths: The width of ``edge_input``, which is made of those.
        label_widths: The width of ``known_label``, where a task has asked for it.
        time_scale: The length of one unit of scaled time, if there are times.
    """

    widths: dict[NodeType, int] = field(default_factory=dict)
    given: dict[NodeType, int] = field(default_factory=dict)
    derived: dict[NodeType, Layout] = field(default_factory=dict)
    reverses: Reverses = field(default_factory=dict)
    added: tuple[EdgeType, ...] = ()
    edge_given: dict[EdgeType, tuple[int, ...]] = field(default_factory=dict)
    edge_widths: dict[EdgeType, int] = field(default_factory=dict)
    label_widths: dict[EdgeType, int] = field(default_factory=dict)
    time_scale: float | None = None

    @property
    def metadata(self) -> tuple[list[NodeType], list[EdgeType]]:
        return list(self.widths), list(self.reverses)

    @property
    def edge_channels(self) -> dict[EdgeType, int]:
        """The columns that an encoder reads on each relation that has any."""
        parts = self.edge_widths, self.label_widths
        widths = {t: sum(part.get(t, 0) for part in parts) for t in self.reverses}
        return {t: width for t, width in widths.items() if width}

    def own_width(self, node_type: NodeType) -> int:
        """The number of leading input columns that are the node's own features."""
        return self.widths[node_type] - layout_width(self.derived.get(node_type, {}))

    def ordered(
        self, node_types: Sequence[NodeType], edge_types: Sequence[EdgeType]
    ) -> Self:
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
        """Mappings become lists of pairs, since JSON's keys cannot be edge types."""
        values = vars(self) | {
            'derived': {t: [*layout.items()] for t, layout in self.derived.items()}
        }
        return {
            name: [*value.items()] if isinstance(value, dict) else value
            for name, value in values.items()
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        values = {name: _as_tuples(value) for name, value in saved.items()}
        for name in (f.name for f in fields(cls) if f.default_factory is dict):
            values[name] = dict(values.get(name, ()))
        values['derived'] = {t: dict(pairs) for t, pairs in values['derived'].items()}
        return cls(**values)


def time_scale(times: Times) -> float | None:
    """Rests on quantiles, so that a few placeholder times do not squash the rest."""
    if not any(len(time) for time in times.values()):
        return None
    values = torch.cat(list(times.values()))
    offsets = (values - values.min()).numpy()
    first, early, late, last = np.quantile(offsets, [0, 0.01, 0.99, 1])
    return float(late - early or last - first or TIME_SPAN) / TIME_SPAN


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value
