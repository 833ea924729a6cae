import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from torch_geometric_ndls.nn import linear
from torch_geometric_ndls.nn.linear import Linear


@pytest.fixture(autouse=True, params=[1, 3], ids=['one thread', 'three'])
def kernel_on_any_cpu(request, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(linear, '_is_amd_with_avx512', lambda: True)
    monkeypatch.setattr(torch, 'get_num_threads', lambda: request.param)
    monkeypatch.setattr(linear, 'LEAST_TERMS', 1)
    monkeypatch.setattr(linear, 'LEAST_SHARED_TERMS', 1)


@pytest.mark.parametrize(
    ('rows', 'width', 'out'),
    [(1, 16, 16), (301, 144, 304), (259, 7, 48), (131, 32, 5)],
)
def test_equals_torch(rows, width, out):
    layer = Linear(width, out)
    x = torch.randn(width, rows).T.requires_grad_()
    leaves, d_out = [x, *layer.parameters()], torch.randn(out, rows).T
    actual, expected = layer(x), F.linear(*leaves)
    assert '_Product' in actual.grad_fn.name()
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(y, leaves, d_out) for y in (actual, expected))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_second_derivatives():
    layer, x = Linear(16, 32), torch.randn(200, 16, requires_grad=True)
    results = []
    for out in (layer(x), F.linear(x, *layer.parameters())):
        (d_x,) = torch.autograd.grad(out.sin().sum(), x, create_graph=True)
        results.append(torch.autograd.grad(d_x.square().sum(), layer.weight))
    assert_close(*results, atol=1e-3, rtol=1e-3)


def test_input_that_does_not_fit_never_reaches_the_kernel():
    for x in (torch.ones(200, 17), torch.ones(200, 16, dtype=torch.float64)):
        with pytest.raises(RuntimeError):
            Linear(16, 16)(x)
