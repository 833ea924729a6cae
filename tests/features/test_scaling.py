import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from torch_geometric_ndls.features.columns.scaling import Scaling
from torch_geometric_ndls.graph.lazy import MappedRows, SparseRows
from torch_geometric_ndls.storage.encoding import decode, encode


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def bag_of_words(rows=300, words=100):
    return (randn(rows, words) > 1.5).float()


def scaled(x):
    return Scaling.by_kind(x).transform(x)


def test_units_and_offsets_make_no_difference():
    x = randn(500, 3).double()
    moved = x * torch.tensor([1e-6, 1, 1e9]) + torch.tensor([0, 1.7e9, 0])
    torch.testing.assert_close(scaled(moved), scaled(x), atol=1e-4, rtol=0)
    assert (scaled(x) - x).abs().mean() < 0.06


@pytest.mark.parametrize(('value', 'count'), [(1e30, 1), (-999, 100), (-999, 800)])
def test_outliers_and_sentinels_leave_the_other_values_apart(value, count):
    x = randn(1000, 1)
    x[:count] = value
    out = scaled(x)
    assert out.abs().max() < 20
    assert out[count:].std() > 0.4
    assert np.corrcoef(out[count:, 0], x[count:, 0])[0, 1] > 0.99


def test_a_constant_column_stays_silent():
    stage = Scaling.by_kind(torch.zeros(50, 1))
    assert not stage(5000 * randn(50, 1)).any()


def test_missing_values_are_flagged_once_per_pattern():
    x = randn(100, 4)
    x[:10, :2] = x[5:20, 3] = torch.nan
    stage = Scaling.by_kind(x)
    assert stage(x)[:, 4:].equal(x[:, [0, 3]].isnan().float())
    assert not stage(x)[:, :4][x.isnan()].any()
    assert stage(x, keep_missing=True)[:, :4].isnan().equal(x.isnan())


def test_words_match_dense_numpy_beside_tabular_columns():
    words = bag_of_words()
    x = torch.cat([2000 + randn(300, 2), words], dim=1)
    stage = Scaling.by_kind(x, components=70)
    assert (stage.tabular.tolist(), stage.width()) == ([0, 1], 2 + 70 + 1)

    tfidf = words.numpy() * (1 + np.log(300 / words.numpy().sum(0)))
    tfidf /= np.linalg.norm(tfidf, axis=1, keepdims=True).clip(1e-12)
    left, values, _ = np.linalg.svd(tfidf - tfidf.mean(0), full_matrices=False)
    expected = left[:, :70] * values[:70]
    expected /= np.sqrt(np.square(expected).mean())
    out = stage(x)[:, 2:-1].numpy()
    np.testing.assert_allclose(out @ out.T, expected @ expected.T, atol=0.05)


def test_a_mapped_file_and_a_loaded_stage_give_the_same(tmp_path):
    x = torch.cat([randn(300, 2), bag_of_words()], dim=1)
    np.save(tmp_path / 'x.npy', x.numpy())
    mapped = np.load(tmp_path / 'x.npy', mmap_mode='r')
    mapped = MappedRows(mapped)
    loaded = decode(encode(Scaling.by_kind(mapped)))
    assert loaded.transform(mapped).equal(scaled(x))


def test_sparse_rows_give_what_dense_ones_do():
    x = torch.cat([randn(300, 2), 3 * bag_of_words()], dim=1)
    x[::7, 0] = x[::9, 5] = torch.nan
    sparse = SparseRows(csr_array(x.numpy()))
    torch.testing.assert_close(scaled(sparse), scaled(x), atol=1e-4, rtol=0)


@given(st.lists(st.integers(-30, 30), min_size=2, unique=True))
def test_no_two_values_are_merged(powers):
    far = torch.tensor([np.sign(p) * 10.0 ** abs(p) for p in sorted(powers)])
    assert (Scaling.by_kind(randn(200, 1))(far[:, None]).diff(dim=0) > 0).all()


def test_distant_clusters_keep_their_inner_differences():
    cluster = torch.arange(900) % 3
    inner = randn(900).double()
    x = torch.tensor([-3e6, 40.0, 1.7e9]).double()[cluster] + inner
    out = scaled(x[:, None])[:, 0]
    assert (out[x.argsort()].diff() >= 0).all()
    assert all(out[cluster == each].std() > 0.1 for each in range(3))


def test_a_bag_of_words_keeps_its_totals_but_not_their_rounding_errors():
    x = bag_of_words() * randn(300, 1).exp()
    assert scaled(x)[:, -1].argsort().equal(x.double().sum(dim=1).argsort())
    shares = x[x.any(dim=1)] / x[x.any(dim=1)].sum(dim=1, keepdim=True)
    assert scaled(shares)[:, -1].abs().max() < 1e-3


@pytest.mark.parametrize('shape', [(0, 3), (1, 3), (4, 0)])
def test_empty_input(shape):
    assert scaled(torch.ones(shape)).equal(torch.zeros(shape))
