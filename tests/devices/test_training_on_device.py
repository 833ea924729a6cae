import multiprocessing

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.loader import NodeLoader

import torch_geometric_ndls as ndls
from tests.graphs import BY, QUICK, academic, small_encoder
from tests.tasks.problems import TASKS, labelled_graph

MAX_WAITS = 3


@pytest.fixture
def check_step(waits, monkeypatch):
    """Checks what happened between the two updates of a run."""
    seen, step = [], torch.optim.AdamW.step

    def counted(*args):
        seen.append((len(waits), multiprocessing.active_children()))
        return step(*args)

    def check():
        (start, _), (stop, workers) = seen
        assert stop - start <= MAX_WAITS, waits[start:stop]
        assert not workers

    monkeypatch.setattr(torch.optim.AdamW, 'step', counted)
    return check


@pytest.mark.parametrize(
    'settings',
    [
        {'time_attr': 'year'},
        {'text_attr': 'title'},
        {'objective': ndls.GraphAutoencoder},
        {'objective': ndls.UnsupervisedSAGE},
        {'objective': ndls.GraphInfomax},
    ],
    ids=['times', 'text', 'autoencoder', 'sage', 'infomax'],
)
def test_a_pre_training_step_rarely_waits(settings, device, check_step):
    graph = academic()
    encoder = small_encoder(graph, settings.get('time_attr'), num_layers=1)
    ndls.pretrain(graph, 'paper', encoder=encoder, device=device, **QUICK, **settings)
    check_step()
    assert encoder.device == device


@pytest.mark.parametrize('name', TASKS)
def test_fine_tuning_runs_where_its_encoder_is(name, device, check_step):
    graph = labelled_graph()
    encoder = small_encoder(graph, 'year', num_layers=1).to(device)
    settings = {'transductive': name != 'node', 'blend': False, **QUICK}
    tuned = ndls.finetune(encoder, graph, TASKS[name], **settings)
    check_step()
    assert all(weight.device == device for weight in tuned.parameters())
    rows = torch.arange(2, device=device)
    there, here = (
        tuned.predict(g, rows=rows) for g in (graph.clone().to(device), graph)
    )
    assert there.device == device and here.is_cpu and there.cpu().equal(here)


def test_a_graph_on_the_device_is_fine_tuned_and_saved(device, tmp_path):
    graph = labelled_graph().to(device)
    encoder = small_encoder(graph, num_layers=1)
    task = ndls.NodeClassification('paper')
    tuned = ndls.finetune(encoder, graph, task, device=device, **QUICK)
    tuned.save(tmp_path)
    rows = {'rows': graph['paper'].test_mask, 'known': graph['paper'].train_mask}
    out = [
        m.predict_proba(graph, **rows) for m in (tuned, ndls.FineTuned.load(tmp_path))
    ]
    assert out[0].device == device and tuned.evaluate(graph)
    assert_close(*out, atol=1e-3, rtol=0)


def test_a_graph_on_the_device_is_pre_trained_embedded_and_saved(device, tmp_path):
    graph = academic().to(device)
    encoder = small_encoder(graph, num_layers=1)
    settings = {'device': device, 'checkpoint_dir': tmp_path, **QUICK}
    model = ndls.pretrain(graph, 'paper', encoder=encoder, **settings)
    there, here = (ndls.embed(model, g, 'paper') for g in (graph, academic()))
    assert there.device == device and here.is_cpu
    loaded = ndls.embed(ndls.GPTGNN.load(tmp_path), graph, 'paper')
    assert loaded.device == device
    assert_close([there, loaded], [here, here], atol=1e-3, rtol=0, check_device=False)


def test_graphs_and_batches_on_the_device_are_prepared_and_masked(device):
    graph = academic().to(device)
    model = ndls.GPTGNN.for_graph(graph, 'paper', small_encoder(graph, num_layers=1))
    prepared = model.prepare(graph)
    assert prepared['author'].x.device == prepared[BY].edge_index.device == device

    sampler = ndls.BudgetSampler(prepared, 8, 2)
    batch = NodeLoader(prepared.cpu(), sampler, 'paper')(torch.arange(8)).to(device)
    loss = model.to(device)(model.masker(graph)(batch).to(device))['loss']
    assert loss.device == device and loss.isfinite()


def test_a_graph_on_the_device_is_split(device):
    for part in ndls.transfer_split(academic().to(device), 'paper'):
        assert part['paper'].x.device == part[BY].edge_index.device == device


def test_links_are_scored_for_a_graph_on_the_device(device):
    graph = academic().to(device)
    encoder = small_encoder(graph, num_layers=1)
    task = ndls.LinkPrediction(BY)
    tuned = ndls.finetune(encoder, graph, task, device=device, **QUICK)
    authors, scores = tuned.recommend(graph, k=2, rows=[0])
    pairs = torch.stack([torch.zeros_like(authors[0]), authors[0]])
    assert authors.device == device
    assert_close(tuned.score_pairs(graph, pairs), scores[0], atol=1e-3, rtol=0)
