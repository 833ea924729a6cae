import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData

from torch_geometric_ndls.graph.edges import read_edges

EDGES = torch.tensor([[0, 1, 2], [1, 1, 0]])
WEIGHT = torch.tensor([0.5, 2.0, 3.0])


def triples(edge_index, weight):
    return sorted(zip(*edge_index.tolist(), weight.tolist(), strict=True))


@pytest.mark.parametrize(
    'edges',
    [
        EDGES.int(),
        EDGES.t().contiguous().t(),
        EdgeIndex(EDGES),
        EDGES.flip(0).numpy().astype('uint32')[::-1],
    ],
)
def test_every_edge_index_becomes_plain_int64(edges):
    edge_index, weight = read_edges(Data(edge_index=edges), 3, 2, 'data')
    assert type(edge_index) is torch.Tensor and edge_index.is_contiguous()
    assert edge_index.dtype == torch.long and edge_index.equal(EDGES)
    assert weight is None


@pytest.mark.parametrize('layout', [None, torch.sparse_coo, torch.sparse_csr])
def test_adj_t_is_transposed_back(layout):
    data = HeteroData()
    data['a'].num_nodes, data['b'].num_nodes = 3, 2
    data['a', 'b'].update({'edge_index': EDGES, 'edge_weight': WEIGHT})
    store = T.ToSparseTensor(layout=layout)(data)['a', 'b']
    assert triples(*read_edges(store, 3, 2, 'store')) == triples(EDGES, WEIGHT)


@pytest.mark.filterwarnings('error')
def test_a_mapped_edge_index_is_not_copied(tmp_path):
    np.save(tmp_path / 'edges.npy', EDGES.numpy())
    mapped = np.load(tmp_path / 'edges.npy', mmap_mode='r')
    edge_index, _ = read_edges(Data(edge_index=mapped), 3, 2, 'data')
    assert edge_index.equal(EDGES) and edge_index.data_ptr() == mapped.ctypes.data


def test_a_store_without_edges():
    assert read_edges(Data(num_nodes=3), 3, 3, 'data')[0].shape == (2, 0)


@pytest.mark.parametrize(
    ('attrs', 'message'),
    [
        ({'edge_index': EDGES.t()}, r'data.edge_index .* transpose'),
        ({'edge_index': EDGES.float()}, 'data.edge_index must hold integers'),
        ({'edge_index': EDGES - 1}, 'negative source index -1'),
        ({'edge_index': EDGES.flip(0)}, 'destination index 2'),
        ({'edge_index': EDGES, 'edge_weight': -WEIGHT}, 'edge_weight .* negative'),
        ({'edge_index': EDGES, 'edge_weight': WEIGHT / 0}, 'edge_weight .* NaN'),
        ({'edge_index': EDGES, 'edge_weight': WEIGHT[:2]}, 'each of the 3 edges'),
        ({'adj_t': [[0, 1]]}, 'data.adj_t must be'),
        ({'adj': torch.ones(3, 2)}, "edges as 'adj'"),
    ],
)
def test_bad_edges_are_named(attrs, message):
    with pytest.raises(ValueError, match=message):
        read_edges(Data(**attrs), 3, 2, 'data')
