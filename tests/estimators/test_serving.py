from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression
from torch_geometric.data import Data, HeteroData

from tests.estimators.problems import (
    BLOCKS,
    BUYS,
    PLAIN,
    changed,
    communities,
    fixed,
    multilabel,
    shop,
    with_blocks,
)
from torch_geometric_ndls import NDLSRegressor, Smoother
from torch_geometric_ndls.smoothing.aggregation import Aggregation

KNOWN = {'known': 'train_mask'}


def take_out(data, count):
    """The graph without its last nodes, whose labels are not known, and a request."""
    size = len(data.x) - count
    data.train_mask = data.train_mask & (torch.arange(len(data.x)) < size)
    touches = (data.edge_index >= size).any(dim=0)
    new = Data(data.x[size:], data.edge_index[:, touches])
    return data.subgraph(torch.arange(size)), new


def test_known_rows_are_those_of_predict(data):
    clf, rows = with_blocks(label_eps=0.2).fit(data), torch.tensor([7, 2, 7])
    served = clf.bind(data, **KNOWN)
    expected = clf.predict_proba(data, **KNOWN)
    assert served.predict_proba(rows).equal(expected[rows])
    assert served.predict('test').equal(clf.predict(data, rows='test', **KNOWN))


@pytest.mark.parametrize(
    'clf',
    [fixed(label_hops=20, feature_hops=20), with_blocks(label_eps=0.2)],
    ids=['the paper', 'blocks'],
)
def test_new_nodes_get_the_class_of_a_full_pass(clf):
    data = communities(1500, noise=4.0)
    old, new = take_out(data, 150)
    served = clf.fit(old).bind(old, **KNOWN)
    expected = clf.predict(data, **KNOWN)[-150:]
    assert (served.predict(new=new) == expected).float().mean() >= 0.97


@pytest.mark.parametrize('known', [None, 'train_mask'])
def test_new_nodes_are_close_to_a_full_pass_and_need_no_old_features(known):
    data = communities(noise=4.0)
    old, new = take_out(data, 3)
    clf = fixed(label_eps=1e-9, label_hops=1, feature_eps=1e-9, feature_hops=2).fit(old)
    served, expected = clf.bind(old, known=known), clf.predict_proba(data, known=known)
    old.x.zero_()
    out = served.predict_proba(new=new)
    torch.testing.assert_close(out, expected[-3:], atol=0.05, rtol=0)


@pytest.mark.parametrize('weighted', [False, True])
def test_the_estimate_of_smoothing_is_near_the_smoothed_grown_graph(weighted):
    data = communities(1500, noise=4.0)
    old, new = take_out(data, 30)
    for graph in (data, old, new) if weighted else ():
        graph.edge_weight = 1.0 + graph.edge_index.sum(dim=0) % 3
    truth = Smoother.from_data(data).smooth(data.x, 10)
    old.y = Smoother.from_data(old).smooth(old.x, 10)[:, 0]
    settings = {'feature_eps': 1e-9, 'feature_hops': 10, 'alpha': 0, 'label_eps': None}
    model = NDLSRegressor(LinearRegression(), r=0, **settings).fit(old)
    error = model.bind(old).predict(new=new) - truth[-30:, 0]
    assert error.norm() < 0.25 * (truth[-30:, 0] - truth[:, 0].mean()).norm()


@pytest.mark.parametrize('featureless', [False, True])
def test_a_new_user_of_old_items(featureless):
    graph = shop(featureless=featureless)
    graph['user'].train_mask[280:] = False
    old, new = graph.subgraph({'user': torch.arange(280)}), HeteroData()
    if not featureless:
        new['user'].x = graph['user'].x[280:]
    edges = graph[BUYS].edge_index
    new[BUYS].edge_index = edges[:, edges[0] >= 280]
    clf = with_blocks(LogisticRegression(C=0.1), scaling=None).fit(old)
    torch.testing.assert_close(
        clf.bind(old, **KNOWN).predict_proba(new=new),
        clf.predict_proba(graph, **KNOWN)[280:],
        atol=0.15,
        rtol=0,
    )


def test_several_labels_with_known_neighbours(data):
    data = multilabel(data)
    old, new = take_out(data, 10)
    clf = with_blocks().fit(old)
    served, full = clf.bind(old, **KNOWN).predict(new=new), clf.predict(data, **KNOWN)
    assert (served == full[-10:]).float().mean() > 0.9


def test_a_regressor_with_weights_is_exact_on_own_columns_and_extremes(data):
    data = changed(data, y=data.x[:, 0], edge_weight=1.0 + data.edge_index.sum(0) % 3)
    old, new = take_out(data, 1)
    new.edge_weight = 1.0 + new.edge_index.sum(0) % 3
    blocks = ['own', 'degree', 'extremes']
    model = NDLSRegressor(LinearRegression(), blocks=blocks, **PLAIN).fit(old)
    result = model.bind(old).predict(new=new)
    torch.testing.assert_close(result, model.predict(data)[-1:], atol=1e-4, rtol=0)


def test_a_request_beside_a_hub_reads_only_its_own_edges(data, monkeypatch):
    star = torch.stack([torch.zeros(300, dtype=torch.long), torch.arange(300)])
    data.edge_index = torch.cat([data.edge_index, star], dim=1)
    served, sizes = with_blocks(label_eps=0.2).fit(data).bind(data, **KNOWN), []

    def record(self, x, *args, reduce=Aggregation.reduce, **kwargs):
        sizes.append(len(x))
        return reduce(self, x, *args, **kwargs)

    monkeypatch.setattr(Aggregation, 'reduce', record)
    served.predict(new=Data(data.x[:1], torch.tensor([[300], [0]])))
    assert set(sizes) == {2}


def test_threads_get_the_answers_of_one(data):
    served = with_blocks(blocks=BLOCKS, label_eps=0.2).fit(data).bind(data, **KNOWN)
    requests = [
        Data(data.x[i : i + 2], torch.tensor([[300, 301, 300], [i, i + 1, 301]]))
        for i in range(12)
    ]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda new: served.predict_proba(new=new), requests))
    for new, result in zip(requests, results, strict=True):
        assert result.equal(served.predict_proba(new=new))


def test_bad_requests_are_refused(data):
    clf = fixed().fit(data)
    served, x = clf.bind(data), data.x[:1]
    alone = Data(x, torch.empty(2, 0, dtype=torch.long))
    torch.testing.assert_close(
        served.predict_proba(new=Data(x)), clf.predict_proba(alone)
    )
    for new, message in [
        (Data(x, torch.tensor([[301], [0]])), 'edge_index'),
        (Data(x, torch.tensor([[1], [0]])), 'two old nodes'),
        (Data(x[:, :5]), '5 features'),
        (Data(edge_index=torch.tensor([[300], [0]])), 'x is missing'),
        (HeteroData(paper={'x': x}), 'bound graph has only'),
    ]:
        with pytest.raises(ValueError, match=message):
            served.predict(new=new)
    with pytest.raises(ValueError, match='not both'):
        served.predict([0], new=alone)
