"""All that release 0.2.0 stored opens with the same answers, and saves again."""

import pickle
import shutil
from pathlib import Path

import joblib
import pytest
import torch

from tests.stored import cases_v2 as cases
from tests.stored.cases import citations, own_encoder
from torch_geometric_ndls import GPTGNN, FineTuned, embed

STORED = Path(__file__).parents[1] / 'stored' / 'v2'
EXPECTED = torch.load(STORED / 'expected.pt', weights_only=True)

pytestmark = pytest.mark.filterwarnings(
    'ignore::sklearn.exceptions.InconsistentVersionWarning'
)


def assert_same(answers, name):
    torch.testing.assert_close(answers, EXPECTED[name], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize('name', cases.ROW_MODELS)
def test_a_row_models_folder(name, tmp_path):
    make_graph, build = cases.ROW_MODELS[name]
    load = type(build()).load
    load(STORED / name).save(tmp_path)
    assert_same(cases.row_answers(load(tmp_path), make_graph()), name)


@pytest.mark.parametrize('name', cases.ROW_MODELS | cases.PICKLED)
def test_a_row_models_pickle(name):
    make_graph, _ = (cases.ROW_MODELS | cases.PICKLED)[name]
    model = pickle.loads(pickle.dumps(joblib.load(STORED / f'{name}.joblib')))
    assert_same(cases.row_answers(model, make_graph()), name)


@pytest.mark.parametrize('name', cases.PRETRAINED)
def test_a_pretrained_model(name, tmp_path):
    make_graph, node_type, _ = cases.PRETRAINED[name]
    GPTGNN.load(STORED / name).save(tmp_path)
    assert_same(
        embed(GPTGNN.load(tmp_path), make_graph(), node_type, transductive=True), name
    )


def test_an_own_encoder():
    model = GPTGNN.load(STORED / 'own_encoder', encoder=own_encoder())
    assert_same(embed(model, citations()), 'own_encoder')


@pytest.mark.parametrize('name', cases.TUNED)
def test_a_fine_tuned_model(name, tmp_path):
    FineTuned.load(STORED / name).save(tmp_path)
    graph = cases.TUNED[name][0]()
    assert_same(cases.tuned_answers(FineTuned.load(tmp_path), graph), name)


@pytest.mark.parametrize('run', [cases.pretraining, cases.finetuning])
def test_an_unfinished_run_resumes(run, tmp_path):
    folder, steps = shutil.copytree(STORED / run.__name__, tmp_path / 'run'), []
    for _ in range(2):
        model = run(checkpoint_dir=folder, callback=lambda e: steps.append(e['step']))
        assert_same(embed(model, cases.texts()), run.__name__)
    assert steps == [4]
    with pytest.raises(ValueError, match='lr was'):
        run(checkpoint_dir=folder, lr=0.5)
