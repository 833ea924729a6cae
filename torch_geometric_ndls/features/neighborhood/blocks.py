"""Blocks of columns that describe a node by its neighbourhood."""

from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ...graph.hetero import EdgeType, NodeType
from ...graph.lazy import Matrix
from ...graph.lookup import pair_keys
from ...smoothing.aggregation import Aggregation
from ...storage.encoding import stored
from .inputs import MAX_WIDTH, InputColumns
from .paths import (
    Path,
    Step,
    has_repeats,
    is_directed,
    list_paths,
    path_name,
)
from .view import GraphView

# The most columns of a block, whatever the number of relations.
MAX_MEANS, MAX_DIRECTIONS, MAX_EXTREMES = 2048, 1024, 1024
MAX_EDGE_WIDTH = 16
# From this width on, columns are words or embeddings, whose extremes say little.
WIDE_INPUT = 64

MakeColumns = Callable[[Matrix, list[str], int, int], InputColumns]


class Part(NamedTuple):
    """Some columns of a block.

    Attributes:
        block: The name of the block.
        names: The names of the columns.
        read: Gives them for node numbers.
        needs_graph: Whether they depend on more than the node itself.
        variant: What tells them from other columns of the same names.
    """

    block: str
    names: list[str]
    read: Callable[[Tensor], Tensor]
    needs_graph: bool = True
    variant: Hashable = None

    @property
    def key(self) -> Hashable:
        """Is equal for parts that hold the same values."""
        return self.block, self.variant, *self.names


