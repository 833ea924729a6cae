"""`predict`, `evaluate` and `bind` mean the same to every model and task."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

import torch_geometric_ndls as ndls
from tests.graphs import BY, QUICK, VENUE, academic, small_encoder
from tests.models import changed

ROWS = {'blocks': ['own', 'means', 'labels'], 'label_eps': 0.2, 'node_type': 'paper'}
CLASSES = {'label_attr': 'topic', 'scoring': 'balanced_accuracy'}
AMOUNTS = {'label_attr': 'pages', 'scoring': 'neg_max_error'}


def library():
    graph = academic()
    papers, edges = graph['paper'], graph[BY]
    papers.topic, papers.pages = np.array(['a', 'b', 'c'])[papers.y], papers.x[:, 0]
    edges.topic, edges.pages = (
        papers.topic[edges.edge_index[0]],
        edges.edge_index[1] / 9,
    )
    for name in ('train_mask', 'val_mask', 'test_mask'):
        edges[name] = papers[name][edges.edge_index[0]]
    del papers.y
    return graph


def tuned(task):
    graph = library()
    return ndls.finetune(small_encoder(graph), graph, task, blend=False, **QUICK)


# Each model, the store that holds its splits, and its options for labels.
MODELS = {
    'classifier': (
        lambda: ndls.NDLSClassifier(
            LogisticRegression(), rounds=0, **ROWS, **CLASSES
        ).fit(library()),
        'paper',
        CLASSES,
    ),
    'regressor': (
        lambda: ndls.NDLSRegressor(Ridge(), **ROWS, **AMOUNTS).fit(library()),
        'paper',
        AMOUNTS,
    ),
    'node classes': (
        lambda: tuned(ndls.NodeClassification('paper', **CLASSES)),
        'paper',
        CLASSES,
    ),
    'node amounts': (
        lambda: tuned(ndls.NodeRegression('paper', **AMOUNTS)),
        'paper',
        AMOUNTS,
    ),
    'edge classes': (
        lambda: tuned(ndls.EdgeClassification(BY, **CLASSES)),
        BY,
        CLASSES,
    ),
    'edge amounts': (lambda: tuned(ndls.EdgeRegression(BY, **AMOUNTS)), BY, AMOUNTS),
    'neighbours': (lambda: tuned(ndls.NeighborRanking(VENUE)), 'paper', {}),
    'candidates': (lambda: tuned(ndls.CandidateRanking(BY, 'name_group')), 'paper', {}),
}


@pytest.fixture(scope='module', params=MODELS)
def case(request):
    fit, key, options = MODELS[request.param]
    return fit(), key, options


def assert_same(first, second):
    if isinstance(first, torch.Tensor):
        torch.testing.assert_close(first, second, atol=1e-5, rtol=0)
    else:
        assert first.tolist() == second.tolist()


def test_rows_keep_their_order_and_repeats_and_may_be_none(case):
    model, graph, rows = case[0], library(), torch.tensor([80, 3, 80])
    everything = model.predict(graph, None, 'train')
    assert_same(model.predict(graph, rows, 'train'), everything[rows.numpy()])
    assert_same(model.bind(graph, 'train').predict(rows), everything[rows.numpy()])
    assert len(model.predict(graph, rows[:0])) == 0


def test_no_known_row_is_no_known_label(case):
    model, key, options = case
    graph, expected = library(), model.predict(library())
    assert_same(model.predict(graph, known=[]), expected)
    if options:
        unlabelled = changed(graph, key, **{options['label_attr']: None})
        assert_same(model.predict(unlabelled), expected)


def test_evaluate_counts_each_row_once_and_reports_the_scoring(case):
    model, key, options = case
    graph = library()
    rows = graph[key].test_mask.nonzero()[:, 0]
    metrics = model.evaluate(graph, 'test', 'train')
    assert model.evaluate(graph, torch.cat([rows, rows[:3]]), 'train') == metrics
    assert {'share', options.get('scoring', 'mrr')} <= metrics.keys()
    with pytest.raises(ValueError, match='overlap'):
        model.evaluate(graph, 'test', rows[:1])
    with pytest.raises(ValueError, match='must name'):
        model.evaluate(graph, 'tset')
