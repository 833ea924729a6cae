import runpy
import sys
from pathlib import Path

import pytest
import torch
from torch_geometric.typing import WITH_TORCH_SPARSE

pytestmark = pytest.mark.examples

FOLDER = Path(__file__).parents[2] / 'examples' / 'benchmarks'


@pytest.fixture
def run(real_data, monkeypatch, capsys):
    """Runs a script, which checks its own results, and returns what it printed."""

    def run(script):
        options = {
            'root': real_data('IMDB').parent,
            'graph': 'imdb',
            'batches': 1,
            'batch-size': 16,
            'depth': 2,
            'width': 8,
            'threads': torch.get_num_threads(),
        }
        arguments = [f'--{name}={value}' for name, value in options.items()]
        monkeypatch.syspath_prepend(FOLDER)
        monkeypatch.setattr(sys, 'argv', [script, *arguments])
        runpy.run_path(str(FOLDER / script), run_name='__main__')
        return capsys.readouterr().out

    return run


def test_sampler_speed(run):
    out = run('sampler_speed.py')
    assert '10 copies' in out
    assert out.count(' ms ') == 3 + WITH_TORCH_SPARSE


def test_layer_speed(run):
    out = run('layer_speed.py')
    assert out.count('with torch products') == 5
    assert out.count('bf16') == 3
