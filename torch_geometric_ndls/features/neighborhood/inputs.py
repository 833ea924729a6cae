"""The columns that the nodes of one type, or the edges of a relation, pass on."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from ...graph.hetero import NodeType, store_name
from ...graph.lazy import Matrix
from ..columns.inputs import InputStage
from ..columns.projection import sample_rows
from ..columns.reader import RowReader, take_rows
from ..columns.scaling import RowScaling
from ..columns.structure import Structure
from .view import GraphView

MAX_WIDTH = 128
WORD_COMPONENTS = 64
BASIS_ROWS = 4096


@dataclass(frozen=True, eq=False)
class InputColumns:
    """A few named columns, made of each row of an attribute.

    Attributes:
        width: The width of the attribute.
        scaling: Makes the columns.
        names: Their names.
    """

    width: int
    scaling: RowScaling
    names: list[str]

    @classmethod
    def fit(cls, x: Matrix, names: list[str], limit: int, seed: int) -> Self:
        """At most ``limit`` scaled columns."""
        width = x.shape[1]
        components = None if width <= limit else min(limit, WORD_COMPONENTS)
        stage = InputStage().fit(x, components, seed)
        scaling = RowScaling(stage)
        if stage.out_channels > limit:
            sample = scaling(take_rows(x, sample_rows(len(x), BASIS_ROWS, seed)))
            scaling = scaling.onto_components(sample, limit, seed)
        return cls(width, scaling, scaled_names(scaling, names))

    @classmethod
    def unscaled(cls, x: Matrix, names: list[str], limit: int, seed: int) -> Self:
        """The columns as they are or, if they are too many, their projection."""
        if len(names) <= limit:
            return cls(len(names), RowScaling(), names)
        return cls.fit(x, names, limit, seed)

    @classmethod
    def unfitted(cls, x: Matrix, names: list[str], limit: int, seed: int) -> Self:
        """The same with random directions, which do not depend on the rows."""
        if len(names) <= limit:
            return cls(len(names), RowScaling(), names)
        generator = torch.Generator().manual_seed(seed)
        basis = torch.randn(len(names), limit, generator=generator) / limit**0.5
        scaling = RowScaling(fill=torch.zeros(len(names)), basis=basis)
        return cls(len(names), scaling, scaled_names(scaling, names))

    @property
    def has_words(self) -> bool:
        """Whether the columns hold a projected bag of words."""
        return self.scaling.stage is not None and self.scaling.stage.basis.numel() > 0

    def __call__(self, x: Matrix) -> Tensor:
        """The columns, with NaN for missing values."""
        return RowReader.of(x).map(lambda rows: self.scaling(rows, True).float()).load()


@dataclass(frozen=True, eq=False)
class OwnInput:
    """The described nodes' features or, if they have none, their :class:`Structure`."""

    names: list[str]
    structure: Structure | None = None

    @classmethod
    def fit(cls, view: GraphView, seed: int) -> Self:
        node_type, attrs = view.node_type, view.attrs(view.node_type)
        if 'x' in attrs and 0 not in getattr(attrs['x'], 'shape', ())[1:]:
            return cls(view.names(node_type, 'x'))
        structure = Structure().fit(
            view.graph, node_type, view.scope.edge_types, seed=seed
        )
        if structure.out_channels == 0:
            raise ValueError(
                f"{store_name(node_type)} has no features and no edges: set 'x'"
            )
        return cls([f'structure{i}' for i in range(structure.out_channels)], structure)

    def __call__(self, view: GraphView) -> Matrix:
        if self.structure is None:
            given = [
                *map(str, getattr(view.attrs(view.node_type).get('x'), 'columns', ()))
            ]
            if given != self.names and sorted(given) == sorted(self.names):
                raise ValueError(
                    f'{store_name(view.node_type)}.x must have columns in the order '
                    f'of fit: {self.names}'
                )
            return view.matrix(view.node_type, 'x', len(self.names))
        return view.cached('structure', partial(_structure_rows, self.structure, view))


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


def has_features(attrs: Any, attr: str = 'x') -> bool:
    """Whether a store has the attribute, as a vector or a matrix of numbers."""
    value = attrs.get(attr)
    kind = getattr(getattr(value, 'dtype', None), 'kind', 'f')
    shape = getattr(value, 'shape', ())
    return kind in 'biuf' and len(shape) in (1, 2) and 0 not in shape[1:]


def numbered(attr: str, width: int) -> list[str]:
    return [f'{attr}{i}' for i in range(width)]


def scaled_names(scaling: RowScaling, names: list[str]) -> list[str]:
    """The names of the columns that a scaling returns."""
    if scaling.basis is not None:
        return [f'component{i}' for i in range(scaling.basis.size(1))]
    if (stage := scaling.stage) is None:
        return names
    words = [names[i] for i in stage.words.tolist()]
    if stage.basis.numel():
        words = [f'topic{i}' for i in range(stage.basis.size(1))]
    flags = [f'missing({names[i]})' for i in stage.flagged.tolist()]
    return [names[i] for i in stage.tabular.tolist()] + words + flags
