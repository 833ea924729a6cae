import gc
import multiprocessing
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData

from torch_geometric_ndls import Smoother, smooth, smooth_file
from torch_geometric_ndls.smoothing.engine import Engine


@pytest.fixture
def job(tmp_path, random_graph):
    """The arguments for a file of three parts, and its smoothed features."""
    edge_index, num_nodes, _ = random_graph(0, 200)
    x, hops = torch.randn(num_nodes, 39), torch.randint(20, (num_nodes,))
    np.save(tmp_path / 'x.npy', x)
    paths = {'source': tmp_path / 'x.npy', 'target': tmp_path / 'out.npy'}
    settings = {'edge_index': edge_index, 'hops': hops, 'r': 0.5, 'alpha': 0.1}
    return paths | settings, smooth(x, **settings).numpy()


def after_each_part(monkeypatch, action):
    """Calls `action(parts_so_far)` when a part is written, but not yet renamed."""
    calls, run = [], Engine.run

    def run_and_act(*args):
        run(*args)
        calls.append(None)
        action(len(calls))

    monkeypatch.setattr(Engine, 'run', run_and_act)
    return calls


def test_a_file_equals_the_result_in_memory(job, tmp_path, capsys):
    arguments, expected = job
    smooth_file(**arguments)
    assert np.array_equal(np.load(arguments['target']), expected)
    assert sorted(os.listdir(tmp_path)) == ['out.npy', 'x.npy']
    assert capsys.readouterr() == ('', '')
    smooth_file(**arguments | {'target': tmp_path / 'new' / 'b.npy'}, progress=True)
    assert '3/3' in capsys.readouterr().err


@pytest.mark.parametrize(
    'convert',
    [np.float16, np.int8, np.asfortranarray, lambda x: x[:, 0]],
    ids=['half', 'integer', 'fortran', 'vector'],
)
def test_every_form_of_the_file(convert, job):
    arguments, _ = job
    source, target = arguments.pop('source'), arguments.pop('target')
    x = convert(np.load(source))
    np.save(source, x)
    smooth_file(source, target, **arguments)
    np.testing.assert_array_equal(np.load(target), smooth(x, **arguments), strict=True)


def test_one_node_type(job):
    arguments, _ = job
    data = HeteroData(a={'num_nodes': 200}, b={'num_nodes': 200})
    data['a', 'b'].edge_index = arguments['edge_index']
    smoother = Smoother.from_data(data, 'b')
    smoother.smooth_file(arguments['source'], arguments['target'], 4)
    expected = smoother.smooth(np.load(arguments['source']), 4)
    assert np.array_equal(np.load(arguments['target']), expected)


@pytest.mark.skipif(not Path('/proc/self/maps').exists(), reason='needs Linux')
def test_no_file_is_mapped_while_it_is_renamed(job, monkeypatch, request):
    """Windows refuses that, and the deletion of mapped files too."""
    mapped, replace = [], os.replace

    def check_and_replace(*paths):
        mapped.append(
            f'{job[0]["target"]}.partial' in Path('/proc/self/maps').read_text()
        )
        replace(*paths)

    monkeypatch.setattr(os, 'replace', check_and_replace)
    request.addfinalizer(gc.enable)
    gc.disable()
    smooth_file(**job[0])
    assert mapped == [False] * 6


def test_a_killed_run_resumes(job, tmp_path, monkeypatch):
    arguments, expected = job

    def die_in_the_second_part():
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
        after_each_part(
            monkeypatch, lambda n: n == 2 and os.kill(os.getpid(), signal.SIGKILL)
        )
        smooth_file(**arguments)

    process = multiprocessing.get_context('fork').Process(target=die_in_the_second_part)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL and not arguments['target'].exists()

    parts = after_each_part(monkeypatch, lambda _: None)
    smooth_file(**arguments)
    assert len(parts) == 2 and np.array_equal(np.load(arguments['target']), expected)
    assert sorted(os.listdir(tmp_path)) == ['out.npy', 'x.npy']


def test_a_full_disk_keeps_the_finished_parts(job, monkeypatch):
    arguments, expected = job

    def allocate(file, start, size):
        if size > expected.nbytes:
            raise OSError('No space left on device')

    with monkeypatch.context() as patch, pytest.raises(OSError, match='No space'):
        patch.setattr(os, 'posix_fallocate', allocate, raising=False)
        smooth_file(**arguments)
    assert not arguments['target'].exists()
    parts = after_each_part(monkeypatch, lambda _: None)
    smooth_file(**arguments)
    assert not parts and np.array_equal(np.load(arguments['target']), expected)


@pytest.mark.usefixtures('ctrl_c')
def test_another_job_does_not_resume(job, monkeypatch):
    arguments, _ = job
    after_each_part(monkeypatch, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        smooth_file(**arguments)
    for name, change in {
        'hops': {'hops': 3},
        'r, alpha': {'r': 0, 'alpha': 0},
        'graph': {'edge_index': arguments['edge_index'][:, 9:]},
    }.items():
        with pytest.raises(ValueError, match=f'differs in its {name}'):
            smooth_file(**arguments | change)
    np.load(arguments['source'], 'r+')[-1, -1] += 1
    with pytest.raises(ValueError, match='differs in its features;'):
        smooth_file(**arguments)


@pytest.mark.parametrize(
    ('path', 'message'),
    [('out.npy', 'exists already'), ('out.npy.partial/a.txt', 'holds something else')],
)
def test_other_files_are_not_overwritten(path, message, job, tmp_path):
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).write_text('mine')
    with pytest.raises(ValueError, match=message):
        smooth_file(**job[0])
    assert (tmp_path / path).read_text() == 'mine'


@pytest.mark.parametrize(
    ('spoil', 'message'),
    [
        (lambda path: os.truncate(path, 1000), 'no complete .npy'),
        (lambda path: path.write_text('1,2,3'), 'no complete .npy'),
        (lambda path: np.save(path, [None] * 200), 'no complete .npy'),
        (lambda path: np.save(path, np.load(path) * np.nan), 'holds NaN'),
        (lambda path: np.save(path, np.ones((201, 2))), 'each of the 201 nodes'),
    ],
)
def test_a_bad_source_is_refused_before_any_writing(spoil, message, job, tmp_path):
    spoil(job[0]['source'])
    with pytest.raises(ValueError, match=message):
        smooth_file(**job[0])
    assert os.listdir(tmp_path) == ['x.npy']
