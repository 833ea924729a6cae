"""The definitions of NDLS on dense float64 matrices, and random messy graphs."""

import signal
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components

from torch_geometric_ndls.smoothing import dense, sparse, walk


class Oracle:
    def __init__(self, edge_index, num_nodes, r=0.0, edge_weight=None):
        weight = 1.0 if edge_weight is None else edge_weight.double().numpy()
        matrix = np.zeros((num_nodes, num_nodes))
        np.maximum.at(matrix, tuple(edge_index.numpy()), weight)
        matrix = np.maximum(matrix, matrix.T)
        np.fill_diagonal(matrix, 1)
        degree = matrix.sum(axis=1)
        self.step = scipy.sparse.csr_array(
            degree[:, None] ** (r - 1) * matrix * degree**-r
        )
        _, label = connected_components(matrix > 0)
        volume = np.bincount(label, degree)[label]
        self.limit = np.outer(degree**r / volume, degree ** (1 - r))
        self.limit *= label[:, None] == label

    def hops(self, eps, max_hops=200):
        power, hops = np.eye(len(self.limit)), np.full(len(self.limit), max_hops)
        for hop in range(max_hops):
            is_close = np.linalg.norm(power - self.limit, axis=1) < eps
            hops[is_close] = np.minimum(hops[is_close], hop)
            power = self.step @ power
        return torch.from_numpy(hops)

    def smooth(self, x, hops):
        x = x.detach().double().numpy()
        hops = np.broadcast_to(np.asarray(hops), len(x))[:, None]
        total = x.copy()
        for hop in range(1, hops.max() + 1):
            x = self.step @ x
            total += x * (hops >= hop)
        return torch.from_numpy(total / (hops + 1))


@pytest.fixture
def oracle():
    return Oracle


@pytest.fixture
def random_graph():
    """Disconnected, with loops, repeats, one-way edges and, on odd seeds, weights."""

    def make(seed, num_nodes=None):
        rng = np.random.default_rng(seed)
        num_nodes = num_nodes or int(rng.integers(2, 90))
        num_edges = int(num_nodes * rng.uniform(0.4, 3))
        edge_index = torch.from_numpy(rng.integers(num_nodes, size=(2, num_edges)))
        weight = rng.lognormal(size=num_edges) * (rng.random(num_edges) > 0.1)
        return edge_index, num_nodes, torch.from_numpy(weight) if seed % 2 else None

    return make


@pytest.fixture
def assert_within_bound():
    """Each entry's error, relative to the greatest value of its exact column."""

    def check(actual, exact, bound=2e-4):
        error = (actual.detach().double() - exact).abs() / exact.abs().amax(dim=0)
        assert error.max() <= bound

    return check


@pytest.fixture
def num_threads():
    @contextmanager
    def use(count):
        before = torch.get_num_threads()
        torch.set_num_threads(count)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    return use


@pytest.fixture(params=['library', 'compiled'])
def either_walk(request, monkeypatch):
    """Sends graphs of any size the way of small ones, and that of large ones."""
    monkeypatch.setattr(dense, 'MAX_DENSE_NODES', 0)
    size = {'library': np.inf, 'compiled': 0}[request.param]
    monkeypatch.setattr(sparse, 'MAX_SMALL_SIZE', size)


@pytest.fixture(params=['by size', 'library', 'compiled'])
def any_engine(request, monkeypatch):
    """Also leaves tiny graphs to their dense matrices."""
    if request.param != 'by size':
        monkeypatch.setattr(dense, 'MAX_DENSE_NODES', 0)
    if request.param == 'compiled':
        monkeypatch.setattr(sparse, 'MAX_SMALL_SIZE', 0)


@pytest.fixture
def ctrl_c():
    """Lets SIGINT raise also in a background job, which starts by ignoring it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True)
def chosen_by_size(monkeypatch):
    """Earlier tests do not decide which walk a test takes."""
    monkeypatch.setattr(walk, 'MAX_LIBRARY_TERMS', np.inf)


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield
