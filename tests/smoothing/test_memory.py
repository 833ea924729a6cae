"""The compiled path allocates through NumPy, which `tracemalloc` follows."""

import re
import tracemalloc

import numpy as np
import pytest
import torch

from torch_geometric_ndls import local_smoothing_iterations, smooth, smooth_file
from torch_geometric_ndls.smoothing import engine, files, request, sparse

NUM_NODES = 30_000


def peak_bytes(function):
    function()  # Compiles.
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def least_limit(function):
    """Raises the limit to what each refusal asks for, until the work is accepted."""
    limit = 1
    while True:
        try:
            function(limit)
            return limit
        except ValueError as error:
            needed = re.search(r'needs ([\d,]+) bytes, but memory_limit', str(error))
            limit = int(needed[1].replace(',', ''))


@pytest.fixture(params=[False, True], ids=['plain', 'weighted'])
def edges(request):
    edge_index = torch.randint(NUM_NODES, (2, 5 * NUM_NODES))
    weight = torch.rand(5 * NUM_NODES) if request.param else None
    return {'edge_index': edge_index, 'edge_weight': weight}


@pytest.mark.parametrize('hops', [2, 100])
def test_a_wide_matrix_adds_half_its_output_at_most(hops, monkeypatch, num_threads):
    monkeypatch.setattr(engine, 'CACHE_BYTES', 0)  # As if the graph were large.
    monkeypatch.setattr(sparse, 'MAX_SMALL_SIZE', 0)
    x, edge_index = torch.randn(5000, 256), torch.randint(5000, (2, 25_000))
    with num_threads(4):
        peak = peak_bytes(lambda: smooth(x, edge_index, hops))
    assert x.nbytes < peak <= 1.5 * x.nbytes


def test_a_file_is_smoothed_within_the_least_limit(edges, tmp_path, monkeypatch):
    monkeypatch.setattr(files, 'SCAN_BYTES', 2**18)
    # Every column is checked for noise, and then redone in float64.
    monkeypatch.setattr(request, 'MAX_GROWTH', 1e-6)
    monkeypatch.setattr(engine, 'NOISE_ALLOWANCE', 1e20)
    source, target = tmp_path / 'x.npy', tmp_path / 'out.npy'
    x, hops = torch.randn(NUM_NODES, 20), torch.randint(4, (NUM_NODES,))
    np.save(source, x)

    def run(limit):
        target.unlink(missing_ok=True)
        smooth_file(source, target, **edges, hops=hops, r=0.5, memory_limit=limit)

    limit = least_limit(run)
    assert limit / 2 < peak_bytes(lambda: run(limit)) <= limit
    assert np.array_equal(np.load(target), smooth(x, **edges, hops=hops, r=0.5))


def test_hops_are_found_within_the_least_limit(edges):
    def run(limit):
        local_smoothing_iterations(**edges, max_hops=20, r=0.5, memory_limit=limit)

    limit = least_limit(run)
    assert limit / 2 < peak_bytes(lambda: run(limit)) <= limit
