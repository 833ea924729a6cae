"""Graphs as users hold them give the result of the clean form, or a clear error."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from tests.graphs import BY, CITES, QUICK, VENUE, academic, same_weights, small_encoder
from torch_geometric_ndls import (
    GPTGNN,
    EdgeClassification,
    NeighborRanking,
    NodeClassification,
    embed,
    finetune,
    pretrain,
    transfer_split,
)


@pytest.fixture(scope='module')
def model():
    graph = academic()
    return pretrain(graph, 'paper', encoder=small_encoder(graph, 'year'), **QUICK)


def on(key, attr, convert):
    def change(graph):
        graph[key][attr] = convert(graph[key][attr])
        return graph

    return change


def rebuilt(graph, names=None, step=1):
    names, out = names or {}, HeteroData()
    for key, store in [*graph.node_items()[::step], *graph.edge_items()[::step]]:
        parts = [
            names.get(part, part) for part in ([key] if isinstance(key, str) else key)
        ]
        out[parts[0] if isinstance(key, str) else tuple(parts)].update(store.to_dict())
    return out


def with_own_reverse(graph):
    graph['author', 'wrote', 'paper'].edge_index = graph[BY].edge_index.flip(0)
    return graph


def with_extras(graph):
    graph['author'].name = np.array(['a'] * 30)
    graph[BY].note = ['x'] * 180
    graph.source = 'a table'
    return graph


@pytest.mark.parametrize(
    'change',
    [
        on(BY, 'edge_index', lambda index: index.int()),
        on(BY, 'edge_index', lambda index: index.t().contiguous().t()),
        on(BY, 'edge_index', lambda index: index[:, torch.randperm(180)]),
        on(BY, 'edge_index', EdgeIndex),
        on('paper', 'x', lambda x: x.double()),
        on('paper', 'x', lambda x: x.to_sparse_csr()),
        on('paper', 'x', lambda x: x.t().contiguous().t()),
        on('paper', 'x', lambda x: x.numpy()),
        pytest.param(
            on('paper', 'x', SparseTensor.from_dense),
            marks=pytest.mark.skipif(
                not WITH_TORCH_SPARSE, reason='needs torch-sparse'
            ),
        ),
        on('paper', 'year', lambda year: year.float()[:, None]),
        lambda graph: rebuilt(graph, step=-1),
        with_own_reverse,
        with_extras,
    ],
)
def test_other_forms_of_a_graph_embed_alike(model, change):
    expected = embed(model.encoder, academic(), 'paper')
    z = embed(model.encoder, change(academic()), 'paper')
    torch.testing.assert_close(z, expected, atol=1e-4, rtol=0)


def test_adj_t_stands_in_for_edge_index(model):
    graph = T.RemoveDuplicatedEdges()(academic())
    z = embed(model.encoder, T.ToSparseTensor()(graph), 'paper')
    torch.testing.assert_close(
        z, embed(model.encoder, graph, 'paper'), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize('convert', [np.asarray, pd.Series, list])
def test_columns_may_be_arrays_series_or_lists(convert):
    def train(convert_numbers, convert_texts):
        graph = academic()
        graph[BY].year = convert_numbers(
            graph['paper'].year[graph[BY].edge_index[0]].tolist()
        )
        graph['paper'].title = convert_texts(graph['paper'].title)
        settings = {'time_attr': 'year', 'max_time': 2005, 'text_attr': 'title'}
        return pretrain(
            graph, 'paper', encoder=small_encoder(graph), **settings, **QUICK
        )

    assert same_weights(train(convert, convert), train(torch.tensor, list))


def test_a_list_gives_the_number_of_nodes(model):
    graph = academic()
    del graph['venue']
    graph['venue'].name = list('abcdefgh')
    assert embed(model.encoder, graph, 'venue').shape == (8, 16)


def test_missing_times_are_refused(model):
    graph = academic()
    del graph['paper'].year
    with pytest.raises(ValueError, match='year is missing'):
        embed(model.encoder, graph, 'paper')


def test_a_model_stands_for_its_encoder(model):
    graph = academic()
    assert embed(model, graph, 'paper').equal(embed(model.encoder, graph, 'paper'))


def test_no_grad_float64_and_numpy_settings(tmp_path):
    graph, settings = academic(), {name: np.int64(x) for name, x in QUICK.items()}
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            model = pretrain(
                graph,
                'paper',
                text_attr='title',
                queue_size=np.int64(2),
                time_attr='year',
                max_time=np.int64(2005),
                checkpoint_dir=tmp_path,
                **settings,
            )
            tuned = finetune(model.encoder, graph, NeighborRanking(VENUE), **settings)
        assert tuned.predict_proba(graph).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert GPTGNN.load(tmp_path).queue_size == 2


def test_the_edges_of_a_data_are_split_and_classified():
    edge_index = academic()[CITES].edge_index.repeat(1, 2).roll(1)
    data = Data(x=academic()['paper'].x, edge_index=edge_index, y=edge_index[0] % 2)
    data.train_idx = torch.arange(100, 140)
    tuned = finetune(small_encoder(data), data, EdgeClassification(), **QUICK)
    assert tuned.predict(data).shape == (180,)
    split = transfer_split(data, ('node', 'to', 'node')).finetune
    assert split.train_mask.shape == (180,)
    assert 'train_idx' not in split


def test_the_unit_of_features_changes_nothing():
    scaled = on('paper', 'x', lambda x: x * 2.0 ** torch.arange(0, 16, 2) + 64)(
        academic()
    )
    first, second = (
        pretrain(g, 'paper', **QUICK).history for g in (academic(), scaled)
    )
    assert second[0] == pytest.approx(first[0], rel=1e-3)


@pytest.mark.parametrize(
    'names',
    [
        {'paper': 'type', 'author': 'a.b c', 'venue': 'to', 'by': 'items'},
        {'paper': 'статья', 'author': 'keys', 'venue': 'training', 'in': 'a__b'},
    ],
)
@pytest.mark.filterwarnings('ignore:There exist type names')
def test_any_type_names_train_save_and_load(names, tmp_path):
    graph = rebuilt(academic(), names)
    model = pretrain(graph, names['paper'], **QUICK)
    model.save(tmp_path)
    loaded = GPTGNN.load(tmp_path)
    for node_type in graph.node_types:
        z = embed(model.encoder, graph, node_type)
        assert z.equal(embed(loaded.encoder, graph, node_type))


def random_graph(rng):
    """Types may lack features, times, edges or nodes; edges may repeat or loop."""
    torch.manual_seed(rng.randrange(1000))
    graph = HeteroData()
    sizes = {
        'a': rng.randint(6, 40),
        'b': rng.choice([0, 1, 9]),
        'c': rng.randint(1, 5),
    }
    for node_type, size in sizes.items():
        graph[node_type].num_nodes = size
        if rng.random() < 0.6:
            dtype = rng.choice([torch.half, torch.bfloat16, torch.long, torch.bool])
            shape = rng.choice([(size,), (size, 1), (size, 5)])
            graph[node_type].x = (3 * torch.randn(shape)).to(dtype)
        if rng.random() < 0.4:
            graph[node_type].time = torch.randint(10**12, (size,))
    relations = [('a', 'c')] + [
        rng.choices('abc', k=2) for _ in range(rng.randint(0, 3))
    ]
    for i, (src, dst) in enumerate(relations):
        count = rng.choice([0, 1, 30] if i else [30]) * bool(sizes[src] * sizes[dst])
        ends = [torch.randint(max(sizes[end], 1), (count,)) for end in (src, dst)]
        graph[src, f'r{i}', dst].edge_index = torch.stack(ends)
        if rng.random() < 0.3:
            graph[src, f'r{i}', dst].time = torch.rand(count).double() * 10**12
    graph['a'].y = torch.arange(sizes['a']) % 2 * 4 + 3
    graph['a'].train_idx = torch.arange(5)
    return graph


@pytest.mark.parametrize('seed', range(15))
@pytest.mark.filterwarnings('ignore:.*has no attributes')
def test_random_graphs_train_and_every_type_gets_an_embedding(seed):
    graph = random_graph(random.Random(seed))
    model = pretrain(graph, 'a', encoder=small_encoder(graph, num_layers=2), **QUICK)
    for node_type, store in graph.node_items():
        z = embed(model.encoder, graph, node_type)
        assert z.shape == (store.num_nodes, 16)
        assert z.isfinite().all()
    tuned = finetune(model.encoder, graph, NodeClassification('a'), **QUICK)
    assert set(tuned.predict(graph).tolist()) <= {3, 7}
    total = tuned.predict_proba(graph).sum(dim=1)
    torch.testing.assert_close(total, torch.ones_like(total))


def test_a_bare_homogeneous_graph_generates_edges_and_says_so():
    data = Data(edge_index=torch.tensor([[0, 1, 2, 3], [1, 2, 3, 4]]))
    with pytest.warns(UserWarning, match='only edges are generated'):
        model = pretrain(data, **QUICK)
    assert 'attribute_loss' not in model.history[0]
    assert embed(model.encoder, data).shape == (5, 128)


def test_new_nodes_change_no_others(model):
    graph = academic()
    expected = embed(model.encoder, graph, 'paper', transductive=True)
    papers = graph['paper']
    papers.x = torch.cat([papers.x, 9 + papers.x[:5]])
    papers.year = torch.cat([papers.year, papers.year[:5] - 30])
    z = embed(model.encoder, graph, 'paper', transductive=True)
    torch.testing.assert_close(z[:90], expected, atol=1e-4, rtol=0)


def test_new_types_are_listed_and_missing_ones_are_empty(model):
    graph = academic()
    graph[VENUE].edge_index = graph[VENUE].edge_index[:, :0]
    expected = embed(model.encoder, graph, 'paper')
    del graph[VENUE], graph['venue']
    torch.testing.assert_close(embed(model.encoder, graph, 'paper'), expected)

    graph['lab'].x = torch.randn(2, 3)
    graph['author', 'at', 'lab'].edge_index = torch.tensor([[0, 1], [0, 1]])
    with pytest.warns(UserWarning, match="New types.*'lab'.*'at'"):
        tuned = finetune(
            model.encoder,
            graph,
            NodeClassification('paper'),
            freeze_encoder=True,
            **QUICK,
        )
    assert same_weights(tuned.encoder.inputs['paper'], model.encoder.inputs['paper'])
    assert embed(tuned.encoder, graph, 'lab').shape == (2, 16)


@pytest.mark.parametrize(
    ('change', 'settings', 'message'),
    [
        (on(BY, 'edge_index', lambda e: e - 1), {}, "'by'.*edge_index"),
        (on(BY, 'edge_index', lambda e: e + 1), {}, "'by'.*edge_index"),
        (on(CITES, 'edge_index', lambda e: e.t()), {}, "'cites'.*edge_index"),
        (on(CITES, 'edge_index', lambda e: e.float()), {}, "'cites'.*edge_index"),
        (on('paper', 'x', lambda x: x / 0), {}, r"data\['paper'\].x holds infin"),
        (on('paper', 'year', lambda t: t / 0), {'time_attr': 'year'}, 'year holds NaN'),
        (on('paper', 'year', lambda t: t[1:]), {'time_attr': 'year'}, 'year has shape'),
        (None, {'time_attr': 'yaer'}, "'yaer'"),
        (None, {'time_attr': 'year', 'max_time': 1999}, 'before every node'),
        (None, {'max_time': 2005}, 'time_attr'),
        (None, {'text_attr': 'abstract'}, "'abstract'"),
        (None, {'node_type': 'papers'}, r"\['paper', 'author', 'venue'\]"),
        (None, {'node_type': None}, r"\['paper', 'author', 'venue'\]"),
        (None, {'epochs': 3}, "'epochs'.*'max_steps'"),
        (None, {'max_steps': 1e3}, 'max_steps'),
        (None, {'seed': None}, 'seed'),
        (None, {'node_type': 'author', 'mask_ratio': 0}, 'nothing to generate'),
        (None, {'batch_size': 0}, 'batch_size'),
        (None, {'attribute_weight': 2}, 'attribute_weight'),
        (None, {'objective': 'gae'}, 'GraphAutoencoder'),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    change, settings, message, tmp_path
):
    graph = change(academic()) if change else academic()
    with pytest.raises(ValueError, match=message):
        pretrain(graph, **{'node_type': 'paper', **settings}, checkpoint_dir=tmp_path)
    assert not list(tmp_path.iterdir())
