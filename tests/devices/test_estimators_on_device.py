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


def test_the_regressor_the_blocks_and_bound_models_answer_on_the_device(device):
    graph = academic()
    graph['paper'].y = graph['paper'].x[:, 0]
    graph, base = graph.to(device), ndls.TorchModel(epochs=2, device=device)
    settings = {'node_type': 'paper', 'feature_eps': 0.1, 'feature_hops': 2}
    served = ndls.NDLSRegressor(base, **settings).fit(graph).bind(graph)
    new = type(graph)(paper={'x': graph['paper'].x[:2]})
    assert served.predict([0]).device == served.predict(new=new).device == device
    transform = ndls.NeighborhoodFeatures(['own', 'means'], node_types='paper')
    assert transform(graph)['paper'].x.device == device
