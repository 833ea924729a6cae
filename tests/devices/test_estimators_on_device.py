import pytest

import torch_geometric_ndls as ndls
from tests.graphs import academic


@pytest.mark.parametrize('is_there', [False, True], ids=['CPU graph', 'device graph'])
def test_the_classifier_trains_on_the_device(is_there, device):
    graph = academic().to(device if is_there else 'cpu')
    base = ndls.TorchModel(epochs=2, device=device)
    model = ndls.NDLSClassifier(base, node_type='paper', seed=0).fit(graph)
    there, here = (
        model.predict_proba(g, known='train_mask')
        for g in (academic().to(device), academic())
    )
    assert there.device == device and here.is_cpu
    assert (there.cpu() - here).abs().max() < 1e-3
