import numpy as np
import pytest
import torch

from torch_geometric_ndls.smoothing import aggregation as module
from torch_geometric_ndls.smoothing.aggregation import Aggregation

both_ways = pytest.mark.usefixtures('either_walk')

REDUCTIONS = ['sum', 'mean', 'max', 'min']


def node_by_node(x, edge_index, num_dst, weight):
    """The four summaries, from NumPy's masked arrays."""
    src, dst = edge_index[:, weight > 0].numpy()
    x, weight = np.ma.masked_invalid(x.double().numpy()), weight[weight > 0].numpy()
    outs = np.full((4, num_dst, x.shape[1]), np.nan)
    outs[0] = 0
    for node in np.unique(dst):
        values, shares = x[src[dst == node]], weight[dst == node]
        outs[:, node] = [
            (values * shares[:, None]).sum(0).filled(0),
            np.ma.average(values, 0, shares).filled(np.nan),
            values.max(0).filled(np.nan),
            values.min(0).filled(np.nan),
        ]
    return torch.from_numpy(outs)


@both_ways
@pytest.mark.parametrize(
    ('width', 'dtype', 'is_weighted'),
    [
        (3, torch.float64, True),
        (21, torch.float32, True),
        (21, torch.float16, False),
        (70, torch.float32, False),
    ],
)
def test_summaries_leave_out_missing_values(width, dtype, is_weighted):
    torch.manual_seed(0)
    x = torch.randn(30, width).to(dtype)
    x[torch.rand(x.shape) < 0.3] = torch.nan
    dst = (20 * torch.rand(300) ** 6).long()  # A hub, and nodes with no edge.
    edge_index = torch.stack([torch.randint(30, (300,)), dst])
    weight = torch.rand(300).round(decimals=1) if is_weighted else torch.ones(300)
    aggregation = Aggregation(edge_index, (30, 22), weight if is_weighted else None)

    outs = torch.stack(aggregation.reduce(x, REDUCTIONS))
    expected = node_by_node(x, edge_index, 22, weight.double()).to(outs.dtype)
    torch.testing.assert_close(outs, expected, equal_nan=True)
    assert aggregation.degree.equal(dst[weight > 0].bincount(minlength=22))

    rows = torch.tensor([21, 0, 5, 0])
    assert aggregation.sum(x, rows).equal(outs[0, rows])
    for name, out in zip(REDUCTIONS[1:], outs[1:], strict=True):
        assert getattr(aggregation, name)(x, rows, -9).equal(out[rows].nan_to_num(-9))


@pytest.mark.parametrize('num_edges', [60_000, 10**6], ids=['library', 'compiled'])
def test_a_hub_keeps_its_digits(num_edges):
    x = torch.full((1, 16), 1.7e9)
    star = torch.zeros(2, num_edges, dtype=torch.long)
    torch.testing.assert_close(Aggregation(star, (1, 1)).mean(x), x)


@both_ways
def test_threads_change_nothing(monkeypatch):
    torch.manual_seed(0)
    x, edge_index = torch.randn(40, 16), torch.randint(40, (2, 900))
    weight = torch.rand(900)
    expected = Aggregation(edge_index, (40, 40), weight).mean(x)
    monkeypatch.setattr(torch, 'get_num_threads', lambda: 3)
    monkeypatch.setattr(module, 'CHUNK_BYTES', 1000)
    assert Aggregation(edge_index, (40, 40), weight).mean(x).equal(expected)


@both_ways
@pytest.mark.parametrize('size', [(0, 0), (0, 2), (2, 0)])
@pytest.mark.parametrize('width', [0, 16])
def test_no_edges(size, width):
    aggregation = Aggregation(torch.empty(2, 0, dtype=torch.long), size)
    assert aggregation.sum(torch.ones(size[0], width)).equal(
        torch.zeros(size[1], width)
    )


def test_kernels_never_see_an_index_out_of_range():
    for edge in ([[2], [0]], [[0], [3]], [[-1], [0]]):
        with pytest.raises(ValueError, match='outside the size'):
            Aggregation(torch.tensor(edge), (2, 3))
    aggregation = Aggregation(torch.tensor([[1], [2]]), (2, 3))
    with pytest.raises(ValueError, match='shape'):
        aggregation.mean(torch.ones(1, 4))
    with pytest.raises(ValueError, match='from 0 to 2'):
        aggregation.mean(torch.ones(2, 4), torch.tensor([3]))
