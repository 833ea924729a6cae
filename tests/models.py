"""The two kinds of model, fitted quickly, for tests that hold for both."""

import copy

import pytest
from sklearn.linear_model import LogisticRegression

from tests.graphs import small_encoder
from torch_geometric_ndls import NDLSClassifier, NodeClassification, finetune

BLOCKS = ['own', 'degree', 'means', 'edges']


def row_model(graph, node_type=None, steps=None, **options):
    base = LogisticRegression(max_iter=300)
    settings = {'blocks': BLOCKS, 'label_eps': None, 'rounds': 0, **options}
    return NDLSClassifier(base, node_type=node_type, **settings).fit(graph)


def network(graph, node_type=None, steps=2, **options):
    encoder = small_encoder(graph, num_layers=2)
    settings = {'max_steps': steps, 'eval_every': steps, 'lr': 0.02, **options}
    task = NodeClassification(node_type)
    return finetune(encoder, graph, task, smooth_labels=False, **settings)


both_kinds = pytest.mark.parametrize('fit', [row_model, network])


def changed(graph, key, **attrs):
    """A copy with other attributes on one store; `None` removes one."""
    graph = copy.copy(graph)
    for name, value in attrs.items():
        graph[key][name] = value
    return graph
