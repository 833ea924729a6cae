import pickle

import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Data, HeteroData

from tests.graphs import BY, CITES, VENUE, academic, pairs
from torch_geometric_ndls import PrepareGraph

REV_BY = ('author', 'rev_by', 'paper')


def test_derived_features_are_neighbour_means_and_log_degrees():
    graph = academic()
    graph['author'].num_nodes += 1
    del graph['author'].name_group
    counts = np.zeros((31, 90))
    np.add.at(counts, tuple(graph[BY].edge_index.flip(0).numpy()), 1)
    degree = counts.sum(axis=1, keepdims=True)
    means = counts @ graph['paper'].x.numpy() / degree.clip(min=1)

    x = PrepareGraph()(graph)['author'].x
    np.testing.assert_allclose(x, np.hstack([means, np.log1p(degree)]), atol=1e-6)


def test_every_relation_gets_a_reverse_and_the_input_stays():
    graph = academic()
    out = PrepareGraph('year')(graph)
    assert len(out.edge_types) == 6
    for src, relation, dst in (BY, CITES, VENUE):
        flipped = out[dst, f'rev_{relation}', src].edge_index.flip(0)
        assert flipped.equal(graph[src, relation, dst].edge_index)
    assert 'title' not in out['paper']
    assert graph.edge_types == [BY, CITES, VENUE]
    assert 'x' not in graph['author']


def test_reverses_are_found_under_any_name():
    graph = academic()
    graph['author', 'wrote', 'paper'].edge_index = graph[BY].edge_index.flip(0, 1)
    assert REV_BY not in PrepareGraph()(graph).edge_types

    undirected = T.ToUndirected()(academic())
    assert set(PrepareGraph()(undirected).edge_types) == set(undirected.edge_types)


def test_applying_it_twice_changes_nothing():
    prepare = PrepareGraph('year').fit(academic())
    once = prepare(academic())
    for transform in (
        prepare,
        PrepareGraph('year'),
        pickle.loads(pickle.dumps(prepare)),
    ):
        twice = transform(once)
        assert twice.metadata() == once.metadata()
        for attr in ('x', 'edge_index', 'scaled_time'):
            torch.testing.assert_close(twice.collect(attr), once.collect(attr))


def test_a_homogeneous_graph_becomes_undirected():
    out = PrepareGraph()(Data(edge_index=torch.tensor([[0, 1], [1, 2]]), num_nodes=4))
    assert isinstance(out, Data)
    assert pairs(out.edge_index) == {(0, 1), (1, 0), (1, 2), (2, 1)}
    assert out.x.flatten().expm1().round().tolist() == [1, 2, 1, 0]


@pytest.mark.parametrize(
    'convert',
    [
        lambda year: (year - 1970) * 31_557_600,
        lambda year: (year - 1970) * 31_557_600_000,
        lambda year: year + 2**60,
        lambda year: year.float()[:, None] / 4,
        lambda year: year.numpy(),
    ],
)
def test_scaled_times_do_not_depend_on_the_unit(convert):
    graph = academic()
    expected = PrepareGraph('year')(graph)['paper'].scaled_time
    graph['paper'].time = convert(graph['paper'].year)
    torch.testing.assert_close(PrepareGraph()(graph)['paper'].scaled_time, expected)


def test_a_fitted_transform_keeps_its_types_order_and_scale():
    graph = academic()
    prepare = PrepareGraph('year').fit(graph)
    other = HeteroData()
    other['author'].num_nodes = 2
    other['paper'].x = torch.ones(3, 8)
    other['paper'].year = torch.tensor([1990, 1991, 2020])
    other[BY].edge_index = torch.tensor([[0, 2], [1, 0]])

    out, expected = prepare(other), prepare(graph)
    assert out.metadata() == expected.metadata()
    one_year = expected['paper'].scaled_time.unique()[1]
    assert out['paper'].scaled_time[1] == pytest.approx(one_year)


def test_replaced_features_are_not_read():
    graph = academic()
    expected = PrepareGraph()(graph)['author'].x
    graph['author'].x = torch.randn(30, 5)
    assert PrepareGraph(replace_features='author')(graph)['author'].x.equal(expected)
    with pytest.raises(ValueError, match=r"\['paper', 'author', 'venue'\]"):
        PrepareGraph(replace_features=['writer'])(graph)


def test_a_changed_width_is_refused():
    graph = academic()
    prepare = PrepareGraph().fit(graph)
    graph['paper'].x = torch.zeros(90, 9)
    with pytest.raises(ValueError, match=r"data\['paper'\].x has 9 features.* 8"):
        prepare(graph)


def test_empty_relations_are_not_taken_for_reverses():
    graph, invites = academic(), ('venue', 'invites', 'paper')
    graph[VENUE].edge_index = graph[invites].edge_index = torch.empty(2, 0).long()
    graph['lab'].num_nodes = 2
    prepare = PrepareGraph().fit(graph)
    assert prepare.schema.reverses[VENUE] == ('venue', 'rev_in', 'paper')
    assert PrepareGraph()(prepare(graph)).metadata() == prepare(graph).metadata()


@pytest.mark.parametrize('dtype', [torch.long, torch.double])
def test_large_numbers_are_not_blurred_silently(dtype):
    graph, steps = academic(), torch.arange(90, dtype=dtype)[:, None]
    graph['paper'].x = 10**12 + steps
    with pytest.raises(ValueError, match=r"columns \[0\] of data\['paper'\].x"):
        PrepareGraph()(graph)
    scaled = PrepareGraph(input_stage=True)(graph)['paper'].x[:, 0]
    assert (scaled.diff() > 0).all()

    graph['paper'].x = days = 1_700_000_001 + 86_400 * steps
    torch.testing.assert_close(PrepareGraph()(graph)['paper'].x, days.float())
