"""Random edges, listed once from the lesser id, among ids that are sorted by label."""

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import ToUndirected

from tests.graphs import QUICK, small_encoder
from torch_geometric_ndls import NeighborhoodFeatures, NodeClassification, finetune

SIZE = 600


@pytest.fixture
def data():
    torch.manual_seed(0)
    edges = torch.randint(SIZE, (2, 10 * SIZE)).sort(dim=0).values
    data = Data(torch.randn(SIZE, 2), edges, y=torch.arange(SIZE) * 2 // SIZE)
    data.train_mask = torch.rand(SIZE) < 0.5
    return data


def describe(data):
    return NeighborhoodFeatures()(data).x


def tune(data):
    graph = data.to_heterogeneous(None, None, ['node'], [('node', 'knows', 'node')])
    return finetune(
        small_encoder(graph), graph, NodeClassification(), smooth_labels=False, **QUICK
    )


def accuracy(x, data):
    train = data.train_mask
    model = LogisticRegression(max_iter=1000).fit(x[train], data.y[train])
    return model.score(x[~train], data.y[~train])


def test_the_direction_would_give_the_label_away(data):
    assert accuracy(describe(Data(data.x, data.edge_index)), data) > 0.85
    assert accuracy(describe(ToUndirected()(data)), data) < 0.6


@pytest.mark.parametrize('call', [describe, tune])
def test_it_is_refused_and_each_way_out_works(data, call):
    with pytest.raises(ValueError, match='sorted by label'):
        call(data)
    call(ToUndirected()(data))
    call(data.subgraph(torch.randperm(SIZE)))
    data.time = torch.arange(SIZE)
    data.train_mask = data.time < 450
    call(data)


@pytest.mark.parametrize('form', [lambda y: 2 * y - 1, lambda y: y + torch.rand(SIZE)])
def test_the_transform_checks_signs_and_amounts_also_after_a_fit(data, form):
    data.y = form(data.y)
    transform = NeighborhoodFeatures().fit(ToUndirected()(data))
    with pytest.raises(ValueError, match='sorted by label'):
        transform(data)


@pytest.mark.parametrize('call', [describe, tune])
def test_a_direction_that_tells_no_ids_is_welcome(data, call):
    data.edge_index = data.edge_index[:, :3]
    call(data)
    children = torch.arange(1, 20)
    tree = Data(edge_index=torch.stack([(children - 1) // 2, children]), num_nodes=20)
    data.edge_index = Batch.from_data_list([tree] * (SIZE // 20)).edge_index
    call(data)


def test_a_network_on_a_data_reads_no_direction(data):
    encoder, task = small_encoder(data), NodeClassification()
    once, twice = (
        finetune(encoder, each, task, smooth_labels=False, **QUICK).predict_proba(each)
        for each in (data, ToUndirected()(data))
    )
    torch.testing.assert_close(once, twice, atol=1e-3, rtol=0)


@pytest.mark.parametrize('y', [None, torch.zeros(SIZE), torch.zeros(SIZE, 0), ['a']])
def test_the_transform_needs_no_usable_labels(data, y):
    expected = describe(Data(data.x, data.edge_index))
    data.y = y
    assert describe(data).equal(expected)
