import dataclasses
import os
import shutil
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData

from tests.ogb_folders import write_ogb
from torch_geometric_ndls.datasets import load_ogb, ogb, ogb_evaluator, ogb_raw

MASKS = {'train_mask': 'train', 'val_mask': 'valid', 'test_mask': 'test'}


@pytest.fixture(autouse=True)
def local_urls(tmp_path, monkeypatch):
    def read_info(name):
        info = ogb_raw.read_info(name)
        archive = tmp_path / info.url.rpartition('/')[2]
        return dataclasses.replace(info, url=archive.as_uri())

    monkeypatch.setattr(ogb, 'read_info', read_info)


def load_with_ogb(name, root):
    loader = ogb_raw.import_ogb('ogb.nodeproppred').PygNodePropPredDataset
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, 'load', partial(torch.load, weights_only=False))
        return loader(name, root)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob('*') if path.is_file()}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert actual.is_contiguous()


@pytest.mark.filterwarnings('ignore:The given NumPy array is not writable')
@pytest.mark.parametrize('name', ogb_raw.NAMES)
def test_matches_the_ogb_loader(tmp_path, name, capsys):
    written = write_ogb(name, tmp_path)
    dataset = load_with_ogb(name, tmp_path)
    expected, split = dataset[0], dataset.get_idx_split()
    before = contents(tmp_path)
    capsys.readouterr()

    for _ in ('converted', 'cached'):
        data = load_ogb(name, tmp_path)
        assert data.validate()
        if name == 'ogbn-mag':
            assert type(data) is HeteroData
            assert data.num_nodes_dict == expected.num_nodes_dict
            assert data.edge_types == list(expected.edge_index_dict)
            for edge_type, edge_index in expected.edge_index_dict.items():
                assert_same(data[edge_type].edge_index, edge_index)
            store = data['paper']
            x, y = expected.x_dict['paper'], expected.y_dict['paper']
            rows = {part: split[part]['paper'] for part in split}
        else:
            assert type(data) is Data
            assert_same(data.edge_index, expected.edge_index)
            store, x, y, rows = data, expected.x, expected.y, split
        assert_same(store.x, x)
        assert_same(store.y, y[:, 0].nan_to_num(-1).long())
        for mask, part in MASKS.items():
            assert store[mask].nonzero()[:, 0].tolist() == sorted(rows[part].tolist())
        if name == 'ogbn-products':
            assert 'year' not in store
        else:
            assert_same(store.year, torch.from_numpy(written.year))
    assert capsys.readouterr() == ('', '')
    assert before.items() <= contents(tmp_path).items()


@pytest.mark.parametrize('name', ogb_raw.NAMES)
def test_out_of_core_gives_the_features_as_a_file(tmp_path, name):
    written = write_ogb(name, tmp_path)
    data = load_ogb(name, tmp_path, out_of_core=True)
    store = data['paper'] if name == 'ogbn-mag' else data
    x = np.load(store.x_path, mmap_mode='r')
    assert 'x' not in store and store.num_nodes == len(x)
    assert x.flags.c_contiguous
    np.testing.assert_array_equal(x, written.x, strict=True)


def test_papers100m_never_holds_its_features(tmp_path):
    name = 'ogbn-papers100M'
    written = write_ogb(name, tmp_path, num_features=4096)
    ogb_raw.import_ogb('ogb')
    tracemalloc.start()
    try:
        data = load_ogb(name, tmp_path, out_of_core=True)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < written.x.nbytes / 4

    data.edge_index.zero_()  # Must not reach the file.
    data = load_ogb(name, tmp_path, out_of_core=True)
    assert data.edge_index.tolist() == written.edge_index.tolist()


