import pytest
import torch
from torch_geometric.loader import NodeLoader

from tests.graphs import BY, VENUE, StockHGT, academic, pairs, small_encoder
from torch_geometric_ndls import GPTGNN, BudgetSampler, NegativeQueue
from torch_geometric_ndls.objectives.objective import candidate_ids
from torch_geometric_ndls.sampler.batch import whole_batch

TARGETS = torch.arange(30, 54)


def make_model(graph, stock=False, **settings):
    torch.manual_seed(0)
    encoder = StockHGT(graph) if stock else small_encoder(graph, 'year')
    return GPTGNN.for_graph(graph, 'paper', encoder, **settings).eval()


def mask(model, graph, seed=0, targets=TARGETS):
    """Masks the whole graph, so that only the masking is random."""
    prepared = model.prepare(graph)
    torch.manual_seed(seed)
    return model.masker(graph)(whole_batch(prepared), targets)


def place_of(batch, paper):
    return int((batch.targets == paper).nonzero())


@pytest.mark.parametrize('stock', [False, True])
@pytest.mark.parametrize('separate_nodes', [True, False])
def test_own_features_cannot_change_the_attribute_node(stock, separate_nodes):
    graph = academic()
    model = make_model(graph, stock, separate_nodes=separate_nodes)
    before = model.embed_batch(mask(model, graph))
    moved = []
    for paper in TARGETS[::3]:
        changed = graph.clone()
        changed['paper'].x[paper] += 3
        batch = mask(model, changed)
        after, own = model.embed_batch(batch), place_of(batch, paper)
        torch.testing.assert_close(
            after.attribute_nodes[own], before.attribute_nodes[own], atol=2e-5, rtol=0
        )
        moved.append((after.targets[own] - before.targets[own]).abs().max() > 1e-3)
    assert any(moved) == separate_nodes


@pytest.mark.parametrize('stock', [False, True])
def test_a_masked_edge_cannot_change_its_target(stock):
    """Each paper has one venue, so moving it leaves every coin toss in place."""
    graph = academic()
    model = make_model(graph, stock)
    batch = mask(model, graph)
    before = model.embed_batch(batch)
    hidden = batch.masked['venue', 'rev_in', 'paper'][0].tolist()
    assert 0 < len(hidden) < len(TARGETS)
    for own, paper in enumerate(batch.targets):
        changed = graph.clone()
        changed[VENUE].edge_index[1, paper] = (
            graph[VENUE].edge_index[1, paper] + 1
        ) % 6
        after = model.embed_batch(mask(model, changed))
        for now, then in zip(after[:2], before[:2], strict=True):
            assert ((now[own] - then[own]).abs().max() < 1e-5) == (own in hidden)


def test_no_negative_is_a_true_neighbour_in_the_batch_or_the_queue():
    graph = academic(num_papers=270)
    model = make_model(graph, queue_size=512).train()
    model.steps += 1000
    prepared = model.prepare(graph)
    loader = NodeLoader(
        prepared,
        BudgetSampler(prepared, width=12, depth=2),
        input_nodes='paper',
        batch_size=24,
        shuffle=True,
        transform=model.masker(graph),
    )
    queued_neighbours = 0
    for batch in loader:
        scores = model.score_edges(batch, model.embed_batch(batch))
        for relation, (_, _, is_negative) in scores.items():
            src, rows = relation[0], batch.masked[relation][0].unique()
            targets = batch.graph['paper'].n_id[batch.targets[rows]].tolist()
            ids = candidate_ids(batch, src)
            queued = model.queues[src].read(ids)[1].tolist()
            links = {(t, t) for t in targets if src == 'paper'}
            for edge_type, index in prepared.edge_index_dict.items():
                if edge_type[::2] == (src, 'paper'):
                    links |= pairs(index)
            columns = ids.tolist() + queued
            assert is_negative.tolist() == [
                [(node, t) not in links for node in columns] for t in targets
            ]
            queued_neighbours += sum((n, t) in links for n in queued for t in targets)
        model(batch)
    assert queued_neighbours > 0


def test_validation_leaves_the_queue_alone():
    graph = academic()
    model = make_model(graph, queue_size=512)
    batch = mask(model, graph)
    empty_queue_loss = model(batch)['loss']
    model.train()(mask(model, graph, seed=1))
    assert (model.queues['author'].ids >= 0).any()
    state = {name: value.clone() for name, value in model.state_dict().items()}

    out = model.eval()(batch)
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    assert out['loss'] == empty_queue_loss
    assert 0 < out['edge_mrr'] <= 1


def test_the_queue_keeps_the_newest_entry_of_the_latest_nodes():
    queue = NegativeQueue(3, 1)
    queue.push(torch.tensor([[1.0], [2.0]]), torch.tensor([1, 2]))
    queue.push(torch.tensor([[3.0], [10.0]]), torch.tensor([3, 1]))
    queue.push(torch.tensor([[4.0]]), torch.tensor([4]))
    embeddings, ids = queue.read(without=torch.tensor([3]))
    assert ids.tolist() == [4, 1]
    assert embeddings.flatten().tolist() == [4, 10]


@pytest.mark.parametrize(
    ('settings', 'losses'),
    [
        ({}, {'attribute_loss', 'edge_loss'}),
        ({'text_attr': 'title'}, {'attribute_loss', 'edge_loss'}),
        ({'attribute_weight': 1}, {'attribute_loss'}),
        ({'attribute_weight': 1, 'separate_nodes': False}, {'attribute_loss'}),
        ({'attribute_weight': 0}, {'edge_loss'}),
        ({'attribute_weight': 0, 'queue_size': 0}, {'edge_loss'}),
    ],
)
def test_the_ablations_train_their_losses(settings, losses):
    graph = academic()
    model = make_model(graph, **settings).train()
    out = model(mask(model, graph))
    assert set(out) == {'loss', *losses}
    torch.testing.assert_close(
        out['loss'], torch.stack([out[k] for k in losses]).mean()
    )
    out['loss'].backward()
    assert model.encoder.inputs['author'].lin.weight.grad.any()


class DotScorer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(16))

    def forward(self, queries, candidates):
        return queries * self.weight @ candidates.t()


class L1Decoder(torch.nn.Linear):
    def forward(self, z, x):
        return (super().forward(z) - x).abs().mean()


def test_own_decoders_are_trained_saved_and_loaded(tmp_path):
    graph = academic()
    parts = {'edge_decoder': DotScorer(), 'attribute_decoder': L1Decoder(16, 8)}
    model = make_model(graph, **parts)
    loss = model(mask(model, graph))['loss']
    loss.backward()
    assert model.scorers['author', 'rev_by', 'paper'].weight.grad.any()
    assert model.generators['paper'].decoder.weight.grad.any()

    model.save(tmp_path)
    fresh = {'edge_decoder': DotScorer(), 'attribute_decoder': L1Decoder(16, 8)}
    loaded = GPTGNN.load(tmp_path, **fresh)
    assert loaded(mask(loaded, graph))['loss'] == loss
    with pytest.raises(ValueError, match='same kinds of encoder and decoders'):
        GPTGNN.load(tmp_path)


def test_the_encoder_refuses_an_unprepared_graph():
    graph = academic()
    encoder = small_encoder(graph)
    with pytest.raises(ValueError, match=r"'author' has no features.*PrepareGraph"):
        encoder(graph.x_dict, graph.edge_index_dict)
    with pytest.raises(ValueError, match=r'rev_by.* is missing'):
        encoder(encoder.prepare(graph).x_dict, {BY: graph[BY].edge_index})


def test_the_temperature_softens_only_the_loss_of_edges_within_a_type():
    graph, scores = academic(), []
    for temperature in (0.1, 0.5):
        model = make_model(graph, temperature=temperature)
        batch = mask(model, graph)
        scores.append(model.score_edges(batch, model.embed_batch(batch)))
        assert {scorer.temperature for scorer in model.scorers.values()} == {0.1}
    for relation, factor in (('paper', 'cites'), 5), (('venue', 'rev_in'), 1):
        sharp, soft = (each[*relation, 'paper'].logits for each in scores)
        torch.testing.assert_close(sharp, factor * soft)
