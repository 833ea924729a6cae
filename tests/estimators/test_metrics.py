import pytest
import torch

from torch_geometric_ndls.estimators.metrics import evaluate


def problem(size):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(size, 4, generator=generator)
    return logits, logits.softmax(1).multinomial(1, generator=generator)[:, 0]


def test_the_soft_score_tends_to_the_accuracy():
    logits, y = problem(100_000)
    score = evaluate(logits.softmax(1), y)
    assert score.soft == pytest.approx(score.value, abs=1e-3)


def test_the_soft_score_ignores_overall_confidence():
    logits, y = problem(100)
    bold, timid = (evaluate((logits * scale).softmax(1), y) for scale in (2, 0.1))
    assert bold == pytest.approx(timid, abs=1e-4)


def test_a_tie_earns_a_guess():
    y = problem(100)[1]
    assert evaluate(torch.full((100, 4), 0.25), y).soft == pytest.approx(0.25)
