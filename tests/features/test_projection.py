import numpy as np
import pytest
from scipy.sparse import csr_array

from torch_geometric_ndls.features.columns import projection


@pytest.mark.parametrize('rank', [5, 10])
def test_gram_matrices_give_the_directions_of_a_full_svd(rank, monkeypatch):
    monkeypatch.setattr(projection, 'LONG_SIDE', 0)
    random = np.random.default_rng(0)
    matrix = (random.normal(size=(90, rank)) @ random.normal(size=(rank, 70))).astype(
        'f'
    )
    values, directions = projection.leading_directions(csr_array(matrix), 8, seed=0)
    _, expected, vectors = np.linalg.svd(matrix)
    np.testing.assert_allclose(values, expected[:8], atol=1e-2)
    overlap = np.abs(vectors[:5] @ directions[:, :5].numpy())
    np.testing.assert_allclose(overlap, np.eye(5), atol=1e-2)
