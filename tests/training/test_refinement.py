import pytest
import torch

from tests.graphs import QUICK, academic, small_encoder
from torch_geometric_ndls import NDLSClassifier, NodeClassification, finetune
from torch_geometric_ndls.inference import label_smoothing
from torch_geometric_ndls.tasks.task_data import TaskData
from torch_geometric_ndls.training import refinement


def tune(**settings):
    graph = academic()
    settings = {**QUICK, 'max_steps': 1, **settings}
    task = NodeClassification('paper')
    tuned = finetune(small_encoder(graph), graph, task, **settings)
    return tuned.predict_proba(graph)


@pytest.fixture(scope='module')
def network_alone():
    return tune(smooth_labels=False)


def exhaust_torch(*_):
    torch.empty(2**60, dtype=torch.uint8)


def exhaust_python(*_):
    bytearray(2**60)


def exhaust_device(*_):
    raise torch.OutOfMemoryError('CUDA out of memory')


STEPS = {
    'row model': (
        NDLSClassifier,
        'fit_labels',
        {'smooth_labels': False, 'blend': True},
    ),
    'smoothing': (refinement, 'Smoothed', {'blend': False}),
    'calibration': (TaskData, 'calibrate', {'smooth_labels': False}),
}


@pytest.mark.parametrize('step', STEPS)
def test_only_running_out_of_memory_is_survived(monkeypatch, network_alone, step):
    owner, name, settings = STEPS[step]
    for exhaust in (exhaust_torch, exhaust_python, exhaust_device):
        monkeypatch.setattr(owner, name, exhaust)
        with pytest.warns(UserWarning, match='memory ran out'):
            assert tune(**settings).equal(network_alone)
    monkeypatch.setattr(owner, name, lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match='size'):
        tune(**settings)


def test_steps_beyond_a_limit_say_so(monkeypatch, network_alone):
    monkeypatch.setattr(label_smoothing, 'MAX_SCORES', 10)
    monkeypatch.setattr(refinement, 'MAX_SCORES', 10)
    with (
        pytest.warns(UserWarning, match='smoothing is skipped.*limit is 10'),
        pytest.warns(UserWarning, match='not blended.*limit is 10'),
    ):
        assert tune().equal(network_alone)
