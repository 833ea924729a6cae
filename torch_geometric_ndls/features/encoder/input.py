"""The fitted maps from a graph's features and edges to an encoder's input columns."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data.hetero_data import to_homogeneous_edge_index
from torch_geometric.data.storage import BaseStorage

from ...graph.derived import LAYOUT_ATTR, Columns, Layout, derive_features, read_columns
from ...graph.hetero import CheckedGraph, EdgeType, NodeType
from ...graph.lazy import LazyRows, Matrix, SparseRows, row_blocks
from ...graph.seen import original_ids
from ...smoothing.functional import smooth
from ...storage.encoding import stored
from ...utils.digest import digest, text_digest
from ..columns.robust import RobustScaling
from ..columns.scaling import Scaling
from ..columns.structure import Structure
from .given import EDGE_ATTRS, read_edge_given, read_given, staged
from .schema import EDGE_INPUT, PreparedSchema

# On a prepared store: a function that hashes the user's features. Unlike the prepared
# ones, they do not depend on the machine's rounding.
X_DIGEST = 'x_digest'
# Far above 1, so that the encoder brings even a weak mean of them to full length.
STRUCTURE_SCALE = 10
STRUCTURE_HOPS = 200
# Many relations share these columns, and each gets only the leading directions.
STRUCTURE_COLUMNS, LEAST_DIRECTIONS = 8192, 32


@stored('encoder_input')
@dataclass(frozen=True)
class EncoderInput:
    """The tensors of a fitted :class:`PrepareGraph`, which stay on the CPU.

    Attributes:
        stages: The input stage of each node type and relation that has features.
        structures: The projection of the edges, for types with nothing else to read.
    """

    stages: dict[NodeType | EdgeType, Scaling] = field(default_factory=dict)
    structures: dict[NodeType, Structure] = field(default_factory=dict)

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # It never changes, and may be large.

    def extended(
        self,
        graph: CheckedGraph,
        schema: PreparedSchema,
        node_types: Sequence[NodeType],
    ) -> Self:
        """A copy that is also fitted to these node types, and to new relations."""
        stages, structures = dict(self.stages), dict(self.structures)
        for node_type in node_types:
            sources = {t[0] for t in schema.reverses if t[2] == node_type}
            if node_type in schema.given:
                stages[node_type] = Scaling.by_kind(read_given(graph, node_type))
            elif not sources & schema.given.keys():
                structures[node_type] = _fit_structure(graph, node_type)
        for edge_type, widths in schema.edge_given.items():
            if edge_type not in stages:
                has_own = edge_type in graph.edge_types and any(
                    attr in graph[edge_type] for attr in EDGE_ATTRS
                )
                holder = edge_type if has_own else schema.reverses[edge_type]
                values = read_edge_given(graph, holder, widths)
                stages[edge_type] = Scaling.by_kind(values)
        return type(self)(stages, structures)

    def with_varying_columns(
        self, graph: CheckedGraph
    ) -> tuple[Self, dict[NodeType, Tensor]]:
        """Scales the columns that were constant and vary here, and lists them."""
        stages, found = dict(self.stages), {}
        for node_type, store in graph.node_items():
            stage = stages.get(node_type)
            if (
                stage is None
                or not store.num_nodes
                or self.has_staged(node_type, store)
            ):
                continue
            assert stage.robust is not None and stage.tabular is not None
            if len(constant := (stage.robust.gain == 0).nonzero()[:, 0]) == 0:
                continue
            x, columns = read_given(graph, node_type), stage.tabular[constant]
            values = torch.cat([x[ids][:, columns] for ids in row_blocks(x)])
            robust = RobustScaling.fit(values)
            if (robust.gain > 0).any():
                found[node_type] = constant[robust.gain > 0]
                joined = stage.robust.with_columns(constant, robust)
                stages[node_type] = replace(stage, robust=joined)
        return type(self)(stages, self.structures), found

    def check_structure(self, graph: CheckedGraph) -> None:
        """Refuses another graph than the one whose edges were projected."""
        for node_type, structure in self.structures.items():
            if node_type in graph.node_types and graph[node_type].num_nodes:
                structure.check(_with_ids(graph))

    def stale_types(self, graph: CheckedGraph) -> list[NodeType]:
        """The types whose projections are of the edges of another graph."""
        present = (t for t in self.structures if t in graph.node_types)
        return [t for t in present if not self.structures[t].matches(_with_ids(graph))]

    def with_structure_of(
        self, graph: CheckedGraph, node_types: Iterable[NodeType]
    ) -> Self:
        """A copy in which these types' projections are of this graph's edges."""
        fresh = {
            t: _fit_structure(graph, t).aligned_with(self.structures[t])
            for t in node_types
            if t in graph.node_types
        }
        return type(self)(self.stages, self.structures | fresh)

    def width(self, node_type: NodeType, schema: PreparedSchema) -> int:
        """The number of input columns that a type's own features become."""
        stage = self.stages.get(node_type)
        return schema.given.get(node_type, 0) if stage is None else stage.width()

    def layout(self, node_type: NodeType, schema: PreparedSchema) -> Layout:
        """The derived columns of a new type. With features, it gets only degrees."""
        incoming = sorted(t for t in schema.reverses if t[2] == node_type)
        if node_type in schema.given:
            return dict.fromkeys(incoming, 0)
        if (structure := self.structures.get(node_type)) is not None:
            share = STRUCTURE_COLUMNS // max(len(incoming), 1)
            width = min(structure.out_channels, max(share, LEAST_DIRECTIONS))
            return {t: width if t[0] in structure.sizes else 0 for t in incoming}
        return {t: self.width(t[0], schema) for t in incoming}

    def has_staged(self, node_type: NodeType, store: BaseStorage) -> bool:
        """Whether a store's features have been through this stage already."""
        columns = read_columns(store)
        return bool(
            columns and columns.stage and columns.stage == self._name(node_type)
        )

    def write(
        self,
        graph: CheckedGraph,
        source: CheckedGraph,
        schema: PreparedSchema,
        missing: bool,
    ) -> None:
        """Sets ``x`` and ``edge_input`` on ``graph``, from the user's on ``source``."""
        own: dict[NodeType, Matrix] = {}
        for node_type in graph.node_types:
            store = graph[node_type]
            width, given = schema.own_width(node_type), None
            own[node_type] = torch.empty(store.num_nodes, width)
            if width and store.num_nodes:
                given = read_given(source, node_type, missing)
                is_done = self.has_staged(node_type, source[node_type])
                stage = None if is_done else self.stages.get(node_type)
                own[node_type] = staged(given, stage)
            if missing or isinstance(given, LazyRows):
                store[X_DIGEST] = partial(_digest_rows, given)
            store.pop(LAYOUT_ATTR, None)
            if node_type in schema.derived:
                layout, attr = schema.derived[node_type], 'x'
                if node_type in self.structures:
                    attr = self._write_structure(graph, node_type, layout)
                Columns(width, layout, attr, self._name(node_type)).write(store)
        derive_features(graph, own)
        for edge_type, widths in schema.edge_given.items():
            values = read_edge_given(source, edge_type, widths)
            graph[edge_type][EDGE_INPUT] = staged(values, self.stages[edge_type])

    def updated(self, other: 'EncoderInput') -> Self:
        """A copy with the maps of ``other`` in place of its own."""
        stages = self.stages | other.stages
        return type(self)(stages, self.structures | other.structures)

    def _name(self, node_type: NodeType) -> str:
        """Tells a type's scaling from others. Prepared data sets hold it."""
        stage = self.stages.get(node_type)
        if stage is None or (robust := stage.robust) is None:
            return ''
        words = torch.empty(0) if stage.words is None else stage.words.mean
        return digest(words, robust.median, robust.gain, robust.mean, robust.factor)

    def _write_structure(
        self, graph: CheckedGraph, node_type: NodeType, layout: Layout
    ) -> str:
        """Gives the neighbours their vectors, under the attribute that is returned."""
        structure = self.structures[node_type]
        attr = f'structure_{sorted(self.structures).index(node_type)}'
        gain = STRUCTURE_SCALE * structure.vectors.square().mean().rsqrt()
        widths = {other: width for (other, _, _), width in layout.items() if width}
        for other, width in widths.items():
            vectors = torch.empty(0, width)
            if other in structure.sizes:
                vectors = structure.vectors_of(other)
            # New nodes read a last row of zeros.
            table = F.pad(vectors, (0, width - vectors.size(1), 0, 1))
            rows = table[original_ids(graph, other).clamp(max=len(vectors))]
            rows = rows.mul_(gain.nan_to_num()).to(torch.get_default_dtype())
            graph[other][attr] = rows
        return attr


