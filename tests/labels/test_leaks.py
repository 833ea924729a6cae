import pytest
import torch
from torch_geometric.data import HeteroData

from torch_geometric_ndls.graph.hetero import read_graph
from torch_geometric_ndls.graph.rows import Table
from torch_geometric_ndls.labels.encoding import read_labels
from torch_geometric_ndls.labels.leaks import find_label_copies

IDS = torch.arange(400)
Y = IDS % 4
TAGS = torch.stack([IDS % 2 == 0, IDS % 3 == 0, IDS % 5 == 0], dim=1)


def is_copy(y, edge_index, flip=False, num_labels=300):
    graph = HeteroData()
    graph['paper'].y, graph['paper'].train_mask = y, num_labels > IDS
    graph['paper'].val_mask = num_labels <= IDS
    edge_type = ('venue', 'has', 'paper') if flip else ('paper', 'in', 'venue')
    graph[edge_type].edge_index = edge_index.flip(0) if flip else edge_index
    graph = read_graph(graph)
    labels = read_labels(Table.of(graph, 'paper'), 0)
    return find_label_copies(graph, 'paper', labels, [edge_type]) == [edge_type]


@pytest.mark.parametrize('flip', [False, True])
def test_a_copy_is_found_in_any_form(flip):
    edges = torch.stack([IDS, (Y + 1) % 4])
    assert is_copy(Y, edges, flip)
    assert is_copy(Y, edges[:, ::3].repeat(1, 2), flip)
    assert is_copy(Y, torch.cat([edges, torch.stack([IDS, 4 + IDS % 7])], dim=1), flip)
    assert is_copy(TAGS, TAGS.nonzero().T, flip)


def test_a_strong_relation_is_welcome():
    assert not is_copy(Y, torch.stack([IDS, IDS % 12]))
    assert not is_copy(Y, torch.stack([IDS, Y.where(IDS % 19 > 0, (Y + 1) % 4)]))
    assert not is_copy(Y, torch.stack([IDS, IDS % 40]), num_labels=4)


def test_edges_that_only_one_of_two_classes_has_are_a_copy():
    y = (IDS % 10 == 0).long()
    flagged, zeros = IDS[y == 1], torch.zeros_like(IDS)
    assert is_copy(y, torch.stack([flagged, flagged * 0]))
    assert is_copy(1 - y, torch.stack([flagged, flagged]))
    assert not is_copy(y, torch.stack([flagged, flagged * 0])[:, ::2])
    assert not is_copy(y, torch.stack([IDS, zeros]))
