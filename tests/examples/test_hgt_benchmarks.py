import pytest
import torch
from torch_geometric.typing import WITH_TORCH_SPARSE

pytestmark = pytest.mark.examples


@pytest.fixture
def run(run_example, real_data):
    """Runs a benchmark, which checks its own results."""
    sizes = {'batches': 1, 'batch_size': 16, 'depth': 2, 'width': 8}
    root, threads = real_data('IMDB').parent, torch.get_num_threads()
    return lambda script: run_example(
        f'benchmarks/{script}', root=root, graph='imdb', threads=threads, **sizes
    )


def test_sampler_speed(run):
    out = run('sampler_speed.py')
    assert '10 copies' in out
    assert out.count(' ms ') == 3 + WITH_TORCH_SPARSE


def test_layer_speed(run):
    out = run('layer_speed.py')
    assert out.count('stock') == 4 and 'needed rows' in out