def _fit_structure(graph: CheckedGraph, node_type: NodeType) -> Structure:
    """Gives each neighbour the structure that lies around it, near and far.

    A few layers cannot reach the large communities, which are all that a graph without
    features may have to tell.
    """
    graph = _with_ids(graph)
    structure = Structure.fit(graph, node_type)
    if structure.out_channels == 0:
        return structure
    edges, slices, _ = to_homogeneous_edge_index(graph)
    x = torch.zeros(graph.num_nodes or 0, structure.out_channels, dtype=torch.float32)
    x[slice(*slices[node_type])] = structure(graph)
    x = smooth(x, cast(Tensor, edges), STRUCTURE_HOPS)
    for other in structure.sizes:
        rows = x[slice(*slices[other])]
        if (is_reached := rows.any(dim=1)).any():
            rows = rows[is_reached]
            rows = F.normalize(rows - rows.median(dim=0).values)
            structure.vectors_of(other)[graph[other].n_id[is_reached]] = rows
    return structure


def _with_ids(graph: CheckedGraph) -> CheckedGraph:
    graph = copy.copy(graph)
    for node_type, store in graph.node_items():
        store.n_id = original_ids(graph, node_type)
    return graph


def _digest_rows(x: Matrix | None) -> str:
    if isinstance(x, SparseRows):
        parts = x.matrix.data, x.matrix.indices, x.matrix.indptr
        return digest(*map(torch.from_numpy, parts))
    if isinstance(x, LazyRows):
        return f'{list(x.shape)} {text_digest([digest(x[i]) for i in row_blocks(x)])}'
    return '' if x is None else digest(x)
