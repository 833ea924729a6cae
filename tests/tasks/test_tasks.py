"""One contract for every task: nothing leaks, and the model survives a save."""

import copy

import pytest
import torch

from tests.graphs import BY, CITES, VENUE, same_weights, small_encoder
from tests.tasks.problems import (
    OF_EDGES,
    TASKS,
    labelled_graph,
    paper_of_rows,
    proba,
    tune,
)
from torch_geometric_ndls import BudgetSampler, FineTuned
from torch_geometric_ndls.storage.encoding import encode, to_bytes


@pytest.fixture(scope='module', params=TASKS)
def tuned(request):
    return request.param, tune(request.param, labelled_graph())


def test_test_rows_change_no_weight_and_no_earlier_prediction(tuned):
    name, model = tuned
    graph = labelled_graph()
    test = graph['paper'].test_mask
    other = labelled_graph((name, test))
    later = proba(model, other, rows='test', known='train')
    torch.testing.assert_close(later, proba(model, graph, rows='test', known='train'))

    other['paper'].x[test] *= -30
    cited = other[CITES].edge_index[1]
    cited[test] = (cited[test] + 7) % 90
    again = tune(name, other)
    assert same_weights(again, model)
    assert to_bytes(encode(again.settings())) == to_bytes(encode(model.settings()))


def test_later_nodes_and_edges_change_no_earlier_row(tuned):
    name, model = tuned
    graph, other = labelled_graph(), labelled_graph()
    # Within a year, the papers come one after another.
    for each in (graph, other):
        each['paper'].year = 2000 + torch.arange(90) / 9
    late = torch.arange(90) >= 49
    other['paper'].x[late] *= -1
    other['paper'].y[late], other[BY].y[late[other[BY].edge_index[0]]] = 0, 0
    for edge_type, size in ((BY, 30), (CITES, 90), (VENUE, 6)):
        src, dst = other[edge_type].edge_index
        dst[late[src]] = (dst[late[src]] + 1) % size
    other['venue', 'has', 'paper'].edge_index = other[VENUE].edge_index.flip(0)
    other['author', 'wrote', 'paper'].edge_index = other[BY].edge_index.flip(0)

    paper = paper_of_rows(name, graph)
    rows = ((paper >= 36) & (paper < 54)).nonzero()[:, 0]
    first, second = (proba(model, g, rows=rows, known='train') for g in (graph, other))
    early = ~late[paper[rows]]
    torch.testing.assert_close(first[early], second[early])
    assert not first[~early].equal(second[~early])


@pytest.mark.parametrize('name', ['node', 'rating', 'neighbor', 'candidate'])
def test_validation_labels_only_choose(name):
    graph = labelled_graph()
    other = labelled_graph((name, graph['paper'].val_mask))
    settings = {'smooth_labels': False, 'transductive': True}
    first, second = (tune(name, g, **settings) for g in (graph, other))
    assert same_weights(first, second)
    assert first.history[0]['val_loss'] != second.history[0]['val_loss']


def test_no_label_is_read_unless_it_is_known(tuned):
    _, model = tuned
    graph, bare = labelled_graph(), labelled_graph()
    for store in bare.stores:
        for attr in ('y', 'tags', 'amount'):
            store.pop(attr, None)
    assert proba(model, bare, rows='test').equal(proba(model, graph, rows='test'))


def test_predictions_agree_with_probabilities_and_metrics(tuned):
    name, model = tuned
    graph = labelled_graph()
    predicted, probabilities = model.predict(graph), proba(model, graph)
    assert probabilities.size(1) == len(model.classes_)
    rows = torch.tensor([80, 3, 30, 80])
    torch.testing.assert_close(proba(model, graph, rows=rows), probabilities[rows])
    torch.testing.assert_close(model.predict(graph, rows), predicted[rows])
    assert len(model.predict(graph, rows[:0])) == 0

    metrics, store = model.evaluate(graph), graph[BY if name in OF_EDGES else 'paper']
    assert model.task.monitor in metrics
    if name in ('node', 'edge'):
        correct = (predicted == store.y)[store.test_mask]
        assert metrics['accuracy'] == pytest.approx(float(correct.float().mean()))
    if name in ('amount', 'rating'):
        errors = (predicted - store.amount)[store.test_mask]
        assert metrics['mae'] == pytest.approx(float(errors.abs().mean()), rel=1e-4)
    if name == 'neighbor':
        own = probabilities.gather(1, graph[VENUE].edge_index[1, :, None])
        ranks = (probabilities >= own).sum(dim=1)[store.test_mask]
        assert metrics['mrr'] == pytest.approx(float((1 / ranks).mean()))
    if name in ('node', 'edge', 'neighbor', 'candidate'):
        answered = predicted >= 0
        torch.testing.assert_close(probabilities.sum(dim=1), answered.float())
        assert predicted[answered].equal(probabilities.argmax(dim=1)[answered])


def test_a_saved_model_predicts_alike(tuned, tmp_path):
    name, model = tuned
    model.save(tmp_path)
    own = {'task': TASKS[name]} if name.startswith('own') else {}
    if own:
        with pytest.raises(ValueError, match='task='):
            FineTuned.load(tmp_path)
    loaded, graph = FineTuned.load(tmp_path, **own), labelled_graph()
    options = {'rows': 'test_mask', 'known': 'train_mask'}
    assert proba(loaded, graph, **options).equal(proba(model, graph, **options))
    assert loaded.evaluate(graph) == model.evaluate(graph)


@pytest.mark.parametrize('name', TASKS)
def test_an_own_loop_lowers_the_loss(name):
    torch.manual_seed(0)
    graph = labelled_graph()
    encoder = small_encoder(graph, num_layers=1, dropout=0.0)
    task = copy.deepcopy(TASKS[name])
    sampler = BudgetSampler(task.setup(graph, encoder), depth=2)
    optimizer = torch.optim.Adam([*encoder.parameters(), *task.parameters()], 0.02)
    rows, losses = task.eval().split.train[:20], []
    for _ in range(10):
        batch = task.sample(sampler, rows)
        z_dict = encoder(batch.x_dict, batch.edge_index_dict)
        scores = task(z_dict, batch.n_id_dict, rows)
        loss = task.loss(scores, rows)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.9 * losses[0]
    assert task.monitor in task.metrics(scores, rows)
