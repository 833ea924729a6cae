"""What every objective promises: ours, and the one that the guide writes."""

import runpy
from pathlib import Path

import pytest

from tests.graphs import QUICK, VENUE, academic, same_weights, small_encoder
from torch_geometric_ndls import (
    GPTGNN,
    GraphAutoencoder,
    GraphInfomax,
    UnsupervisedSAGE,
    embed,
    pretrain,
)
from torch_geometric_ndls.graph.seen import validation_links

EXAMPLE = Path(__file__).parents[2] / 'examples' / 'own_objective.py'
OWN = runpy.run_path(str(EXAMPLE))['CountLinks']


@pytest.mark.parametrize(
    'objective', [GPTGNN, GraphAutoencoder, UnsupervisedSAGE, GraphInfomax, OWN]
)
def test_it_learns_resumes_and_loads(objective, tmp_path):
    graph = academic()
    settings = {**QUICK, 'max_steps': 16, 'eval_every': 8, 'lr': 0.02}

    def run(**more):
        encoder = small_encoder(graph, num_layers=1)
        return pretrain(
            graph, 'paper', encoder=encoder, objective=objective, **settings, **more
        )

    model = run()
    assert type(model) is objective
    assert model.history[-1]['loss'] < model.history[0]['loss']
    assert model.encoder.trained
    held_out = validation_links(graph, VENUE, graph[VENUE].edge_index)
    assert model.encoder.seen.edges(graph, VENUE).equal(~held_out)

    with pytest.raises(ZeroDivisionError):
        run(checkpoint_dir=tmp_path, callback=lambda _: 1 / 0)
    assert same_weights(run(checkpoint_dir=tmp_path), model)
    loaded = objective.load(tmp_path)
    assert loaded.settings() == model.settings()
    assert embed(loaded, graph, 'author').equal(embed(model, graph, 'author'))

    with pytest.raises(ValueError, match=r"'colour'.*'max_steps'"):
        run(colour='red')
