import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.datasets import KarateClub
from torch_geometric.loader import DataLoader, NeighborLoader, RandomNodeLoader
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

from torch_geometric_ndls import (
    NDLSFeatures,
    NDLSLabels,
    Smoother,
    local_smoothing_iterations,
    smooth,
)


def graph(num_nodes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return Data(
        x=torch.randn(num_nodes, 7, generator=generator),
        y_soft=torch.randn(num_nodes, 3, generator=generator).softmax(dim=1),
        edge_index=torch.randint(num_nodes, (2, 2 * num_nodes), generator=generator),
    )


def papers_and_authors(num_nodes, seed=0):
    source, data = graph(num_nodes, seed), HeteroData()
    data['paper'].x, data['paper'].y_soft = source.x, source.y_soft
    data['venue'].x = torch.eye(2)
    data['author'].n_id = torch.arange(num_nodes)
    data['author', 'writes', 'paper'].edge_index = source.edge_index
    data['paper', 'in', 'venue'].edge_index = torch.tensor([[0, 1, 2], [0, 1, 1]])
    return data


def test_the_transforms_are_the_functions():
    data, options = graph(100), {'eps': 0.1, 'max_hops': 9, 'r': 0.3, 'alpha': 0.2}
    data.edge_weight, data.edge_attr = torch.linspace(0, 2, 200), torch.ones(200)
    edges = {'edge_index': data.edge_index, 'edge_weight': data.edge_weight, 'r': 0.3}
    hops = local_smoothing_iterations(**edges, num_nodes=100, eps=0.1, max_hops=9)

    out = NDLSFeatures(**options)(data)
    assert out.hops.equal(hops)
    assert out.x.equal(smooth(data.x, **edges, hops=hops, alpha=0.2))
    out.hops = 'kept'
    out = NDLSLabels(**options, out_attr='z')(out)
    assert out.z.equal(smooth(data.y_soft, **edges, hops=hops, alpha=0.2))
    assert out.hops == 'kept' and out.y_soft is data.y_soft


def test_the_users_graph_and_random_state_are_untouched():
    def state():
        tensors = {key: value.tolist() for key, value in data.items()}
        rngs = torch.get_rng_state().tolist(), np.random.get_state(), random.getstate()
        return pickle.dumps((tensors, rngs))

    data = graph(100)
    before = state()
    NDLSLabels()(NDLSFeatures()(data))
    assert state() == before


def test_adj_t_and_scaled_features_change_nothing():
    data = KarateClub()[0]
    data.edge_weight = torch.linspace(0.1, 2, data.num_edges)
    expected = NDLSFeatures()(data)
    for layout in (None, torch.sparse_csr, torch.sparse_coo):
        assert NDLSFeatures()(T.ToSparseTensor(layout=layout)(data)).x.equal(expected.x)
    data.x = data.x * 1000
    assert NDLSFeatures()(data).hops.equal(expected.hops)


@pytest.mark.parametrize('size', [20, 300])
@pytest.mark.parametrize('make', [graph, papers_and_authors])
def test_a_constant_added_to_a_column_is_added_to_its_result(make, size):
    def papers(data):
        return data if make is graph else data['paper']

    data, shifted, shift = make(size), make(size), 2000 * torch.eye(7)[3]
    papers(shifted).x += shift
    actual, expected = (papers(NDLSFeatures()(g)).x for g in (shifted, data))
    torch.testing.assert_close(actual, expected + shift, atol=1e-3, rtol=0)


@pytest.mark.parametrize('size', [20, 300])
@pytest.mark.parametrize('unit', [1e-4, 1e3])
def test_the_unit_of_the_weights_changes_nothing(unit, size):
    data, scaled = graph(size), graph(size)
    scaled.edge_weight = torch.full((2 * size,), unit)
    torch.testing.assert_close(NDLSFeatures()(scaled).x, NDLSFeatures()(data).x)
    data.edge_weight = torch.linspace(0, 5, 2 * size)
    scaled.edge_weight = unit * data.edge_weight
    both = NDLSLabels()(NDLSFeatures()(Batch.from_data_list([data, scaled])))
    expected = NDLSLabels()(NDLSFeatures()(data))
    torch.testing.assert_close(both.x, expected.x.repeat(2, 1))
    torch.testing.assert_close(both.y_soft, expected.y_soft.repeat(2, 1))


def test_weights_may_span_any_range():
    data = graph(300)
    data.edge_weight = torch.linspace(0, -600, 600, dtype=torch.double).exp()
    data.x[:, 0] = 3
    torch.testing.assert_close(NDLSFeatures()(data).x[:, 0], data.x[:, 0])


def test_only_nodes_with_a_neighbour_of_their_type_get_an_own_share():
    data, cites = papers_and_authors(30), ('paper', 'cites', 'paper')
    expected = NDLSFeatures()(data)['paper'].x
    data[cites].edge_index = torch.empty(2, 0, dtype=torch.long)
    assert NDLSFeatures()(data)['paper'].x.equal(expected)

    # Two papers that only cite each other, beside the others.
    data['paper'].x = torch.cat([data['paper'].x, torch.eye(2, 7)])
    data[cites].edge_index = torch.tensor([[30], [31]])
    out = NDLSFeatures()(data)['paper'].x
    torch.testing.assert_close(out[:30], expected)
    torch.testing.assert_close(out[30:, :2], torch.tensor([[0.6, 0.4], [0.4, 0.6]]))


def test_scores_alone_tell_the_number_of_nodes():
    data = Data(y_soft=torch.tensor([1.0, 0, 0.3]), edge_index=torch.tensor([[0], [1]]))
    out = NDLSLabels(r=0.0, alpha=0.0)(data)
    assert out.y_soft.tolist() == pytest.approx([0.75, 0.25, 0.3])
    assert 'num_nodes' not in out


@pytest.mark.parametrize('make', [graph, papers_and_authors])
def test_a_batch_is_smoothed_graph_by_graph(make):
    graphs = [make(size, size) for size in (3, 150, 20, 1100, 70)]
    batch, transform = Batch.from_data_list(graphs), NDLSFeatures(out_attr='z')
    for actual, data in zip(transform(batch).to_data_list(), graphs, strict=True):
        expected = transform(data)
        if make is papers_and_authors:
            actual, expected = actual['paper'], expected['paper']
        assert actual.hops.equal(expected.hops)
        torch.testing.assert_close(actual.z, expected.z)
    assert 'hops' not in batch.to_data_list()[0]


def test_every_type_with_the_attribute_is_smoothed():
    data = papers_and_authors(30)
    out = NDLSFeatures(0.1, 20, 0.5, 0.0)(data)
    for node_type in ('paper', 'venue'):
        smoother = Smoother.from_data(data, node_type, 0.5)
        assert out[node_type].hops.equal(smoother.hops(0.1, 20))
        assert out[node_type].x.equal(
            smoother.smooth(data[node_type].x, out[node_type].hops)
        )
    assert out.node_types == data.node_types and 'hops' not in out['author']

    only = NDLSFeatures(node_types='paper', edge_types=[['paper', 'in', 'venue']])(data)
    assert only['venue'].x is data['venue'].x
    assert only['paper'].x[3:].equal(data['paper'].x[3:])


@pytest.mark.parametrize('seed', range(4))
def test_every_form_of_a_hetero_graph_gives_the_same_bits(seed):
    data = papers_and_authors(40 * seed + 5, seed)
    expected = NDLSLabels()(NDLSFeatures()(data))['paper']

    reordered, two_way, padded = HeteroData(), data.clone(), data.clone()
    for key in reversed(data.node_types + data.edge_types):
        reordered[key].update(data[key].to_dict())
    two_way['paper', 'to', 'author'].edge_index = data['writes'].edge_index.flip(0)
    padded['items'].x = torch.empty(0, 4)
    padded['items', 'é__ .', 'paper'].edge_index = torch.empty(2, 0, dtype=torch.long)
    sparse = T.ToSparseTensor()(data.clone())
    for form in (reordered, two_way, padded, sparse, T.ToUndirected()(data.clone())):
        form['paper'].title = ['a title'] * form['paper'].num_nodes
        actual = NDLSLabels()(NDLSFeatures()(form))['paper']
        assert all(actual[key].equal(expected[key]) for key in ('x', 'y_soft', 'hops'))


def test_scores_pass_between_papers_through_an_author():
    data = HeteroData()
    data['paper'].y_soft = torch.tensor([[0.9, 0.1], [0.45, 0.55], [0.45, 0.55]])
    data['author', 'writes', 'paper'].edge_index = torch.tensor([[0, 0], [0, 1]])
    out = NDLSLabels(eps=0.001, r=0.0, alpha=0.0)(data)['paper'].y_soft
    assert out.argmax(dim=1).tolist() == [0, 0, 1]
    torch.testing.assert_close(out.sum(dim=1), torch.ones(3))


@pytest.mark.parametrize('num_nodes', [0, 1, 3])
def test_graphs_without_edges(num_nodes):
    x = torch.randn(num_nodes, 2)
    for data in (Data(x), Data(x, torch.empty(2, 0, dtype=torch.long))):
        out = NDLSFeatures()(data)
        assert out.x.equal(x) and out.hops.tolist() == [0] * num_nodes


def test_hundreds_of_components_are_smoothed_one_by_one():
    graphs, transform = (
        [graph(1 + seed % 9, seed) for seed in range(300)],
        NDLSFeatures(),
    )
    outs = transform(Batch.from_data_list(graphs))
    for position in range(0, 300, 23):
        expected = transform(graphs[position])
        assert outs[position].hops.equal(expected.hops)
        torch.testing.assert_close(outs[position].x, expected.x)


@pytest.mark.parametrize(
    'convert', [torch.Tensor.half, torch.Tensor.bool, torch.Tensor.to_sparse_csr]
)
def test_other_forms_of_the_features(convert):
    data = KarateClub()[0]
    expected, data.x = NDLSFeatures()(data).x, convert(data.x)
    dtype = torch.half if convert is torch.Tensor.half else torch.float
    assert NDLSFeatures()(data).x.equal(expected.to(dtype))


def test_a_one_type_hetero_graph_equals_its_data():
    data, hetero = graph(100), HeteroData()
    hetero['a.b'].x, hetero['a.b', 'to', 'a.b'].edge_index = data.x, data.edge_index
    assert NDLSFeatures()(hetero)['a.b'].x.equal(NDLSFeatures()(data).x)


@pytest.mark.parametrize(
    'y',
    [
        torch.tensor([2, 0, 1, -1]),
        torch.tensor([[20], [3], [7], [torch.nan]]),
        torch.tensor([[0, 0, 1], [1, 0, 0], [0, 1, 0], [-1, -1, -1]]),
    ],
)
def test_known_labels_are_written_in_and_no_others_read(y):
    data = graph(20)
    written = data.clone()
    written.y_soft[:3] = torch.eye(3)[[2, 0, 1]]
    data.train_mask = torch.arange(20) < 4
    data.y = torch.cat([y, y.new_full((16, *y.shape[1:]), 99)])
    data.train_few = data.train_mask & (torch.arange(20) < 3)
    data.train_mask = ~data.train_few
    data.with_unlabelled = torch.arange(4)
    expected = NDLSLabels()(written).y_soft
    assert NDLSLabels(known='train_few')(data).y_soft.equal(expected)
    transform = NDLSLabels(known='with_unlabelled', minus_one='unlabelled')
    assert transform(data).y_soft.equal(expected)
    assert data.y_soft.equal(graph(20).y_soft)


def test_a_relation_that_is_the_known_label_is_refused():
    data, y = papers_and_authors(60), torch.arange(60) % 2
    data['paper'].update({'y': y, 'train_mask': torch.arange(60) < 30})
    data['in'].edge_index = torch.stack([torch.arange(60), y])
    with pytest.raises(ValueError, match=r"'venue'\) is a copy of the label"):
        NDLSLabels(known='train')(data)
    NDLSLabels(known='train', edge_types=[('author', 'writes', 'paper')])(data)


def two_sides(is_across):
    """Edges that all stay within a class or all cross, and scores that mostly fit."""
    data, y = graph(400), torch.arange(400) % 2
    src, dst = data.edge_index
    data.edge_index = data.edge_index[:, (y[src] != y[dst]) == is_across]
    data.y_soft = (2 * torch.eye(2)[y] + data.x[:, :2]).softmax(dim=1)
    return data.update({'y': y, 'train_mask': torch.arange(400) < 200})


def test_scores_are_smoothed_unless_training_labels_speak_against_it():
    alike, across = two_sides(False), two_sides(True)
    forced = NDLSLabels(alpha=0.0)
    assert NDLSLabels()(alike).y_soft.equal(forced(alike).y_soft)
    assert NDLSLabels()(across).y_soft.equal(across.y_soft)
    assert not forced(across).y_soft.equal(across.y_soft)

    across.y[200:] = -1  # No other label is read.
    assert NDLSLabels()(across).y_soft.equal(across.y_soft)
    out = NDLSLabels(known='train')(across).y_soft
    assert out[200:].equal(across.y_soft[200:])


def test_scores_that_are_smoother_than_the_labels_are_kept():
    ring = torch.arange(2000)
    y = (ring // 100 + (ring % 10 == 0)) % 2  # Stretches, with a tenth of exceptions.
    edges = torch.cat([torch.stack([ring, ring.roll(k)]) for k in (1, 2, 3)], dim=1)
    noise = torch.randn(2000, 2, generator=torch.Generator().manual_seed(0))
    data = Data(edge_index=edges, y=y, train_mask=ring % 3 == 0)
    data.y_soft = (torch.eye(2)[y] + noise).softmax(dim=1)
    once = NDLSLabels()(data)
    assert once.y_soft.equal(NDLSLabels(alpha=0.0)(data).y_soft)
    assert NDLSLabels()(once).y_soft.equal(once.y_soft)


@pytest.mark.parametrize(
    'change',
    [
        {'train_mask': None},
        {'train_mask': torch.arange(400) < 4},
        {'train_mask': torch.zeros(400, dtype=torch.bool)},
        {'y': torch.linspace(0, 1, 400)},
    ],
    ids=['no split', 'a handful', 'no labels', 'amounts'],
)
def test_scores_are_smoothed_where_labels_cannot_tell(change):
    data = two_sides(True)
    for key, value in change.items():
        setattr(data, key, value)
    assert NDLSLabels()(data).y_soft.equal(NDLSLabels(alpha=0.0)(data).y_soft)


@pytest.mark.parametrize('size', [20, 300])
def test_the_default_is_the_symmetric_form_with_rows_that_sum_to_one(size):
    data = graph(size)
    out, ones = NDLSFeatures()(data), torch.ones(size, 1)
    assert out.hops.equal(NDLSFeatures(r=0.5)(data).hops)
    x, total = (smooth(x, data.edge_index, out.hops, 0.5) for x in (data.x, ones))
    torch.testing.assert_close(NDLSFeatures(alpha=0.0)(data).x, x / total)

    counts = out.hops[:, None] + 1
    others = ((counts * x - data.x) / (counts * total - 1)).where(counts > 1, data.x)
    torch.testing.assert_close(out.x, 0.2 * data.x + 0.8 * others)
    assert NDLSFeatures(r=0.5)(data).x.equal(x)


def test_a_type_that_is_only_relayed_gets_no_further_share_of_its_own():
    data = HeteroData()
    data['paper'].x = torch.tensor([[1.0], [0.0]])
    data['author', 'writes', 'paper'].edge_index = torch.tensor([[0, 0], [0, 1]])
    # After one hop a paper holds 1/2 of itself. After two, 5/12, and 1/6 of the other.
    out = NDLSFeatures(max_hops=2)(data)['paper'].x
    assert out.flatten().tolist() == pytest.approx([11 / 13, 2 / 13])


@pytest.mark.parametrize('size', [20, 300])
def test_the_gaps_of_a_table_are_left_out(size):
    data = graph(size)
    operator = NDLSFeatures()(Data(torch.eye(size).double(), data.edge_index)).x
    x = data.x.double() + 1e6
    x[:, :2] = x[:, :2].where(data.y_soft[:, :2] < 0.5, torch.nan)
    expected = (operator @ x.nan_to_num()) / (operator @ (x == x).double())
    expected = expected.where(expected == expected, x.nanmean(dim=0))
    data.x = data.y_soft = pd.DataFrame(x.numpy())
    torch.testing.assert_close(NDLSFeatures()(data).x, expected, atol=1e-3, rtol=0)
    for transform in (NDLSFeatures(r=0.5), NDLSLabels()):
        with pytest.raises(ValueError, match='holds NaN'):
            transform(data)


def test_a_gap_that_no_value_reaches_gets_the_mean():
    table = pd.DataFrame({'age': [20, None, 40, None]})
    out = NDLSFeatures()(Data(table, torch.tensor([[0], [1]]))).x
    assert out.flatten().tolist() == pytest.approx([20, 20, 40, 30])


def test_known_is_a_name():
    with pytest.raises(ValueError, match='name of an attribute'):
        NDLSLabels(known=torch.ones(3, dtype=torch.bool))


def test_known_labels_need_matching_probabilities():
    data, transform = graph(20), NDLSLabels(known='train_idx')
    data.y = torch.arange(20)
    with pytest.raises(ValueError, match='known must name'):
        transform(data)
    data.train_idx = torch.tensor([3, 7])
    with pytest.raises(ValueError, match='2 classes, which do not match the 3'):
        transform(data)
    data.y_soft = data.y_soft.log()
    with pytest.raises(ValueError, match='must be probabilities'):
        transform(data)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'eps': -1}, 'eps must be'),
        ({'max_hops': -1}, 'max_hops must be'),
        ({'r': 2}, 'r must be'),
        ({'attr': 'z'}, r"data\['paper'\] has no attribute 'z'"),
        ({'node_types': 'papers'}, r"one of \['paper', 'venue', 'author'\]"),
        ({'node_types': ['author']}, r"data\['author'\] has no attribute 'x'"),
        ({'edge_types': [('a', 'b', 'c')]}, "one of .*'writes'"),
        ({'edge_types': ('author', 'writes', 'paper')}, 'a list of relations'),
        ({'attr': 'broken'}, r"data\['paper'\].broken holds NaN"),
        ({'attr': 'missing'}, r"data\['paper'\].missing holds NaN"),
        ({'attr': 'short'}, r"data\['paper'\].short has 3 rows"),
    ],
)
def test_bad_input_is_named(options, message):
    data = papers_and_authors(10)
    data['paper'].broken, data['paper'].short = torch.ones(10) / 0, torch.ones(3)
    data['paper'].missing = torch.zeros(10) / 0
    with pytest.raises(ValueError, match=message):
        NDLSFeatures(**options)(data)


