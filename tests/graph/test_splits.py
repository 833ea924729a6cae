from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

from torch_geometric_ndls.graph.hetero import NODE, read_graph
from torch_geometric_ndls.graph.rows import Table
from torch_geometric_ndls.graph.splits import (
    hold_out,
    read_split,
    rows_to_score,
)
from torch_geometric_ndls.graph.time_rule import follow_in_time, ruling_times


def table(num_rows=10, **attrs):
    return Table(attrs, num_rows, 'data')


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(0, 9))
def test_holding_out_divides_each_class_and_leaves_it_a_row(classes, seed):
    rows, y = torch.arange(len(classes)), torch.tensor(classes)
    train, val = hold_out(rows, seed, y)
    assert sorted(train.tolist() + val.tolist()) == rows.tolist()
    held = Counter(y[val].tolist())
    for name, size in Counter(classes).items():
        assert min(size - 1, 1) <= held[name] < size
        assert abs(held[name] - size / 5) <= 1


def test_rows_are_held_out_by_seed_or_by_time():
    rows = table(train_idx=range(10))
    assert read_split(rows, 0).val.equal(read_split(rows, 0).val)
    assert not read_split(rows, 0).val.equal(read_split(rows, 1).val)
    assert read_split(rows, 0, time=-torch.arange(10)).val.tolist() == [0, 1]


@pytest.mark.parametrize(
    ('attrs', 'message'),
    [
        ({}, 'no training split'),
        ({'train_idx': []}, 'empty'),
        ({'train_idx': [1, 2], 'val_idx': [2]}, 'validation .* overlap in 1'),
        ({'train_idx': [1, 2], 'test_idx': [1, 2]}, 'training and test .* in 2'),
        ({'train_idx': [1], 'val_idx': [2], 'test_idx': [2]}, 'validation and test'),
    ],
)
def test_bad_splits_are_refused(attrs, message):
    with pytest.raises(ValueError, match=message):
        read_split(table(**attrs), 0)


def test_known_rows_are_not_scored():
    rows = table(train_idx=[1], test_idx=[2, 3])
    assert rows_to_score(rows, 'test', 'train').tolist() == [2, 3]
    with pytest.raises(ValueError, match='overlap with the known'):
        rows_to_score(rows, 'test', [3])


@pytest.mark.parametrize(
    ('time', 'expected'),
    [
        ([0, 1, 2, 3, 4, 5], True),
        ([0, 1, 1, 1, 1, 2], True),
        ([0, 3, 1, 2, 4, 5], True),
        ([0, 1, 2, 5, 3, 4], True),
        ([0, 5, 1, 4, 2, 3], False),
        ([7, 7, 7, 7, 7, 7], False),
    ],
)
def test_a_time_split_is_recognised(time, expected):
    splits = {'train_idx': [0, 1], 'val_idx': [2, 3], 'test_idx': [4, 5]}
    graph = read_graph(Data(num_nodes=6, time=torch.tensor(time), **splits))
    assert (ruling_times(graph, NODE, None) is not None) == expected


def test_later_rows_in_no_split_make_a_time_split():
    assert follow_in_time(table(train_idx=[0, 1]), torch.arange(10))
    assert not follow_in_time(table(train_idx=[0, 5]), torch.arange(10))


@pytest.mark.parametrize('seed', range(5))
def test_stray_times_do_not_hide_a_time_split_nor_does_chance_fake_one(seed):
    generator = torch.Generator().manual_seed(seed)
    rows = table(900, train_idx=range(600), test_idx=range(600, 900))
    shuffled = torch.randperm(900, generator=generator)
    assert not follow_in_time(rows, shuffled)
    assert follow_in_time(rows, torch.arange(900).where(shuffled >= 90, shuffled * 10))


def test_rows_of_one_time_do_not_see_later_edges():
    data = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), num_nodes=3)
    data.update({'time': torch.full((3,), 5), 'train_idx': [0, 1], 'test_idx': [2]})
    data.edge_time = torch.tensor([4, 6])
    assert ruling_times(read_graph(data), NODE, None) is not None
    data.edge_time = torch.tensor([4, 5])
    assert ruling_times(read_graph(data), NODE, None) is None
