"""Neighbours' labels as columns, with no echo of a node's own.

A label that goes out along a path comes back along it, and a model would learn to read
it there. So known nodes are dealt into folds, and each fold hears only from the others
(https://arxiv.org/abs/2511.11081).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from torch import Tensor

from ...labels.encoding import LabelEncoding
from ...labels.metrics import UNSEEN_CLASS, indicators
from ...smoothing.labels import Depth, Known
from ...storage.encoding import stored
from .blocks import Neighborhood, Part, follow
from .paths import Path, path_name
from .view import GraphView

# Each fold costs a pass over all edges. Where that makes more than `FOLD_EDGES` in all,
# there are fewer folds, down to the least.
FOLDS, LEAST_FOLDS, FOLD_EDGES = 16, 4, 2**21
MAX_COLUMNS, MAX_PRODUCTS = 192, 32


@stored('label_block')
@dataclass(frozen=True, eq=False)
class LabelBlock:
    """The mean known label along each path that starts at the labelled type.

    Attributes:
        neighborhood: The paths and inputs.
        encoding: What the labels are.
        paths: The paths that labels take.
        products: Those of two steps on which they are also multiplied by the features
            of the node in the middle, which can say what its neighbours' labels mean.
        centre: Is subtracted from amounts. It is what a node gets that hears of none.
        seed: Deals the folds.
        folds: Their number.
        echo_length: The least length of a path on which they are used. A single step
            has no way back, but models of format version 2 had folds there too.
        depth: How far labels are also smoothed, to reach nodes with none nearby.
    """

    neighborhood: Neighborhood
    encoding: LabelEncoding
    paths: list[Path]
    products: list[Path]
    centre: Tensor
    seed: int
    folds: int = 16
    echo_length: int = 1
    depth: Depth | None = None

    @classmethod
    def fit(
        cls,
        view: GraphView,
        neighborhood: Neighborhood,
        encoding: LabelEncoding,
        centre: Tensor,
        seed: int,
        directed: bool,
        depth: Depth | None = None,
    ) -> Self:
        """Takes the shortest paths that fit."""
        paths = neighborhood.paths + (neighborhood.directed if directed else [])
        paths = sorted((p for p in paths if p[0].source == p[-1].target), key=len)
        width = len(label_names(encoding))
        paths = paths[: max(MAX_COLUMNS // (width + 1), 1)]
        products: list[Path] = []
        room = MAX_PRODUCTS
        for path in paths:
            if len(path) == 2 and path[0].target in neighborhood.inputs:
                room -= width * (len(neighborhood.inputs[path[0].target].names) + 1)
                products += [path] if room >= 0 else []
        affordable = FOLD_EDGES // max(view.graph.num_edges, 1)
        folds = min(max(affordable, LEAST_FOLDS), FOLDS)
        return cls(
            neighborhood, encoding, paths, products, centre, seed, folds, 2, depth
        )

    def parts(self, view: GraphView, known: Known) -> Iterator[Part]:
        labels = label_names(self.encoding)
        names = [
            [f'mean({path_name(path)}.{name})' for name in [*labels, 'is_known']]
            for path in self.paths
        ]
        for first, last in self.products:
            inputs = [*self.neighborhood.inputs[first.target].names, 'log_degree']
            product = f'mean({last.name}.({{}} * mean({first.name}.{{}})))'
            names.append([product.format(x, y) for y in labels for x in inputs])
        if self.depth is not None:
            names.append([f'smoothed({name})' for name in [*labels, 'is_known']])
        for position, each in enumerate(names):
            read = partial(self._read, view, known, position)
            yield Part('labels', each, read, variant=position)

    def _read(
        self, view: GraphView, known: Known, position: int, rows: Tensor
    ) -> Tensor:
        sources = view.complete(
            'label sources', view.node_type, lambda: self._sources(view, known)
        )
        place = view.cache(('folds', 'place'), lambda: self._deal(view, known))[rows]
        if position not in self._folded:
            place = torch.full_like(place, -1)
        others = self._spread(view, sources, position, rows[place < 0], 'labels')
        if len(others) == len(rows):
            return others
        folded = view.cache(
            ('folds', *self.paths), lambda: self._without_echo(view, known, sources)
        )
        out = folded[position].index_select(0, place.clamp(min=0))
        out[place < 0] = others
        return out

    @property
    def _folded(self) -> list[int]:
        """The positions of the parts in which a node could hear its own label."""
        may_echo = [len(p) >= self.echo_length for p in self.paths + self.products]
        may_echo.append(self.depth is not None)
        return [position for position, is_folded in enumerate(may_echo) if is_folded]

    def _shuffle(self, known: Known) -> Tensor:
        generator = torch.Generator().manual_seed(self.seed)
        return known.rows[torch.randperm(len(known.rows), generator=generator)]

    def _deal(self, view: GraphView, known: Known) -> Tensor:
        """Each node's place among the shuffled known ones, or -1."""
        place = torch.full((view.size(view.node_type),), -1)
        return place.index_copy_(0, self._shuffle(known), torch.arange(len(known.rows)))

    def _without_echo(
        self, view: GraphView, known: Known, sources: Tensor
    ) -> dict[int, Tensor]:
        """The folded parts of the shuffled known nodes, by position."""
        parts: dict[int, list[Tensor]] = {position: [] for position in self._folded}
        for rows in self._shuffle(known).tensor_split(min(self.folds, len(known.rows))):
            others = sources.index_fill(0, rows, 0)
            for position, folds in parts.items():
                folds.append(self._spread(view, others, position, rows, 'fold'))
            view.forget('fold')
        return {position: torch.cat(parts.pop(position)) for position in self._folded}

    def _sources(self, view: GraphView, known: Known) -> Tensor:
        """Labels beside marks of where they are, with zeros elsewhere."""
        rows, targets = known
        if self.encoding.kind == 'multiclass':
            rows, targets = (t[targets != UNSEEN_CLASS] for t in known)
            width = len(label_names(self.encoding))
            values = indicators(targets, len(self.encoding.classes))[:, -width:]
            marks = torch.ones(len(rows), 1)
        else:
            targets = targets.reshape(len(rows), len(self.encoding.classes)).double()
            values, marks = (targets - self.centre).nan_to_num(), ~targets.isnan()
        columns = torch.cat([values.float(), marks.float()], dim=1)
        out = columns.new_zeros(view.count(view.node_type), columns.size(1))
        return out.index_copy_(0, rows, columns)

    def _spread(
        self, view: GraphView, sources: Tensor, position: int, rows: Tensor, key: str
    ) -> Tensor:
        if self.depth and position == len(self.paths + self.products):
            own = sources[: view.count(view.node_type)]
            smooth = partial(view.smooth, own, [self.depth], None, key)
            (out,) = view.cache((key, 'deep'), smooth)
            return self._divide(out[rows])
        path = (self.paths + self.products)[position]
        before, last = follow(view, path[:-1], sources, key), view.aggregation(path[-1])
        if position < len(self.paths):
            return self._divide(last.mean(before, rows))

        def multiply() -> Tensor:
            x = self.neighborhood.passed_on(view, path[0].target)
            return (self._divide(before)[:, :-1, None] * x[:, None]).flatten(1)

        return last.mean(view.cache((key, 'products', path), multiply), rows)

    def _divide(self, spread: Tensor) -> Tensor:
        """The mean label, or NaN, and the share of known nodes."""
        width = len(label_names(self.encoding))
        values, marks = spread[:, :width], spread[:, width:]
        means = values / marks.where(marks > 0, torch.nan)
        return torch.cat([means, marks.amax(dim=1, keepdim=True)], dim=1)


def label_names(encoding: LabelEncoding) -> list[str]:
    attr, classes = encoding.attr, encoding.classes
    if encoding.kind != 'multiclass':
        return [attr] if len(classes) == 1 else [f'{attr}{i}' for i in classes]
    # Of two classes, the second says it all.
    return [
        f'{attr}={name}' for name in (classes[1:] if len(classes) == 2 else classes)
    ]
