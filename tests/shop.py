"""Small tables of users, their orders, and questions about their future."""

import numpy as np
import pandas as pd

from torch_geometric_ndls import from_tables

START, DAY = pd.Timestamp('2024-01-01'), pd.Timedelta(days=1)
HORIZON = 30


def shop(users=12, orders=150, days=range(40, 200, 20), seed=0):
    """The label says whether the user's last order was dear."""
    rng = np.random.default_rng(seed)
    tables = {
        'users': pd.DataFrame(
            {
                'id': [f'u{i}' for i in range(users)],
                'plan': rng.choice(['free', 'paid'], users),
                'born': START - rng.integers(9000, 20000, users) * DAY,
            }
        ),
        'items': pd.DataFrame({'id': range(5), 'size': rng.random(5)}),
    }
    tables['orders'] = pd.DataFrame(
        {
            'user': rng.choice(tables['users']['id'][1:], orders),
            'item': rng.integers(5, size=orders),
            'price': np.where(rng.random(orders) < 0.1, np.nan, rng.random(orders)),
            'at': START + rng.integers(max(days) + 20, size=orders) * DAY,
        }
    )
    task = pd.DataFrame({'at': START + np.array(days) * DAY}).merge(
        tables['users']['id'].rename('user'), how='cross'
    )
    last = pd.merge_asof(task, tables['orders'].sort_values('at'), on='at', by='user')
    return tables | {'task': task.assign(label=(last['price'] > 0.5).astype(int))}


def noise(users=40, days=range(0, 120, 3), seed=0):
    """Labels that add up independent daily noise over overlapping windows."""
    tables = shop(users, 50, days, seed)
    daily = np.random.default_rng(seed).normal(size=(max(days) + HORIZON, users))
    windows = [daily[day : day + HORIZON].sum(axis=0) for day in days]
    tables['task']['label'] = (np.concatenate(windows) > 0).astype(int)
    return tables


def graph_of(tables, split=(120, 160), horizon=HORIZON * DAY):
    return from_tables(
        tables,
        keys={'users': 'id', 'items': 'id'},
        links={'orders': {'user': 'users', 'item': 'items'}, 'task': {'user': 'users'}},
        times={'orders': 'at', 'task': 'at'},
        target=('task', 'label'),
        split=[START + day * DAY for day in split],
        horizon=horizon,
    )
