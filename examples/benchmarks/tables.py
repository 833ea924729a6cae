"""The defaults on tables: three Formula 1 tasks, or the cost of many events.

The Formula 1 tables are Ergast's, with RelBench's tasks, and are not distributed.
``--root`` holds ``{table}.csv.gz``, ``task_{task}.csv.gz`` with the columns entity,
time, label and split, and a ``schema.json`` with each table's key, time and links, and
each task's ``window_days`` and ``metric``.
"""

import argparse
import json
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd

from torch_geometric_ndls import NDLSClassifier, NDLSRegressor, from_tables


def formula_one(root: Path) -> None:
    schema = json.loads((root / 'schema.json').read_text())
    layout = schema['tables']
    tables = {name: pd.read_csv(root / f'{name}.csv.gz') for name in layout}
    times = {name: each['time'] for name, each in layout.items() if each['time']}
    links = {name: each['links'] for name, each in layout.items()}
    # RelBench predicts all test rows from the tables as they stood in 2010.
    cut = tables | {
        name: tables[name][tables[name][column] <= schema['test']]
        for name, column in times.items()
    }

    print('| Task | Metric | Validation | Test | Test, cut at 2010 | Seconds |')
    for name, task in schema['tasks'].items():
        start = time.process_time()
        rows = {'task': pd.read_csv(root / f'task_{name}.csv.gz')}
        arguments = {
            'keys': {table: each['key'] for table, each in layout.items()},
            'links': links | {'task': {'entity': task['entity']}},
            'times': times | {'task': 'time'},
            'target': ('task', 'label'),
            'split': 'split',
            'horizon': pd.Timedelta(days=task['window_days']),
        }
        graph, metric = from_tables(tables | rows, **arguments), task['metric']
        model = (NDLSRegressor if metric == 'mae' else NDLSClassifier)().fit(graph)
        test = model.evaluate(graph)[metric]
        seconds = time.process_time() - start
        val = model.evaluate(graph, 'val')[metric]
        early = model.evaluate(from_tables(cut | rows, **arguments))[metric]
        print(
            f'| {name} | {metric} | {val:.3f} | {test:.3f} | {early:.3f} '
            f'| {seconds:.0f} |'
        )


def many_events(count: int) -> None:
    """Each user has 50 orders over a year, and is asked about at five times."""
    rng, users = np.random.default_rng(0), count // 50
    first, day = pd.Timestamp('2024-01-01'), pd.Timedelta(days=1)
    taste = rng.normal(size=users)
    buyer = rng.integers(users, size=count)
    orders = {
        'user': buyer,
        'item': rng.integers(1000, size=count),
        'price': np.exp(taste[buyer] + rng.normal(size=count)),
        'count': rng.integers(1, 5, count),
        'channel': rng.choice(['web', 'app', 'shop', 'phone'], count),
        'at': first + rng.uniform(0, 365, count) * day,
    }
    task = {
        'user': np.tile(np.arange(users), 5),
        'at': first + np.arange(120, 361, 60).repeat(users) * day,
        'label': np.tile(taste, 5) + rng.normal(size=5 * users) > 0,
    }
    tables = {
        'users': {'id': np.arange(users), 'plan': rng.choice(['free', 'paid'], users)},
        'items': {'id': np.arange(1000), 'size': rng.random(1000)},
        'orders': orders,
        'task': task,
    }
    start = time.process_time()
    graph = from_tables(
        {name: pd.DataFrame(columns) for name, columns in tables.items()},
        keys={'users': 'id', 'items': 'id'},
        links={'orders': {'user': 'users', 'item': 'items'}, 'task': {'user': 'users'}},
        times={'orders': 'at', 'task': 'at'},
        target=('task', 'label'),
        split=(first + 300 * day, first + 360 * day),
        horizon=30 * day,
    )
    score = NDLSClassifier().fit(graph).evaluate(graph)['roc_auc']
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f'{count:,} events: {seconds:.0f} s, {peak:.1f} GB, ROC AUC {score:.3f}')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--root', type=Path, default=Path('data/f1'))
    parser.add_argument('--events', type=int, help='Time this many generated events')
    args = parser.parse_args()
    many_events(args.events) if args.events else formula_one(args.root)
