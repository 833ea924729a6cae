import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from torch_geometric.datasets import KarateClub, Planetoid

from tests.ogb_folders import write_ogb
from torch_geometric_ndls import local_smoothing_iterations, smooth

pytestmark = pytest.mark.examples

EXAMPLES = Path(__file__).parents[2] / 'examples'


def percent_on_test(out):
    return float(re.search(r'Test accuracy: ([\d.]+)%', out)[1])


def test_cora(run_example, real_data):
    folder = real_data('Planetoid')
    assert percent_on_test(run_example('cora.py', '--root', folder.parent)) >= 82
    assert 'hops' not in Planetoid(folder, 'Cora')[0]


def test_the_papers_table(run_example, real_data):
    options = (
        '--root',
        real_data('Planetoid').parent,
        '--graphs',
        'Cora',
        '--seeds',
        1,
    )
    out = run_example('ndls_table.py', *options, '--epochs', 40)
    mlp, *smoothed = map(float, re.findall(r'([\d.]+) ±', out))
    assert len(smoothed) == 3 and min(smoothed) > mlp + 10


def test_the_benchmark_of_the_defaults(run_example, real_data):
    options = ('--root', real_data('minesweeper.npz').parent, '--seeds', 1)
    script = 'benchmarks/ndls/transform_defaults.py'
    lines = run_example(script, *options, '--graphs', 'Minesweeper').splitlines()[1:]
    scores = {line.split(' | ')[0]: float(line.split(' | ')[1]) for line in lines}
    assert scores['NDLSFeatures()'] > scores['No smoothing'] + 10
    assert scores['NDLSFeatures(), then NDLSLabels()'] >= scores['NDLSFeatures()']


def test_ogb_arxiv(run_example, tmp_path):
    write_ogb('ogbn-arxiv', tmp_path)
    assert (
        percent_on_test(run_example('ogb_arxiv.py', '--root', tmp_path, '--hidden', 32))
        > 70
    )


def test_ogb_papers100m(run_example, tmp_path):
    write_ogb('ogbn-papers100M', tmp_path)
    arguments = ('ogb_papers100m.py', '--root', tmp_path, '--hidden', 64)
    out = run_example(*arguments)
    assert percent_on_test(out) > 70  # Chance is 25%.
    assert run_example(*arguments) == out  # From the finished file.


def test_distributed_smoothing(tmp_path, monkeypatch):
    data = KarateClub()[0]
    paths = [tmp_path / f'{name}.npy' for name in ('edges', 'x', 'out')]
    np.save(paths[0], data.edge_index)
    np.save(paths[1], data.x)
    with socket.create_server(('127.0.0.1', 0)) as server:
        port = server.getsockname()[1]
    monkeypatch.setenv('GLOO_SOCKET_IFNAME', socket.if_indextoname(1))  # Loopback.
    torchrun = [sys.executable, '-m', 'torch.distributed.run', '--nproc-per-node=2']
    address = ['--master-addr=127.0.0.1', f'--master-port={port}']
    script = EXAMPLES / 'distributed_smoothing.py'
    subprocess.run([*torchrun, *address, script, *paths], check=True)
    hops = local_smoothing_iterations(data.edge_index, max_hops=20)
    assert np.array_equal(np.load(paths[2]), smooth(data.x, data.edge_index, hops))


@pytest.mark.parametrize(
    ('script', 'last_line'),
    [
        ('smoothing_speed.py', 'as long as SIGN(3)'),
        ('aggregation_speed.py', 'times as long'),
    ],
)
def test_speed_benchmarks(script, last_line, run_example):
    options = ('--graphs', 'power-law', '--nodes', 2000, '--repeats', 1)
    assert last_line in run_example(f'benchmarks/{script}', *options).splitlines()[-1]


def test_first_call_benchmark(run_example):
    out = run_example('benchmarks/smoothing_first_call.py', '--sizes', 'Cora')
    assert out.count('importing PyG') == 2


def test_size_benchmarks(run_example):
    assert 'batch' in run_example('benchmarks/smoothing_tiny_graphs.py', '--graphs', 3)
    assert 'times' in run_example('benchmarks/lsi_scaling.py', '--nodes', 200)


def test_memory_benchmark(run_example):
    assert run_example('benchmarks/smoothing_memory.py', '--nodes', 500).count('%') == 6


@pytest.mark.skipif(sys.platform != 'linux', reason='reads memory as Linux counts it')
def test_files_benchmark(run_example, tmp_path):
    out = run_example(
        'benchmarks/smoothing_files.py', '--nodes', 2000, '--folder', tmp_path
    )
    assert out.startswith('2,000 nodes') and not list(tmp_path.iterdir())
