import io
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from torch_geometric_ndls import NDLSFeatures, from_tables
from torch_geometric_ndls.graph.hetero import read_graph
from torch_geometric_ndls.graph.schema import Schema
from torch_geometric_ndls.storage.encoding import decode, encode

USERS = 'id,plan,born\n7,free,1990-05-01\n3,paid,\n9,free,1970-01-03\n4,paid,1970-01-01'
ORDERS = """user,at,due,price,late,part
3,2024-01-01,2024-01-04,2.5,0,train
,2024-02-01,2024-02-02,1,1,Valid
9,2024-03-02 06:00,,4,,
3,2024-04-01,2024-03-31,3,1,test"""
BOUGHT = 'orders', 'user', 'users'


def tables():
    texts = {'users': USERS, 'orders': ORDERS}
    return {name: pd.read_csv(io.StringIO(text)) for name, text in texts.items()}


def build(frames=None, **changes):
    arguments = {
        'keys': {'users': 'id'},
        'links': {'orders': {'user': 'users'}},
        'times': {'orders': 'at'},
        'target': ('orders', 'late'),
        'split': 'part',
    }
    return from_tables(frames or tables(), **arguments | changes)


def changed(table, **columns):
    frames = tables()
    return frames | {table: frames[table].assign(**columns)}


def fit(graph):
    places = [('users', 'x'), ('orders', 'x')]
    return Schema(time_attr='time').fit(read_graph(graph), places, {})


def read(schema, graph, table):
    x = schema.read(read_graph(graph))[table].x
    return pd.DataFrame(x.numpy(), columns=schema.headers[table, 'x'].labels('x'))


def test_tables_become_types_and_links_relations():
    frames = tables()
    graph = build(frames, horizon=pd.Timedelta(days=2))
    orders = graph['orders']
    assert graph.validate()
    assert graph[BOUGHT].edge_index.tolist() == [[0, 2, 3], [1, 2, 1]]
    assert list(graph['users'].x) == ['plan', 'born']
    assert list(orders.x) == ['due', 'price', 'at']
    assert orders.y.nan_to_num(-1).tolist() == [0, 1, -1, 1]
    masks = torch.stack([orders.train_mask, orders.val_mask, orders.test_mask])
    assert masks.nonzero().tolist() == [[0, 0], [1, 1], [2, 3]]
    assert orders.label_time[2] == pd.Timestamp('2024-03-04 06:00')
    assert all(frames[name].equals(frame) for name, frame in tables().items())


@pytest.mark.parametrize(
    'convert',
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend='pyarrow'),
        lambda frame: frame.set_axis([5, 5, 1, 0])[frame.columns[::-1]],
    ],
)
def test_every_library_gives_the_same_graph(convert):
    graph, other = build(), build({k: convert(v) for k, v in tables().items()})
    assert other[BOUGHT].edge_index.equal(graph[BOUGHT].edge_index)
    for table in tables():
        assert read(fit(graph), other, table).equals(read(fit(graph), graph, table))
        assert (
            fit(other).headers[table, 'x'].width == fit(graph).headers[table, 'x'].width
        )


@pytest.mark.parametrize(
    ('keys', 'links'),
    [
        (['a', 'b', 'c', 'd'], ['b ', '', 'c', 'b']),
        (2**62 + np.arange(4), pd.array([2**62 + 1, None, 2**62 + 2, 2**62 + 1])),
        (
            [UUID(int=i) for i in range(4)],
            [UUID(int=1), None, UUID(int=2), UUID(int=1)],
        ),
        (pd.Categorical([7, 3, 9, 4]), pd.Categorical([3, None, 9, 3])),
    ],
)
def test_keys_of_any_type_find_their_rows(keys, links):
    frames = changed('users', id=keys)
    frames['orders']['user'] = links
    assert build(frames)[BOUGHT].edge_index.tolist() == [[0, 2, 3], [1, 2, 1]]


def test_absent_keys_are_counted():
    with pytest.warns(UserWarning, match=r"2 of 4 links in orders\['user'\].*\[8, 8\]"):
        graph = build(changed('orders', user=[8, 7, 8, 4]))
    assert graph[BOUGHT].edge_index.tolist() == [[1, 3], [0, 3]]


def test_a_link_may_have_the_name_of_a_table():
    frames = changed('orders', users=[7, 7, 7, 7])
    graph = build(frames, links={'orders': {'users': 'users'}})
    assert graph.edge_types == [('orders', 'has_users', 'users')]
    assert graph['users'].num_nodes == 4


def test_cut_offs_begin_validation_and_test():
    orders = build(split=('2024-02-01', pd.Timestamp('2024-04-01')))['orders']
    assert orders.val_mask.tolist() == [False, True, True, False]
    assert orders.test_mask.tolist() == [False, False, False, True]
    assert build(split=None)['orders'].train_mask.tolist() == [True, True, False, True]


