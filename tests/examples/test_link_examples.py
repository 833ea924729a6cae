import numpy as np
import pytest

pytestmark = pytest.mark.examples


def test_recommend(run_example, real_data):
    root = real_data('MovieTweetings').parent
    out = run_example('recommend.py', root=root, steps=2)
    assert 'recall@20' in out
    assert 'For user 0' in out


def test_gowalla_benchmark(run_example, tmp_path):
    edges = np.unique(np.random.default_rng(0).integers(60, size=(2, 900)), axis=1)
    parts = (edges[:, start::3] for start in range(3))
    np.savez(
        tmp_path / 'gowalla.npz',
        **dict(zip(('train', 'val', 'test'), parts, strict=True)),
    )
    out = run_example('benchmarks/gowalla.py', root=tmp_path, steps=2, seeds=0)
    assert out.count(' | ') == 5 * 4


def test_links_benchmark(run_example, real_data):
    options = {'graphs': 'Cora', 'max_nodes': 600, 'seeds': 1, 'steps': 2}
    root = real_data('Planetoid').parent
    rows = run_example('benchmarks/links.py', root=root, **options).splitlines()[1:]
    assert len(rows) == 4 and all(0 < float(row.split('|')[2]) <= 100 for row in rows)