@pytest.mark.parametrize('start', ['nothing', 'empty folders', 'archive'])
def test_downloads(tmp_path, start):
    written = write_ogb('ogbn-arxiv', tmp_path)
    written.folder.rename(tmp_path / 'arxiv')
    shutil.make_archive(tmp_path / 'arxiv', 'zip', tmp_path, 'arxiv')
    archive, root = tmp_path / 'arxiv.zip', tmp_path / 'root'
    if start == 'empty folders':
        (root / 'ogbn_arxiv' / 'raw').mkdir(parents=True)
    if start == 'archive':
        root.mkdir()
        archive.rename(root / archive.name)

    assert_same(load_ogb('ogbn-arxiv', root).x, torch.from_numpy(written.x))
    kept = {'arxiv.zip'} if start == 'archive' else set()
    assert set(os.listdir(root)) == {'ogbn_arxiv', *kept}


def test_accepts_a_pyg_folder_without_a_release_file(tmp_path):
    written = write_ogb('ogbn-arxiv', tmp_path)
    (written.folder / 'RELEASE_v1.txt').unlink()
    written.folder.rename(tmp_path / 'ogbn_arxiv_pyg')
    assert load_ogb('ogbn-arxiv', tmp_path).y.tolist() == written.y.tolist()


def test_follows_links_to_another_disk(tmp_path):
    written = write_ogb('ogbn-arxiv', tmp_path / 'disk')
    (tmp_path / 'ogbn_arxiv').mkdir()
    for name in ('raw', 'split'):
        (tmp_path / 'ogbn_arxiv' / name).symlink_to(written.folder / name)
    assert load_ogb('ogbn-arxiv', tmp_path).y.tolist() == written.y.tolist()


@pytest.mark.parametrize(
    ('file', 'renamed', 'message'),
    [
        ('RELEASE_v2.txt', 'RELEASE_v1.txt', 'has RELEASE_v1.txt, not RELEASE_v2.txt'),
        ('raw/node-feat/paper/node-feat.csv.gz', 'mine', 'lacks raw/node-feat/paper'),
        ('split/time/paper/valid.csv.gz', 'mine', 'lacks split/time/paper/valid'),
    ],
)
def test_refuses_a_wrong_folder_and_leaves_it(tmp_path, file, renamed, message):
    folder = write_ogb('ogbn-mag', tmp_path).folder
    (folder / file).rename(folder / renamed)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=message):
        load_ogb('ogbn-mag', tmp_path)
    assert contents(tmp_path) == before


def test_a_failed_conversion_is_not_cached(tmp_path):
    written = write_ogb('ogbn-arxiv', tmp_path)
    path = written.folder / 'split' / 'time' / 'test.csv.gz'
    whole = path.read_bytes()
    path.write_bytes(whole[:-10])
    before = contents(tmp_path)
    with pytest.raises(EOFError):
        load_ogb('ogbn-arxiv', tmp_path)
    assert contents(tmp_path) == before

    path.write_bytes(whole)
    mask = load_ogb('ogbn-arxiv', tmp_path).test_mask
    assert mask.tolist() == written.split['test'].tolist()


def test_unknown_name_lists_the_valid_ones(tmp_path):
    with pytest.raises(ValueError, match=r'ogbn-papers100M.*ogbn-papers100m'):
        load_ogb('ogbn-papers100m', tmp_path)


def test_evaluator():
    y_true, y_pred = torch.tensor([[0, 1, 2, 3], [0, 1, 2, 0]]).unsqueeze(-1)
    scores = ogb_evaluator('ogbn-mag').eval({'y_true': y_true, 'y_pred': y_pred})
    assert scores == {'acc': 0.75}


def test_no_version_check(tmp_path, monkeypatch):
    (tmp_path / 'outdated.py').write_text('def check_outdated(*args): pass')
    monkeypatch.syspath_prepend(tmp_path)
    for module in ('ogb', 'ogb.version', 'outdated'):
        monkeypatch.delitem(sys.modules, module, raising=False)
    assert ogb_raw.import_ogb('ogb.version').check_outdated is None
    assert 'outdated' not in sys.modules
