import pytest
import torch

from torch_geometric_ndls.labels.blending import blend_weights, choose


def closeness_to_zero(predictions):
    return -float(predictions.square().sum())


def test_of_equal_candidates_the_first_is_chosen():
    candidates = {'far': torch.tensor(3), 'a': torch.tensor(1), 'b': torch.tensor(-1)}
    assert choose(candidates, closeness_to_zero) == 'a'


def test_errors_that_cancel_are_blended_and_a_useless_model_is_left_out():
    predictions = list(torch.tensor([[9.0], [-3.0], [1.0]]))
    assert blend_weights(predictions, closeness_to_zero) == [0, 0.25, 0.75]


@pytest.mark.parametrize('seed', range(10))
def test_a_blend_is_never_worse_than_its_best_model(seed):
    predictions = torch.randn(5, 8, generator=torch.Generator().manual_seed(seed))
    weights = torch.tensor(blend_weights(list(predictions), closeness_to_zero))
    assert weights.min() >= 0
    assert weights.sum() == 1
    best = max(map(closeness_to_zero, predictions))
    assert closeness_to_zero(weights @ predictions) >= best
