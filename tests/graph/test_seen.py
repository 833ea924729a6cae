import pytest
import torch

from tests.graphs import BY, QUICK, VENUE, academic, small_encoder
from torch_geometric_ndls import pretrain
from torch_geometric_ndls.graph import seen as seen_module
from torch_geometric_ndls.graph.seen import SeenEdges


def record(graph, *args):
    seen = SeenEdges()
    seen.add(graph, *args)
    return seen


def test_edges_are_known_after_others_came_and_went():
    graph = academic()
    seen = record(graph)
    index = graph[VENUE].edge_index
    moved = torch.stack([index[0, :5], (index[1, :5] + 1) % 6])
    graph[VENUE].edge_index = torch.cat([moved, index[:, 10:].flip(1)], dim=1)
    assert seen.edges(graph, VENUE).tolist() == [False] * 5 + [True] * 80


def test_a_relation_is_known_backwards_and_under_another_name():
    graph = academic()
    seen, wrote = record(graph), ('author', 'wrote', 'paper')
    graph[wrote].edge_index = graph[BY].edge_index.flip(0)[:, 1:]
    assert seen.edges(graph, wrote).all()
    # A small part of it under another name is another relation.
    graph[wrote].edge_index = graph[wrote].edge_index[:, :40]
    assert not seen.edges(graph, wrote).any()


@pytest.mark.parametrize('seed', range(1, 6))
def test_another_graph_with_the_same_ids_is_not_taken_for_it(seed):
    """Even where the same topics make four in ten of the edges agree."""
    assert not record(academic()).edges(academic(seed), VENUE).any()


def test_some_edges_of_a_relation_can_be_recorded():
    graph = academic()
    train = graph['paper'].train_mask
    assert record(graph, VENUE, train).edges(graph, VENUE).equal(train)


def test_a_large_relation_is_known_by_a_sample(monkeypatch):
    monkeypatch.setattr(seen_module, 'SAMPLE_SIZE', 200)
    graph = academic(num_papers=2700)
    early = graph['paper'].year < 2008
    seen = record(graph, VENUE, early)
    assert sum(len(sample.hashes) for sample in seen.samples) == 200
    found = seen.edges(graph, VENUE)
    assert found.sum() == 200
    assert early[found].all()
    assert found[graph['paper'].year == 2007].any()


def test_pre_training_records_the_edges_up_to_its_cut_off_by_their_own_ids():
    graph = academic()
    graph['paper'].year = graph['paper'].year.flip(0)
    encoder = small_encoder(graph, 'year')
    pretrain(graph, 'paper', encoder=encoder, max_time=2004, **QUICK)
    assert encoder.seen.edges(graph, VENUE).equal(graph['paper'].year <= 2004)
