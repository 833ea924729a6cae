"""Both kinds of model read tables and times alike, and check later graphs."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from torch_geometric.data import HeteroData

from tests.models import both_kinds, changed, network, row_model
from torch_geometric_ndls.graph import header, lazy

BUYS = ('user', 'buys', 'item')
DAYS = pd.Series(pd.date_range('2024-01-01', periods=120))


def shop():
    """A user's class shows in its first column, and in what it pays."""
    random, y = np.random.default_rng(0), np.arange(120) % 2
    graph, place = HeteroData(), torch.arange(120)
    users, edges = graph['user'], graph[BUYS]
    users.x = pd.DataFrame(
        {'age': 9 * y + random.integers(5, size=120), 'rank': 1 + y % 1}
    )
    users.y, users.time, users.num_nodes = y, DAYS, 120
    users.train_mask, users.test_mask = place < 70, place >= 90
    users.val_mask = ~(users.train_mask | users.test_mask)
    graph['item'].x = torch.eye(4)
    edges.edge_index = torch.stack([place, place // 2 % 4])
    edges.edge_attr = pd.DataFrame({'price': y + random.random(120), 'count': 2.0 - y})
    edges.edge_weight = 1 + random.random(120)
    return graph


@pytest.fixture(scope='module', params=[row_model, network])
def model(request):
    return request.param(shop(), 'user')


def other(key, attr, convert):
    graph = shop()
    return changed(graph, key, **{attr: convert(graph[key][attr])})


def as_arrow(frame):
    return pa.Table.from_pandas(frame)


def with_other_index(values):
    return pd.Series(values, index=range(240, 0, -2))


@pytest.mark.parametrize(
    'later',
    [
        other('user', 'x', lambda x: x[['rank', 'age']]),
        other('user', 'x', lambda x: x.convert_dtypes()),
        other('user', 'x', lambda x: x.to_numpy()),
        other('user', 'x', pl.from_pandas),
        other('user', 'time', lambda time: time.astype(str)),
        other(BUYS, 'edge_attr', lambda x: as_arrow(x[['count', 'price']])),
        other(BUYS, 'edge_weight', with_other_index),
        other(BUYS, 'edge_weight', pl.Series),
    ],
)
def test_other_forms_give_the_same_result(model, later):
    torch.testing.assert_close(model.predict_proba(later), model.predict_proba(shop()))


def renamed():
    graph = shop()
    graph['user', 'bought', 'item'].update(graph[BUYS].to_dict())
    del graph[BUYS]
    return graph


@pytest.mark.parametrize(
    ('later', 'message'),
    [
        (
            other('user', 'x', lambda x: x.rename(columns={'age': 'old'})),
            "'age'.*'old'",
        ),
        (other(BUYS, 'edge_attr', lambda x: x.assign(tax=0)), "edge_attr.*'tax'"),
        (other(BUYS, 'edge_attr', lambda x: None), 'edge_attr is missing'),
        (other(BUYS, 'edge_weight', lambda x: None), 'edge_weight is missing'),
        (other('user', 'time', lambda time: None), 'time is missing'),
        (other('user', 'time', lambda time: torch.arange(120)), 'both be dates'),
        (other('user', 'time', lambda time: time.dt.tz_localize('UTC')), 'zone'),
        (renamed(), "'buys'.*'bought'"),
    ],
)
def test_a_difference_is_named(model, later, message, tmp_path):
    model.save(tmp_path)
    for call in (model.predict, type(model).load(tmp_path).bind):
        with pytest.raises(ValueError, match=message):
            call(later)


def request(**attrs):
    new = HeteroData()
    new['user'].update({'x': np.array([[9, 1]]), **attrs})
    new[BUYS].edge_index = torch.tensor([[120], [1]])
    new[BUYS].edge_attr = pl.DataFrame({'count': [1.0], 'price': [1.5]})
    new[BUYS].edge_weight = [1.0]
    return new


def test_a_request_is_read_as_a_graph_is(model):
    served = model.bind(shop())
    plain = served.predict_proba(new=request(time=pd.to_datetime(['2024-06-01'])))
    named = request(x=pl.DataFrame({'rank': [1], 'age': [9]}), time=['2024-06-01'])
    assert served.predict_proba(new=named).equal(plain)
    for attrs, message in (
        ({'x': pd.DataFrame({'rank': [1], 'old': [9]})}, 'other columns'),
        ({'time': [1717200000]}, 'both be dates'),
        ({'time': ['2024-02-01']}, 'earlier than'),
    ):
        with pytest.raises(ValueError, match=message):
            served.predict(new=request(**attrs))


@both_kinds
def test_bad_graphs_are_refused_in_fitting(fit):
    spoilt = other(BUYS, 'edge_attr', lambda x: x.astype(object).mask(x > 1.9, '#N/A'))
    with pytest.raises(ValueError, match=r"edge_attr must hold numbers.*'#N/A'"):
        fit(spoilt, 'user')
    on_edges = changed(changed(shop(), 'user', time=None), BUYS, created=DAYS)
    with pytest.raises(ValueError, match="no time attribute 'created'"):
        fit(on_edges, 'user', time_attr='created')
    with_ids = other(
        BUYS, 'edge_index', lambda ids: ids + torch.tensor([[0], [10**12]])
    )
    del with_ids['item']
    with pytest.raises(ValueError, match=r"data\['item'\].*database"):
        fit(with_ids, 'user')


@both_kinds
@pytest.mark.parametrize('offset', [1_700_000_000, 2**63 - 99])
def test_large_integers_are_centred_first(fit, offset):
    far = other('user', 'x', lambda x: x + offset)
    expected = (
        fit(shop(), 'user', scaling='columns')
        if fit is row_model
        else fit(shop(), 'user')
    )
    found = (
        fit(far, 'user', scaling='columns') if fit is row_model else fit(far, 'user')
    )
    torch.testing.assert_close(
        found.predict_proba(far), expected.predict_proba(shop()), atol=1e-4, rtol=0
    )


@both_kinds
def test_large_sparse_features_are_never_dense(fit, monkeypatch):
    words = np.arange(120) % 2 * 300 + np.arange(10)[:, None] * 29 + np.arange(120) % 7
    cells = np.tile(np.arange(120), 10), words.flatten()
    graph = changed(shop(), 'user', x=scipy.sparse.coo_array((np.ones(1200), cells)))
    graph = changed(changed(graph, BUYS, edge_attr=None), 'item', x=None, num_nodes=4)
    read = lazy.SparseRows.read

    def read_few(self, ids):
        assert len(ids) < 70
        return read(self, ids)

    monkeypatch.setattr(header, 'MAX_DENSE_ENTRIES', 1000)
    monkeypatch.setattr(lazy.SparseRows, 'read', read_few)
    assert fit(graph, 'user', steps=20).evaluate(graph)['accuracy'] > 0.9


@both_kinds
def test_columns_of_labels_are_found_by_name(fit):
    graph = other('user', 'y', lambda y: pd.get_dummies(y).add_prefix('is_'))
    reordered = changed(graph, 'user', y=graph['user'].y[['is_1', 'is_0']])
    model = fit(graph, 'user', steps=10)
    assert model.evaluate(reordered) == model.evaluate(graph)
    assert model.evaluate(graph)['accuracy'] > 0.9