@pytest.mark.parametrize('cls', [NDLSFeatures, NDLSLabels])
def test_repr_and_pickle_keep_every_setting(cls):
    transform = cls(0.25, 7, attr='a', edge_types=[('a', 'b', 'c')], seed=3)
    assert vars(eval(repr(transform))) == vars(transform)
    assert vars(pickle.loads(pickle.dumps(transform))) == vars(transform)


def test_functional_names():
    pipe = torch.utils.data.datapipes.iter.IterableWrapper([graph(10)])
    (out,) = pipe.ndls_features(eps=0.2).ndls_labels()
    assert out.y_soft.equal(NDLSLabels()(graph(10)).y_soft)
    assert out.x.equal(NDLSFeatures(eps=0.2)(graph(10)).x)


def test_smoothed_data_works_in_loaders():
    data = NDLSFeatures()(graph(50))
    data.n_id = torch.arange(50)
    loaders = [DataLoader([data] * 3, batch_size=2), RandomNodeLoader(data, 3)]
    if WITH_PYG_LIB or WITH_TORCH_SPARSE:
        loaders.append(NeighborLoader(data, [3], batch_size=20))
    for loader in loaders:
        for batch in loader:
            assert batch.x.equal(data.x[batch.n_id])
            assert batch.hops.equal(data.hops[batch.n_id])


