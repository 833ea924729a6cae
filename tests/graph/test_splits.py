import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData

from torch_geometric_ndls.graph.splits import read_rows, read_split

MASK = torch.tensor([True, False, True, False, False])


@pytest.mark.parametrize(
    ('attr', 'value'),
    [
        ('train_mask', MASK),
        ('train_mask', MASK[:, None]),
        ('train_mask', MASK.float()),
        ('train_mask', MASK.numpy()),
        ('train_mask', torch.tensor([2, 0])),
        ('train_idx', torch.tensor([2, 0, 2], dtype=torch.int32)),
        ('train_index', [0, 2]),
    ],
)
def test_every_form_gives_the_same_rows(attr, value):
    data = Data(valid_idx=torch.tensor([4]), **{attr: value})
    train, val = read_split(data, 5, 0, 'data')
    assert (train.tolist(), val.tolist()) == ([0, 2], [4])
    assert read_rows(data, 'test', 5, 'data') is None


def test_a_batch_needs_row_numbers_that_it_has_shifted():
    def batch(**split):
        return Batch.from_data_list([Data(num_nodes=5, **split)] * 2)

    rows = MASK.nonzero()[:, 0]
    for shifted in batch(train_mask=MASK), batch(train_index=rows):
        assert read_rows(shifted, 'train', 10, 'data').tolist() == [0, 2, 5, 7]
    with pytest.raises(ValueError, match='a Batch shifts'):
        read_rows(batch(train_idx=rows), 'train', 10, 'data')


def test_rows_are_held_out_of_an_edge_store_by_seed():
    store = HeteroData()['user', 'rates', 'movie']
    store.train_mask = torch.arange(100) < 50
    train, val = read_split(store, 100, 0, 'data')
    assert len(val) == 10
    assert sorted(train.tolist() + val.tolist()) == list(range(50))
    assert val.equal(read_split(store, 100, 0, 'data').val)
    assert not val.equal(read_split(store, 100, 1, 'data').val)


@pytest.mark.parametrize(
    ('attrs', 'message'),
    [
        ({}, 'no training split'),
        ({'train_mask': MASK & False}, 'empty'),
        ({'train_mask': MASK, 'val_idx': [2]}, 'overlap in 1'),
        ({'train_mask': MASK[:, None].repeat(1, 10)}, r'train_mask\[:, 0\]'),
        ({'train_mask': MASK[:4]}, '4 entries for 5'),
        ({'train_idx': [5]}, 'outside 0 to 4'),
        ({'train_idx': [0.5]}, 'integer'),
        ({'train_mask': MASK, 'train_idx': [1]}, 'different rows'),
    ],
)
def test_bad_splits_are_refused(attrs, message):
    with pytest.raises(ValueError, match=message):
        read_split(Data(**attrs), 5, 0, 'data')
