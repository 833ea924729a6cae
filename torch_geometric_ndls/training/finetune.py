import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..graph.hetero import Graph
from ..graph.time import SCALED_TIME
from ..nn.context import context_of
from ..nn.encoding import adapted_copy
from ..sampler.budget import BudgetSampler
from ..tasks import Task
from ..utils.seeding import seeded
from .batching import Sampling, ShuffledRows, default_steps, even_parts, route_keywords
from .checkpoint import digest, fingerprint
from .fine_tuned import FineTuned, TaskBatch
from .label_smoothing import choose_smoothing
from .trainer import Trainer

# Early stopping looks at no more rows than this; label smoothing is chosen on all.
MAX_VAL_ROWS = 4096
EPOCHS, MIN_STEPS = 20, 400
DEFAULTS = {'lr': 1e-3, 'patience': 4}
# Larger steps would overwrite what a trained encoder knows.
TRAINED_LR_SHARE = 0.3


def finetune(
    encoder: Module,
    graph: Graph,
    task: Task,
    *,
    time_attr: str | None = None,
    freeze_encoder: bool = False,
    smooth_labels: bool = True,
    **settings: Any,
) -> FineTuned:
    """Trains a copy of an encoder, and a task's head, on the training split.

    The validation split chooses the weights, when to stop and the label smoothing.
    Without one, a fifth of the training split is held out. No other label is read.

    Args:
        encoder: ``model.encoder`` of a pre-trained model, or an untrained encoder to
            learn from scratch. It stays as it was.
        graph: The graph as you hold it, with ``train_mask`` and ``val_mask``. New
            node and edge types are listed in a warning and get new weights.
        task: What to predict, such as ``NodeClassification('paper')``.
        time_attr: The attribute that holds times, by default the encoder's.
        freeze_encoder: Whether to train the head alone.
        smooth_labels: Whether to try NDLS on the predictions of a node task. It is
            kept if it gains on the validation split.
        **settings: The arguments of :class:`Trainer` and :class:`Sampling`. Here
            ``lr`` defaults to 1e-3, ``encoder_lr_share`` to 0.3 for an encoder that
            was trained before, ``patience`` to 4, and ``max_steps`` to 20 epochs, but
            between 400 and 10,000, with 20 evaluations.

    Raises:
        ValueError: If the graph or a setting is bad, before any training.

    Example:
        >>> tuned = finetune(model.encoder, graph, NodeClassification('paper'))
        >>> tuned.predict(graph)
    """
    if not isinstance(task, Task):
        raise ValueError(
            f"'task' must be a task, such as NodeClassification('paper') (got {task!r})"
        )
    for_trainer, for_sampling, _ = route_keywords(settings, Trainer, Sampling)
    sampling, seed = Sampling(**for_sampling), Trainer(**for_trainer).seed
    with seeded(seed):
        encoder = adapted_copy(encoder, graph, time_attr)
        task = copy.deepcopy(task)
        task.setup(graph, encoder, seed)
    batches = _Batches(task, sampling, seed)
    trained = context_of(encoder).trained
    share = TRAINED_LR_SHARE if trained else 1.0
    defaults: dict[str, Any] = {**DEFAULTS, 'encoder_lr_share': share}
    if 'max_steps' not in settings:
        steps = default_steps(EPOCHS * batches.rows.per_epoch, MIN_STEPS)
        defaults |= {'max_steps': steps, 'eval_every': steps // EPOCHS}
    trainer = Trainer(**{**defaults, **for_trainer})

    model = FineTuned(encoder, task)
    trainable = [p for p in encoder.parameters() if p.requires_grad]
    for parameter in trainable:
        parameter.requires_grad_(not freeze_encoder)
    trainer.fit(
        model,
        batches,
        batches.validation,
        monitor=task.monitor,
        identity=lambda: {
            **batches.identity(),
            'freeze_encoder': freeze_encoder,
            "the encoder's weights": trained and digest(*encoder.state_dict().values()),
        },
    )
    for parameter in trainable:
        parameter.requires_grad_()
    if smooth_labels:
        model.smoothing = choose_smoothing(encoder, task)
    task.detach()
    return model


class _Batches:
    """Samples the training batch of a given number, and the validation batches."""

    def __init__(self, task: Task, sampling: Sampling, seed: int) -> None:
        self.task, self.sampling = task, sampling
        self.sampler = BudgetSampler(task.graph, sampling.width, sampling.depth)
        train = task.split.train
        size = sampling.batch_size
        if task.is_visible(train).any():  # A batch hides its edges: leave most visible.
            size = min(size, max(len(train) // 4, 1))
        self.rows = ShuffledRows(train, size, seed)

    def __call__(self, number: int) -> TaskBatch:
        return self._make(self.rows[number])

    def validation(self) -> Iterator[TaskBatch]:
        val = self.task.split.val
        val = val[torch.randperm(len(val))[:MAX_VAL_ROWS]]
        return map(self._make, even_parts(val, self.sampling.batch_size))

    def identity(self) -> dict[str, Any]:
        labelled = torch.cat(self.task.split)
        return {
            **vars(self.sampling),
            **fingerprint(self.task.graph, ('x', 'edge_index', SCALED_TIME)),
            'the splits': digest(*self.task.split),
            'the labels': digest(self.task.answers_of(labelled)),
        }

    def _make(self, rows: Tensor) -> TaskBatch:
        batch = self.task.sample(self.sampler, rows)
        sizes = batch.batch_size_dict
        return TaskBatch(batch, {t: batch[t].n_id[:n] for t, n in sizes.items()}, rows)
