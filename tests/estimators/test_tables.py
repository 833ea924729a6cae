import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch_geometric.data import HeteroData

from tests.shop import DAY, START, graph_of, noise, shop
from torch_geometric_ndls import NDLSClassifier

ASKS = 'task', 'user', 'users'


@pytest.fixture(scope='module')
def tables():
    return shop(users=60, orders=900)


@pytest.fixture(scope='module')
def model(tables):
    return NDLSClassifier().fit(graph_of(tables, horizon=20 * DAY))


def with_rows(tables, users, day=230):
    """The tables with further questions, and the same questions as a request."""
    rows = pd.DataFrame({'at': START + day * DAY, 'user': users})
    grown = graph_of(tables | {'task': pd.concat([tables['task'], rows])})
    is_new = grown[ASKS].edge_index[0] >= len(tables['task'])
    new = HeteroData()
    new['task'].x, new['task'].time = rows[['at']], rows['at']
    new[ASKS].edge_index = grown[ASKS].edge_index[:, is_new]
    return grown, new


def test_the_defaults_learn_from_the_last_event(tables, model):
    assert model.evaluate(graph_of(tables))['roc_auc'] > 0.9


def test_a_saved_model_reads_tomorrows_tables(tables, model, tmp_path):
    model.save(tmp_path)
    last = tables['task'].tail(60)
    later = {name: table[::-1] for name, table in tables.items()}
    later['task'] = last.assign(label=None)
    found = NDLSClassifier.load(tmp_path).predict_proba(graph_of(later))
    torch.testing.assert_close(found, model.predict_proba(graph_of(tables))[-60:])


def test_requests_get_the_past_that_predict_gives(tables, model):
    grown, new = with_rows(tables, ['u7', None, 'u0', 'u7', 'u3'])
    found = model.bind(graph_of(tables)).predict_proba(new=new)
    torch.testing.assert_close(found, model.predict_proba(grown)[-5:])


def test_requests_get_the_same_earlier_labels(tables):
    blocks, graph = ['history', 'labels'], graph_of(tables)
    model = NDLSClassifier(LogisticRegression(), blocks=blocks).fit(graph)
    names = model.get_feature_names_out(known=True)
    is_history = np.array(['known_' in name for name in names])
    model.known_estimator_.coef_[:] = is_history
    grown, new = with_rows(tables, ['u7', 'u3', 'u0'])
    found = model.bind(graph, 'train').predict_proba(new=new)
    expected = model.predict_proba(grown, known='train')[-3:]
    assert len(found[:, 1].unique()) > 1
    torch.testing.assert_close(found, expected)


def test_a_request_with_events_is_refused(tables, model):
    _, new = with_rows(tables, ['u7'])
    order = graph_of(tables)['orders']
    new['orders'].x, new['orders'].time = order.x[:1], new['task'].time
    with pytest.raises(ValueError, match='Call predict on the grown graph'):
        model.bind(graph_of(tables)).predict(new=new)


@pytest.mark.parametrize('horizon', [30 * DAY, None])
def test_overlapping_noise_is_at_chance(horizon):
    graph = graph_of(noise(users=150), (75, 99), horizon)
    model = NDLSClassifier(model='mlp').fit(graph)
    known = graph['task'].train_mask | graph['task'].val_mask
    assert model.evaluate(graph, 'val', 'train')['roc_auc'] < 0.6
    assert model.evaluate(graph, 'test', known)['roc_auc'] < 0.6
