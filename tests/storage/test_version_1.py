"""Folders that release 0.1.0 wrote open with the same results."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tests.graphs import academic
from tests.stored.cases import (
    CHECKPOINT,
    FINETUNING,
    VENUE,
    citations,
    library,
    own_encoder,
)
from torch_geometric_ndls import (
    GPTGNN,
    HGTEncoder,
    NodeClassification,
    PrepareGraph,
    embed,
    finetune,
    pretrain,
)

TESTS = Path(__file__).parents[1]
STORED = TESTS / 'stored' / 'v1'
EXPECTED = torch.load(STORED / 'expected.pt', weights_only=True)


def assert_same(z, expected):
    torch.testing.assert_close(z, expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize('name', ['pretrained', 'checkpoint'])
def test_a_model_embeds_as_it_did_and_saves_in_the_present_format(name, tmp_path):
    GPTGNN.load(STORED / name).save(tmp_path)
    assert json.loads((tmp_path / 'manifest.json').read_text())['version'] == 3
    for folder in (STORED / name, tmp_path):
        model = GPTGNN.load(folder)
        assert_same(embed(model, library(), 'paper', transductive=True), EXPECTED[name])
        assert model.encoder.trained
        assert model.scorers['venue', 'rev_in', 'paper'].query.bias.any()


def test_a_model_with_an_own_encoder():
    model = GPTGNN.load(STORED / 'own_encoder', encoder=own_encoder())
    assert_same(embed(model, citations()), EXPECTED['own_encoder'])


def test_a_model_with_text():
    model = GPTGNN.load(TESTS / 'checkpoints' / 'v1')
    expected = json.loads((TESTS / 'checkpoints' / 'v1.json').read_text())
    assert_same(embed(model, academic(), 'venue'), torch.tensor(expected))
    assert model.masker(academic()).attributes[0, :4].tolist() == [2, 3, 4, 0]


def test_its_checksums_still_tell_the_edges_that_it_saw():
    graph, seen = library(), GPTGNN.load(STORED / 'pretrained').encoder.seen
    assert seen.edges(graph, VENUE).equal(graph['paper'].year <= 2002)


@pytest.mark.parametrize('width', [4, 8])
def test_an_unfinished_run_resumes(tmp_path, width):
    graph, folder = library(), shutil.copytree(STORED / 'checkpoint', tmp_path / 'run')

    def resume():
        encoder = HGTEncoder.for_graph(
            graph, PrepareGraph('year'), hidden_channels=width, heads=2, num_layers=2
        )
        options = {**CHECKPOINT, 'time_attr': 'year', 'queue_size': 8}
        return pretrain(
            graph, 'paper', encoder=encoder, checkpoint_dir=folder, **options
        )

    if width == 8:
        with pytest.raises(ValueError, match='hidden_channels was 4 and is now 8'):
            resume()
        return
    for _ in range(2):
        assert_same(
            embed(resume(), graph, 'paper', transductive=True), EXPECTED['resumed']
        )


@pytest.mark.parametrize('name', FINETUNING)
def test_unfinished_fine_tuning_resumes(tmp_path, name):
    folder, steps = shutil.copytree(STORED / name, tmp_path / 'run'), []
    options = {**CHECKPOINT, 'checkpoint_dir': folder, 'blend': False}
    for _ in range(2):
        job = FINETUNING[name](), citations(), NodeClassification()
        tuned = finetune(*job, **options, callback=lambda e: steps.append(e['step']))
        assert [entry['step'] for entry in tuned.history] == [2, 4]
    assert steps == [4]
    with pytest.raises(ValueError, match='lr was'):
        finetune(*job, **options, lr=0.5)
