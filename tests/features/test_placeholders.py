import warnings

import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

from tests.graphs import QUICK
from torch_geometric_ndls import NDLSClassifier, PrepareGraph, embed, pretrain

SIZE = 150
pytestmark = pytest.mark.filterwarnings('ignore:.*has no attributes')


def graph(x=None):
    generator = torch.Generator().manual_seed(0)
    src, dst = torch.randint(SIZE, (2, 4 * SIZE), generator=generator)
    edge_index, ids = torch.stack([src, dst // 3 * 3 + src % 3]), torch.arange(SIZE)
    return Data(x, edge_index, y=ids % 3, train_mask=ids < 60, num_nodes=SIZE)


def classify(data):
    return NDLSClassifier().fit(data).predict_proba(data)


def encode(data):
    return embed(pretrain(data, **QUICK), data)


@pytest.mark.parametrize('call', [classify, encode])
@pytest.mark.parametrize(
    'x',
    [torch.eye(SIZE), torch.eye(SIZE).to_sparse(), pd.get_dummies(range(SIZE, 0, -1))],
)
def test_a_large_identity_is_read_as_no_features(call, x):
    data = graph(x)
    torch.testing.assert_close(call(data), call(graph()))
    assert data.x is x


def test_an_identity_is_found_after_a_cut_off():
    data = graph(torch.eye(SIZE)).update({'time': torch.arange(SIZE)})
    assert pretrain(data, max_time=140, **QUICK).prepare.replaced == ['node']


def test_an_identity_stays_for_a_users_module_and_on_request():
    data = graph(torch.eye(SIZE))
    assert PrepareGraph()(data).x.equal(data.x)
    assert PrepareGraph(None, [], input_stage=True).fit(data).replaced == []
    data.x[0, 1] = 1
    assert PrepareGraph(input_stage=True).fit(data).replaced == []


@pytest.mark.parametrize('call', [classify, encode])
@pytest.mark.parametrize('x', [torch.ones(SIZE, 2), torch.arange(SIZE)])
def test_constants_and_row_numbers_are_pointed_out(call, x):
    with pytest.warns(UserWarning, match='only a constant or row numbers'):
        call(graph(x))


def test_one_odd_row_makes_a_feature():
    data = graph(torch.ones(SIZE, 2))
    data.x[7] = 2
    with warnings.catch_warnings(action='error'):
        PrepareGraph(input_stage=True).fit(data)
