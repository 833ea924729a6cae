"""The benchmarks read the same graph from OGB's folder as from a local file."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.sparse import coo_array

from tests.ogb_folders import write_ogb

pytestmark = pytest.mark.examples

BENCHMARKS = Path(__file__).parents[2] / 'examples' / 'benchmarks'


@pytest.fixture
def roots(tmp_path):
    """A folder with ogbn-arxiv in OGB's layout, and one with it as `arxiv.npz`."""
    pytest.importorskip('ogb')
    arxiv = write_ogb('ogbn-arxiv', tmp_path / 'ogb')
    ones, shape = np.ones(arxiv.edge_index.shape[1]), (len(arxiv.y), len(arxiv.y))
    cites = coo_array((ones, tuple(arxiv.edge_index)), shape).tocsr()
    arrays = {'indptr': cites.indptr, 'indices': cites.indices}
    np.savez(tmp_path / 'arxiv.npz', y=arxiv.y, year=arxiv.year, **arrays)
    return tmp_path / 'ogb', tmp_path


def test_arxiv_in_the_accuracy_tables(roots):
    load = runpy.run_path(str(BENCHMARKS / 'ndls' / 'graphs.py'))['load']
    downloaded, local = (load('ogbn-arxiv', root).coalesce() for root in roots)
    torch.testing.assert_close(downloaded.to_dict(), local.to_dict())
    assert load('ogbn-arxiv-words', roots[0]).x.shape == (240, 16)


def test_arxiv_in_the_speed_tables(roots):
    load_case = runpy.run_path(str(BENCHMARKS / 'smoothing_graphs.py'))['load_case']
    with torch.random.fork_rng():
        downloaded, local = (load_case('arxiv', root, 0) for root in roots)
    torch.testing.assert_close(downloaded, local)


@pytest.mark.parametrize('name', ['AMiner', 'Chameleon'])
def test_a_graph_without_a_download_says_so(name, tmp_path):
    load = runpy.run_path(str(BENCHMARKS / 'ndls' / 'graphs.py'))['load']
    with pytest.raises(FileNotFoundError, match='Neither PyG nor OGB'):
        load(name, tmp_path)
