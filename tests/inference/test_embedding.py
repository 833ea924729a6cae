"""Layer by layer, and from files or stores, results are those of the plain way."""

import pickle

import numpy as np
import pytest
import torch
from torch_geometric.testing import MyFeatureStore, MyGraphStore

from tests.graphs import BY, CITES, QUICK, VENUE, academic, small_encoder
from torch_geometric_ndls import (
    NeighborRanking,
    NodeClassification,
    embed,
    finetune,
    pretrain,
)
from torch_geometric_ndls.graph import derived
from torch_geometric_ndls.graph.lazy import as_lazy
from torch_geometric_ndls.inference import embedding


def weighted():
    graph = academic()
    graph[BY].edge_weight = torch.linspace(0.1, 5, 180)
    graph['lab'].x = torch.eye(2)
    return graph


def train(graph, **settings):
    encoder = small_encoder(graph, 'year', num_layers=2)
    return pretrain(graph, 'paper', encoder=encoder, lr=0.05, **QUICK, **settings)


@pytest.fixture(scope='module')
def model():
    return train(weighted())


@pytest.fixture
def in_batches(monkeypatch):
    def switch(held_bytes=2**30):
        monkeypatch.setattr(embedding, 'MAX_WHOLE_NODES', 0)
        monkeypatch.setattr(embedding, 'BATCH_COST', 150)
        monkeypatch.setattr(embedding, 'MAX_HELD_BYTES', held_bytes)

    return switch


def mapped(graph, folder):
    np.save(folder / 'x.npy', graph['paper'].x.numpy())
    graph['paper'].x = np.load(folder / 'x.npy', mmap_mode='r')
    return graph


def assert_close(first, second):
    torch.testing.assert_close(first, second, atol=1e-4, rtol=0)


@pytest.mark.parametrize('held_bytes', [0, 2**30])
@pytest.mark.parametrize('node_type', ['paper', 'venue', 'lab'])
def test_layer_by_layer(model, in_batches, held_bytes, node_type):
    expected = embed(model, weighted(), node_type)
    in_batches(held_bytes)
    assert_close(embed(model, weighted(), node_type), expected)


def test_some_rows_in_any_order_layer_by_layer(model, in_batches):
    prepared = model.prepare.to_hetero(weighted())
    rows = {
        'venue': torch.tensor([], dtype=torch.long),
        'paper': torch.tensor([5, 1, 5]),
    }
    expected = embedding.embed_rows(model.encoder, prepared, rows)
    in_batches()
    assert_close(embedding.embed_rows(model.encoder, prepared, rows), expected)


@pytest.mark.parametrize('batched', [False, True])
def test_into_a_file_with_a_progress_bar(model, in_batches, tmp_path, capsys, batched):
    expected, out = embed(model, weighted(), 'author'), tmp_path / 'z.npy'
    if batched:
        in_batches()
    assert_close(embed(model, weighted(), 'author', out=out, progress=True), expected)
    assert_close(torch.from_numpy(np.load(out)), expected)
    assert ('100%' in capsys.readouterr().err) == batched
    with pytest.raises(ValueError, match='must be a new file'):
        embed(model, weighted(), 'paper', out=out)
    assert list(tmp_path.iterdir()) == [out]


def test_a_mapped_file_trains_like_a_tensor(tmp_path, monkeypatch):
    monkeypatch.setattr(derived, 'HUB_DEGREE', 4)
    graph = mapped(academic(), tmp_path)
    settings = {'max_time': 2005, 'checkpoint_dir': tmp_path / 'run'}
    from_file, model = train(graph, **settings), train(academic(), max_time=2005)
    assert from_file.history[-1] == pytest.approx(model.history[-1], rel=1e-2)
    assert_close(embed(model, graph, 'author'), embed(model, academic(), 'author'))
    assert_close(model.prepare(graph).x_dict, model.prepare(academic()).x_dict)
    assert not any(map(torch.is_tensor, model.prepare.to_hetero(graph).x_dict.values()))


@pytest.mark.parametrize('task', [NodeClassification('paper'), NeighborRanking(VENUE)])
def test_fine_tuning_and_prediction_from_a_mapped_file(task, tmp_path, in_batches):
    graph = mapped(academic(), tmp_path)
    encoder = small_encoder(graph, 'year', num_layers=2)
    tuned = finetune(encoder, graph, task, blend=False, smooth_labels=False, **QUICK)
    expected = tuned.predict_proba(academic())
    in_batches()
    assert_close(tuned.predict_proba(graph), expected)


def test_a_worker_gets_the_name_of_the_file_and_not_its_content(tmp_path):
    graph = academic()
    sent = pickle.dumps(as_lazy(mapped(academic(), tmp_path)['paper'].x))
    assert len(sent) < 600
    assert pickle.loads(sent)[2:4].equal(graph['paper'].x[2:4])


def test_infinity_in_a_mapped_file_is_refused(tmp_path):
    graph = academic()
    graph['paper'].x[80, 3] = torch.inf
    with pytest.raises(ValueError, match=r"data\['paper'\].x holds infinite"):
        pretrain(mapped(graph, tmp_path), 'paper', **QUICK)


def test_a_feature_store_and_a_graph_store():
    graph, features, edges = academic(), MyFeatureStore(), MyGraphStore()
    for name in ('x', 'year', 'y', 'train_mask', 'val_mask'):
        features['paper', name, None] = graph['paper'][name]
    for key in (BY, CITES, VENUE):
        size = tuple(graph[end].num_nodes for end in key[::2])
        edges.put_edge_index(tuple(graph[key].edge_index), key, 'coo', size=size)

    stores = features, edges
    model = train(stores)
    assert_close(embed(model, stores, 'venue'), embed(model, graph, 'venue'))
    tuned = finetune(model, stores, NodeClassification('paper'), blend=False, **QUICK)
    assert_close(tuned.predict_proba(stores), tuned.predict_proba(graph))
