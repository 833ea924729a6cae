"""The blocks against plain loops over each node's neighbours."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.datapipes import DatasetAdapter

from torch_geometric_ndls import NDLSFeatures, NeighborhoodFeatures

SIZE = 40


@pytest.fixture
def data():
    generator = torch.Generator().manual_seed(0)
    edges = torch.randint(SIZE - 1, (2, 110), generator=generator)
    data = Data(torch.randn(SIZE, 2, generator=generator), edges)
    data.y, data.train_mask = torch.arange(SIZE) % 3, torch.arange(SIZE) % 4 > 0
    return data


def table(data, *args, node_type=None, **settings):
    out = NeighborhoodFeatures(*args, **settings)(data)
    store = out if node_type is None else out[node_type]
    return pd.DataFrame(store.x.numpy(), columns=store.x_names)


def dense(edge_index, weight=None):
    """Rows are destinations. Repeats keep their greatest weight, and loops go."""
    matrix = np.zeros((SIZE, SIZE))
    np.maximum.at(
        matrix, tuple(edge_index.flip(0).numpy()), 1 if weight is None else weight
    )
    np.fill_diagonal(matrix, 0)
    return matrix


def mean(matrix, x):
    with np.errstate(invalid='ignore'):
        return matrix @ np.nan_to_num(x) / (matrix @ ~np.isnan(x))


def check(column, expected):
    np.testing.assert_allclose(column, np.nan_to_num(expected), atol=1e-5)


@pytest.mark.parametrize('weighted', [False, True])
def test_every_block_of_a_directed_graph_with_missing_values(data, weighted):
    data.x[::6, 1] = torch.nan
    weight = 1.0 + np.arange(110) % 4 if weighted else None
    data.edge_weight = None if weight is None else torch.tensor(weight)
    columns, x = table(data), data.x[:, 1].numpy()
    incoming = dense(data.edge_index, weight)
    both = np.maximum(incoming, incoming.T)

    np.testing.assert_array_equal(columns['x1'], x)
    check(columns['mean(neighbor.x1)'], mean(both, x))
    check(columns['mean(neighbor.neighbor.x1)'], mean(both, mean(both, x)))
    check(columns['mean(in.x1)'], mean(incoming, x))
    check(columns['mean(out.in.x1)'], mean(incoming.T, mean(incoming, x)))
    around = np.ma.masked_invalid(np.where(both > 0, x, np.nan))
    check(columns['max(neighbor.x1)'], around.max(axis=1).filled(0))
    check(columns['min(neighbor.x1)'], around.min(axis=1).filled(0))
    degree = np.log1p((both > 0).sum(axis=1))
    check(columns['log_degree(neighbor)'], degree)
    check(columns['mean(neighbor.log_degree)'], mean(both, degree))
    if weighted:
        check(columns['log_weight(out)'], np.log1p(incoming.sum(axis=0)))

    data.x = torch.tensor(np.stack([np.nan_to_num(x), ~np.isnan(x)], axis=1))
    total, count = NDLSFeatures(0.05, 200, r=0)(data).x.T
    check(columns['smoothed(x1)'], total / count)


def test_paths_and_edge_features_of_a_heterogeneous_graph(data):
    graph, buys = HeteroData(), ('user', 'buys', 'item')
    graph['user'].x = pd.DataFrame({'age': data.x[:, 0]})
    graph['item'].x = pd.DataFrame({'price': data.x[:, 1]})
    edges = data.edge_index[:, data.edge_index[0] != data.edge_index[1]]
    graph[buys].edge_index, graph[buys].edge_attr = edges, torch.arange(edges.size(1))
    columns = table(graph, node_type='user')
    bought, (age, price) = dense(edges).T, data.x.T.numpy()
    check(columns['mean(item:buys.price)'], mean(bought, price))
    check(columns['mean(item:buys.user:buys.age)'], mean(bought, mean(bought.T, age)))
    amounts = pd.Series(np.arange(edges.size(1))).groupby(edges[0].numpy())
    for kind in ('sum', 'mean', 'max', 'min'):
        expected = amounts.agg(kind).reindex(range(SIZE))
        check(columns[f'{kind}(item:buys.edge_attr0)'], expected)

    graph['item', 'sold_to', 'user'].edge_index = edges.flip(0)
    assert table(graph, node_type='user').equals(columns)


@pytest.mark.parametrize('kind', ['classes', 'several', 'amounts'])
def test_a_training_nodes_own_label_cannot_reach_its_row(data, kind):
    if kind != 'classes':
        data.y = (data.x > 0).float() if kind == 'several' else data.x[:, 0]
    settings = {'blocks': 'own', 'known': 'train_mask', 'regression': kind == 'amounts'}
    before, y = table(data, **settings), data.y
    for node in range(1, 9):
        data.y = y.clone()
        data.y[node] = (y[node] + 1) % (3 if kind == 'classes' else 2)
        differs = (table(data, **settings) != before).any(axis=1)
        assert not differs[node]
        assert differs.any() == data.train_mask[node]


def test_other_nodes_get_the_mean_of_the_known_labels(data):
    columns = table(data, 'own', known='train_mask')[~data.train_mask.numpy()]
    both = np.maximum(dense(data.edge_index), dense(data.edge_index).T)
    y = np.where(data.train_mask, data.y == 2, np.nan)
    check(columns['mean(neighbor.y=2)'], mean(both, y)[~data.train_mask])


def test_a_batch_is_described_graph_by_graph(data):
    other, transform = data.subgraph(torch.arange(25)), NeighborhoodFeatures()
    parts = transform(Batch.from_data_list([data, other])).to_data_list()
    for part, graph in zip(parts, (data, other), strict=True):
        torch.testing.assert_close(part.x, transform(graph).x, atol=1e-4, rtol=0)
    assert data.x.shape == (SIZE, 2)


@pytest.mark.parametrize('repeats', [1, 100], ids=['narrow', 'wide'])
def test_columns_do_not_depend_on_the_edges_or_the_other_graphs(data, repeats):
    x, transform = data.x.repeat(1, repeats), NeighborhoodFeatures(max_hops=1)
    graphs = [Data(x, data.edge_index), Data(x[:1], data.edge_index[:, :0])]
    apart = torch.cat([transform(graph).x for graph in graphs])
    together = transform(Batch.from_data_list(graphs)).x
    torch.testing.assert_close(apart, together, atol=1e-4, rtol=0)


def test_after_fit_all_graphs_get_the_same_columns(data):
    data.x = data.x.repeat(1, 100)
    transform = NeighborhoodFeatures(['means'], 1).fit(data)
    expected = transform(data)
    assert list(transform.get_feature_names_out()) == expected.x_names
    assert len(expected.x_names) < 200
    lonely = Data(data.x[:3], data.edge_index[:, :0])
    joined = Batch.from_data_list([Data(data.x, data.edge_index), lonely])
    torch.testing.assert_close(transform(joined).x[:SIZE], expected.x)
    assert transform(lonely).x_names == expected.x_names


def test_width_is_bounded_with_many_wide_relations(data):
    graph = HeteroData(a={'x': data.x.repeat(1, 60)})
    for number in range(40):
        graph['a', f'r{number}', 'a'].edge_index = data.edge_index[:, number:]
    names = list(table(graph, node_type='a'))
    assert len(names) < 4500
    assert all(f'mean(r{number}.component0)' in names for number in range(40))


def test_it_is_registered_and_checks_its_arguments(data):
    (out,) = DatasetAdapter([data]).neighborhood_features(['degree'])
    assert out.x_names == ['log_degree(neighbor)']
    for settings in ({'blocks': ['mean']}, {'blocks': 'labels'}, {'max_hops': 0}):
        with pytest.raises(ValueError, match=r'blocks|known|max_hops'):
            NeighborhoodFeatures(**settings)
