import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_geometric.loader import NodeLoader
from torch_geometric.utils import index_to_mask

from tests.graphs import (
    BY,
    CITES,
    QUICK,
    VENUE,
    academic,
    pairs,
    same_weights,
    small_encoder,
)
from torch_geometric_ndls import (
    BudgetSampler,
    LinkPrediction,
    NodeClassification,
    PrepareGraph,
    UnsupervisedSAGE,
    embed,
    finetune,
    pretrain,
)
from torch_geometric_ndls.training.stream import stream_batches

LONGER = {**QUICK, 'max_steps': 40, 'eval_every': 10, 'lr': 0.01}


@pytest.fixture(scope='module')
def trained():
    graph, entries = academic(num_papers=270), []
    encoder = small_encoder(graph, 'year', num_layers=2)
    model = pretrain(graph, 'paper', encoder=encoder, callback=entries.append, **LONGER)
    return graph, model, entries


def test_both_losses_are_logged_and_fall(trained):
    _, model, entries = trained
    assert entries == model.history
    assert [entry['step'] for entry in entries] == [10, 20, 30, 40]
    assert entries[-1]['attribute_loss'] < entries[0]['attribute_loss']
    assert entries[-1]['val_edge_loss'] < entries[0]['val_edge_loss']
    assert 0 < entries[-1]['val_edge_mrr'] <= 1


def test_a_users_own_loop_learns_from_the_encoder(trained):
    graph, model, _ = trained
    torch.manual_seed(0)
    encoder, head = model.encoder, torch.nn.Linear(16, 3)
    prepared, papers = model.prepare(graph), graph['paper']
    loader = NodeLoader(
        prepared,
        BudgetSampler(prepared, width=64, depth=2),
        input_nodes=('paper', papers.train_mask),
        batch_size=45,
    )
    optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], 0.01)
    for _ in range(8):
        for batch in loader:
            size = batch['paper'].batch_size
            z = encoder(batch.x_dict, batch.edge_index_dict)['paper'][:size]
            optimizer.zero_grad()
            F.cross_entropy(head(z), batch['paper'].y[:size]).backward()
            optimizer.step()
    predicted = head(embed(encoder, graph, 'paper')).argmax(dim=1)
    assert (predicted == papers.y)[papers.test_mask].float().mean() > 0.8


def test_the_best_weights_are_kept():
    graph, snapshots = academic(), []
    encoder = small_encoder(graph)

    def snapshot_then_spoil(entry):
        snapshots.append(embed(encoder, graph, 'venue'))
        if entry['step'] == 2:
            encoder.layers[-1].norms['paper'].weight.data *= 1000

    settings = {**QUICK, 'max_steps': 4, 'eval_every': 1}
    model = pretrain(
        graph, 'paper', encoder=encoder, callback=snapshot_then_spoil, **settings
    )
    best = np.argmin([entry['val_loss'] for entry in model.history])
    assert best < 2
    assert embed(model.encoder, graph, 'venue').equal(snapshots[best])


@pytest.mark.parametrize('make_encoder', [lambda graph: None, small_encoder])
def test_labels_and_all_past_the_cut_off_change_nothing(make_encoder):
    graph, other = academic(), academic()
    late = graph['paper'].year > 2005
    other['paper'].y = None
    other['paper'].x[late] = 1000
    other['paper'].year[late] += 500
    other['paper'].title[-1] = 'new words'
    for edge_type in (BY, VENUE, CITES):
        index = other[edge_type].edge_index
        other[edge_type].edge_index = index[:, ~late[index[0]]]
    # Authors who only wrote later do not exist yet.
    other['author'].num_nodes += 1
    del other['author'].name_group
    other[BY].edge_index = torch.cat(
        [other[BY].edge_index, torch.tensor([[89], [30]])], 1
    )

    settings = {'time_attr': 'year', 'max_time': 2005, 'text_attr': 'title', **QUICK}
    assert same_weights(
        *(
            pretrain(g, 'paper', encoder=make_encoder(g), **settings)
            for g in (graph, other)
        )
    )


