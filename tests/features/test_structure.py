import pytest
import torch
from torch_geometric.data import Data

from tests.graphs import BY, CITES, VENUE, academic
from torch_geometric_ndls.features.columns.structure import Structure
from torch_geometric_ndls.graph.hetero import read_graph
from torch_geometric_ndls.graph.subgraph import snapshot
from torch_geometric_ndls.storage.encoding import decode, encode


@pytest.fixture
def structure():
    return Structure.fit(read_graph(academic()), 'paper', [BY, VENUE], components=8)


def test_papers_of_a_topic_are_alike(structure):
    x, y = structure(read_graph(academic())), academic()['paper'].y
    likeness, same = torch.corrcoef(x), y[:, None] == y
    assert likeness[same].mean() > likeness[~same].mean() + 0.2


def test_a_new_node_gets_the_values_of_an_old_one_with_its_neighbours(structure):
    graph = academic()
    graph['paper'].num_nodes, graph['author'].num_nodes = 91, 31
    for edge_type in (BY, VENUE):
        index = graph[edge_type].edge_index
        new = index[:, index[0] == 0] + torch.tensor([[90], [0]])
        graph[edge_type].edge_index = torch.cat([index, new], dim=1)
    graph[BY].edge_index = torch.cat(
        [graph[BY].edge_index, torch.tensor([[90], [30]])], 1
    )
    x = decode(encode(structure))(read_graph(graph))
    # Its one new author only counts, as any author of a single paper.
    count = sum(
        len(graph[t].edge_index[1, graph[t].edge_index[0] == 0].unique())
        for t in (BY, VENUE)
    )
    torch.testing.assert_close(x[90], x[0] * (count / (count + 1)) ** 0.5)
    assert x[:90].equal(structure(read_graph(academic())))


def test_a_snapshot_is_read_by_its_ids(structure):
    graph = read_graph(academic())
    part = snapshot(graph, {'paper': -graph['paper'].year}, -2005)
    assert structure(part).equal(structure(graph)[part['paper'].n_id])


def test_another_graph_is_refused(structure):
    thinned = academic()
    thinned[BY].edge_index = thinned[BY].edge_index[:, ::2]
    assert structure.matches(read_graph(thinned))
    with pytest.raises(ValueError, match='other edges or other node ids'):
        structure.check(read_graph(academic(seed=1, on_topic=0)))


def random_graph(num_edges=1800):
    edges = torch.randint(600, (2, 3000), generator=torch.Generator().manual_seed(0))
    return Data(edge_index=edges[:, :num_edges], num_nodes=600)


@pytest.mark.parametrize('node', [0, 350, 590])
def test_a_deleted_node_is_noticed_even_beside_an_appended_one(node):
    data = random_graph()
    structure = Structure.fit(read_graph(data), 'node', components=4)
    shifted = data.subgraph(torch.arange(600) != node)
    shifted.num_nodes = 600
    assert not structure.matches(read_graph(shifted))


@pytest.mark.parametrize(
    ('first', 'last'), [(0, 3000), (0, 900), (100, 1900), (600, 2400)]
)
def test_edges_may_come_and_go(first, last):
    structure = Structure.fit(read_graph(random_graph()), 'node', components=4)
    later = random_graph(last)
    later.edge_index = later.edge_index[:, first:]
    assert structure.matches(read_graph(later))


def test_a_type_without_edges_gets_no_columns():
    graph = read_graph(academic())
    assert Structure.fit(graph, 'venue', [CITES])(graph).shape == (6, 0)
