import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from torch_geometric_ndls.nn.linear import linear


@pytest.fixture(autouse=True, params=[1, 2])
def kernel_and_one_dnn(request, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(torch, 'get_num_threads', lambda: request.param)
    monkeypatch.setattr(torch.backends.cpu, 'get_cpu_capability', lambda: 'AVX512')


def random_inputs(rows, depth, width):
    shapes = (rows, depth), (width, depth), (width,)
    return [(torch.randn(shape) / 4).requires_grad_() for shape in shapes]


@pytest.mark.parametrize('rows', [0, 128, 603])
@pytest.mark.parametrize(('depth', 'width'), [(9, 7), (1, 16), (32, 5), (272, 304)])
@pytest.mark.parametrize('strided', [False, True])
def test_equals_torch(rows, depth, width, strided):
    inputs = random_inputs(rows, depth, width)
    if strided:
        inputs = [torch.stack([t, t], -1)[..., 0] for t in inputs]
    actual, expected = linear(*inputs), F.linear(*inputs)
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    assert_close(
        *(torch.autograd.grad(out.sin().sum(), inputs) for out in (actual, expected)),
        atol=1e-4,
        rtol=1e-4,
    )


def test_second_derivative():
    x, *weights = random_inputs(130, 16, 16)
    results = []
    for function in (linear, F.linear):
        loss = function(x, *weights).sin().sum()
        (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        results.append(torch.autograd.grad(slope.square().sum(), weights))
    assert_close(*results, atol=1e-4, rtol=1e-4)


def test_wrong_shapes_never_reach_the_kernel():
    x, weight, bias = random_inputs(130, 16, 16)
    for inputs in [(x[:, :8], weight, bias), (x, weight, bias[:8])]:
        with pytest.raises(RuntimeError):
            linear(*inputs)
