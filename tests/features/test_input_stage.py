import numpy as np
import pytest
import torch

from torch_geometric_ndls.features.columns.inputs import InputStage


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def bag_of_words(rows=300, words=100):
    return (randn(rows, words) > 1.5).float()


def scaled(x):
    return InputStage().fit(x)(x)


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
    assert out.abs().max() < 13
    assert out[count:].std() > 0.4
    assert np.corrcoef(out[count:, 0], x[count:, 0])[0, 1] > 0.99


def test_a_constant_column_stays_silent():
    stage = InputStage().fit(torch.zeros(50, 1))
    assert not stage(5000 * randn(50, 1)).any()


def test_missing_values_are_flagged_once_per_pattern():
    x = randn(100, 4)
    x[:10, :2] = x[5:20, 3] = torch.nan
    stage = InputStage().fit(x)
    assert stage(x)[:, 4:].equal(x[:, [0, 3]].isnan().float())
    assert not stage(x)[:, :4][x.isnan()].any()
    assert stage(x, keep_missing=True)[:, :4].isnan().equal(x.isnan())


def test_words_match_dense_numpy_beside_tabular_columns():
    words = bag_of_words()
    x = torch.cat([2000 + randn(300, 2), words], dim=1)
    stage = InputStage().fit(x, components=70)
    assert (stage.tabular.tolist(), stage.out_channels) == ([0, 1], 72)

    tfidf = words.numpy() * (1 + np.log(300 / words.numpy().sum(0)))
    tfidf /= np.linalg.norm(tfidf, axis=1, keepdims=True).clip(1e-12)
    left, values, _ = np.linalg.svd(tfidf - tfidf.mean(0), full_matrices=False)
    expected = left[:, :70] * values[:70]
    expected /= np.sqrt(np.square(expected).mean())
    out = stage(x)[:, stage.word_columns].numpy()
    np.testing.assert_allclose(out @ out.T, expected @ expected.T, atol=0.05)


def test_a_mapped_file_and_a_loaded_stage_give_the_same(tmp_path):
    x = torch.cat([randn(300, 2), bag_of_words()], dim=1)
    np.save(tmp_path / 'x.npy', x.numpy())
    mapped = np.load(tmp_path / 'x.npy', mmap_mode='r')
    loaded = InputStage()
    loaded.load_state_dict(InputStage().fit(mapped).state_dict())
    assert loaded(mapped).equal(scaled(x))


@pytest.mark.parametrize('shape', [(0, 3), (1, 3), (4, 0)])
def test_empty_input(shape):
    assert scaled(torch.ones(shape)).equal(torch.zeros(shape))
