"""A small graph may take either walk, so both must give the same bits."""

from collections import Counter

import numpy as np
import pytest
import torch

from torch_geometric_ndls import Smoother
from torch_geometric_ndls.smoothing import walk
from torch_geometric_ndls.smoothing.compiled_walk import CompiledWalk

CPU = torch.device('cpu')


def hubs_and_a_path():
    """Rows around the size of a block, and a path on which values fade to nothing."""
    degrees = torch.tensor([62, 63, 64, 65, 127, 128, 300])
    hubs = torch.arange(7).repeat_interleave(degrees)
    leaves = 7 + torch.cat([torch.randperm(400)[:count] for count in degrees])
    path = torch.arange(406, 520)
    return torch.stack([torch.cat([hubs, path]), torch.cat([leaves, path + 1])])


@pytest.mark.parametrize(
    ('r', 'dtype', 'weighted'),
    [(0, torch.float32, False), (0.5, torch.float32, True), (1, torch.float64, True)],
)
def test_both_walks_give_the_same_bits(r, dtype, weighted, monkeypatch):
    edges = hubs_and_a_path()
    weight = torch.rand(edges.size(1)) if weighted else None
    smoother = Smoother.from_edge_index(edges, 525, r, weight)
    x = torch.randn(525, 40, dtype=dtype) + torch.arange(40)
    x[:, :8] *= torch.rand(525, 8) < 0.01
    hops = [torch.randint(200, (525,)), torch.randint(4, (525,)) ** 3]
    source = torch.randn(525, 64, dtype=dtype)

    def results(limit):
        monkeypatch.setattr(walk, 'MAX_LIBRARY_TERMS', limit)
        chosen = walk.make_walk(smoother.adjacency, dtype, CPU)
        assert isinstance(chosen, CompiledWalk) == (limit < 0)
        with walk.ThreadPool() as pool:
            squares = chosen.advance(source, source.clone(), pool)
        some = smoother.smooth(x, hops[0], rows=torch.tensor([500]))
        return [squares, smoother.hops(), some, *smoother.smooth_many(x, hops)]

    assert all(map(np.array_equal, results(np.inf), results(-1)))


@pytest.mark.parametrize(('degree', 'turns'), [(4095, True), (4096, False)])
def test_enough_work_turns_to_the_kernels_where_they_agree(degree, turns, monkeypatch):
    monkeypatch.setattr(walk, 'MAX_LIBRARY_TERMS', 1000)
    monkeypatch.setattr(walk, '_library_terms', Counter())
    star = torch.stack([torch.full((degree,), degree), torch.arange(degree)])
    smoother = Smoother.from_edge_index(star)
    x = torch.randn(degree + 1, 32)
    assert type(walk.make_walk(smoother.adjacency, x.dtype, CPU)) is walk.Walk
    first = smoother.smooth(x, 5)
    later = walk.make_walk(smoother.adjacency, x.dtype, CPU)
    assert isinstance(later, CompiledWalk) == turns
    assert smoother.smooth(x, 5).equal(first)
