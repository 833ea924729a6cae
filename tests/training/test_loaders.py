"""Every encoder trains on the batches of every loader."""

import copy
import itertools

import pytest
import torch
import torch_geometric.typing
from torch_geometric.data import Data
from torch_geometric.loader import (
    HGTLoader,
    LinkLoader,
    LinkNeighborLoader,
    NeighborLoader,
    NodeLoader,
)
from torch_geometric.nn import GAT, GCN, GraphSAGE, to_hetero

from tests.graphs import (
    BY,
    CITES,
    QUICK,
    VENUE,
    StockHGT,
    academic,
    same_weights,
    small_encoder,
)
from torch_geometric_ndls import (
    GPTGNN,
    BudgetSampler,
    NeighborRanking,
    NodeClassification,
    PrepareGraph,
    Trainer,
    embed,
    finetune,
    pretrain,
)
from torch_geometric_ndls.sampler.batch import seeds_of

needs_extensions = pytest.mark.skipif(
    not torch_geometric.typing.WITH_TORCH_SPARSE, reason='needs torch-sparse'
)


def converted(module):
    return lambda graph: to_hetero(module(), PrepareGraph()(graph).metadata())


ENCODERS = {
    'ours': lambda graph: small_encoder(graph, 'year'),
    'hgt': StockHGT,
    'gat': converted(lambda: GAT((-1, -1), 16, 2, add_self_loops=False)),
    'sage': converted(lambda: GraphSAGE((-1, -1), 16, 2)),
}


def make_loader(name, graph, rows, **kwargs):
    nodes = {'input_nodes': ('paper', rows), 'batch_size': 12, **kwargs}
    edges = graph[BY].edge_index[:, torch.isin(graph[BY].edge_index[0], rows)]
    links = {'edge_label_index': (BY, edges), 'batch_size': 12, **kwargs}
    return {
        'budget': lambda: NodeLoader(graph, BudgetSampler(graph, 16, 2), **nodes),
        'budget_link': lambda: LinkLoader(graph, BudgetSampler(graph, 16, 2), **links),
        'neighbor': lambda: NeighborLoader(graph, [4, 4], **nodes),
        'disjoint': lambda: NeighborLoader(graph, [4, 4], disjoint=True, **nodes),
        'hgt': lambda: HGTLoader(graph, [16, 16], **nodes),
        'link': lambda: LinkNeighborLoader(graph, [4, 4], **links),
    }[name]()


LOADERS = [
    'budget',
    'budget_link',
    *(
        pytest.param(name, marks=needs_extensions)
        for name in ('neighbor', 'disjoint', 'hgt', 'link')
    ),
]


@pytest.mark.parametrize('loader', LOADERS)
@pytest.mark.parametrize('encoder', ENCODERS)
def test_pre_training_and_own_fine_tuning_loops(encoder, loader):
    torch.manual_seed(0)
    graph = academic()
    model = GPTGNN.for_graph(graph, 'paper', ENCODERS[encoder](graph))
    before = embed(model.encoder, graph, 'paper')
    batches = make_loader(
        loader, model.prepare(graph), torch.arange(90), transform=model.masker(graph)
    )
    (entry,) = Trainer(max_steps=2, eval_every=2).fit(model, batches)
    assert entry['edge_loss'] > 0
    assert not embed(model.encoder, graph, 'paper').allclose(before)

    for task in (NodeClassification('paper'), NeighborRanking(VENUE)):
        visible = task.setup(graph, model.encoder)
        optimizer = torch.optim.SGD(task.parameters(), lr=0.1)
        model.zero_grad()
        for batch in itertools.islice(
            make_loader(loader, visible, task.split.train), 2
        ):
            rows = seeds_of(batch, 'paper')
            batch = task.hide(batch, rows)
            z_dict = model.encoder(batch.x_dict, batch.edge_index_dict)
            task.loss(task(z_dict, batch.n_id_dict, rows), rows).backward()
            optimizer.step()
        assert any(p.grad is not None and p.grad.any() for p in model.parameters())


@pytest.mark.parametrize('encoder', ['hgt', 'gat', 'sage'])
def test_own_encoders_under_pretrain_and_finetune(encoder):
    graph = academic()
    model = pretrain(
        graph,
        'paper',
        encoder=ENCODERS[encoder](graph),
        time_attr='year',
        max_time=2005,
        **QUICK,
    )
    assert copy.deepcopy(model).prepare.time_attr == 'year'
    for start in (model.encoder, ENCODERS[encoder](graph)):
        tuned = finetune(start, graph, NeighborRanking(VENUE), **QUICK)
        assert tuned.predict_proba(graph).shape == (90, 6)


@pytest.mark.parametrize('own', [False, True])
def test_a_homogeneous_graph_with_a_plain_gnn(own):
    graph = academic()
    data = Data(edge_index=graph[CITES].edge_index, **graph['paper'])
    model = pretrain(data, encoder=GCN(8, 16, 2) if own else None, **QUICK)
    prepared = model.prepare(data)
    z = model.encoder(prepared.x, prepared.edge_index)
    torch.testing.assert_close(embed(model.encoder, data), z)

    loader = NodeLoader(
        prepared, BudgetSampler(prepared), batch_size=8, transform=model.masker(data)
    )
    assert model(next(iter(loader)))['loss'] > 0
    tuned = finetune(model.encoder, data, NodeClassification(), **QUICK)
    assert tuned.predict(data).shape == (90,)


def test_stock_layers_keep_the_order_that_they_were_built_for(tmp_path):
    graph = academic()
    node_types, edge_types = PrepareGraph()(graph).metadata()
    backwards = node_types[::-1], edge_types[::-1]
    model = GPTGNN.for_graph(graph, 'paper', StockHGT(graph, backwards))
    assert model.prepare(graph).metadata() == backwards
    model.save(tmp_path)
    with pytest.raises(ValueError, match='order of types'):
        GPTGNN.load(tmp_path, encoder=StockHGT(graph))
    with pytest.raises(ValueError, match=r'PrepareGraph\(\)\(graph\).metadata'):
        GPTGNN.for_graph(graph, 'paper', StockHGT(graph, graph.metadata()))
    with pytest.raises(ValueError, match='x_dict, edge_index_dict'):
        GPTGNN.for_graph(graph, 'paper', GCN(8, 16, 2))


def test_a_frozen_encoder_keeps_its_batch_norm():
    graph = academic()
    data = Data(edge_index=graph[CITES].edge_index, **graph['paper'])
    encoder = GCN(8, 16, 2, norm='batch_norm')
    tuned = finetune(encoder, data, NodeClassification(), freeze_encoder=True, **QUICK)
    assert same_weights(tuned.encoder.module, encoder)
