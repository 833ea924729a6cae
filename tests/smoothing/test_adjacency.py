import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from torch_geometric_ndls import Smoother
from torch_geometric_ndls.kernels import memory

pytestmark = pytest.mark.usefixtures('either_walk')


@pytest.fixture(params=range(6))
def graph(request, random_graph, monkeypatch):
    """An adjacency that is read in many spans, and the same as a SciPy matrix."""
    monkeypatch.setattr(memory, 'SPAN_BYTES', 100)
    edge_index, size, _ = random_graph(request.param, 150)
    edge_index = edge_index[:, : 40 * request.param]
    adjacency = Smoother.from_edge_index(edge_index, size).adjacency
    ends = adjacency.row_of[edge_index.numpy()]
    return adjacency, csr_array((np.ones(ends.shape[1]), ends), (size, size))


def test_components_are_named_by_their_first_row(graph):
    adjacency, matrix = graph
    label = connected_components(matrix, directed=False)[1]
    first = np.unique(label, return_index=True)[1]
    assert np.array_equal(adjacency.components, first[label])
