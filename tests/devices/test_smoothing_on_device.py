import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from torch_geometric_ndls import (
    NDLSFeatures,
    NDLSLabels,
    local_smoothing_iterations,
    smooth,
    smooth_file,
)
from torch_geometric_ndls.smoothing.walk import Walk


@pytest.fixture
def data(device):
    return Data(
        x=torch.randn(100, 7),
        edge_index=torch.randint(100, (2, 200)),
        edge_weight=torch.rand(200),
        y=torch.randint(3, (100,)),
        y_soft=torch.rand(100, 3),
        train_mask=torch.rand(100) < 0.3,
    )


def test_the_device_refuses_operands_from_the_cpu(device):
    there, here = torch.arange(3, device=device), torch.arange(3)
    for mistake in (lambda: there + here, lambda: here[there], there.numpy):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()


def test_waits_are_counted(device, waits):
    x = torch.ones(3, device=device) * 2
    assert not waits
    x.cpu(), x.sum().item(), x[x > 0]
    assert len(waits) == 3


@pytest.mark.parametrize('r', [0.0, 1.0], ids=['float32', 'float64'])
@pytest.mark.parametrize('convert', [torch.Tensor.float, torch.Tensor.long])
def test_features_on_the_device_or_streamed_through_it(convert, r, data, device):
    x, edges = convert(data.x), data.edge_index
    hops = local_smoothing_iterations(edges.to(device), 100, max_hops=9)
    expected = smooth(x, edges, hops.cpu(), r)
    resident = smooth(x.to(device), edges.to(device), hops, r)
    assert hops.device == resident.device == device
    assert_close(resident.cpu(), expected)
    assert_close(smooth(x, edges, hops, r, device=device), expected)


def test_the_device_takes_as_few_products_as_the_cpu(data, device, monkeypatch):
    places, original = [], Walk.multiply

    def multiply(walk, tile):
        places.append(tile.device)
        return original(walk, tile)

    monkeypatch.setattr(Walk, 'multiply', multiply)
    monkeypatch.setattr('torch_geometric_ndls.smoothing.walk.MAX_LIBRARY_TERMS', 2**62)
    smooth(data.y_soft, data.edge_index, 200)
    count = len(places)
    smooth(data.y_soft, data.edge_index, 200, device=device)
    local_smoothing_iterations(data.edge_index, eps=1e-3, max_hops=6, device=device)
    assert count == 63 and places[count:] == [device] * (count + 5)


def test_gradients(data, device):
    gradients = []
    for x in (data.x.to(device), data.x):
        out = smooth(x.requires_grad_(), data.edge_index, 3)
        gradients += torch.autograd.grad(out.sin().sum(), x)
    assert_close(*gradients, check_device=False)


def test_transforms(data, device):
    def run(data):
        return NDLSLabels(known='train_mask')(NDLSFeatures(max_hops=5)(data))

    expected, actual = run(data), run(data.clone().to(device))
    for key in ('x', 'hops', 'y_soft'):
        assert actual[key].device == device
        assert_close(actual[key].cpu(), expected[key])


def test_files(data, device, tmp_path):
    paths = tmp_path / 'x.npy', tmp_path / 'out.npy'
    np.save(paths[0], data.x)
    smooth_file(*paths, data.edge_index, 3, device=device)
    assert_close(np.load(paths[1]), smooth(data.x, data.edge_index, 3).numpy())
