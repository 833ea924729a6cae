"""Reads a user's graph for an estimator, and refuses what would mislead."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..features.columns.placeholders import find_identities, warn_of_placeholders
from ..features.neighborhood.scope import Scope
from ..features.neighborhood.snapshots import Snapshots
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
from ..graph.reverse import check_reverses
from ..graph.rows import Table, split_attrs
from ..graph.time import DEFAULT_TIME_ATTR
from ..graph.time_rule import ruling_times
from ..labels.encoding import Labels, read_labels
from ..labels.kinds import class_weights
from ..labels.leaks import check_no_label_copy
from ..labels.scoring import Scoring
from ..smoothing.adjacency import checksum
from ..utils.checks import check_count, check_fraction
from ..utils.ranks import Ranks
from .base import Problem, Run
from .choices import Choices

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
) -> tuple[NodeType, Labels, bool]:
    """The labelled type, its labels, and whether the time rule holds for it."""
    check_count(params['seed'], 0, 'seed')
    node_type = find_labelled_type(graph, params['node_type'])
    time, attr = None, params['time_attr']
    if not params['transductive']:
        time = ruling_times(graph, node_type, attr, is_named=attr is not None)
    labels = read_labels(
        Table.of(graph, node_type),
        int(params['seed']),
        params['label_attr'],
        minus_one=params.get('minus_one'),
        regression=regression,
        time=time,
    )
    check_relations(graph, node_type, labels, params['edge_types'])
    return node_type, labels, time is not None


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
    is_timed: bool,
    params: Params,
    choices: Choices,
    ranks: Ranks,
) -> Problem:
    """Reads what the chosen blocks need of a graph."""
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
    warn_of_placeholders(graph)
    graph = copy.copy(graph)
    for identity in find_identities(graph):
        del graph[identity].x
    scope = Scope.fit(
        graph,
        node_type,
        params['edge_types'],
        blocks,
        r=float(params['r']),
        time_attr=(params['time_attr'] or DEFAULT_TIME_ATTR) if is_timed else None,
        embeddings=params['embeddings'],
    )
    snapshots = Snapshots.fit(graph, scope, torch.cat([labels.train, labels.val]))
    ranks.check_same(lambda: _describe(params, snapshots.whole, labels))
    view = snapshots.whole if is_mapped else snapshots.until(labels.train)
    return Problem(labels, snapshots, view, run)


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
