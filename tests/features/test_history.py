import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

from tests.shop import DAY, HORIZON, START, graph_of, shop
from torch_geometric_ndls import NeighborhoodFeatures

ORDERS, ASKED = 'users:user.orders:user', 'users:user.task:user'


def columns(graph, transform=None, **settings):
    transform = transform or NeighborhoodFeatures(['history'], **settings)
    rows = transform(graph)['task']
    return pd.DataFrame(rows.x.numpy(), columns=rows.x_names)


def faded(values, ages, span):
    weights = np.exp(-ages / span)[values.notna()]
    return (values * weights).sum() / weights.sum() if len(weights) else np.nan


def test_columns_are_those_of_pandas():
    tables = shop()
    orders = tables['orders'].join(tables['items']['size'], on='item')
    fitted = orders[orders['at'] <= START + 100 * DAY].sort_values('at')
    gaps = fitted.groupby('user')['at'].diff() / DAY
    gap = gaps[gaps > 0].quantile(0.5, 'lower')
    born = tables['users'].set_index('id')['born']

    def describe(row):
        past = orders[(orders['user'] == row['user']) & (orders['at'] <= row['at'])]
        ages, price = (row['at'] - past['at']) / DAY, past['price']
        return {
            f'log_count({ORDERS})': np.log1p(len(past)),
            f'log_count2({ORDERS})': np.log1p((ages < 2 * gap).sum()),
            f'log_since_last({ORDERS})': np.log1p(ages.min() / gap),
            f'log_since_first({ORDERS})': np.log1p(ages.max() / gap),
            f'mean({ORDERS}.price)': price.mean(),
            f'last({ORDERS}.price)': price[ages == ages.min()].mean(),
            f'recent2({ORDERS}.price)': faded(price, ages, 2 * gap),
            f'recent8({ORDERS}.items:item.size)': faded(past['size'], ages, 8 * gap),
            'mean(users:user.born.days)': (born[row['user']] - row['at']) / DAY,
        }

    expected = tables['task'].apply(describe, axis=1, result_type='expand')
    np.testing.assert_allclose(
        columns(graph_of(tables))[list(expected)], expected, 1e-5
    )


def test_nothing_later_and_no_order_of_rows_matters():
    tables, now = shop(), START + 140 * DAY
    transform = NeighborhoodFeatures(['history']).fit(graph_of(tables))
    is_asked = (tables['task']['at'] == now).to_numpy()
    orders = tables['orders']
    then = tables | {
        'orders': orders[orders['at'] <= now][::-1],
        'users': tables['users'][::-1],
        'task': tables['task'][is_asked],
    }
    expected = columns(graph_of(tables), transform)[is_asked]
    np.testing.assert_allclose(columns(graph_of(then), transform), expected, 1e-6)


def test_the_dates_of_an_entity_with_a_time_count_from_the_row():
    graph, age = graph_of(shop()), 'mean(users:user.born.days)'
    expected = columns(graph)[age]
    graph['users'].time = pd.Series(START - np.arange(12) * DAY)
    np.testing.assert_allclose(columns(graph)[age], expected, 1e-6)


def test_reverse_relations_do_not_double_the_events():
    graph = graph_of(shop())
    assert columns(ToUndirected()(graph.clone())).equals(columns(graph))


@pytest.mark.parametrize('days', [0, 20, HORIZON])
def test_labels_are_read_from_the_time_they_are_known(days):
    tables = shop()
    task, graph = tables['task'], graph_of(tables, horizon=days * DAY)
    train = task[graph['task'].train_mask.numpy()]

    def mean_label(row):
        is_known = (train['at'] + days * DAY <= row['at']) & (train['at'] < row['at'])
        return train['label'][is_known & (train['user'] == row['user'])].mean()

    found = columns(graph, known='train_mask')[f'mean({ASKED}.known_y=1)']
    np.testing.assert_allclose(found, task.apply(mean_label, axis=1), 1e-6)


def test_events_may_be_edges_with_times_and_features():
    graph = HeteroData()
    graph['task'].time = torch.tensor([5, 7, 9])
    graph['task'].train_idx, graph['task'].val_idx = torch.arange(3).split(2)
    graph['task', 'to', 'user'].edge_index = torch.tensor([[0, 1, 2], [0, 0, 0]])
    rates = graph['user', 'to', 'film']
    rates.edge_index = torch.tensor([[0, 0, 0, 0], [0, 1, 1, 0]])
    rates.time, rates.edge_attr = torch.tensor([7, 1, 5, 10]), torch.arange(4.0)
    assert columns(graph)['last(user.film.edge_attr0)'].tolist() == [2, 0, 0]


def test_rows_with_values_are_events_for_later_rows_alone():
    tables = shop()
    task = tables['task'] = tables['task'].assign(amount=lambda t: t.index * 1.0)
    found = columns(graph_of(tables))[f'last({ASKED}.amount)']
    np.testing.assert_array_equal(found, task.groupby('user')['amount'].shift())


def test_a_history_needs_the_time_rule():
    with pytest.raises(ValueError, match="'history' needs 'task' to have times"):
        columns(graph_of(shop()), transductive=True)
