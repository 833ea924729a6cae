import copy

import pytest
import torch
from torch.testing import assert_close

from torch_geometric_ndls.nn.hgt.stack import HGT

AB, BA = ('a', 'r', 'b'), ('b', 'r', 'a')


@pytest.fixture
def inputs(device):
    return (
        {'a': torch.randn(30, 5), 'b': torch.randn(30, 2)},
        {AB: torch.randint(30, (2, 50)), BA: torch.randint(30, (2, 60))},
        {'a': 50 * torch.rand(30), BA: 50 * torch.rand(60)},
        {AB: torch.randn(50, 3)},
    )


@pytest.fixture
def model():
    return HGT({'a': 5, 'b': 2}, [AB, BA], 16, edge_dims={AB: 3}, dropout=0.0)


def moved(values, device):
    return {key: value.to(device) for key, value in values.items()}


def step(model, *inputs, **options):
    out = model(*inputs, **options)
    loss = sum(z.sin().sum() for z in out.values())
    return out, torch.autograd.grad(loss, [*model.parameters()], materialize_grads=True)


@pytest.mark.parametrize('output', [None, {'a': torch.arange(9)}])
def test_the_device_gives_what_the_cpu_gives(output, model, inputs, device):
    actual = step(
        copy.deepcopy(model).to(device),
        *(moved(part, device) for part in inputs),
        output=output and moved(output, device),
    )
    expected = step(model, *inputs, output=output)
    assert actual[0]['a'].device == device
    assert_close(actual, expected, atol=1e-3, rtol=1e-3, check_device=False)


def test_training_under_autocast(model, inputs, device):
    inputs = [moved(part, device) for part in inputs]
    expected, _ = step(model.to(device), *inputs)
    with torch.autocast(device.type, torch.bfloat16):
        out, gradients = step(model, *inputs)
    assert_close(out, expected, atol=0.1, rtol=0)
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_only_edges_times_and_rows_on_the_device_cost_a_wait(
    model, inputs, device, waits
):
    x, edges, times, attrs = inputs
    model, x, rows = model.to(device), moved(x, device), {'a': torch.arange(9)}
    masked = {'a': (torch.arange(4), torch.ones(5, device=device))}
    step(model, x, edges, times, attrs, output=rows, masked=masked)
    assert not waits
    step(model, *(moved(part, device) for part in inputs), output=moved(rows, device))
    assert len(waits) == 3
