import pytest
import torch

from torch_geometric_ndls import Smoother, smooth
from torch_geometric_ndls.smoothing.dispatch import make_request
from torch_geometric_ndls.smoothing.portable import TorchEngine
from torch_geometric_ndls.smoothing.ranges import Ranges

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a GPU')


def test_tiles_shrink_to_the_budget(random_graph, monkeypatch):
    smoother = Smoother.from_edge_index(*random_graph(0, 100)[:2])
    request = make_request(smoother.adjacency, smoother.nodes, 0.0, [9], 0.0)
    x, out = torch.randn(2, 100, 70)
    engine, widths = TorchEngine(request, x.dtype, x.device, budget=x.nbytes), set()
    walk = engine.walk
    monkeypatch.setattr(engine, 'walk', lambda t: widths.add(t.size(1)) or walk(t))
    engine.run(x, Ranges.scan(x, 'x'), [out], 'x')
    assert 1 < max(widths) < 10
    torch.testing.assert_close(out, smoother.smooth(x, 9))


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
