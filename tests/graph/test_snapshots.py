from datetime import date

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

from tests.graph.strategies import SIZE, graphs
from torch_geometric_ndls.graph.hetero import NODE, read_graph
from torch_geometric_ndls.graph.past import TimeGrid
from torch_geometric_ndls.graph.subgraph import snapshot
from torch_geometric_ndls.graph.time import read_cut_off, read_times, up_to

DAYS = ['2020-01-01', '2020-01-03', '9999-12-31']


@given(graphs(), st.integers(0, SIZE))
def test_a_snapshot_holds_just_what_is_no_later(graph, cut_off):
    part = snapshot(graph, read_times(graph, None), cut_off)
    exists = {'a': (graph['a'].time <= cut_off).tolist(), 'b': [True] * SIZE}
    for node_type, marks in exists.items():
        assert part[node_type].n_id.tolist() == np.flatnonzero(marks).tolist()
    assert part['a'].x.equal(graph['a'].x[part['a'].n_id])
    for (src, name, dst), edges in graph.edge_items():
        times = edges.get('time', torch.zeros(edges.num_edges)).tolist()
        expected = [
            (i, j)
            for (i, j), time in zip(edges.edge_index.T.tolist(), times, strict=True)
            if exists[src][i] and exists[dst][j] and time <= cut_off
        ]
        i, j = part[src, name, dst].edge_index
        found = torch.stack([part[src].n_id[i], part[dst].n_id[j]])
        assert list(map(tuple, found.T.tolist())) == expected
        assert found.equal(edges.edge_index[:, part[src, name, dst].e_id])


@given(st.lists(st.integers(-(10**6), 10**6), min_size=1), st.integers(0, 10**7))
def test_a_group_is_cut_off_by_earlier_rows_alone(times, later):
    grid, time = TimeGrid.over(torch.arange(1000)), torch.tensor(times)
    cut_offs = grid.cut_offs(time)
    assert (cut_offs <= time).all()
    assert len(cut_offs.unique()) <= 135
    more = torch.tensor([*times, max(times) + later])
    assert grid.cut_offs(more)[:-1].equal(cut_offs)


def test_each_of_a_few_years_has_its_own_snapshot():
    years = torch.arange(2012, 2023)
    assert TimeGrid.over(torch.arange(2014, 2018)).cut_offs(years).equal(years)


@pytest.mark.parametrize(
    'time',
    [
        np.array(DAYS, 'M8[D]'),
        pd.Series(np.array(DAYS, 'M8[s]')),
        DAYS,
        [date.fromisoformat(day) for day in DAYS],
    ],
)
@pytest.mark.parametrize(
    'cut_off', [np.datetime64('2020-01-03'), pd.Timestamp('2020-01-03'), '2020-01-03']
)
def test_dates_in_any_unit(time, cut_off):
    graph = read_graph(Data(num_nodes=3, time=time))
    kept = up_to(read_times(graph, None)[NODE], read_cut_off(graph, None, cut_off))
    assert kept.tolist() == [True, True, False]


def test_a_date_is_not_compared_with_numbers():
    graph = read_graph(Data(num_nodes=1, time=torch.tensor([1_700_000_000])))
    with pytest.raises(ValueError, match='both be dates'):
        read_cut_off(graph, None, pd.Timestamp('2020'))


@pytest.mark.parametrize(
    'time', [np.array(['2020', 'NaT'], 'M8[D]'), torch.tensor([0, -(2**63)])]
)
def test_missing_times_are_refused(time):
    with pytest.raises(ValueError, match=r'data.time holds missing times'):
        read_times(read_graph(Data(num_nodes=2, time=time)), None)


def test_a_placeholder_time_leaves_the_groups_even():
    time = 1_700_000_000 + 3600 * torch.arange(800)
    time[0] = 0
    assert TimeGrid.over(time).cut_offs(time).unique(return_counts=True)[1].max() <= 100


def test_a_data_has_times_on_nodes_and_edges():
    data = Data(
        edge_index=torch.tensor([[0], [1]]), time=[1, 2], edge_time=[9], num_nodes=2
    )
    times = read_times(read_graph(data), None)
    assert [time.tolist() for time in times.values()] == [[1, 2], [9]]
