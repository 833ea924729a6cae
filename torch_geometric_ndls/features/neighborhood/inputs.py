"""The columns that the nodes of one type, or the edges of a relation, pass on."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from torch import Tensor

from ...graph.containers import take
from ...graph.hetero import NodeType, store_name
from ...graph.lazy import Matrix, SparseRows
from ...storage.encoding import stored
from ..columns.projection import sample_rows
from ..columns.scaling import Scaling
from ..columns.structure import Structure
from .view import GraphView

MAX_WIDTH = 128
WORD_COMPONENTS = 64
BASIS_ROWS = 4096
# With so many nodes, finding the directions of their links is a large part of a fit.
MANY_NODES = 2**16
# What sparse features keep, where they are all that a node's own columns are made of.
SPARSE_COMPONENTS = 256


@stored('input_columns')
@dataclass(frozen=True, eq=False)
class InputColumns:
    """A few named columns, made of each row of an attribute.

    Attributes:
        scaling: Makes the columns.
        names: Their names.
    """

    scaling: Scaling
    names: list[str]

    @classmethod
    def fit(cls, x: Matrix, names: list[str], limit: int, seed: int) -> Self:
        """At most ``limit`` scaled columns."""
        components = None if x.shape[1] <= limit else min(limit, WORD_COMPONENTS)
        scaling = Scaling.by_kind(x, components, seed)
        if scaling.width() > limit:
            sample = scaling.transform(take(x, sample_rows(len(x), BASIS_ROWS, seed)))
            scaling = scaling.onto_components(sample, limit, seed)
        return cls(scaling, scaling.labels(names))

    @classmethod
    def unscaled(cls, x: Matrix, names: list[str], limit: int, seed: int) -> Self:
        """The columns as they are or, if they are too many, their projection."""
        if len(names) <= limit:
            return cls(Scaling(), names)
        return cls.fit(x, names, limit, seed)

    @classmethod
    def unfitted(cls, x: Matrix, names: list[str], limit: int, seed: int) -> Self:
        """The same with random directions, which do not depend on the rows."""
        if len(names) <= limit:
            return cls(Scaling(), names)
        generator = torch.Generator().manual_seed(seed)
        basis = torch.randn(len(names), limit, generator=generator) / limit**0.5
        scaling = Scaling(fill=torch.zeros(len(names)), basis=basis)
        return cls(scaling, scaling.labels(names))

    def __call__(self, x: Matrix) -> Tensor:
        """The columns, with NaN for missing values."""
        return self.scaling.transform(x, keep_missing=True)


@stored('own_input')
@dataclass(frozen=True, eq=False)
class OwnInput:
    """The features of the described nodes.

    Attributes:
        names: The names of the columns.
        structure: Makes them, if the nodes have no features.
        projection: Makes them, if the features are too large to be made dense.
    """

    names: list[str]
    structure: Structure | None = None
    projection: InputColumns | None = None

    @classmethod
    def fit(cls, view: GraphView, seed: int, may_project: bool = True) -> Self:
        node_type = view.node_type
        if view.has(node_type, 'x'):
            x, names = view.matrix(node_type, 'x'), view.names(node_type, 'x')
            is_large = may_project and isinstance(x, SparseRows)
            return (
                cls.projected(view, SPARSE_COMPONENTS, seed) if is_large else cls(names)
            )
        width = MAX_WIDTH if view.count(node_type) < MANY_NODES else MAX_WIDTH // 2
        structure = Structure.fit(
            view.graph, node_type, view.scope.edge_types, width, seed
        )
        if structure.out_channels == 0:
            raise ValueError(
                f"{store_name(node_type)} has no features and no edges: set 'x'"
            )
        return cls([f'structure{i}' for i in range(structure.out_channels)], structure)

    @classmethod
    def projected(cls, view: GraphView, components: int, seed: int) -> Self:
        """The scaled features, with their bag of words on its leading directions."""
        scaling = Scaling.by_kind(view.matrix(view.node_type, 'x'), components, seed)
        names = scaling.labels(view.names(view.node_type, 'x'))
        return cls(names, projection=InputColumns(scaling, names))

    def __call__(self, view: GraphView) -> Matrix:
        if self.structure is not None:
            return view.cache('own', partial(_structure_rows, self.structure, view))
        x = view.matrix(view.node_type, 'x')
        if self.projection is None:
            return x
        return view.cache(('own', len(self.names)), partial(self.projection, x))


def _structure_rows(structure: Structure, view: GraphView) -> Tensor:
    """What :class:`Structure` gives, from the edges that a view shows."""

    def vectors(node_type: NodeType) -> Tensor:
        out = torch.zeros(view.count(node_type), structure.out_channels)
        ids = view.ids(node_type)
        if (is_fitted := ids < structure.sizes.get(node_type, 0)).any():
            out[is_fitted] = structure.vectors_of(node_type)[ids[is_fitted]]
        return out

    node_type = view.node_type
    sums = torch.zeros(view.size(node_type), structure.out_channels)
    for step in view.steps_to(node_type):
        other = step.source
        sources = view.complete(('vectors', other), other, partial(vectors, other))
        sums += view.aggregation(step).mean(sources, empty=0) * view.degree(step)[:, :1]
    count = view.total_degree(node_type)[:, 0]
    return structure.scale(sums, count)[: view.count(node_type)]
