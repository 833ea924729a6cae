"""Blocks of columns that describe a node by its neighbourhood."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..graph.hetero import EdgeType, NodeType, store_name
from ..smoothing.aggregation import Aggregation
from .lazy_rows import Matrix, open_matrix
from .node_inputs import MAX_WIDTH, Columns, column_names, has_features
from .paths import Path, Step, directed_steps, list_paths, path_name
from .view import GraphView

# The most columns of a block, whatever the number of relations.
MAX_MEANS, MAX_DIRECTIONS, MAX_EXTREMES = 2048, 512, 512
MAX_EDGE_WIDTH = 16


class Part(NamedTuple):
    """Some columns of a block, and a function that gives them for node numbers."""

    block: str
    names: list[str]
    read: Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Neighborhood:
    """Which paths describe the nodes of a type, and what goes along them.

    Attributes:
        inputs: What each type passes on, beside its log degree.
        edge_inputs: What each relation's edge features are summarised as.
        weighted: The relations that have weights.
        paths: The paths that ignore the direction of relations within a type.
        directed: Those that follow it.
    """

    inputs: dict[NodeType, Columns]
    edge_inputs: dict[EdgeType, Columns]
    weighted: list[EdgeType]
    paths: list[Path]
    directed: list[Path]

    @classmethod
    def fit(
        cls, view: GraphView, seed: int, max_hops: int | None = None, raw: bool = False
    ) -> Self:
        """Lists the paths, and fits the inputs. No label is read."""
        graph, node_type, steps = view.graph, view.node_type, view.scope.steps
        if max_hops is None:  # Between types, a walk is back after every second hop.
            max_hops = 3 if all(s.source == s.target for s in steps) else 4
        paths = list_paths(steps, node_type, max_hops)
        directed = list_paths(directed_steps(graph, steps), node_type, min(max_hops, 2))

        # Every single relation gets a mean, if need be of fewer columns.
        share = MAX_MEANS // max(len(view.steps_to(node_type)), 1) - 1
        limit, inputs, edge_inputs = min(max(share, 1), MAX_WIDTH), {}, {}
        for source in sorted({path[0].source for path in paths}):
            if has_features(view.attrs(source)) and view.count(source):
                x = view.matrix(source, 'x', None)
                names = column_names(view.attrs(source), 'x', x.shape[1])
                inputs[source] = Columns.fit(x, names, limit, seed, raw)
        listed = {t for step in view.steps_to(node_type) for t in step[:2] if t}
        for edge_type in sorted(listed):
            if has_features(graph[edge_type], 'edge_attr'):
                x = _edge_attr(view, edge_type)
                names = column_names({}, 'edge_attr', x.shape[1])
                width = min(limit, MAX_EDGE_WIDTH)
                if len(x):
                    edge_inputs[edge_type] = Columns.fit(x, names, width, seed, raw)
        weighted = [t for t in sorted(listed) if 'edge_weight' in graph[t]]
        return cls(inputs, edge_inputs, weighted, paths, directed)

    def degree(self, view: GraphView) -> Iterator[Part]:
        """The log degree in each relation, and the log of its total weight."""
        return self._degrees('degree', view, _single_steps(self.paths))

    def means(self, view: GraphView) -> Iterator[Part]:
        """One mean for each path."""
        return self._means('means', view, self.paths, MAX_MEANS)

    def directions(self, view: GraphView) -> Iterator[Part]:
        """Degrees and means that keep incoming and outgoing edges apart."""
        yield from self._degrees('directions', view, _single_steps(self.directed))
        yield from self._means('directions', view, self.directed, MAX_DIRECTIONS)

    def extremes(self, view: GraphView) -> Iterator[Part]:
        """The greatest and the least value among the neighbours in each relation."""

        def read(step: Step, rows: Tensor) -> Tensor:
            x = self.passed_on(view, step.source)
            return torch.cat(view.aggregation(step).reduce(x, ['max', 'min'], rows), 1)

        single = [path for path in self.paths if len(path) == 1]
        for (step,) in self._within(single, MAX_EXTREMES // 2):
            names = self._names('max', (step,)) + self._names('min', (step,))
            yield Part('extremes', names, partial(read, step))

    def edges(self, view: GraphView) -> Iterator[Part]:
        """The sum, mean and extremes of the features of a node's edges."""

        def summarise(step: Step, edge_type: EdgeType) -> Tensor:
            columns = self.edge_inputs[edge_type]
            has_edges = edge_type in view.graph.edge_types
            values = {}
            if has_edges and view.graph[edge_type].num_edges:
                values[edge_type] = columns(_edge_attr(view, edge_type, columns.width))
            index, x = view.edges(step, values)
            x = torch.empty(0, len(columns.names)) if x is None else x
            ends = torch.stack([torch.arange(len(x)), index[1, : len(x)]])
            layout = Aggregation(ends, (len(x), view.size(step.target)))
            return torch.cat(layout.reduce(x, ['sum', 'mean', 'max', 'min']), dim=1)

        def read(step: Step, edge_type: EdgeType, rows: Tensor) -> Tensor:
            return view.cached(('edges', step), lambda: summarise(step, edge_type))[
                rows
            ]

        for step in _single_steps(self.paths):
            for edge_type in [t for t in step[:2] if t in self.edge_inputs][:1]:
                names = [
                    f'{kind}({step.name}.{name})'
                    for kind in ('sum', 'mean', 'max', 'min')
                    for name in self.edge_inputs[edge_type].names
                ]
                yield Part('edges', names, partial(read, step, edge_type))

    def passed_on(self, view: GraphView, node_type: NodeType) -> Tensor:
        """A type's input and its log degree, for all its nodes."""

        def own() -> Tensor:
            degree = view.total_degree(node_type)[: view.count(node_type), :1].log1p()
            if (columns := self.inputs.get(node_type)) is None:
                return degree
            x = columns(view.matrix(node_type, 'x', columns.width))
            return torch.cat([x, degree], dim=1)

        return view.complete(('input', node_type), node_type, own)

    def _degrees(
        self, block: str, view: GraphView, steps: list[Step]
    ) -> Iterator[Part]:
        def read(step: Step, width: int, rows: Tensor) -> Tensor:
            return view.degree(step)[rows, :width].log1p()

        for step in steps:
            names = [f'log_degree({step.name})']
            if any(edge_type in self.weighted for edge_type in step[:2]):
                names.append(f'log_weight({step.name})')
            yield Part(block, names, partial(read, step, len(names)))

    def _means(
        self, block: str, view: GraphView, paths: list[Path], limit: int
    ) -> Iterator[Part]:
        def read(path: Path, rows: Tensor) -> Tensor:
            x = self.passed_on(view, path[0].source)
            before = follow(view, path[:-1], x, 'means')
            return view.aggregation(path[-1]).mean(before, rows)

        for path in self._within(paths, limit):
            yield Part(block, self._names('mean', path), partial(read, path))

    def _within(self, paths: list[Path], limit: int) -> Iterator[Path]:
        for path in paths:
            columns = self.inputs.get(path[0].source)
            limit -= 1 + (0 if columns is None else len(columns.names))
            if limit >= 0:
                yield path

    def _names(self, summary: str, path: Path) -> list[str]:
        columns = self.inputs.get(path[0].source)
        names = [*(columns.names if columns else ()), 'log_degree']
        return [f'{summary}({path_name(path)}.{name})' for name in names]


def follow(view: GraphView, path: Path, x: Tensor, key: str) -> Tensor:
    """The means of ``x`` along a path. Paths that start alike share their work."""
    for length, step in enumerate(path, start=1):
        name = key, path[:length]
        x = view.cached(name, partial(view.mean, step, x, name))
    return x


def _single_steps(paths: list[Path]) -> list[Step]:
    return [path[0] for path in paths if len(path) == 1]


def _edge_attr(
    view: GraphView, edge_type: EdgeType, width: int | None = None
) -> Matrix:
    store, name = view.graph[edge_type], f'{store_name(edge_type)}.edge_attr'
    if 'edge_attr' not in store:
        raise ValueError(f'{name} is missing, but the model was fitted with it')
    x = open_matrix(store.edge_attr, store.num_edges, name)
    if width not in (None, x.shape[1]):
        raise ValueError(
            f'{name} has {x.shape[1]} columns, but the model was fitted on {width}'
        )
    return x