@stored('neighborhood')
@dataclass(frozen=True, eq=False)
class Neighborhood:
    """Which paths describe the nodes of a type, and what goes along them.

    Attributes:
        inputs: What each type passes on, beside its log degree.
        edge_inputs: What each relation's edge features are summarised as.
        weighted: The relations that have weights.
        paths: The paths that ignore the direction of relations within a type.
        directed: Those that follow it.
        repeated: The one-way steps of the relations that have repeated edges.
    """

    inputs: dict[NodeType, InputColumns]
    edge_inputs: dict[EdgeType, InputColumns]
    weighted: list[EdgeType]
    paths: list[Path]
    directed: list[Path]
    repeated: list[Step] = field(default_factory=list)

    @classmethod
    def fit(
        cls,
        view: GraphView,
        seed: int,
        max_hops: int | None = None,
        make_columns: MakeColumns | None = None,
        undirected: Collection[EdgeType] = (),
    ) -> Self:
        """Lists the paths, and fits the inputs. No label is read.

        With ``make_columns``, the graph's types and widths alone decide the columns.
        No direction is read in the relations that are listed as ``undirected``.
        """
        graph, node_type, steps = view.graph, view.node_type, view.scope.steps
        by_schema, make = make_columns is not None, make_columns or InputColumns.fit
        if not by_schema:  # Where not all paths fit, the larger relations come first.
            steps = sorted(steps, key=lambda step: -graph[step.edge_type].num_edges)
        if max_hops is None:  # Between types, a walk is back after every second hop.
            max_hops = 3 if all(s.source == s.target for s in steps) else 4
        paths = list_paths(steps, node_type, max_hops)
        blind = {s for s in steps if s.edge_type in undirected}
        one_way = [
            each
            for step in steps
            if step.direction == 'both' and step not in blind
            if by_schema or is_directed(graph, step)
            for each in step.one_way
        ]
        repeated = [
            each
            for step in view.steps_to(node_type)
            if by_schema or has_repeats(graph, step)
            for each in ([step] if step in blind else step.one_way)
        ]

        # Every single relation gets a mean, if need be of fewer columns.
        share = MAX_MEANS // max(len(view.steps_to(node_type)), 1) - 1
        limit, inputs, edge_inputs = min(max(share, 1), MAX_WIDTH), {}, {}
        for source in sorted({path[0].source for path in paths}):
            if view.has(source, 'x') and (by_schema or view.count(source)):
                x = view.matrix(source, 'x')
                inputs[source] = make(x, view.names(source, 'x'), limit, seed)
        listed = sorted({t for step in view.steps_to(node_type) for t in step[:2] if t})
        for edge_type in listed:
            place = edge_type, 'edge_attr'
            if view.has(*place) and (by_schema or graph[edge_type].num_edges):
                width = min(limit, MAX_EDGE_WIDTH)
                x = view.matrix(*place)
                edge_inputs[edge_type] = make(x, view.names(*place), width, seed)
        weighted = [t for t in listed if 'edge_weight' in graph[t]]
        # Two hops have four pairs of directions, which wide inputs do not repay.
        hops = 1 if _is_wide(inputs) and not by_schema else min(max_hops, 2)
        directed = list_paths(one_way, node_type, hops)
        return cls(inputs, edge_inputs, weighted, paths, directed, repeated)

    def optional_blocks(self) -> set[str]:
        """Those of the further blocks that have something to say on this graph."""
        has_columns = {
            'extremes': not _is_wide(self.inputs),
            'directions': self.directed,
            'repeats': self.repeated,
            'edges': self.edge_inputs,
        }
        return {block for block in has_columns if has_columns[block]}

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
            if x.size(1) > width:
                x = view.cache(('input', step.source, width), x[:, :width].contiguous)
            return torch.cat(view.aggregation(step).reduce(x, ['max', 'min'], rows), 1)

        steps = _single_steps(self.paths)
        width = max(MAX_EXTREMES // max(2 * len(steps), 1), 1)
        for step in steps:
            names = [self._names(kind, (step,))[:width] for kind in ('max', 'min')]
            yield Part(
                'extremes', names[0] + names[1], partial(read, step), variant=step
            )

    def repeats(self, view: GraphView) -> Iterator[Part]:
        """How often a node's edges are listed, and means that count every listing."""

        def lay_out(step: Step) -> Aggregation:
            # With values, a relation is listed without its reverse.
            own = [t for t in step[:1] if t in view.graph.edge_types]
            marks = {t: torch.ones(view.graph[t].num_edges) for t in own}
            index = view.edges(step, marks)[0]
            if step.source == step.target:
                index = index[:, index[0] != index[1]]
            return Aggregation(index, (view.size(step.source), view.size(step.target)))

        def read(step: Step, rows: Tensor) -> Tensor:
            layout = view.cache(('edges', 'repeats', step), partial(lay_out, step))
            count = layout.degree[rows, None].float()
            each = count.clamp(min=1) / view.degree(step)[rows, :1].clamp(min=1)
            mean = layout.mean(self.passed_on(view, step.source), rows)
            return torch.cat([count.log1p(), each.log(), mean], dim=1)

        for (step,) in self._within([(s,) for s in self.repeated], MAX_DIRECTIONS):
            names = [f'log_edges({step.name})', f'log_repeats({step.name})']
            names += self._names('edge_mean', (step,))
            yield Part('repeats', names, partial(read, step), variant=step)

    def edges(self, view: GraphView) -> Iterator[Part]:
        """The sum, mean and extremes of the features of a node's edges."""

        def summarise(step: Step, edge_type: EdgeType) -> Tensor:
            columns = self.edge_inputs[edge_type]
            has_edges = edge_type in view.graph.edge_types
            values = {}
            if has_edges and view.graph[edge_type].num_edges:
                values[edge_type] = columns(view.matrix(edge_type, 'edge_attr'))
            index, x = view.edges(step, values)
            x = torch.empty(0, len(columns.names)) if x is None else x
            kept = torch.arange(len(x))
            if step.direction == 'both':
                kept = _distinct(index[:, : len(x)], x)
            ends = torch.stack([kept, index[1, kept]])
            layout = Aggregation(ends, (len(x), view.size(step.target)))
            return torch.cat(layout.reduce(x, ['sum', 'mean', 'max', 'min']), dim=1)

        def read(step: Step, edge_type: EdgeType, rows: Tensor) -> Tensor:
            return view.cache(('edges', step), lambda: summarise(step, edge_type))[rows]

        for step in _single_steps(self.paths):
            for edge_type in [t for t in step[:2] if t in self.edge_inputs][:1]:
                names = [
                    f'{kind}({step.name}.{name})'
                    for kind in ('sum', 'mean', 'max', 'min')
                    for name in self.edge_inputs[edge_type].names
                ]
                yield Part('edges', names, partial(read, step, edge_type), variant=step)

    def passed_on(self, view: GraphView, node_type: NodeType) -> Tensor:
        """A type's input and its log degree, for all its nodes."""

        def own() -> Tensor:
            degree = view.total_degree(node_type)[: view.count(node_type), :1].log1p()
            if (columns := self.inputs.get(node_type)) is None:
                return degree
            x = columns(view.matrix(node_type, 'x'))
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
            yield Part(block, names, partial(read, step, len(names)), variant=step)

    def _means(
        self, block: str, view: GraphView, paths: list[Path], limit: int
    ) -> Iterator[Part]:
        def read(path: Path, rows: Tensor) -> Tensor:
            x = self.passed_on(view, path[0].source)
            if len(path) == 1:
                return view.aggregation(path[0]).mean(x, rows)
            before = follow(view, path[:-2], x, 'means')
            return view.mean_of_means(path, before, rows, ('means', path[:-1]))

        for path in self._within(paths, limit):
            yield Part(
                block, self._names('mean', path), partial(read, path), variant=path
            )

    def _within(self, paths: list[Path], limit: int) -> Iterator[Path]:
        for path in paths:
            columns = self.inputs.get(path[0].source)
            width = 1 + (0 if columns is None else len(columns.names))
            if width <= limit:
                limit -= width
                yield path

    def _names(self, summary: str, path: Path) -> list[str]:
        columns = self.inputs.get(path[0].source)
        names = [*(columns.names if columns else ()), 'log_degree']
        return [f'{summary}({path_name(path)}.{name})' for name in names]


def follow(view: GraphView, path: Path, x: Tensor, key: str) -> Tensor:
    """The means of ``x`` along a path. Paths that start alike share their work."""
    for length, step in enumerate(path, start=1):
        name = key, path[:length]
        x = view.cache(name, partial(view.mean, step, x, name))
    return x


def _distinct(index: Tensor, x: Tensor) -> Tensor:
    """One of each set of equal edges, so that listing both ways changes nothing."""
    columns = [pair_keys(*index), *x.contiguous().view(torch.int32).long().T]
    rows = np.ascontiguousarray(torch.stack(columns, dim=1))
    return torch.from_numpy(
        np.unique(rows.view(f'V{8 * len(columns)}'), return_index=True)[1]
    )


def _is_wide(inputs: dict[NodeType, InputColumns]) -> bool:
    return any(len(columns.names) >= WIDE_INPUT for columns in inputs.values())


def _single_steps(paths: list[Path]) -> list[Step]:
    return [path[0] for path in paths if len(path) == 1]
