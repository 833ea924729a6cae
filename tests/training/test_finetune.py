import copy
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData

from tests.graphs import QUICK, VENUE, academic, same_weights, small_encoder
from tests.stored import cases
from torch_geometric_ndls import (
    FineTuned,
    NDLSLabels,
    NeighborRanking,
    NodeClassification,
    finetune,
    pretrain,
)

TASK = NodeClassification('paper')
STORED = Path(__file__).parents[1] / 'stored' / 'v1'


def tune(graph, encoder=None, task=TASK, **settings):
    encoder = encoder or small_encoder(graph, num_layers=2)
    return finetune(encoder, graph, task, **{**QUICK, 'blend': False, **settings})


def test_it_learns_and_leaves_the_encoder_as_it_was():
    graph = academic(num_papers=270)
    encoder = small_encoder(graph, num_layers=2)
    before = copy.deepcopy(encoder)
    tuned = finetune(encoder, graph, TASK, max_steps=30, lr=0.01, blend=False)
    assert tuned.evaluate(graph)['accuracy'] > 0.85
    assert same_weights(encoder, before)
    assert not same_weights(tuned.encoder, before)


def test_it_takes_a_model_or_its_encoder_and_can_freeze_it():
    graph = academic()
    model = pretrain(graph, 'paper', encoder=small_encoder(graph), **QUICK)
    tuned = tune(graph, model, freeze_encoder=True)
    assert same_weights(tuned, tune(graph, model.encoder, freeze_encoder=True))
    assert same_weights(tuned.encoder, model.encoder)
    assert tuned.task.head.weight.any()


def test_an_unknown_keyword_is_refused():
    with pytest.raises(TypeError, match='max_step'):
        tune(academic(), max_step=3)


def test_training_labels_are_held_out_without_a_validation_split():
    graph = academic()
    del graph['paper'].val_mask
    assert 'val_accuracy' in tune(graph).history[0]


def test_a_callers_modes_change_nothing():
    expected = tune(academic())
    with torch.inference_mode(), torch.autocast('cpu'):
        graph = academic()
        tuned = tune(graph)
        proba = tuned.predict_proba(graph)
    assert same_weights(tuned, expected)
    assert proba.equal(expected.predict_proba(academic()))


def test_transductive_rows_see_later_nodes():
    graph, other = academic(), academic()
    other['paper'].x[graph['paper'].test_mask] *= -1
    encoder = small_encoder(graph, 'year')
    for transductive in (False, True):
        tuned = tune(graph, encoder, transductive=transductive)
        first, second = (tuned.predict_proba(g, 'val') for g in (graph, other))
        assert first.equal(second) != transductive


def without_messages(graph):
    encoder = small_encoder(graph, num_layers=1)
    encoder.register_forward_pre_hook(lambda _, args: (args[0], {}))
    return encoder


def test_label_smoothing_is_ndls_labels_and_stays_in_the_runs_folder(tmp_path):
    graph = academic(num_papers=270)
    settings = {'max_steps': 15, 'eval_every': 15, 'lr': 0.02}
    tuned = tune(graph, without_messages(graph), checkpoint_dir=tmp_path, **settings)
    chosen, smoothed = tuned.smoothing, tuned.predict_proba(graph)
    assert FineTuned.load(tmp_path).smoothing == chosen
    gained = tuned.evaluate(graph, 'val')['accuracy']
    tuned.smoothing = None
    assert gained > tuned.evaluate(graph, 'val')['accuracy']

    graph['paper'].y_soft = tuned.predict_proba(graph)
    transform = NDLSLabels(
        eps=chosen.eps, max_hops=chosen.max_hops, alpha=chosen.alpha, r=0.0
    )
    expected = transform(graph)['paper'].y_soft
    torch.testing.assert_close(smoothed, expected, atol=1e-3, rtol=0)


def test_label_smoothing_does_no_harm_where_neighbours_say_nothing():
    graph = academic(num_papers=270, on_topic=0.0)
    graph['paper'].x = torch.eye(3)[graph['paper'].y]
    tuned = tune(graph, max_steps=20, eval_every=20, lr=0.01)
    assert tuned.evaluate(graph)['accuracy'] == 1


@pytest.mark.parametrize('timed', [False, True])
def test_known_labels_are_spread(timed):
    torch.manual_seed(0)
    graph, ids, docs = HeteroData(), torch.arange(300), torch.randint(300, (2400,))
    graph['doc'].x, graph['word'].x = torch.ones(300, 1), torch.ones(90, 1)
    words = 3 * torch.randint(30, (2400,)) + docs % 3
    graph['doc', 'has', 'word'].edge_index = torch.stack([docs, words])
    graph['doc'].y = ids % 3
    graph['doc'].train_mask, graph['doc'].val_mask = ids < 60, (ids >= 60) & (ids < 90)
    if timed:
        graph['doc'].time = ids
    tuned = tune(graph, task=NodeClassification('doc'))
    assert tuned.evaluate(graph, ids >= 90)['accuracy'] < 0.5
    assert tuned.evaluate(graph, ids >= 90, known='train_mask')['accuracy'] > 0.9
    with pytest.raises(ValueError, match='overlap'):
        tuned.evaluate(graph, ids >= 50, known='train_mask')


def test_a_row_model_makes_up_for_a_weak_network(tmp_path):
    torch.manual_seed(0)
    ids = torch.arange(150)
    data = Data(torch.eye(3)[ids % 3] + 0.2 * torch.randn(150, 3), y=ids % 3)
    data.train_mask, data.val_mask, data.test_mask = (ids // 50 == i for i in range(3))
    tuned = tune(data, task=NodeClassification(), blend=True, lr=1e-6)
    tuned.save(tmp_path)
    loaded = FineTuned.load(tmp_path)
    assert loaded.predict_proba(data).equal(tuned.predict_proba(data))
    assert loaded.evaluate(data)['accuracy'] > 0.95
    loaded.row_model.predict_values = Mock(side_effect=ValueError('another graph'))
    with pytest.warns(UserWarning, match='not blended.*another graph'):
        assert loaded.evaluate(data)['accuracy'] < 0.6
    loaded.smoothing = None
    assert loaded.evaluate(data)['accuracy'] < 0.6


@pytest.mark.parametrize('name', cases.TASKS)
def test_models_of_format_1_predict_as_they_did(name, tmp_path):
    expected = torch.load(STORED / 'expected.pt')[name]
    FineTuned.load(STORED / name).save(tmp_path)
    proba = FineTuned.load(tmp_path).predict_proba(cases.library())
    torch.testing.assert_close(proba.to_dense(), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize('task', [TASK, NeighborRanking(VENUE)])
def test_large_and_mapped_features_give_the_same_model(task, tmp_path, monkeypatch):
    graph, mapped = academic(), academic()
    np.save(tmp_path / 'x.npy', graph['paper'].x.numpy())
    mapped['paper'].x = np.load(tmp_path / 'x.npy', mmap_mode='r')
    encoder = small_encoder(graph, 'year', num_layers=2)
    rows = torch.tensor([30, 80])
    expected = tune(graph, encoder, task).predict_proba(graph, rows)
    monkeypatch.setattr('torch_geometric_ndls.tasks.views.MAX_COPIED_FEATURES', 0)
    monkeypatch.setattr('torch_geometric_ndls.inference.embedding.MAX_WHOLE_NODES', 0)
    for each in (graph, mapped):
        proba = tune(each, encoder, task).predict_proba(each, rows)
        torch.testing.assert_close(proba, expected, atol=1e-4, rtol=0)
