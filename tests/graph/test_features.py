import pandas as pd
import pytest
import scipy.sparse
import torch

from torch_geometric_ndls.graph.features import read_features

X = torch.tensor([[1.0, 0.0], [0.0, 0.0], [1.0, 1.0]])


@pytest.mark.parametrize(
    'x',
    [
        X.long(),
        X.bool(),
        X.to_sparse(),
        X.to_sparse_csr(),
        X.numpy(),
        scipy.sparse.csr_matrix(X.numpy()),
    ],
)
def test_every_form_becomes_dense_float32(x):
    torch.testing.assert_close(read_features(x, 3, 'x'), X)


@pytest.mark.parametrize('dtype', [torch.half, torch.bfloat16, torch.double])
def test_floating_matrices_are_not_copied(dtype):
    x = X.to(dtype)
    assert read_features(x, 3, 'x') is x


def test_a_vector_is_one_column():
    assert read_features(X[:, 0], 3, 'x').equal(X[:, :1])


@pytest.mark.parametrize(
    ('x', 'message'),
    [
        (X[:2], 'has 2 rows'),
        (X / X, 'holds NaN'),
        (X.log(), 'holds NaN or infinite'),
        (X[:, None], 'must have shape'),
        (['a', 'b', 'c'], 'must be a tensor'),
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
    x = read_features(frame, 3, 'x', missing=True)
    torch.testing.assert_close(x, expected, equal_nan=True)
    with pytest.raises(ValueError, match=r"hold no numbers: \['c'\]"):
        read_features(frame.assign(c=['1', '2', '3']), 3, 'x')
    with pytest.raises(ValueError, match='holds infinite'):
        read_features(X.log(), 3, 'x', missing=True)
