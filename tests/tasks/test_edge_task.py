import copy

import pytest
import torch
import torch_geometric.transforms as T
from sklearn.linear_model import Ridge
from torch_geometric.data import Data, HeteroData

from tests.graphs import BY, QUICK, academic, same_weights, small_encoder
from tests.tasks.problems import TASKS, labelled_graph, proba, tune
from torch_geometric_ndls import (
    EdgeClassification,
    EdgeRegression,
    FineTuned,
    finetune,
    pretrain,
    transfer_split,
)
from torch_geometric_ndls.sampler.batch import whole_batch
from torch_geometric_ndls.tasks.label_effects import PRIOR_EDGES, LabelEffects

RATES = ('user', 'rates', 'item')


def ratings():
    """Each rating is a user's and an item's offset, which no feature tells."""
    torch.manual_seed(0)
    graph = HeteroData()
    graph['user'].x, graph['item'].x = torch.ones(60, 1), torch.ones(40, 1)
    user, item = graph[RATES].edge_index = (torch.rand(60, 40) < 0.4).nonzero().t()
    graph[RATES].y = 5 + torch.randn(60)[user] + torch.randn(40)[item]
    return transfer_split(graph, RATES).finetune


@pytest.fixture(scope='module')
def rating_model():
    graph = ratings()
    encoder = small_encoder(graph, num_layers=1)
    return finetune(encoder, graph, EdgeRegression(RATES), **QUICK, lr=0.02)


def test_known_ratings_predict_the_others(rating_model):
    graph = ratings()
    assert rating_model.evaluate(graph, known='train_mask')['r2'] > 0.9
    assert abs(rating_model.evaluate(graph)['r2']) < 0.2


def test_known_labels_reach_the_encoder(rating_model):
    model, graph = copy.deepcopy(rating_model), ratings()
    with torch.no_grad():  # The head now ignores the labels' effects.
        model.task.linear.weight.zero_()
        model.task.head[0].weight[:, 3 * model.encoder.channels :] = 0
    assert not model.predict(graph, 'test', 'train').equal(model.predict(graph, 'test'))


def test_a_row_never_sees_its_own_label(rating_model):
    graph, other = ratings(), ratings()
    row = graph[RATES].train_mask.nonzero()[5, 0]
    other[RATES].y[row] += 100
    first, second = (rating_model.predict(g, known='train') for g in (graph, other))
    assert abs(first[row] - second[row]) < 1e-5
    assert not torch.allclose(first, second)


def test_pairs_do_not_disturb_one_another(rating_model):
    graph = ratings()
    pairs = torch.cartesian_prod(torch.arange(8), torch.arange(40)).t()
    scores = rating_model.score_pairs(graph, pairs, known='train')
    alone = rating_model.score_pairs(graph, pairs[:, 3::50], known='train')
    torch.testing.assert_close(alone, scores[3::50])

    user, item = graph[RATES].edge_index
    as_rows = rating_model.predict(graph, user < 8, known='train')
    torch.testing.assert_close(scores[(40 * user + item)[user < 8]], as_rows)
    with pytest.raises(ValueError, match='edge_label_index'):
        rating_model.score_pairs(graph, torch.tensor([[0], [40]]))


def test_label_effects_are_a_ridge_regression_on_the_ends():
    torch.manual_seed(0)
    pairs, y = torch.randint(6, (2, 20)), torch.randn(20, 1)
    ends = torch.cat([torch.eye(6)[pairs[0]], torch.eye(6)[pairs[1]]], dim=1)
    ridge = Ridge(PRIOR_EDGES, fit_intercept=False).fit(ends, y[:, 0])
    effects = LabelEffects(pairs, y, (6, 6), undirected=False)
    each = effects(torch.arange(6).expand(2, 6), torch.tensor(False))[:, [1, 3]]
    assert each.t().flatten().tolist() == pytest.approx(ridge.coef_, abs=1e-3)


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


def test_the_order_of_edges_changes_no_prediction():
    graph, other = labelled_graph(), labelled_graph()
    model = tune('edge', graph, transductive=True)
    order = torch.randperm(180)
    for key, value in graph[BY].items():
        other[BY][key] = value[..., order]
    torch.testing.assert_close(
        proba(model, other, known='train'), proba(model, graph, known='train')[order]
    )


def friends(one_label):
    """Pairs that are listed both ways, under masks that were drawn edge by edge."""
    torch.manual_seed(0)
    pairs = (torch.rand(40, 40) < 0.3).triu(1).nonzero().t()
    count = pairs.size(1)
    y = (
        torch.randint(2, (count,)).repeat(2)
        if one_label
        else torch.arange(2 * count) % 2
    )
    data = Data(torch.randn(40, 4), torch.cat([pairs, pairs.flip(0)], dim=1))
    data.y = y if one_label else y[torch.randperm(2 * count)]
    draw = torch.rand(2 * count)
    data.train_mask, data.test_mask = draw < 0.6, draw >= 0.8
    data.val_mask = ~data.train_mask & ~data.test_mask
    return data


