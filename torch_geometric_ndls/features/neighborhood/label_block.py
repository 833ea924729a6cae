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
from ...smoothing.labels import Known
from ...storage.encoding import stored
from .blocks import Neighborhood, Part, follow
from .paths import Path, path_name
from .view import GraphView

FOLDS = 16
MAX_COLUMNS, MAX_PRODUCTS = 512, 32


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
    """

    neighborhood: Neighborhood
    encoding: LabelEncoding
    paths: list[Path]
    products: list[Path]
    centre: Tensor
    seed: int

    @classmethod
    def fit(
        cls,
        neighborhood: Neighborhood,
        encoding: LabelEncoding,
        centre: Tensor,
        seed: int,
        directed: bool,
    ) -> Self:
        """Takes the shortest paths that fit."""
        paths = neighborhood.paths + (neighborhood.directed if directed else [])
        paths = sorted((p for p in paths if p[0].source == p[-1].target), key=len)
        width = len(_label_names(encoding))
        paths = paths[: max(MAX_COLUMNS // (width + 1), 1)]
        products: list[Path] = []
        room = MAX_PRODUCTS
        for path in paths:
            if len(path) == 2 and path[0].target in neighborhood.inputs:
                room -= width * (len(neighborhood.inputs[path[0].target].names) + 1)
                products += [path] if room >= 0 else []
        return cls(neighborhood, encoding, paths, products, centre, seed)

    def parts(self, view: GraphView, known: Known) -> Iterator[Part]:
        labels = _label_names(self.encoding)
        names = [
            [f'mean({path_name(path)}.{name})' for name in [*labels, 'is_known']]
            for path in self.paths
        ]
        for first, last in self.products:
            inputs = [*self.neighborhood.inputs[first.target].names, 'log_degree']
            product = f'mean({last.name}.({{}} * mean({first.name}.{{}})))'
            names.append([product.format(x, y) for y in labels for x in inputs])
        for position, each in enumerate(names):
            yield Part('labels', each, partial(self._read, view, known, position))

    def coverage(self, view: GraphView, known: Known, rows: Tensor) -> Tensor:
        """The share of known nodes among those that rows hear from, over all paths."""
        shares = [
            self._read(view, known, position, rows)[:, -1].nan_to_num()
            for position in range(len(self.paths))
        ]
        return torch.stack(shares).mean(dim=0)

    def _read(
        self, view: GraphView, known: Known, position: int, rows: Tensor
    ) -> Tensor:
        def compute() -> tuple[Tensor, list[Tensor]]:
            return self._without_echo(view, known)

        place, folded = view.cached(('folds', self), compute)
        sources = view.complete(
            'label sources', view.node_type, lambda: self._sources(view, known)
        )
        out = self._spread(view, sources, position, rows, 'labels')
        at = place[rows]
        out[at >= 0] = folded[position][at[at >= 0]]
        return out

    def _without_echo(
        self, view: GraphView, known: Known
    ) -> tuple[Tensor, list[Tensor]]:
        """Each node's place among the known ones or -1, and the parts of those."""
        place = torch.full((view.size(view.node_type),), -1)
        generator = torch.Generator().manual_seed(self.seed)
        order = known.rows[torch.randperm(len(known.rows), generator=generator)]
        place[order] = torch.arange(len(order))
        positions = range(len(self.paths) + len(self.products))
        sources = view.complete(
            'label sources', view.node_type, lambda: self._sources(view, known)
        )
        if len(order) == 0:
            spread = partial(self._spread, view, sources, rows=order, key='labels')
            return place, [spread(position) for position in positions]
        folds = []
        for rows in order.tensor_split(min(FOLDS, len(order))):
            others = sources.index_fill(0, rows, 0)
            folds.append(
                [self._spread(view, others, p, rows, 'fold') for p in positions]
            )
            view.forget('fold')
        return place, [torch.cat(parts) for parts in zip(*folds, strict=True)]

    def _sources(self, view: GraphView, known: Known) -> Tensor:
        """Labels beside marks of where they are, with zeros elsewhere."""
        rows, targets = known
        if self.encoding.kind == 'multiclass':
            rows, targets = (t[targets != UNSEEN_CLASS] for t in known)
            width = len(_label_names(self.encoding))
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
        path = (self.paths + self.products)[position]
        before, last = follow(view, path[:-1], sources, key), view.aggregation(path[-1])
        if position < len(self.paths):
            return self._divide(last.mean(before, rows))

        def multiply() -> Tensor:
            x = self.neighborhood.passed_on(view, path[0].target)
            return (self._divide(before)[:, :-1, None] * x[:, None]).flatten(1)

        return last.mean(view.cached((key, 'products', path), multiply), rows)

    def _divide(self, spread: Tensor) -> Tensor:
        """The mean label, or NaN, and the share of known nodes."""
        width = len(_label_names(self.encoding))
        values, marks = spread[:, :width], spread[:, width:]
        return torch.cat([values / marks, marks.amax(dim=1, keepdim=True)], dim=1)


def _label_names(encoding: LabelEncoding) -> list[str]:
    attr, classes = encoding.attr, encoding.classes
    if encoding.kind != 'multiclass':
        return [attr] if len(classes) == 1 else [f'{attr}{i}' for i in classes]
    # Of two classes, the second says it all.
    return [
        f'{attr}={name}' for name in (classes[1:] if len(classes) == 2 else classes)
    ]
