import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data

from torch_geometric_ndls.graph.hetero import NODE, read_graph
from torch_geometric_ndls.graph.rows import Table, read_index

MASK = torch.tensor([True, False, True, False, False])
FORMS = [
    lambda mask: torch.tensor(mask),
    lambda mask: torch.tensor(mask)[:, None],
    lambda mask: torch.tensor(mask).float(),
    lambda mask: np.array(mask, dtype=np.uint8),
    pd.Series,
    list,
    np.flatnonzero,
    lambda mask: np.flatnonzero(mask).tolist(),
    lambda mask: torch.tensor(np.flatnonzero(mask), dtype=torch.int32),
]


def table(**attrs):
    return Table(attrs, 5, 'data')


@given(st.lists(st.booleans(), min_size=3, max_size=20), st.sampled_from(FORMS))
def test_every_form_gives_the_same_rows(mask, form):
    expected = [row for row, chosen in enumerate(mask) if chosen]
    assert read_index(form(mask), len(mask)).tolist() == expected
    graph = read_graph(Data(num_nodes=len(mask), test_idx=form(mask)))
    for name in ('test', 'test_idx', 'test_mask'):
        assert Table.of(graph, NODE).rows(name).tolist() == expected


def test_an_index_keeps_its_order_and_a_split_is_sorted():
    rows = table(valid_idx=torch.tensor([3, 0, 3]))
    assert rows.rows('valid_idx').tolist() == [3, 0, 3]
    assert rows.split('val').tolist() == [0, 3]
    assert rows.split('test') is None


def test_a_name_reads_that_attribute_or_is_refused():
    rows = table(train_mask=MASK, train_few=torch.tensor([2]))
    assert rows.rows('train_few').tolist() == [2]
    with pytest.raises(ValueError, match=r"known must name.*got 'train_msk'"):
        rows.rows('train_msk', 'known')


def test_a_batch_needs_row_numbers_that_it_has_shifted():
    def train_rows(**split):
        batch = Batch.from_data_list([Data(num_nodes=5, **split)] * 2)
        return Table.of(read_graph(batch), NODE).split('train').tolist()

    rows = MASK.nonzero()[:, 0]
    assert train_rows(train_mask=MASK) == train_rows(train_index=rows) == [0, 2, 5, 7]
    with pytest.raises(ValueError, match='a Batch shifts'):
        train_rows(train_idx=rows)


@pytest.mark.parametrize(
    ('attrs', 'message'),
    [
        ({'train_mask': MASK[:, None].repeat(1, 10)}, r'train_mask\[:, 0\]'),
        ({'train_mask': MASK[:4]}, '4 entries for 5'),
        ({'train_idx': [5]}, 'outside 0 to 4'),
        ({'train_idx': [0.5]}, 'integer'),
        ({'train_idx': ['a']}, 'must hold numbers'),
        ({'train_mask': MASK, 'train_idx': [1]}, 'different rows'),
    ],
)
def test_bad_rows_are_refused(attrs, message):
    with pytest.raises(ValueError, match=message):
        table(**attrs).split('train')