def test_pairs_listed_both_ways_with_one_label_are_one_row():
    data, other = friends(True), friends(True)
    flipped = data.test_mask | data.test_mask.roll(data.num_edges // 2)
    other.y[flipped] = 1 - other.y[flipped]
    first, second = (
        finetune(small_encoder(each), each, EdgeClassification(), **QUICK)
        for each in (data, other)
    )
    assert same_weights(first, second)
    assert first.history == second.history
    forward, backward = first.predict_proba(data, known='train').chunk(2)
    both = data.train_mask.view(2, -1).all(dim=0) | flipped[: len(forward)]
    torch.testing.assert_close(forward[both], backward[both])


def test_directions_with_their_own_labels_stay_apart():
    data, task = friends(False), EdgeClassification()
    task.setup(data, small_encoder(data))
    assert task.split.train.equal(data.train_mask.nonzero()[:, 0])
    assert not task.undirected


def test_a_head_that_validation_dislikes_gives_way_to_the_bias_model(tmp_path):
    graph = ratings()
    user, item = graph[RATES].edge_index
    graph[RATES].y = (user % 3 + item % 2).float()
    task = EdgeRegression(RATES)
    settings = {'max_steps': 2, 'eval_every': 2, 'lr': 30}  # This wrecks the network.
    finetune(small_encoder(graph, num_layers=1), graph, task, **settings).save(tmp_path)
    tuned = FineTuned.load(tmp_path)
    assert tuned.task.head_share == 0
    assert tuned.evaluate(graph, known='train_mask')['r2'] > 0.7


def test_an_edges_own_features_reach_the_head_only_if_named(tmp_path):
    graph = ratings()
    edges = graph[RATES]
    edges.y = torch.randn(edges.num_edges)
    edges.edge_attr = 1000 * edges.y[:, None]
    settings = {'max_steps': 40, 'eval_every': 20, 'lr': 0.02}
    for attr, low, high in ((None, -1, 0.05), ('edge_attr', 0.7, 1)):
        task = EdgeRegression(RATES, feature_attr=attr)
        tuned = finetune(small_encoder(graph, num_layers=1), graph, task, **settings)
        tuned.save(tmp_path)
        assert low < FineTuned.load(tmp_path).evaluate(graph)['r2'] < high
    assert (
        tuned.score_pairs(graph, torch.tensor([[0] * 40, range(40)])).isfinite().all()
    )


def test_the_reverse_of_an_edge_does_not_see_its_label():
    data = friends(False)
    data = data.edge_subgraph(data.edge_index[0] < data.edge_index[1])
    tuned = finetune(small_encoder(data), data, EdgeClassification(), **QUICK, lr=0.05)
    row = data.train_mask.nonzero()[0]
    reverse, other = data.edge_index[:, row].flip(0), data.clone()
    other.y[row] = 1 - other.y[row]
    first, second = (tuned.score_pairs(g, reverse, 'train') for g in (data, other))
    assert first.equal(second)


def test_labels_in_edge_attr_are_read_only_where_known():
    graph, other = ratings(), ratings()
    for each, shift in ((graph, 0), (other, 5)):
        each[RATES].edge_attr = each[RATES].y + shift
        each[RATES].time = each[RATES].val_mask / 2 + each[RATES].test_mask
    encoder, task = small_encoder(graph), EdgeRegression(RATES, 'edge_attr')
    tuned = finetune(encoder, graph, task, **QUICK, lr=0.05)
    assert tuned.predict(graph, 'test').equal(tuned.predict(other, 'test'))


def stars():
    """Ratings from 0 to 3, which the features of both ends tell."""
    torch.manual_seed(0)
    graph = HeteroData()
    graph['user'].x, graph['item'].x = torch.randn(60, 1), torch.randn(40, 1)
    user, item = graph[RATES].edge_index = (torch.rand(60, 40) < 0.3).nonzero().t()
    total = graph['user'].x[user, 0] + graph['item'].x[item, 0]
    graph[RATES].edge_label = (1.5 + total).round().clamp(0, 3).long()
    graph[RATES].time = torch.arange(len(user))
    return graph


@pytest.mark.parametrize(
    ('task', 'metric', 'options'),
    [
        (EdgeRegression, 'r2', {'disjoint_train_ratio': 0.6}),
        (EdgeClassification, 'accuracy', {'split_labels': True}),
    ],
)
def test_the_rows_are_the_pairs_of_random_link_split(task, metric, options):
    split = T.RandomLinkSplit(neg_sampling_ratio=0.0, edge_types=RATES, **options)
    train, _, test = split(stars())
    encoder = small_encoder(train, num_layers=1)
    job = encoder, train, task(RATES, 'edge_label')
    tuned = finetune(*job, **QUICK | {'max_steps': 40}, lr=0.02)
    assert tuned.evaluate(test)[metric] > 0.5
    key = 'pos_edge_label' if 'split_labels' in options else 'edge_label'
    predicted = tuned.predict(test)
    assert predicted.shape == test[RATES][key].shape
    test[RATES][key] = 3 - test[RATES][key]
    assert tuned.predict(test).equal(predicted)
    test[RATES].update({key: stars()[RATES][key] for key in ('edge_index', 'time')})
    with pytest.raises(ValueError, match='must be held out'):
        tuned.evaluate(test)


def test_ratings_that_were_shifted_for_non_links_are_refused():
    train = T.RandomLinkSplit(edge_types=RATES)(stars())[0]
    with pytest.raises(ValueError, match='neg_sampling_ratio=0'):
        finetune(small_encoder(train), train, EdgeRegression(RATES, 'edge_label'))


def purchases(lag):
    """Purchases whose class is the kind of a visit that came ``lag`` before each."""
    torch.manual_seed(0)
    count, graph = 900, HeteroData()
    for node_type in ('user', 'item', 'page'):
        graph[node_type].x = torch.randn(10, 2)
    users, others = torch.randint(10, (2, count))
    y, time = torch.randint(2, (count,)), 10 * torch.arange(count)
    buys, visits = graph['user', 'buys', 'item'], graph['user', 'visits', 'page']
    buys.update({'edge_index': torch.stack([users, others]), 'y': y, 'time': time})
    buys.update({'train_mask': time < 6000, 'test_mask': time >= 6000})
    visits.edge_index = torch.stack([users, torch.randint(10, (count,))])
    visits.update({'edge_attr': y[:, None].float(), 'time': time - lag})
    return graph


@pytest.mark.parametrize(('lag', 'is_past'), [(1, True), (0, True), (-1, False)])
def test_an_edge_hears_an_event_just_before_it_and_none_after(lag, is_past, tmp_path):
    graph = purchases(lag)
    task = EdgeClassification(('user', 'buys', 'item'))
    tuned = finetune(small_encoder(graph), graph, task, max_steps=40, lr=0.02)
    score = tuned.evaluate(graph)['roc_auc']
    assert score > 0.95 if is_past else score < 0.62
    tuned.save(tmp_path)
    assert (
        FineTuned.load(tmp_path).predict_proba(graph).equal(tuned.predict_proba(graph))
    )
    assert (
        tuned.score_pairs(graph, torch.cartesian_prod(*[torch.arange(10)] * 2).T)
        .isfinite()
        .all()
    )


def test_a_pair_that_repeats_later_is_no_leak_from_the_future():
    graph, buys = purchases(0), ('user', 'buys', 'item')
    del graph['page'], graph['user', 'visits', 'page']
    for store in graph.node_stores:
        store.num_nodes = len(store.pop('x'))
    past, graph = transfer_split(graph, buys, times=(3000, 6000, 7500))
    with pytest.warns(UserWarning, match='no attributes'):
        model = pretrain(past, 'user', max_steps=2)
    tuned = finetune(model, graph, EdgeClassification(buys), max_steps=2)
    assert tuned.evaluate(graph)['share'] == 1


class WithoutVisits(EdgeClassification):
    def hidden_edges(self, incidence, owners):
        visits = ('user', 'visits', 'page')
        ids = torch.arange(incidence.graph[visits].num_edges)
        hidden = dict.fromkeys([visits, ('page', 'rev_visits', 'user')], ids)
        return super().hidden_edges(incidence, owners) | hidden


def test_the_history_of_an_edge_lacks_what_its_task_hides():
    graph = purchases(lag=0)
    task = WithoutVisits(('user', 'buys', 'item'))
    tuned = finetune(small_encoder(graph), graph, task, max_steps=40, lr=0.02)
    assert tuned.evaluate(graph)['roc_auc'] < 0.62


@pytest.mark.parametrize(('lag', 'is_past'), [(1, True), (0, False)])
def test_an_event_between_the_same_types_counts_only_if_it_is_earlier(lag, is_past):
    graph = purchases(lag)
    graph['user', 'views', 'item'].update(dict(graph['user', 'visits', 'page']))
    del graph['page'], graph['user', 'visits', 'page']
    task = EdgeClassification(('user', 'buys', 'item'))
    tuned = finetune(small_encoder(graph), graph, task, max_steps=40, lr=0.02)
    score = tuned.evaluate(graph)['roc_auc']
    assert score > 0.95 if is_past else score < 0.62
    assert tuned.evaluate(tuned.prepare(graph))['roc_auc'] == pytest.approx(score)
