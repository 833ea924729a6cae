"""Features on disk, and several processes. torchrun runs this file as a script."""

import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch_geometric.nn import MLP

from tests.estimators.problems import changed, communities, fixed, small_mlp
from tests.ranks import process_group, torchrun
from torch_geometric_ndls import NDLSClassifier, TorchModel
from torch_geometric_ndls.estimators import stages, torch_model
from torch_geometric_ndls.features.columns import reader as row_reader


def mapped(data, folder):
    np.save(folder / 'x.npy', data.x.numpy())
    return changed(data, x=np.load(folder / 'x.npy', mmap_mode='r'))


def test_a_mapped_file_trains_as_in_memory_and_is_never_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(row_reader, 'MAX_ROWS_PER_BATCH', 256)
    monkeypatch.setattr(torch_model, 'MAX_LOADED_ENTRIES', 2**16)
    monkeypatch.setattr(stages, 'BASIS_ROWS', 256)
    data = communities(4500, width=400)
    on_disk = mapped(data, tmp_path)
    no_edges = {'feature_eps': None, 'label_eps': None}
    clf = fixed(small_mlp(epochs=1), scaling='rows', components=(8, None), **no_edges)
    expected = clf.fit(data).predict_proba(data)

    def load_few(self, load=row_reader.RowReader.load):
        assert len(self) * self.width <= 256 * 400
        return load(self)

    monkeypatch.setattr(row_reader.RowReader, 'load', load_few)
    tracemalloc.start()  # It sees NumPy's memory, which all reads of the file go to.
    result = clf.fit(on_disk).predict_proba(on_disk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.equal(expected)
    assert peak < on_disk.x.nbytes / 2


def test_a_mapped_file_is_not_smoothed_in_memory(data, tmp_path):
    with pytest.raises(ValueError, match='smooth_file'):
        NDLSClassifier().fit(mapped(data, tmp_path))


def test_a_mapped_file_must_fit_the_graph(data, tmp_path):
    short = mapped(changed(data, x=data.x[:-1], num_nodes=300), tmp_path)
    with pytest.raises(ValueError, match='299 rows, but there must be 300'):
        NDLSClassifier(feature_eps=None).fit(short)


def fit_all(group=None):
    """Without dropout, ranks that share whole batches take one process's steps."""
    data = communities()
    torch.manual_seed(0)
    classifiers = {
        'search': NDLSClassifier(small_mlp(batch_size=25, epochs=4), rounds=(0, 1)),
        'batch norm': fixed(TorchModel(MLP([12, 8, 3]), epochs=5)),
        'no dropout': fixed(small_mlp(dropout=0.0), rounds=0),
    }
    return {
        name: clf.fit(data, group=group).estimator_.state_dict()
        for name, clf in classifiers.items()
    }


def test_two_ranks_end_with_equal_weights(tmp_path):
    torchrun('tests.estimators.test_scale', tmp_path)

    first, second = (torch.load(tmp_path / f'{rank}.pt') for rank in (0, 1))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    alone = fixed(small_mlp(dropout=0.0), rounds=0).fit(communities()).estimator_
    torch.testing.assert_close(
        first['no dropout'], alone.state_dict(), atol=1e-3, rtol=0
    )


if __name__ == '__main__':
    with process_group():
        rank = dist.get_rank()
        torch.save(fit_all(dist.group.WORLD), Path(sys.argv[1]) / f'{rank}.pt')
        with pytest.raises(ValueError, match='ranks differ in their settings'):
            fixed(seed=rank).fit(communities(), group=dist.group.WORLD)
