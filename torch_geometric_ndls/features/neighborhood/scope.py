"""What a row model reads of any graph."""

import warnings
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

from ...graph.derived import read_columns
from ...graph.hetero import (
    CheckedGraph,
    EdgeType,
    NodeType,
    read_edge_types,
    resolve_node_type,
    store_name,
)
from ...graph.schema import Place, Schema
from ...graph.time import Times, find_times
from ...storage.encoding import stored
from .paths import Step, list_steps

# The blocks that read the features of other nodes than the described ones.
ALONG_PATHS = {
    'degree',
    'means',
    'extremes',
    'directions',
    'repeats',
    'edges',
    'labels',
}


@stored('scope')
class Scope(NamedTuple):
    """The types, tables and times that describe the nodes of one type.

    Attributes:
        node_type: The type whose nodes are the rows.
        edge_types: The relations to smooth on, or :obj:`None` for all.
        steps: The steps along them.
        r: The exponent of the normalisation in smoothing.
        schema: Reads the tables and the times.
    """

    node_type: NodeType
    edge_types: list[EdgeType] | None
    steps: list[Step]
    r: float
    schema: Schema = Schema()

    @classmethod
    def fit(
        cls,
        graph: CheckedGraph,
        node_type: NodeType,
        edge_types: Sequence[EdgeType] | None,
        blocks: Collection[str],
        *,
        r: float = 0.0,
        time_attr: str | None = None,
        embeddings: str | None = None,
    ) -> Self:
        """What these blocks read of a graph. Without ``time_attr``, no times are."""
        if time_attr and any(read_columns(nodes) for nodes in graph.node_stores):
            raise ValueError(
                'The graph has been through PrepareGraph, whose columns hold later '
                'edges too. Give the graph as it was before, or pass transductive=True'
            )
        relations = read_edge_types(graph, edge_types)
        tables: list[Place] = [(node_type, 'x')]
        if not ALONG_PATHS.isdisjoint(blocks) or 'history' in blocks:
            tables += [(end, 'x') for edge_type in relations for end in edge_type[::2]]
        if 'edges' in blocks or 'history' in blocks:
            tables += [(edge_type, 'edge_attr') for edge_type in relations]
        if embeddings is not None:
            if embeddings not in graph[node_type]:
                raise ValueError(
                    f'{store_name(node_type)} has no embeddings: set {embeddings!r}'
                )
            tables.append((node_type, embeddings))
        weights = dict.fromkeys(relations, ('edge_weight',))
        schema = Schema(time_attr=time_attr).fit(graph, tables, weights)
        listed = None if edge_types is None else relations
        return cls(node_type, listed, list_steps(graph, relations), r, schema)

    def open(self, graph: CheckedGraph) -> tuple[Self, CheckedGraph]:
        """This scope on the relations that a later graph has, and that graph as read.

        Raises:
            ValueError: If the graph differs in a way that would change the results.
        """
        resolve_node_type(graph, self.node_type)
        self.schema.check(graph)
        known = self.edge_types or [t for step in self.steps for t in step[:2] if t]
        present = [t for t in graph.edge_types if t in known]
        steps = self.steps
        if not steps:  # A model of a graph without relations reads any.
            present = present if self.edge_types is not None else graph.edge_types
            steps = list_steps(graph, present)
        elif self.edge_types is None and len(present) < len(graph.edge_types):
            unknown = [t for t in graph.edge_types if t not in present]
            warnings.warn(
                f'The model was not fitted on, and ignores: {unknown}', stacklevel=5
            )
        return self._replace(edge_types=present, steps=steps), self.schema.read(graph)

    def times(self, graph: CheckedGraph) -> Times:
        """The graph's times, if the model follows the time rule."""
        time_attr = self.schema.time_attr
        return {} if time_attr is None else find_times(graph, time_attr)
