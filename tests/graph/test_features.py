from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch

from torch_geometric_ndls.graph.features import is_finite
from torch_geometric_ndls.graph.header import Header

X = torch.tensor([[1.0, 0.0], [0.0, 0.0], [1.0, 1.0]])


def read_features(x, num_rows, name):
    return Header.of(x).read(x, num_rows, name)


@pytest.mark.parametrize(
    'x',
    [
        X.long(),
        X.bool(),
        X.to_sparse(),
        X.to_sparse_csr(),
        X.numpy(),
        X.numpy().astype('>f4'),
        X.numpy().astype(np.uint32),
        pl.DataFrame(X.numpy()),
        pa.Table.from_pandas(pd.DataFrame(X.numpy(), index=[7, 1, 8])),
        pa.table({'a': X[:, 0].numpy(), 'b': X[:, 1].numpy()}),
        pd.DataFrame(X.numpy(), index=[7, 1, 7]),
        pd.DataFrame(X.numpy()).astype(pd.SparseDtype('f4', 0)),
        scipy.sparse.csr_matrix(X.numpy()),
    ],
)
def test_every_form_becomes_dense_floats(x):
    assert read_features(x, 3, 'x').is_floating_point()
    assert read_features(x, 3, 'x').tolist() == X.tolist()


@pytest.mark.parametrize('dtype', [torch.half, torch.bfloat16, torch.double])
def test_floating_matrices_are_not_copied(dtype):
    x = X.to(dtype)
    assert read_features(x, 3, 'x').data_ptr() == x.data_ptr()


def test_a_vector_is_one_column():
    assert read_features(X[:, 0], 3, 'x').equal(X[:, :1])


@pytest.mark.parametrize(
    ('x', 'message'),
    [
        (X[:2], 'has 2 rows'),
        (X.log(), 'holds infinite'),
        (X[:, None], 'must have shape'),
        (['1', 'b', '2'], "must hold numbers.*'b'"),
    ],
)
def test_bad_features_are_named(x, message):
    with pytest.raises(ValueError, match=f'data.x {message}'):
        read_features(x, 3, 'data.x')


def test_a_data_frame_may_mix_types_and_miss_values():
    frame = pd.DataFrame(
        {'a': pd.array([1, None, 1], 'Int64'), 'b': [False, False, True]}
    )
    expected = torch.tensor([[1, 0], [torch.nan, 0], [1, 1]]).double()
    x = read_features(frame, 3, 'x')
    torch.testing.assert_close(x, expected, equal_nan=True)
    with pytest.raises(ValueError, match=r"hold no numbers: \['c'\]"):
        read_features(frame.assign(c=['1', '2', '3']), 3, 'x')
    with pytest.raises(ValueError, match='holds infinite'):
        read_features(X.log(), 3, 'x')


@pytest.mark.parametrize(
    'make',
    [
        lambda big: torch.tensor([[value, 0] for value in big]),
        lambda big: pd.DataFrame({'id': big, 'share': [0.0] * 3}),
        lambda big: pd.DataFrame(
            {'id': pd.array(big, 'Int64'), 'sum': [Decimal(0)] * 3}
        ),
        lambda big: pl.DataFrame({'id': big, 'share': [0.0] * 3}),
    ],
)
def test_huge_integers_keep_their_digits(make):
    table = make([2**63 - 9, 2**63 - 8, 2**63 - 2])
    header = Header.of(table)
    x = header.read(table, 3, 'x')
    assert x.tolist() == [[0, 0], [1, 0], [7, 0]]
    assert header.read(x, 3, 'x').equal(x)


def test_columns_are_found_by_name():
    frame = pd.DataFrame(X.numpy(), columns=['a', 'b'])
    assert Header.of(frame).read(frame[['b', 'a']], 3, 'x').equal(X)
    with pytest.raises(ValueError, match=r"lacks \['b'\] and adds \['c'\]"):
        Header.of(frame).read(frame.rename(columns={'b': 'c'}), 3, 'x')


def test_masked_cells_are_missing():
    x = read_features(np.ma.masked_equal([1, -999, 3], -999), 3, 'x')
    assert x.isnan().flatten().tolist() == [False, True, False]


@pytest.mark.parametrize('dtype', [torch.float16, torch.float32, torch.float64])
def test_finite_values_may_have_an_infinite_sum(dtype):
    values = torch.full((4,), torch.finfo(dtype).max, dtype=dtype)
    assert is_finite(values)
    assert is_finite(values[:0])
    for bad in (torch.inf, -torch.inf, torch.nan):
        assert not is_finite(values.index_fill(0, torch.tensor(2), bad))
