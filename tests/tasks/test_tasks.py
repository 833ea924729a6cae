"""One contract for every task: nothing leaks, and the model survives a save."""

import copy

import pytest
import torch

from tests.graphs import BY, QUICK, VENUE, academic, same_weights, small_encoder
from torch_geometric_ndls import (
    BudgetSampler,
    CandidateRanking,
    EdgeClassification,
    FineTuned,
    NeighborRanking,
    NodeClassification,
    finetune,
)
from torch_geometric_ndls.sampler.batch import whole_batch

TASKS = {
    'node': NodeClassification('paper'),
    'multilabel': NodeClassification('paper', 'tags'),
    'edge': EdgeClassification(BY),
    'neighbor': NeighborRanking(VENUE),
    'candidate': CandidateRanking(BY, group_attr='name_group'),
}


def labelled_graph(change=None):
    """With `change`, those papers' labels, venues and authors become other ones."""
    graph = academic()
    papers, by = graph['paper'], graph[BY]
    paper, author = by.edge_index
    by.y = author % 2
    for split in ('train_mask', 'val_mask', 'test_mask'):
        by[split] = papers[split][paper]
    papers.tags = torch.stack(
        [papers.y == 0, papers.y > 0, papers.x[:, 0] > 0], 1
    ).long()
    if change is not None:
        name, changed = change
        papers.y[changed] = (papers.y[changed] + 1) % 3
        papers.tags[changed] = 1 - papers.tags[changed]
        by.y[changed[paper]] = 1 - by.y[changed[paper]]
        if name == 'neighbor':
            graph[VENUE].edge_index[1, changed] = (
                graph[VENUE].edge_index[1, changed] + 1
            ) % 6
        if name == 'candidate':  # To a namesake.
            moved = author[changed[paper]]
            by.edge_index[1, changed[paper]] = moved // 3 * 3 + (moved + 1) % 3
    # The user's own reverses must be hidden too.
    graph['venue', 'has', 'paper'].edge_index = graph[VENUE].edge_index.flip(0)
    graph['author', 'wrote', 'paper'].edge_index = by.edge_index.flip(0)
    return graph


def tune(name, graph, **settings):
    encoder = small_encoder(graph, 'year')
    return finetune(encoder, graph, TASKS[name], **QUICK, **settings)


@pytest.fixture(scope='module', params=TASKS)
def tuned(request):
    return request.param, tune(request.param, labelled_graph())


def proba(model, graph):
    return model.predict_proba(graph).to_dense()


def test_test_labels_change_no_weight_and_no_prediction(tuned):
    name, model = tuned
    graph = labelled_graph()
    other = labelled_graph((name, graph['paper'].test_mask))
    again = tune(name, other)
    assert same_weights(again, model)
    assert again.smoothing == model.smoothing
    torch.testing.assert_close(proba(again, other), proba(model, graph))


@pytest.mark.parametrize('name', TASKS)
def test_validation_labels_only_choose(name):
    graph = labelled_graph()
    other = labelled_graph((name, graph['paper'].val_mask))
    first, second = (tune(name, g, smooth_labels=False) for g in (graph, other))
    assert same_weights(first, second)
    assert first.history[0]['val_loss'] != second.history[0]['val_loss']


@pytest.mark.parametrize('name', ['neighbor', 'candidate'])
def test_a_training_row_does_not_see_its_own_answer(name):
    graph = labelled_graph()
    encoder = small_encoder(graph, 'year').eval()
    changed = torch.arange(90) == 30

    def logits(graph):
        task = copy.deepcopy(TASKS[name])
        visible = task.setup(graph, encoder)
        rows = torch.tensor([30])  # A paper, and its first authorship.
        assert task.is_visible(rows).all()
        batch = task.hide(whole_batch(visible), rows)
        z_dict = encoder(batch.x_dict, batch.edge_index_dict)
        return task(z_dict, batch.n_id_dict, rows).logits

    other = labelled_graph((name, changed))
    torch.testing.assert_close(logits(graph), logits(other), atol=1e-3, rtol=0)


def test_a_classified_edge_is_hidden_as_if_it_were_absent():
    graph = labelled_graph()
    encoder, task = small_encoder(graph).eval(), copy.deepcopy(TASKS['edge'])
    batch = task.hide(whole_batch(task.setup(graph, encoder)), torch.tensor([30]))

    by = graph[BY]
    same = (by.edge_index == by.edge_index[:, 30, None]).all(dim=0)
    expected = academic()
    expected[BY].edge_index = by.edge_index[:, ~(same | by.val_mask | by.test_mask)]
    expected = encoder.prepare(expected)
    torch.testing.assert_close(batch.x_dict, expected.x_dict)
    torch.testing.assert_close(batch.edge_index_dict, expected.edge_index_dict)


def test_predictions_agree_with_probabilities_and_metrics(tuned):
    name, model = tuned
    graph = labelled_graph()
    predicted, probabilities = model.predict(graph), proba(model, graph)
    assert probabilities.size(1) == len(model.classes_)
    rows = torch.tensor([80, 3, 30, 80])
    some = model.predict_proba(graph, rows).to_dense()
    torch.testing.assert_close(some, probabilities[rows])
    metrics = model.evaluate(graph)
    if name == 'multilabel':
        assert predicted.equal((probabilities > 0.5).long())
        assert set(metrics) == {'mrr', 'ndcg', 'micro_f1', 'share'}
        return

    has_answer = predicted >= 0
    assert has_answer.all() or name == 'candidate'
    torch.testing.assert_close(probabilities.sum(dim=1), has_answer.float())
    assert predicted[has_answer].equal(
        model.classes_[probabilities.argmax(1)][has_answer]
    )
    if name in ('node', 'edge'):
        store = graph['paper' if name == 'node' else BY]
        correct = (predicted == store.y)[store.test_mask]
        assert metrics['accuracy'] == pytest.approx(correct.float().mean())
    if name == 'neighbor':
        own = probabilities.gather(1, graph[VENUE].edge_index[1, :, None])
        ranks = (probabilities >= own).sum(dim=1)[graph['paper'].test_mask]
        assert metrics['mrr'] == pytest.approx((1 / ranks).mean())


def test_a_saved_model_predicts_alike(tuned, tmp_path):
    _, model = tuned
    model.save(tmp_path)
    graph = labelled_graph()
    assert proba(FineTuned.load(tmp_path), graph).equal(proba(model, graph))


@pytest.mark.parametrize('name', TASKS)
def test_an_own_loop_lowers_the_loss(name):
    torch.manual_seed(0)
    graph = labelled_graph()
    encoder = small_encoder(graph, num_layers=1, dropout=0.0)
    task = copy.deepcopy(TASKS[name])
    sampler = BudgetSampler(task.setup(graph, encoder), depth=2)
    optimizer = torch.optim.Adam([*encoder.parameters(), *task.parameters()], 0.02)
    rows, losses = task.split.train[:20], []
    for _ in range(10):
        batch = task.sample(sampler, rows)
        scores = task(
            encoder(batch.x_dict, batch.edge_index_dict), batch.n_id_dict, rows
        )
        loss = task.loss(scores, rows)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]
    assert 0 < task.metrics(scores, rows)[task.monitor] <= 1