@pytest.mark.parametrize('context', ['fork', 'spawn'])
def test_workers_after_a_kernel_has_run(context):
    dataset = KarateClub(transform=NDLSFeatures())
    expected = dataset[0]
    loader = DataLoader(
        dataset, num_workers=1, multiprocessing_context=context, timeout=300
    )
    assert next(iter(loader)).x.equal(expected.x)


@pytest.mark.parametrize('are_alike', [False, True])
def test_masks_of_several_splits_leave_the_check_of_the_scores_on(are_alike):
    torch.manual_seed(0)
    source, target = torch.randint(2000, (2, 8000))
    target = target - target % 2 + source % 2 if are_alike else target
    logits = torch.randn(2000, 2) + torch.eye(2)[torch.arange(2000) % 2]
    data = Data(edge_index=torch.stack([source, target]), y_soft=logits.softmax(dim=1))
    data.train_mask = torch.rand(2000, 10) < 0.5
    assert NDLSLabels()(data).y_soft.equal(data.y_soft) != are_alike


def test_a_column_without_any_value_is_refused():
    table = pd.DataFrame({'age': [1.0, 2.0], 'weight': [None, None]})
    with pytest.raises(ValueError, match=r"no value in \['weight'\]"):
        NDLSFeatures()(Data(table, torch.tensor([[0], [1]])))