def test_times_may_be_numbers():
    frames = changed('orders', at=1_700_000_001 + np.arange(4))
    orders = build(frames, horizon=0.5, split=[1_700_000_002] * 2)['orders']
    assert orders.label_time[0] == 1_700_000_001.5
    assert orders.train_mask.tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    ('frames', 'changes', 'message'),
    [
        (changed('users', id=[7, 3, 9, 3]), {}, r"users\['id'\] has duplicates.*3"),
        (changed('users', id=[7, 3, 9, None]), {}, 'is empty in row 3'),
        (changed('users', id=[7, 3, 9, 'x']), {}, 'keys of several types'),
        (
            changed('users', id=list('7394')),
            {},
            r"user'\] and .*id'\] are of two types",
        ),
        (changed('orders', user=2.0**60), {}, 'lost digits'),
        (changed('orders', at='01/02/2024'), {}, r"orders\['at'\].*to_datetime"),
        (changed('orders', part='dev'), {}, "not 'dev'"),
        (None, {'keys': {'user': 'id'}}, "no table 'user'"),
        (None, {'times': {'orders': 'on'}}, "no column 'on'"),
        (None, {'links': {'orders': {'user': 'shops'}}}, "links to 'shops'"),
        (None, {'horizon': 30}, 'must be a Timedelta'),
        (None, {'horizon': pd.Timedelta(days=-1)}, 'not negative'),
        (None, {'horizon': 3, 'times': None}, 'table in times'),
        (None, {'split': ['2024-03-01', '2024-02-01']}, 'ascending'),
        (None, {'split': [2023, 2024]}, 'both be dates'),
        (None, {'target': None}, 'need a target'),
    ],
)
def test_bad_tables_are_named(frames, changes, message):
    with pytest.raises(ValueError, match=message):
        build(frames, **changes)


def test_dates_count_from_their_row_and_by_the_calendar():
    graph = build()
    orders, users = (read(fit(graph), graph, table) for table in ('orders', 'users'))
    np.testing.assert_array_equal(orders['due.days'], [3, 1, np.nan, -1])
    assert orders.loc[2, 'at.days':].tolist() == [0, 3, 5, 6]
    np.testing.assert_array_equal(users['born.days'], [7425, np.nan, 2, 0])


def test_categories_are_remembered_by_name():
    schema = decode(encode(fit(build())))
    later = build(changed('users', plan=['paid ', 'gold', None, 'paid'], born=None))
    x = read(schema, later, 'users')
    assert x[['plan=free', 'plan=paid']].T.to_numpy().tolist() == [
        [0] * 4,
        [1, 0, 0, 1],
    ]
    assert x['born.days'].isna().all()


def test_numbers_may_be_marked_as_categories():
    schema = fit(build(changed('users', plan=pd.Categorical([1, 2, 2, 5]))))
    later = build(changed('users', plan=[2.0, None, 1.0, 2.0]))
    assert read(schema, later, 'users')['plan=2'].tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize('start', [1_700_000_000, 2**62])
def test_numbers_beside_categories_keep_their_digits(start):
    graph = build(changed('users', seen=start + np.arange(4)))
    assert read(fit(graph), graph, 'users')['seen'].diff()[1:].tolist() == [1, 1, 1]


def test_an_empty_column_may_be_filled_later():
    schema = fit(build(changed('users', coupon=np.nan)))
    later = build(changed('users', coupon='SPRING'))
    assert read(schema, later, 'users').equals(read(fit(build()), build(), 'users'))


def test_details_take_the_time_of_what_they_link_to():
    frames = changed('orders', id=[1, 2, 3, 4])
    frames['lines'] = pd.DataFrame({'order': [4, None, 2], 'gift': [1, None, 3]})
    layout = {
        'keys': {'users': 'id', 'orders': 'id'},
        'links': {'lines': {'order': 'orders', 'gift': 'orders'}},
    }
    graph = build(frames, **layout)
    assert graph['lines'].time.tolist() == graph['orders'].time[[3, 0, 2]].tolist()
    assert 'time' not in graph['users']
    frames['lines']['label'] = 1
    asked = build(frames, **layout, target=('lines', 'label'), split=None)
    assert 'time' not in asked['lines']


def test_a_table_may_be_empty():
    frames = tables() | {'orders': tables()['orders'][:0]}
    graph = build(frames, horizon=pd.Timedelta(days=1), split=['2024-01', '2024-02'])
    assert graph['orders'].num_nodes == len(graph['orders'].train_mask) == 0


def test_smoothing_reads_categories_and_dates_too():
    graph = build(changed('users', born='1990-05-01'))
    smoothed = NDLSFeatures(max_hops=0, node_types='users')(graph)['users'].x
    np.testing.assert_allclose(smoothed, read(fit(graph), graph, 'users'))


def test_ids_and_free_text_give_no_columns():
    graph = build(changed('users', plan=['u1', 'u2', 'so good', 'u4']))
    assert all(name.startswith('born') for name in read(fit(graph), graph, 'users'))


@pytest.mark.parametrize(
    'cells',
    [
        ['1', '1', '1', '#DIV/0!'],
        ['1,5', '1,5', '2,5', '2,5'],
        ['$1,200.00', '$3.00', '$3.00', '$3.00'],
        ['1.5 kg', '2 kg', '12 kg', '7 kg'],
        pd.to_timedelta([1, 2, 3, 4], 'D'),
        ['5%', '5%', '7%', '7%'],
        [1, 1, 1, 'n/a'],
        ['01/02/2024'] * 4,
        ['2024-01-02'] * 3 + ['soon'],
    ],
)
def test_misspelt_numbers_and_dates_are_no_categories(cells):
    graph = build(changed('users', plan=cells))
    with pytest.raises(ValueError, match=r"'plan'.*pandas\.to_"):
        read(fit(graph), graph, 'users')
