import copy

import pytest
import torch

from tests.graphs import QUICK, academic, same_weights, small_encoder
from torch_geometric_ndls import NDLSLabels, NodeClassification, finetune

TASK = NodeClassification('paper')


def tune(graph, **settings):
    return finetune(small_encoder(graph), graph, TASK, **{**QUICK, **settings})


def test_it_learns_and_leaves_the_encoder_as_it_was():
    graph = academic(num_papers=270)
    encoder = small_encoder(graph, num_layers=2)
    before = copy.deepcopy(encoder)
    tuned = finetune(encoder, graph, TASK, max_steps=30, lr=0.01)
    assert tuned.evaluate(graph)['accuracy'] > 0.85
    assert same_weights(encoder, before)
    assert not same_weights(tuned.encoder, before)


def test_a_frozen_encoder_stays():
    tuned = tune(academic(), freeze_encoder=True)
    assert same_weights(tuned.encoder, small_encoder(academic()))
    assert tuned.task.head.weight.any()


def test_labels_and_splits_in_other_forms_give_the_same_model():
    graph, other = academic(), academic()
    papers, ids = other['paper'], torch.tensor([3, 7, 20])
    labelled = papers.train_mask | papers.val_mask
    papers.y = ids[papers.y].float().where(labelled, torch.nan)[:, None]
    papers.train_idx = papers.pop('train_mask').nonzero()[:, 0].flip(0)
    first, second = tune(graph), tune(other)
    assert same_weights(first, second)
    assert second.classes_.equal(ids)
    del papers.y
    assert second.predict(other).equal(ids[first.predict(graph)])


def test_training_labels_are_held_out_without_a_validation_split():
    graph = academic()
    del graph['paper'].val_mask
    assert 'val_accuracy' in tune(graph).history[0]


def test_label_smoothing_is_ndls_labels_and_is_kept_only_where_it_gains():
    graph = academic(num_papers=270)
    encoder = small_encoder(graph)
    encoder.register_forward_pre_hook(lambda _, args: (args[0], {}))  # No messages.
    tuned = finetune(encoder, graph, TASK, max_steps=15, eval_every=15, lr=0.02)
    settings, smoothed = tuned.smoothing, tuned.predict_proba(graph)
    gained = tuned.evaluate(graph, 'val')['accuracy']
    tuned.smoothing = None
    assert gained > tuned.evaluate(graph, 'val')['accuracy']

    graph['paper'].y_soft = tuned.predict_proba(graph)
    eps, max_hops, alpha, _ = settings
    transform = NDLSLabels(eps=eps, max_hops=max_hops, alpha=alpha, r=0.0)
    expected = transform(graph)['paper'].y_soft
    torch.testing.assert_close(smoothed, expected, atol=1e-3, rtol=0)

    unrelated = academic(num_papers=270, on_topic=0.0)
    unrelated['paper'].x = torch.eye(3)[unrelated['paper'].y]
    assert tune(unrelated, max_steps=20, lr=0.01).smoothing is None


@pytest.mark.parametrize(
    ('attr', 'value', 'message'),
    [
        ('val_mask', torch.ones(90, dtype=torch.bool), 'overlap'),
        ('train_mask', torch.zeros(90, dtype=torch.bool), 'empty'),
        ('train_mask', torch.ones(90, 10, dtype=torch.bool), 'pick one'),
        ('y', None, 'no labels'),
    ],
)
def test_bad_splits_are_refused(attr, value, message):
    graph = academic()
    setattr(graph['paper'], attr, value)
    with pytest.raises(ValueError, match=message):
        tune(graph)
