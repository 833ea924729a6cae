import subprocess
import sys

import pytest
import torch

from torch_geometric_ndls import Smoother, smooth
from torch_geometric_ndls.smoothing.engine import Engine
from torch_geometric_ndls.smoothing.ranges import Ranges

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a GPU')


def test_tiles_shrink_to_the_budget(random_graph):
    smoother = Smoother.from_edge_index(*random_graph(0, 100)[:2])
    request = smoother._request([9], 0.0, None, None)
    x, out = torch.randn(2, 100, 70)
    engine, widths = Engine(request, x.dtype, x.device, budget=x.nbytes), set()
    multiply = engine.fast.walk.multiply
    engine.fast.walk.multiply = lambda tile: widths.add(tile.size(1)) or multiply(tile)
    engine.run(x, Ranges.scan(x, 'x'), [out], 'x')
    assert 1 < max(widths) <= 10  # Seven buffers share 70 columns' worth.
    torch.testing.assert_close(out, smoother.smooth(x, 9))


def test_a_small_graph_loads_no_kernel():
    code = (
        'import sys, torch, torch_geometric, torch_geometric_ndls as ndls\n'
        'from torch_geometric_ndls.smoothing.aggregation import Aggregation\n'
        'x, edges = torch.randn(3000, 40), torch.randint(3000, (2, 10_000))\n'
        'ndls.NDLSFeatures()(torch_geometric.data.Data(x, edges))\n'
        'Aggregation(edges, (3000, 3000)).reduce(x, ["mean", "max"])\n'
        'assert "torch_geometric_ndls.kernels.jit" not in sys.modules'
    )
    subprocess.run([sys.executable, '-c', code], check=True)


@needs_gpu
def test_a_matrix_larger_than_the_free_memory_is_streamed(
    random_graph, assert_within_bound, monkeypatch
):
    edge_index, num_nodes, _ = random_graph(0, 50_000)
    x = torch.randn(num_nodes, 256)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    monkeypatch.setattr(torch.cuda, 'mem_get_info', lambda _: (x.nbytes // 2,) * 2)
    out = smooth(x, edge_index, 5, device='cuda')
    assert torch.cuda.max_memory_allocated() - before < x.nbytes
    assert_within_bound(out, smooth(x, edge_index, 5).double())
