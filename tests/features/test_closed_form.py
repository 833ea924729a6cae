"""The closed form against dense algebra, and as a part of the pre-trained model."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import RidgeClassifier
from torch_geometric.data import Data
from torch_geometric.loader import NodeLoader
from torch_geometric.utils import to_dense_adj, to_undirected

from tests.graphs import CITES, QUICK, VENUE, academic, same_weights, small_encoder
from torch_geometric_ndls import (
    GPTGNN,
    BudgetSampler,
    NeighborRanking,
    NodeClassification,
    embed,
    finetune,
    pretrain,
)
from torch_geometric_ndls.features.encoder.closed_form import FOLDS, HOPS
from torch_geometric_ndls.graph.hetero import EDGE

NETWORK = {**QUICK, 'smooth_labels': False}


def train(graph, node_type='paper', time_attr=None, **settings):
    encoder = small_encoder(graph, time_attr, num_layers=1)
    return pretrain(graph, node_type, encoder=encoder, **QUICK, **settings)


@pytest.fixture(scope='module')
def model():
    return train(academic())


def citations(num_papers=90):
    graph = academic(num_papers=num_papers)
    return Data(graph['paper'].x, graph[CITES].edge_index, y=graph['paper'].y)


def unit(x):
    x = x - x.mean(axis=0)
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def test_it_is_a_ridge_regression_on_masked_context():
    data = citations()
    prepared = GPTGNN.for_graph(data, encoder=small_encoder(data)).prepare(data)
    x = prepared.x[:, :8].double().numpy()
    step = to_dense_adj(prepared.edge_index)[0].numpy().T + np.eye(90)
    step /= step.sum(axis=1, keepdims=True)
    smooth = sum(np.linalg.matrix_power(step, k) for k in range(HOPS + 1))
    fold = torch.randint(FOLDS, (90,), generator=torch.Generator().manual_seed(0))
    masked = unit((smooth * (fold[:, None] != fold).numpy()) @ x)
    gram = masked.T @ masked
    gram += np.linalg.norm(gram, 2) * np.eye(8)
    expected = unit(smooth @ x @ np.linalg.solve(gram, masked.T @ unit(x)))

    found = F.normalize(prepared.x[:, -16:]).numpy()
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-4)


def test_it_is_added_to_a_network_that_trains_as_it_would_alone(model):
    graph = academic()
    alone = train(graph, closed_form=False)
    assert alone.prepare.closed_form is None
    added = embed(model, graph, 'paper') - embed(alone, graph, 'paper')
    columns = F.normalize(model.prepare(graph)['paper'].x[:, -16:])
    torch.testing.assert_close(
        added @ added.T, 16 * columns @ columns.T, atol=1e-3, rtol=0
    )


def test_a_loaders_batch_carries_it(model):
    graph = academic()
    prepared = model.prepare(graph)
    sampler = BudgetSampler(prepared, width=128, depth=1)
    batch = next(iter(NodeLoader(prepared, sampler, input_nodes='paper', batch_size=9)))
    z = model.encoder(batch.x_dict, batch.edge_index_dict)['paper'][:9]
    torch.testing.assert_close(z, embed(model, graph, 'paper')[:9], atol=1e-5, rtol=0)


def test_another_types_features_tell_where_the_targets_own_are_noise():
    graph = academic(num_papers=270)
    topic = torch.eye(3)[torch.arange(90) % 3]
    graph['author'].x = topic + torch.randn(90, 3, generator=torch.Generator()) / 4
    graph['paper'].x = graph['paper'].x[:, :3] + graph['paper'].x[:, 3:6]
    weights = train(graph).prepare.closed_form.weights
    assert weights['author'][:3].norm() > weights['paper'].norm() / 2
    assert 'venue' not in weights  # Its means are those of the targets.


def test_it_follows_edges_by_their_weights_in_any_unit():
    data = citations()
    data.edge_index = to_undirected(data.edge_index)
    data.edge_weight = (data.edge_index.sum(dim=0) % 3).float()
    prepare = GPTGNN.for_graph(data).prepare
    closed_form = replace(prepare.closed_form, edge_maps={})
    prepared = prepare.to_hetero(data)
    x = closed_form._project('node', prepared['node'].x)

    weights = to_dense_adj(data.edge_index, edge_attr=data.edge_weight)[0].T
    weights *= (data.edge_index[1].bincount() / weights.sum(dim=1))[:, None]
    step = F.normalize(weights.nan_to_num() + torch.eye(90), p=1)
    smooth = sum(step.matrix_power(k) for k in range(HOPS + 1)) / (HOPS + 1)
    for scale in (1, 1000):
        prepared[EDGE].edge_weight = scale * data.edge_weight
        torch.testing.assert_close(closed_form(prepared)['node'], smooth @ x)


def test_it_keeps_what_a_nodes_own_edges_say():
    data = citations(270)
    data.edge_index = to_undirected(data.edge_index)
    kind = torch.arange(270) % 2
    data.edge_attr = kind[data.edge_index[1]].float()
    z = embed(train(data, None), data)
    assert RidgeClassifier().fit(z[:135], kind[:135]).score(z[135:], kind[135:]) > 0.95


def test_it_hears_the_far_past_and_nothing_later():
    ids = torch.arange(40)
    data = Data(
        torch.randn(40, 4, generator=torch.Generator()),
        torch.stack([ids[1:], ids[:-1]]),
        time=ids,
        train_mask=ids < 20,
        val_mask=ids >= 20,
    )
    model = train(data, None)
    before = embed(model, data)
    data.x[25] += 5
    moved = (embed(model, data) - before).abs().amax(dim=1)
    assert not moved[:25].any()
    assert (moved[25:30] > 1e-3).all()


@pytest.mark.parametrize('is_weighted', [False, True])
def test_new_nodes_are_served_nearly_as_in_a_full_pass(is_weighted):
    data = citations(270)
    if is_weighted:
        data.edge_weight = torch.rand(270, generator=torch.Generator()) ** 4
    data.train_idx = torch.arange(60)
    tuned = finetune(train(data, None), data, NodeClassification(), **NETWORK)
    seen = []
    served = tuned.bind(data.subgraph(torch.arange(265)))
    served._model.encoder.register_forward_pre_hook(
        lambda _, args: seen.append(args[0]['node'][:5, -16:])
    )
    is_new = (data.edge_index >= 265).any(dim=0)
    new = data.edge_subgraph(is_new)
    served.predict(new=Data(data.x[265:], new.edge_index, edge_weight=new.edge_weight))
    expected = tuned.prepare(data).x[265:, -16:]
    assert F.cosine_similarity(seen[0], expected).mean() > 0.9


def test_a_task_that_hides_edges_goes_without():
    graph = academic()
    model = train(graph, time_attr='year', max_time=2002)
    tuned = finetune(model, graph, NeighborRanking(VENUE), **NETWORK)
    assert tuned.prepare.closed_form is None

    task = NeighborRanking(VENUE)
    prepared = task.setup(graph, model.encoder)
    batch = task.sample(BudgetSampler(prepared), task.split.train)
    assert prepared['paper'].x[:, -16:].any(dim=1).all()
    assert not any(x[:, -16:].any() for x in batch.x_dict.values())


@pytest.mark.parametrize('x', [None, torch.ones(90, 2)])
def test_targets_without_varying_features_get_finite_embeddings(x):
    data = Data(x, citations().edge_index, num_nodes=90)
    assert embed(train(data, None, attribute_weight=0), data).isfinite().all()


def test_plain_adam_barely_moves_the_pre_trained_network(model, tmp_path):
    graph = academic()
    model.save(tmp_path)
    prepared, before = model.prepare(graph), embed(model, graph, 'paper')
    drift = []
    for pace in (None, 1):
        encoder = GPTGNN.load(tmp_path).encoder
        encoder.set_pace(pace or encoder.pace)
        assert embed(encoder, graph, 'paper').equal(before)
        optimizer = torch.optim.Adam(encoder.inputs.parameters(), lr=0.01)
        z = encoder(prepared.x_dict, prepared.edge_index_dict)['paper']
        F.cross_entropy(z, graph['paper'].y).backward()
        optimizer.step()
        drift.append((embed(encoder, graph, 'paper') - before).norm())
    assert drift[0] < drift[1] / 2


def test_our_trainer_does_not_depend_on_the_pace(model):
    graph, fast = academic(), copy.deepcopy(model.encoder)
    fast.set_pace(1)
    tuned = [
        finetune(encoder, graph, NodeClassification('paper'), **NETWORK)
        for encoder in (model.encoder, fast)
    ]
    tuned[0].encoder.set_pace(1)
    assert same_weights(*tuned)


def test_weights_count_only_if_it_was_fitted_with_them_and_only_in_the_walk():
    data = citations()
    weighted = data.clone()
    weighted.edge_weight = 1 + 9 * torch.rand(data.num_edges)
    prepare = GPTGNN.for_graph(data).prepare
    assert prepare(weighted).x.equal(prepare(data).x)
    assert GPTGNN.for_graph(weighted).prepare.closed_form.edge_maps == {}
