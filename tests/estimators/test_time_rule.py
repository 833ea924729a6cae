"""Under a time split, changing anything later than a row changes nothing about it."""

import copy
import gc
import weakref

import pytest
import torch
from sklearn.linear_model import LogisticRegression

from tests.estimators.problems import (
    BLOCKS,
    BUYS,
    changed,
    communities,
    fixed,
    shop,
    with_blocks,
)
from torch_geometric_ndls import NeighborhoodFeatures
from torch_geometric_ndls.features.neighborhood import label_block
from torch_geometric_ndls.features.neighborhood.snapshots import PastView

KNOWN = {'known': 'train_mask'}


@pytest.fixture(autouse=True)
def few_folds(monkeypatch):
    monkeypatch.setattr(label_block, 'FOLDS', 2)


def split_by_time(store, time):
    store.time, last = time, time.max()
    store.train_mask, store.test_mask = time < 0.5 * last, time >= 0.7 * last
    store.val_mask = ~(store.train_mask | store.test_mask)
    return store


def full(**settings):
    options = {'label_eps': 0.2, 'rounds': 0} | settings
    return with_blocks(LogisticRegression(max_iter=500), **options)


@pytest.mark.parametrize('step', [30, 1], ids=['few times', 'a time for each row'])
def test_later_nodes_and_edges_change_nothing(step):
    data = split_by_time(communities(), torch.arange(300) // step)
    generator, early = torch.Generator().manual_seed(0), torch.arange(300) < 270
    added = torch.stack([torch.arange(270), 270 + torch.arange(270) % 30])
    later = changed(
        data,
        x=data.x.where(early[:, None], 50 * torch.randn(300, 12, generator=generator)),
        edge_index=torch.cat([data.edge_index, added], dim=1),
    )
    clf, refitted = (full(rounds=int(step > 1)).fit(each) for each in (data, later))
    expected = clf.predict_proba(data, **KNOWN)
    assert clf.score(data, **KNOWN) > 0.8
    for result in (each.predict_proba(later, **KNOWN) for each in (clf, refitted)):
        torch.testing.assert_close(result[early], expected[early], atol=1e-3, rtol=0)

    whole = full(transductive=True).fit(data)
    change = whole.predict_proba(later) - whole.predict_proba(data)
    assert change[early].abs().max() > 0.1


def test_a_row_gets_what_it_would_on_the_graph_of_its_time():
    data = split_by_time(communities(), torch.arange(300) // 50)
    clf = fixed(LogisticRegression(), rounds=0).fit(data)
    for time in (1, 4):
        then = data.subgraph(data.time <= time)
        then.time = torch.full_like(then.time, time)
        torch.testing.assert_close(
            clf.predict_proba(data, rows=data.time == time),
            clf.predict_proba(then)[-50:],
            atol=1e-4,
            rtol=0,
        )


@pytest.mark.parametrize('featureless', [False, True])
def test_later_edges_do_not_tell_the_label_even_through_an_untimed_reverse(featureless):
    """Users of class 0 go on buying after their time, and nothing else tells them."""
    graph, generator = shop(featureless=featureless), torch.Generator().manual_seed(0)
    users = split_by_time(graph['user'], torch.arange(300.0))
    users.y = torch.randint(2, (300,), generator=generator)
    staying = (users.y == 0).nonzero()[:, 0].repeat(4)
    buyers = torch.cat([graph[BUYS].edge_index[0], staying])
    items = torch.randint(60, buyers.shape, generator=generator)
    graph[BUYS].edge_index = torch.stack([buyers, items])
    graph[BUYS].time = buyers + torch.where(torch.arange(len(buyers)) < 1200, 0, 0.5)
    graph[BUYS].edge_attr = torch.ones(len(buyers))
    graph['item', 'rev_buys', 'user'].edge_index = torch.stack([items, buyers])
    settings = {'blocks': (*BLOCKS, 'edges'), 'rounds': 0}
    assert full(**settings).fit(graph).evaluate(graph, **KNOWN)['roc_auc'] < 0.65
    leaky = full(transductive=True, **settings).fit(graph)
    assert leaky.evaluate(graph, **KNOWN)['roc_auc'] > 0.9


def test_one_snapshot_is_kept_at_a_time(monkeypatch):
    alive, counts = weakref.WeakSet(), []

    def record(self, *args, init=PastView.__init__, **kwargs):
        counts.append(len(alive))
        alive.add(self)
        init(self, *args, **kwargs)

    monkeypatch.setattr(PastView, '__init__', record)
    gc.disable()  # A cycle would keep a snapshot until some later collection.
    try:
        full().fit(split_by_time(communities(), torch.arange(300)))
    finally:
        gc.enable()
    assert len(counts) > 8
    assert max(counts) <= 1


def test_the_transform_keeps_the_rule():
    data = split_by_time(communities(), torch.arange(300))
    later = copy.deepcopy(data)
    later.x[250:] = 0
    first, second = (NeighborhoodFeatures(**KNOWN)(each).x for each in (data, later))
    torch.testing.assert_close(first[:250], second[:250], atol=1e-4, rtol=0)
