"""Reads a user's graph for an estimator, and refuses what would mislead."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..features.neighborhood.scope import Scope
from ..features.neighborhood.snapshots import Snapshots, split_times, view_until
from ..features.neighborhood.stage import BLOCKS
from ..features.neighborhood.view import GraphView
from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    NodeType,
    read_edge_types,
    resolve_node_type,
    store_name,
)
from ..graph.lazy import is_on_disk
from ..graph.past import TimeGrid
from ..graph.reverse import check_reverses
from ..graph.rows import Table, split_attrs
from ..graph.time import DEFAULT_TIME_ATTR
from ..labels.encoding import Labels, read_labels
from ..labels.kinds import class_weights
from ..labels.leaks import check_no_label_copy
from ..labels.scoring import Scoring
from ..smoothing.adjacency import checksum
from ..utils.checks import check_count, check_fraction
from ..utils.ranks import Ranks
from .base import Problem, Run
from .choices import Choices
from .pipeline import FittedModel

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
        params['label_attr'],
        minus_one=params.get('minus_one'),
        regression=regression,
        time=split_times(
            graph, node_type, params['time_attr'], params['transductive']
        ).get(node_type),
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
    ranks: Ranks,
) -> tuple[Problem, TimeGrid | None]:
    """The problem and, under the time rule, how its rows are grouped by time."""
    check_fraction(params['r'], 'r')
    is_mapped = is_on_disk(graph[node_type].get('x'))
    if is_mapped and choices.get('feature_eps') != (None,):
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
    blocks = sum(choices.get('blocks', [BLOCKS]), ())
    times = split_times(graph, node_type, params['time_attr'], params['transductive'])
    scope = Scope.fit(
        graph,
        node_type,
        params['edge_types'],
        blocks,
        r=float(params['r']),
        time_attr=(params['time_attr'] or DEFAULT_TIME_ATTR) if times else None,
        embeddings=params['embeddings'],
    )
    graph, grid = scope.schema.read(graph), None
    if times:
        grid = TimeGrid.over(times[node_type][torch.cat([labels.train, labels.val])])
    snapshots = Snapshots(graph, scope, times, grid)
    view = snapshots.whole
    ranks.check_same(lambda: _describe(params, view, labels))
    if times and not is_mapped:
        end = times[node_type][labels.train].max().item()
        view = view_until(graph, scope, times, end)
    return Problem(labels, snapshots, view, run), grid


def open_snapshots(
    graph: CheckedGraph, model: FittedModel, view: type[GraphView]
) -> Snapshots:
    """A graph to predict on."""
    scope, graph = model.scope.open(graph)
    if (structure := model.plain.stages[0].own.structure) is not None:
        structure.check(graph)
    return Snapshots(graph, scope, scope.times(graph), model.grid, view)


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