@pytest.mark.filterwarnings('ignore:.*has no attributes')
@pytest.mark.parametrize('edge_type', [BY, CITES])
def test_it_never_sees_the_links_that_link_prediction_validates_on(edge_type):
    graph = academic()
    del graph['paper'].x  # Then the encoder's input is made of the links too.
    model = pretrain(graph, 'paper', **QUICK)
    task = LinkPrediction(edge_type)
    task.setup(graph, model.encoder)
    is_held = index_to_mask(task.split.val, graph[edge_type].num_edges)
    assert is_held.float().mean() == pytest.approx(0.1, abs=0.02)
    assert model.encoder.seen.edges(graph, edge_type).equal(~is_held)

    batches = []
    encoder = small_encoder(graph)
    encode = encoder.encode
    encoder.encode = lambda batch, *args: batches.append(batch) or encode(batch, *args)
    pretrain(graph, 'paper', encoder=encoder, objective=UnsupervisedSAGE, **QUICK)
    sampled = set()
    for batch in batches:
        ends = zip(edge_type[::2], batch[edge_type].edge_index, strict=True)
        sampled |= pairs(torch.stack([batch[t].n_id[rows] for t, rows in ends]))
    assert len(sampled) > len(is_held) / 2
    assert sampled.isdisjoint(pairs(graph[edge_type].edge_index[:, is_held]))

    # The input is that of the graph without them, rotated to suit the weights.
    visible = graph.edge_subgraph({edge_type: ~is_held})
    old, expected, found = (
        prepare.input.structures['paper'].vectors
        for prepare in (
            model.prepare,
            PrepareGraph(input_stage=True).fit(visible),
            finetune(model, graph, task, **QUICK).prepare,
        )
    )
    torch.testing.assert_close(
        found @ found.T, expected @ expected.T, atol=1e-3, rtol=0
    )
    assert F.cosine_similarity(found, old).mean() > 0.8


def test_the_seed_alone_decides_and_global_state_stays(capsys):
    graph = academic()
    torch.manual_seed(1)
    state = torch.get_rng_state(), np.random.get_state()[1], random.getstate()
    threads = torch.get_num_threads()
    model = pretrain(graph, 'paper', **QUICK)
    task = NodeClassification('paper')
    finetune(model, graph, task, blend=False, **QUICK).predict(graph)

    assert torch.get_rng_state().equal(state[0])
    assert (np.random.get_state()[1] == state[1]).all()
    assert random.getstate() == state[2]
    assert torch.get_num_threads() == threads
    assert capsys.readouterr() == ('', '')
    assert graph.metadata() == academic().metadata()
    assert set(graph.keys()) == set(academic().keys())
    assert graph['paper'].x.equal(academic()['paper'].x)

    torch.manual_seed(2)
    assert same_weights(model, pretrain(graph, 'paper', num_workers=1, **QUICK))
    assert not same_weights(model, pretrain(graph, 'paper', seed=1, **QUICK))


def test_several_target_types_take_turns():
    graph = academic()
    with pytest.warns(UserWarning, match=r"data\['author'\] has no attributes"):
        model = pretrain(graph, ['paper', 'author'], **QUICK)
    for edge_type in (BY, ('author', 'rev_by', 'paper')):
        assert model.scorers[edge_type].query.bias.any()


def test_the_callers_modes_and_other_threads_change_nothing():
    def run(seed):
        return pretrain(academic(), 'paper', encoder=encoders.pop(), seed=seed, **QUICK)

    encoders = [small_encoder(academic()) for _ in range(5)]
    expected = [run(0), run(1)]
    with torch.inference_mode(), torch.autocast('cpu', torch.bfloat16):
        model = run(0)
        z = embed(model, academic(), 'paper')
    assert same_weights(model, expected[0])
    assert z.equal(embed(model, academic(), 'paper'))
    with ThreadPoolExecutor(2) as threads:
        assert all(map(same_weights, threads.map(run, [0, 1]), expected))


def test_a_prefetching_thread_makes_the_same_batches():
    def batches(prefetch):
        stream = stream_batches(
            lambda i: i + torch.rand(1), range(5), (0,), 0, prefetch
        )
        return torch.cat(list(stream))

    assert batches(True).equal(batches(False))


def test_dates_serve_as_times_and_cut_off():
    graph = academic()
    graph['paper'].day = (graph['paper'].year.numpy() - 1970).astype('datetime64[Y]')
    model = pretrain(graph, 'paper', time_attr='day', max_time='2003-06-01', **QUICK)
    assert model.encoder.seen.edges(graph, VENUE).equal(graph['paper'].year <= 2003)
    z = embed(model, model.prepare(graph), 'paper')
    torch.testing.assert_close(z, embed(model, graph, 'paper'))


def test_bf16_stays_close_to_float32():
    settings = {'text_attr': 'title', 'time_attr': 'year', **QUICK}
    exact, rounded = (
        pretrain(academic(), 'paper', bf16=bf16, **settings).history[-1]['loss']
        for bf16 in (False, True)
    )
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=0.02)


@pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a GPU')
def test_training_on_a_gpu():
    graph = academic()
    settings = {'device': 'cuda', **QUICK}
    model = pretrain(graph, 'paper', time_attr='year', text_attr='title', **settings)
    on_gpu = embed(model.encoder, graph, 'paper')
    tuned = finetune(model.encoder, graph, NodeClassification('paper'), **settings)
    assert tuned.predict(graph).shape == (90,)
    on_cpu = embed(model.cpu().encoder, graph, 'paper')
    torch.testing.assert_close(on_gpu, on_cpu, atol=1e-3, rtol=0)
