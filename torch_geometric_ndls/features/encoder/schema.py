"""The schema of a graph that is prepared for an encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch_geometric.data.storage import BaseStorage

from ...graph.derived import LAYOUT_ATTR, Layout, layout_width
from ...graph.hetero import EdgeType, NodeType
from ...graph.reverse import Reverses
from ...graph.schema import Key, Schema
from ...graph.time import Times
from ...storage.encoding import stored

# The units of scaled time between a graph's early and late times.
TIME_SPAN = 50
# On prepared relations: the scaled weights and features, and a task's known labels.
EDGE_INPUT, KNOWN_LABEL = 'edge_input', 'known_label'


@stored('prepared_schema')
@dataclass(frozen=True, kw_only=True)
class PreparedSchema(Schema):
    """A :class:`Schema`, with the types of the prepared graph in their order.

    Attributes:
        widths: The number of input columns of each node type.
        derived: How the columns that come from edges are laid out.
        reverses: Each relation with its reverse, which may be itself.
        added: The relations that the user's graph lacked.
        edge_given: The widths of ``edge_weight`` and ``edge_attr``, where read.
        edge_widths: The width of ``edge_input``, which is made of those.
        label_widths: The width of ``known_label``, where a task has asked for it.
        time_scale: The length of one unit of scaled time, if there are times.
    """

    widths: dict[NodeType, int] = field(default_factory=dict)
    derived: dict[NodeType, Layout] = field(default_factory=dict)
    reverses: Reverses = field(default_factory=dict)
    added: tuple[EdgeType, ...] = ()
    edge_given: dict[EdgeType, tuple[int, ...]] = field(default_factory=dict)
    edge_widths: dict[EdgeType, int] = field(default_factory=dict)
    label_widths: dict[EdgeType, int] = field(default_factory=dict)
    time_scale: float | None = None

    @property
    def given(self) -> dict[NodeType, int]:
        """The width of the user's ``x``, where it is read."""
        return {str(t): h.width for (t, attr), h in self.headers.items() if attr == 'x'}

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

    def new_in(self, other: 'PreparedSchema') -> list[NodeType | EdgeType]:
        """The node and edge types that only ``other`` has."""
        known = {*self.widths, *self.reverses}
        types: list[NodeType | EdgeType] = [*other.widths, *other.reverses]
        return [key for key in types if key not in known]

    def _knows(self, edge_type: EdgeType) -> bool:
        return edge_type in self.reverses

    def _reverse(self, key: Key) -> Key:
        return key if isinstance(key, str) else self.reverses.get(key, key)

    def _is_read(self, store: BaseStorage, attr: str) -> bool:
        return attr == 'x' and LAYOUT_ATTR in store


def time_scale(times: Times) -> float | None:
    """Rests on quantiles, so that a few placeholder times do not squash the rest."""
    if not any(len(time) for time in times.values()):
        return None
    values = torch.cat(list(times.values()))
    offsets = (values - values.min()).numpy()
    first, early, late, last = np.quantile(offsets, [0, 0.01, 0.99, 1])
    return float(late - early or last - first or TIME_SPAN) / TIME_SPAN
