import pytest
import torch
from torch.testing import assert_close

from torch_geometric_ndls.nn.linear import linear


@pytest.mark.parametrize('width', [5, 9])
@pytest.mark.parametrize('rows', [5, 128, 1000])
def test_linear_equals_torch(rows, width):
    torch.manual_seed(0)
    shapes = (rows, 7), (width, 7), (width,)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    actual, expected = linear(*inputs), torch.nn.functional.linear(*inputs)
    assert_close(actual, expected)
    assert_close(
        torch.autograd.grad(actual.sin().sum(), inputs),
        torch.autograd.grad(expected.sin().sum(), inputs),
        atol=1e-3,
        rtol=1e-4,
    )
