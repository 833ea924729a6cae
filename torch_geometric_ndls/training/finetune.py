import copy
from collections.abc import Callable
from dataclasses import replace

import torch
from torch.nn import Module

from ..graph.hetero import Graph, read_graph
from ..inference.label_smoothing import NO_HOPS
from ..inference.network import NetworkPredictor
from ..nn.encoder import Encoder
from ..nn.module_encoder import as_encoder
from ..storage.folder import PathLike
from ..tasks import Task
from ..tasks.task_data import TaskData
from ..utils.seeding import seeded, training_scope
from .batching import Sampling, default_steps
from .checkpoint import encoder_to_resume
from .fine_tuned import FineTuned
from .refinement import choose_refinements, fit_row_model, unless_out_of_memory
from .task_batches import TaskLoader
from .trainer import Trainer

EVALUATIONS, MIN_STEPS = 20, 400
# Larger steps would overwrite what a trained encoder knows.
TRAINED_LR_SHARE = 0.3
# With a closed form it starts from good embeddings, which only many labels improve.
FULL_RATE_ROWS = 4000
LEAST_LR_SHARE = 0.1


def finetune(
    encoder: Module,
    graph: Graph,
    task: Task,
    *,
    time_attr: str | None = None,
    transductive: bool = False,
    freeze_encoder: bool = False,
    smooth_labels: bool = True,
    blend: bool | None = None,
    max_steps: int | None = None,
    batch_size: int = Sampling.batch_size,
    depth: int = Sampling.depth,
    width: int = Sampling.width,
    lr: float = 1e-3,
    encoder_lr_share: float | None = None,
    weight_decay: float = Trainer.weight_decay,
    max_grad_norm: float = Trainer.max_grad_norm,
    eval_every: int | None = None,
    patience: int | None = 4,
    seed: int = 0,
    device: torch.device | str | None = None,
    bf16: bool = False,
    num_workers: int | None = None,
    checkpoint_dir: PathLike | None = None,
    progress: bool | None = None,
    callback: Callable[[dict[str, float]], object] | None = None,
) -> FineTuned:
    """Trains a copy of an encoder, and a task's head, on the training split.

    The validation split chooses the weights, when to stop, the label smoothing and the
    blend. Without one, a fifth of the training split is held out. No other label is
    read. Where the splits follow one another in time, each row is trained on and
    predicted from the graph as it stood at its time.

    :class:`Sampling` explains ``batch_size``, ``depth`` and ``width``, and
    :class:`Trainer` the keywords from ``lr`` on.

    Args:
        encoder: A pre-trained model or its encoder, or an untrained encoder to learn
            from scratch. It stays as it was.
        graph: The graph as you hold it, with ``train_mask`` and ``val_mask``. New
            node and edge types are listed in a warning and get new weights.
        task: What to predict, such as ``NodeClassification('paper')``.
        time_attr: The attribute that holds times, by default the encoder's.
        transductive: Whether rows see the whole graph under a time split too.
        freeze_encoder: Whether to train the head alone.
        smooth_labels: Whether to try NDLS on the predictions of nodes. With ``False``
            the result is the network alone.
        blend: Whether to fit an :class:`NDLSClassifier` or :class:`NDLSRegressor` on
            the labels of nodes too, and try a weighted mean with it. By default as
            ``smooth_labels``.
        max_steps: The most batches. By default 20 epochs, 5 over labelled edges or a
            quarter of the links, but from 400 to 10,000, with 20 evaluations.
        encoder_lr_share: By default 1 from scratch. For a trained encoder it rises
            from 0.1 at 400 training rows to 1 at 4,000, and is 0.3 without a closed
            form, as for any task that hides edges.

    Raises:
        ValueError: If the graph or a setting is bad, before any training.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> model = pretrain(data, max_steps=2)
        >>> finetune(model, data, NodeClassification(), max_steps=2).predict(data).shape
        torch.Size([34])
    """
    if not isinstance(task, Task):
        raise ValueError(
            f"'task' must be a task, such as NodeClassification('paper') (got {task!r})"
        )
    sampling = Sampling(batch_size=batch_size, depth=depth, width=width)
    trainer = Trainer(
        max_steps=MIN_STEPS if max_steps is None else max_steps,
        lr=lr,
        encoder_lr_share=1.0 if encoder_lr_share is None else encoder_lr_share,
        weight_decay=weight_decay,
        max_grad_norm=max_grad_norm,
        eval_every=eval_every,
        patience=patience,
        seed=seed,
        device=device,
        bf16=bf16,
        num_workers=num_workers,
        checkpoint_dir=checkpoint_dir,
        progress=progress,
        callback=callback,
    )
    with training_scope(), seeded(seed):
        checked, task = read_graph(graph), copy.deepcopy(task)
        begun, old_run = encoder_to_resume(FineTuned, checkpoint_dir, encoder)
        given = as_encoder(begun or encoder, checked, time_attr, copy=True, refit=True)
        given = given.adapted(checked, time_attr)
        data = task.data = task.read(checked, given.prepare)
        data.read_splits(seed, transductive, time_attr is not None, not old_run)
        model = FineTuned(_encoder_to_train(given, data), task)
        data.start(model.encoder)
        loader = TaskLoader(task, sampling, seed)

    if max_steps is None:
        steps = default_steps(int(task.epochs * len(loader.parts)), MIN_STEPS)
        steps = old_run.get('max_steps', steps)
        every = eval_every or steps // EVALUATIONS
        trainer = replace(trainer, max_steps=steps, eval_every=every)
    if encoder_lr_share is None and given.trained:
        share = old_run.get('encoder_lr_share', TRAINED_LR_SHARE)
        if model.prepare.closed_form is not None:
            share = min(max(len(data.split.train) / FULL_RATE_ROWS, LEAST_LR_SHARE), 1)
        trainer = replace(trainer, encoder_lr_share=share)
    trainable = [p for p in model.encoder.parameters() if p.requires_grad]
    for parameter in trainable:
        parameter.requires_grad_(not freeze_encoder)

    def finish() -> None:
        for parameter in trainable:
            parameter.requires_grad_()
        blended = smooth_labels if blend is None else blend
        _refine(model, smooth_labels, blended, seed)

    trainer.fit(
        model,
        loader,
        loader.validation,
        monitor='score',
        identity=lambda: {**loader.identity(), 'freeze_encoder': freeze_encoder},
        finish=finish,
    )
    del task.data
    return model


