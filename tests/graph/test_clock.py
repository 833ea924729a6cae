from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from torch_geometric.data import Data, HeteroData

from torch_geometric_ndls import BudgetSampler, PrepareGraph
from torch_geometric_ndls.graph.clock import read_time
from torch_geometric_ndls.graph.hetero import read_graph
from torch_geometric_ndls.graph.time import read_cut_off, read_times

MOMENTS = [datetime(2024, 3, 30, 12), datetime(2024, 3, 31, 12, 0, 1)]
MICROSECONDS = [int(t.replace(tzinfo=UTC).timestamp()) * 10**6 for t in MOMENTS]
SERIES = pd.Series(MOMENTS, index=[9, 4])
IN_UTC = [t.replace(tzinfo=UTC) for t in MOMENTS]


@pytest.mark.parametrize(
    'time',
    [
        MOMENTS,
        SERIES,
        SERIES.to_frame(),
        SERIES.astype('timestamp[ms][pyarrow]'),
        SERIES.astype('category'),
        np.array(MOMENTS, 'M8[s]')[:, None],
        ['2024-03-30T12:00', ' 2024-03-31 12:00:01 '],
        pl.Series(MOMENTS),
        pa.array(MOMENTS),
        pa.chunked_array([MOMENTS]),
    ],
)
def test_dates_in_any_container(time):
    values, clock = read_time(time, 2, 'time')
    assert (values.tolist(), clock.kind) == (MICROSECONDS, 'dates without a zone')


@pytest.mark.parametrize(
    'time',
    [
        IN_UTC,
        pd.Series(IN_UTC).dt.tz_convert('Asia/Tokyo'),
        pl.Series(IN_UTC).dt.convert_time_zone('Europe/Paris'),
        ['2024-03-30T13:00+01:00', '2024-03-31T14:00:01+02:00'],
    ],
)
def test_zones_give_the_same_moments(time):
    values, clock = read_time(time, 2, 'time')
    assert (values.tolist(), clock.kind) == (MICROSECONDS, 'dates with a zone')


@pytest.mark.parametrize(
    ('time', 'message'),
    [
        (['31-01-24', '01-02-24'], 'pandas.to_datetime'),
        (['20240131000000', '20240201000000'], 'pandas.to_datetime'),
        (['1704067200', '1704067201'], 'pandas.to_datetime'),
        ([MOMENTS[0], 1704067200], 'pandas.to_datetime'),
        (['2024-01-31', '2024-02-30'], '2024-02-30'),
        (['2024-01-31', None], 'missing'),
        (['2024-01-31', ''], 'missing'),
        (pd.array([1, None]), 'NaN'),
        (['2024-01-31T00:00Z', '2024-02-01T00:00'], 'zone in only some'),
        (torch.tensor([1.7e9, 1.8e9]), 'float32'),
        (pd.array([1.7e9, 1.8e9], 'Float32'), 'float32'),
        (pd.to_datetime([1704067200, 1704067201]), "'unit'"),
        (torch.tensor([2020, 2021]).bfloat16(), 'bfloat16'),
    ],
)
def test_ambiguous_times_are_refused(time, message):
    with pytest.raises(ValueError, match=f'data.time.*{message}'):
        read_time(time, 2, 'data.time')


@pytest.mark.parametrize(
    ('nodes', 'edges', 'message'),
    [
        (MOMENTS, [1704067200], 'both be dates'),
        (MOMENTS, IN_UTC[:1], 'zone'),
        (MICROSECONDS, [1704067200], 'one unit'),
        ([2023, 2024], [1704067200], 'one unit'),
        ([0, 1704067200000], [1704067200], 'one unit'),
        ([3, 300], [1704067200], 'one origin'),
    ],
)
def test_times_that_do_not_compare_are_refused(nodes, edges, message):
    data = Data(edge_index=torch.tensor([[0], [1]]), time=nodes, edge_time=edges)
    with pytest.raises(ValueError, match=message):
        read_times(read_graph(data), None)


def test_a_cut_off_has_a_zone_if_the_times_do():
    graph = read_graph(Data(num_nodes=2, time=IN_UTC))
    assert read_cut_off(graph, None, '2024-03-30T21:00+09:00') == MICROSECONDS[0]
    with pytest.raises(ValueError, match='zone'):
        read_cut_off(graph, None, '2024-03-30T21:00')


@pytest.mark.parametrize('name', ['created', 'edge_created', 'time', 'edge_time'])
def test_edges_have_times_under_any_usual_name(name):
    graph, likes = HeteroData(), ('user', 'likes', 'user')
    graph['user'].created = [1, 2]
    graph[likes].update({'edge_index': torch.tensor([[0], [1]]), name: [5]})
    assert read_times(read_graph(graph), 'created')[likes].tolist() == [5]


def visits():
    graph, index = HeteroData(), torch.tensor([[0, 0], [0, 1]])
    graph['user', 'visits', 'shop'].update({'edge_index': index, 'time': SERIES})
    graph['shop', 'sees', 'user'].edge_index = index.flip(0, 1)
    return graph


@pytest.mark.parametrize('prepare', [lambda graph: graph, PrepareGraph()])
def test_a_sampler_obeys_a_cut_off_through_an_untimed_reverse(prepare):
    sampler, seeds = BudgetSampler(prepare(visits())), {'user': torch.tensor([0])}
    for moment, shops in zip(MOMENTS, ([0], [0, 1]), strict=True):
        assert sorted(sampler.sample(seeds, max_time=moment).node['shop']) == shops
    with pytest.raises(ValueError, match=r'both be dates|one unit'):
        sampler.sample(seeds, max_time=pd.Timestamp(MOMENTS[0]).value)


def test_numbers_that_are_put_on_a_prepared_graph_are_no_dates():
    graph = PrepareGraph()(visits())
    graph['user', 'visits', 'shop'].time //= 10**6
    with pytest.raises(ValueError, match='both be dates'):
        read_times(read_graph(graph), None)
