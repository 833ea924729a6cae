import warnings

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from tests.graphs import BY, CITES, QUICK, VENUE, academic, same_weights, small_encoder
from torch_geometric_ndls import (
    NodeClassification,
    NodeRegression,
    finetune,
    pretrain,
    transfer_split,
)


def tune(graph, task=None, encoder=None, **settings):
    encoder = encoder or small_encoder(graph, num_layers=1)
    task = task or NodeClassification('paper')
    settings = {**QUICK, 'blend': False, 'smooth_labels': False, **settings}
    return finetune(encoder, graph, task, **settings)


def test_labels_and_splits_in_other_forms_give_the_same_model():
    graph, ids = academic(), torch.tensor([3, 7, 20])
    names, y = np.array(['a', 'b', 'c'], dtype=object), graph['paper'].y
    labelled = graph['paper'].train_mask | graph['paper'].val_mask
    first = tune(graph)
    predicted = first.predict(graph)
    for labels, expected in (
        (ids[y].float().where(labelled, torch.nan)[:, None], ids[predicted]),
        (names[y].tolist(), names[predicted]),
        (torch.eye(3)[y], torch.eye(3).long()[predicted]),
    ):
        other = academic()
        papers = other['paper']
        papers.y = labels
        papers.train_idx = papers.pop('train_mask').nonzero()[:, 0].flip(0)
        second = tune(other)
        assert same_weights(first, second)
        del papers.y
        assert second.predict(other).tolist() == expected.tolist()


def test_minus_one_needs_a_reading():
    graph = academic()
    graph['paper'].y -= 1
    with pytest.raises(ValueError, match='minus_one'):
        tune(graph)
    for reading, classes in (('class', [-1, 0, 1]), ('unlabelled', [0, 1])):
        tuned = tune(graph, NodeClassification('paper', minus_one=reading))
        assert tuned.classes_.tolist() == classes


def test_missing_entries_of_several_labels_are_skipped():
    graph = academic()
    tags = (graph['paper'].x[:, :3] > 0).float()
    graph['paper'].y = tags.index_fill(1, torch.tensor([1]), torch.nan)
    weight = tune(graph).task.head.weight
    assert weight.any(dim=1).tolist() == [True, False, True]


def test_a_rare_class_is_found_with_class_weights():
    torch.manual_seed(0)
    y = (torch.arange(1500) % 50 == 0).long()
    data = Data(torch.randn(1500, 2) + 2 * y[:, None], y=y)
    data = transfer_split(data).finetune
    task = NodeClassification(class_weight='balanced', scoring='balanced_accuracy')
    tuned = tune(data, task, max_steps=15, eval_every=5, batch_size=512, lr=0.02)
    assert tuned.predict(data)[y == 1].float().mean() > 0.7
    assert 'balanced_accuracy' in tuned.evaluate(data)


def test_several_amounts_come_back_in_their_own_units():
    graph = academic(num_papers=270)
    papers = graph['paper']
    papers.y = papers.x[:, :2] * torch.tensor([1e-3, 1e3]) + torch.tensor([0, 1e5])
    papers.y[::7, 0] = torch.nan
    settings = {'max_steps': 30, 'eval_every': 30, 'batch_size': 128, 'lr': 0.02}
    tuned = tune(graph, NodeRegression('paper'), **settings)
    assert tuned.predict(graph).shape == (270, 2)
    assert tuned.evaluate(graph)['r2'] > 0.7


def test_a_relation_that_is_the_label_is_refused_or_left_out():
    graph, other = academic(), academic()
    graph[VENUE].edge_index[1] = graph['paper'].y
    with pytest.raises(ValueError, match=r'venue.*edge_types'):
        tune(graph)
    task = NodeClassification('paper', edge_types=[BY, CITES])
    tuned = tune(graph, task, smooth_labels=True)
    assert tuned.predict_proba(other).equal(tuned.predict_proba(graph))

    model = pretrain(graph, 'paper', encoder=small_encoder(graph), **QUICK)
    with pytest.warns(UserWarning, match='inflated'):
        tuned = tune(graph, task, model)
    with pytest.raises(ValueError, match='inflated'):
        tuned.evaluate(graph)


@pytest.mark.parametrize(
    ('attr', 'value', 'message'),
    [
        ('val_mask', torch.ones(90, dtype=torch.bool), 'overlap'),
        ('test_mask', torch.ones(90, dtype=torch.bool), 'test.*overlap'),
        ('train_mask', torch.zeros(90, dtype=torch.bool), 'empty'),
        ('train_mask', torch.ones(90, 10, dtype=torch.bool), 'pick one'),
        ('y', None, 'no labels'),
    ],
)
def test_bad_splits_are_refused(attr, value, message):
    graph = academic()
    setattr(graph['paper'], attr, value)
    with pytest.raises(ValueError, match=message):
        tune(graph)


def test_a_graph_without_features_follows_the_time_rule():
    torch.manual_seed(0)
    data = Data(edge_index=torch.randint(90, (2, 400)), num_nodes=90)
    data.y, data.time = torch.arange(90) % 2, torch.randperm(90)
    past, data = transfer_split(data, times=(44, 59, 74))
    early, late = (pretrain(g, encoder=small_encoder(g), **QUICK) for g in (past, data))
    with warnings.catch_warnings(action='error'):
        assert tune(data, NodeClassification(), early).evaluate(data)
    with pytest.warns(UserWarning, match='later than'):
        tuned = tune(data, NodeClassification(), late)
    with pytest.raises(ValueError, match='max_time'):
        tuned.evaluate(data)