def _encoder_to_train(given: Encoder, data: TaskData) -> Encoder:
    """Its scales come from what is visible up to the last validation row."""
    time = None if data.time is None else data.time[torch.cat(data.split)]
    visible = data.views.until(time, data.given.edge_types)
    encoder = given.fitted_to(visible, whole=data.given)
    if data.hides_edges(data.views.visible):
        encoder.restrict_input(visible)
    for edge_type, labels in data.views.edge_labels.items():
        encoder = encoder.with_edge_labels(edge_type, labels.size(1))
    return encoder


def _refine(model: FineTuned, smooth: bool, blend: bool, seed: int) -> None:
    """Fits all that comes after the network."""
    encoder, data = model.encoder, model.task.data
    row_model = fit_row_model(data, seed) if blend else None
    with (
        seeded(seed),
        unless_out_of_memory('The network is neither smoothed nor blended'),
    ):
        blind, known = choose_refinements(
            NetworkPredictor(encoder, data), smooth, row_model
        )
        model.smoothing, model.blend = blind
        model.known_smoothing, model.known_blend = known
        if model.smoothing is None and (any(blind) or any(known)):
            model.smoothing = NO_HOPS  # None would switch the other steps off too.
        model.row_model = row_model if blind.blend or known.blend else None
    with (
        seeded(seed),
        unless_out_of_memory('The last choices on validation are not made'),
    ):
        data.calibrate(model.refined(encoder, data, data.known[:0]))
    data.hand_over(encoder)
