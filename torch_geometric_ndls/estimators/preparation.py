"""Reads a user's graph for an estimator, and refuses what would mislead."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..features.neighborhood.paths import list_steps
from ..features.neighborhood.snapshots import Snapshots, view_until
from ..features.neighborhood.view import GraphView, Scope
from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    NodeType,
    read_edge_types,
    resolve_node_type,
    store_name,
)
from ..graph.lazy import as_lazy
from ..graph.reverse import check_reverses
from ..graph.rows import Table, split_attrs
from ..graph.splits import follow_in_time
from ..graph.time import TimeGrid, Times, find_times, read_times
from ..labels.encoding import Labels, read_labels
from ..labels.kinds import class_weights
from ..labels.leaks import check_no_label_copy
from ..labels.scoring import Scoring
from ..smoothing.adjacency import checksum
from ..utils.checks import check_count, check_fraction
from ..utils.ranks import Ranks
from .base import BaseModel, Run
from .pipeline import FittedModel
from .problem import Problem
from .search import Choices

Params = Mapping[str, Any]


def find_labelled_type(graph: CheckedGraph, node_type: NodeType | None) -> NodeType:
    """The given type, or else the one that has a training split."""
    if node_type is not None or len(graph.node_types) == 1:
        return resolve_node_type(graph, node_type)
    found = [
        name
        for name, store in graph.node_items()
        if any(key in store for key in split_attrs('train'))
    ]
    if len(found) != 1:
        raise ValueError(
            f'{len(found)} node types have a training split: set node_type to one '
            f'of {graph.node_types}'
        )
    return str(found[0])


def read_training_labels(
    graph: CheckedGraph, params: Params, regression: bool
) -> tuple[NodeType, Labels]:
    check_count(params['seed'], 0, 'seed')
    node_type = find_labelled_type(graph, params['node_type'])
    labels = read_labels(
        Table.of(graph, node_type),
        int(params['seed']),
        minus_one=params.get('minus_one'),
        regression=regression,
        time=_split_times(graph, node_type, params).get(node_type),
    )
    check_relations(graph, node_type, labels, params['edge_types'])
    return node_type, labels


def check_relations(
    graph: CheckedGraph,
    node_type: NodeType,
    labels: Labels,
    edge_types: Sequence[EdgeType] | None,
) -> None:
    """Refuses a copy of the label, and a reverse relation with edges of its own."""
    chosen, used = read_edge_types(graph, edge_types), copy.copy(graph)
    for edge_type in set(graph.edge_types) - set(chosen):
        del used[edge_type]
    check_reverses(used)
    remedy = 'Leave it out with edge_types={others}'
    check_no_label_copy(graph, node_type, labels, chosen, remedy)


def pose_problem(
    graph: CheckedGraph,
    node_type: NodeType,
    labels: Labels,
    params: Params,
    choices: Choices,
    models: Mapping[str | None, BaseModel],
    ranks: Ranks,
    count_fit: Callable[[], object],
) -> tuple[Problem, GraphView, TimeGrid | None]:
    """The problem, the graph to fit scales and projections on, and the time groups."""
    check_fraction(params['r'], 'r')
    is_mapped = as_lazy(graph[node_type].get('x')) is not None
    if is_mapped and any(choices['feature_eps']):
        raise ValueError(
            f'{store_name(node_type)}.x is a mapped file, and smoothing it here would '
            f'load it whole: smooth it with smooth_file and set feature_eps=None, or '
            f'load it with numpy.array'
        )
    encoding, targets = labels.encoding, labels.train_targets
    width, scoring = len(encoding.classes), params['scoring']
    run = Run(
        width,
        Scoring.choose(scoring, encoding, targets),
        scoring is not None,
        class_weights(params['class_weight'], targets, encoding.classes),
        int(params['seed']),
        ranks,
    )
    edge_types = read_edge_types(graph, params['edge_types'])
    chosen = None if params['edge_types'] is None else edge_types
    scope = Scope(node_type, chosen, list_steps(graph, edge_types), float(params['r']))

    times, grid = _split_times(graph, node_type, params), None
    if times:
        grid = TimeGrid.over(times[node_type][torch.cat([labels.train, labels.val])])
    snapshots = Snapshots(graph, scope, times, grid)
    view = snapshots.whole
    ranks.check_same(lambda: _describe(params, view, labels))
    if times and not is_mapped:
        end = times[node_type][labels.train].max().item()
        view = view_until(graph, scope, times, end)
    return Problem(snapshots, labels, models, run, count_fit), view, grid


def open_snapshots(
    graph: CheckedGraph, model: FittedModel, view: type[GraphView]
) -> Snapshots:
    """A graph to predict on."""
    scope = model.scope
    resolve_node_type(graph, scope.node_type)
    if scope.edge_types is not None:
        present = [t for t in scope.edge_types if t in graph.edge_types]
        scope = scope._replace(edge_types=present)
    if not scope.steps:  # A model of release 0.1.0, or of a graph without relations.
        edge_types = read_edge_types(graph, scope.edge_types)
        scope = scope._replace(steps=list_steps(graph, edge_types))
    if (structure := model.plain.features.own.structure) is not None:
        structure.check(graph)
    times = {} if model.grid is None else find_times(graph, model.time_attr)
    return Snapshots(graph, scope, times, model.grid, view)


def _split_times(graph: CheckedGraph, node_type: NodeType, params: Params) -> Times:
    """The graph's times if the time rule holds, and else none."""
    if params['transductive']:
        return {}
    try:
        times = read_times(graph, params['time_attr'])
    except ValueError as error:
        raise ValueError(f'{error}. To ignore times, pass transductive=True') from None
    time: Tensor | None = times.get(node_type)
    return times if follow_in_time(Table.of(graph, node_type), time) else {}


def _describe(params: Params, view: GraphView, labels: Labels) -> dict[str, object]:
    """What ranks must agree on to take the same steps."""
    arrays = labels.train, labels.val, labels.train_targets, labels.val_targets
    model = params['estimator']
    inner = model.get_params() if hasattr(model, 'get_params') else {}
    settings = {k: v for k, v in (inner | dict(params)).items() if not callable(v)}
    x = view.attrs(view.node_type).get('x')
    return {
        'settings': repr(
            {k: settings[k] for k in settings if k not in ('device', 'estimator')}
        ),
        'features': [view.count(view.node_type), *getattr(x, 'shape', [])[1:]],
        'labels': checksum(array.numpy() for array in arrays),
    }
