import copy
import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module

from ..features.encoder.prepare import PrepareGraph
from ..graph.clock import TimeLike
from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    Graph,
    NodeType,
    read_graph,
    store_name,
)
from ..graph.reverse import check_reverses
from ..graph.seen import ORIGINAL_ID, original_ids, validation_links
from ..graph.subgraph import keep_edges, masks_until, part_of
from ..graph.time import SCALED_TIME, read_cut_off
from ..nn.module_encoder import find_encoder
from ..objectives.gpt_gnn import GPTGNN
from ..objectives.objective import NodeTypes, Objective
from ..sampler.batch import MaskedBatch, sample_batch
from ..sampler.budget import BudgetSampler
from ..storage.folder import PathLike
from ..utils.digest import digest
from ..utils.seeding import seeded, training_scope
from .batching import Sampling, ShuffledRows, default_steps, even_parts
from .checkpoint import encoder_to_resume, fingerprint
from .trainer import Trainer

HELD_OUT_SHARE = 0.05
MAX_HELD_OUT = 1024
MAX_MASKINGS = 5
# Targets send nothing to other nodes, so a batch must leave most of a graph in place.
MAX_BATCH_SHARE = 0.125
EPOCHS, MIN_STEPS = 3, 50
# The rounds of sampling: one for each layer of the default encoder.
DEPTH = 2
# An evaluation costs about as much as three steps.
MIN_EVAL_EVERY = 17
# Structure is an embedding of the graph already, which larger steps would overwrite.
STRUCTURE_LR_SHARE = 0.25
# At this pace, Adam's usual rate of 0.01 keeps what was learned. A power of 2 is exact.
PRETRAINED_PACE = 1 / 16
# The defaults of the releases whose unfinished runs can be resumed.
OLD_DEFAULTS = {'temperature': 0.1, 'queue_size': 512, 'edge_inputs': True}

Model = TypeVar('Model', bound=Objective)


def pretrain(
    graph: Graph,
    node_type: NodeTypes = None,
    *,
    encoder: Module | None = None,
    objective: type[Model] = GPTGNN,  # type: ignore[assignment]
    time_attr: str | None = None,
    max_time: TimeLike | None = None,
    replace_features: Iterable[NodeType] | None = None,
    max_steps: int | None = None,
    batch_size: int = Sampling.batch_size,
    depth: int | None = None,
    width: int = Sampling.width,
    lr: float = Trainer.lr,
    encoder_lr_share: float | None = None,
    weight_decay: float = Trainer.weight_decay,
    max_grad_norm: float = Trainer.max_grad_norm,
    eval_every: int | None = None,
    patience: int | None = 2,
    seed: int = 0,
    device: torch.device | str | None = None,
    bf16: bool = False,
    num_workers: int | None = None,
    checkpoint_dir: PathLike | None = None,
    progress: bool | None = None,
    callback: Callable[[dict[str, float]], object] | None = None,
    **objective_kwargs: Any,
) -> Model:
    """Pre-trains an encoder on a graph, reading no labels.

    By default it first solves attribute generation in closed form, and then trains a
    network whose output is added to that solution; see :class:`GPTGNN`.

    A twentieth of the targets is held out. Training stops when their loss has not
    fallen for ``patience`` evaluations, and keeps the weights with the lowest.
    ``model.history`` has both losses and the held-out edge MRR. Of each relation
    without times, no batch holds the tenth of the links that :class:`LinkPrediction`
    validates on.

    :class:`Sampling` explains ``batch_size``, ``depth`` and ``width``, and
    :class:`Trainer` the keywords from ``lr`` on.

    Args:
        graph: A ``HeteroData`` or ``Data`` as you hold it, or a ``FeatureStore`` and a
            ``GraphStore`` as a pair. It is not changed.
        node_type: The type whose nodes are generated, or a list of types, which then
            take turns. Left out for a ``Data``.
        encoder: By default a new :class:`HGTEncoder`. One that you give is trained in
            place. Your own module takes ``(x_dict, edge_index_dict)`` in the order of
            ``PrepareGraph()(graph).metadata()``, or ``(x, edge_index)`` for a ``Data``.
        objective: :class:`GPTGNN`, or another subclass of :class:`Objective`.
        time_attr: The node or edge attribute that holds times. By default
            ``'time'``, where present.
        max_time: The last time that pre-training sees anything of.
        replace_features: Node types whose ``x`` was made from their neighbours'
            features. By default means of those are found; see :class:`PrepareGraph`.
        max_steps: The number of batches. By default 3 epochs, but from 50 to 10,000.
        depth: By default 2. Raise it for an encoder of more layers.
        encoder_lr_share: By default 1, or 0.25 where the targets' input is the graph's
            structure.
        **objective_kwargs: The objective's own arguments, such as ``text_attr``.

    Raises:
        ValueError: If the graph or a setting is bad, before any training.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> model = pretrain(KarateClub()[0], max_steps=2)
        >>> model.history[-1]['step']
        2
    """
    _check_objective(objective, objective_kwargs)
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
    with training_scope():
        graph = _without_labels(read_graph(graph))
        check_reverses(graph)
        encoder, old_run = encoder_to_resume(objective, checkpoint_dir, encoder)
        depth = old_run.get('depth', DEPTH) if depth is None else depth
        sampling = Sampling(batch_size=batch_size, depth=depth, width=width)
        if old_run:
            trainer = replace(trainer, patience=old_run.get('patience'))
        if old_run and issubclass(objective, GPTGNN):
            objective_kwargs = OLD_DEFAULTS | objective_kwargs
        prepare = _options(graph, encoder, time_attr, replace_features)
        if max_time is not None:
            graph = _until(graph, prepare.time_attr, max_time)
        with seeded(seed):
            model = objective.for_graph(
                graph, node_type, encoder, prepare, **objective_kwargs
            )
        thinned = set() if old_run else _untimed(graph, prepare)
        visible = copy.copy(graph)
        for edge_type in thinned:
            pairs = graph[edge_type].edge_index
            keep_edges(visible[edge_type], ~validation_links(graph, edge_type, pairs))
        batches = _Batches(model, visible, sampling, seed)
        for target in model.node_types:
            model.check(batches.graph, target)
        graph = model.prepare.add_reverses(graph)
        for edge_type, reverse in model.prepare.schema.reverses.items():
            if edge_type <= reverse:
                held_out = not thinned.isdisjoint((edge_type, reverse))
                model.encoder.seen.add(graph, edge_type, held_out=held_out)

    if max_steps is None:
        per_epoch = sum(rows.per_epoch for rows in batches.rows.values())
        steps = old_run.get('max_steps') or default_steps(EPOCHS * per_epoch, MIN_STEPS)
        every = min(max(math.ceil(steps / 10), MIN_EVAL_EVERY), 500)
        every = old_run.get('eval_every', eval_every or every)
        trainer = replace(trainer, max_steps=steps, eval_every=every)
    is_structural = model.prepare.input.structures.keys() >= set(model.node_types)
    if encoder_lr_share is None and is_structural:
        trainer = replace(trainer, encoder_lr_share=STRUCTURE_LR_SHARE)

    def finish() -> None:
        if model.prepare.closed_form is not None:
            model.encoder.set_pace(PRETRAINED_PACE)

    trainer.fit(
        model, batches, batches.validation, identity=batches.identity, finish=finish
    )
    return model


class _Batches:
    """Samples and masks the training batch of a given number, and the held-out ones."""

    def __init__(
        self, model: Objective, graph: CheckedGraph, sampling: Sampling, seed: int
    ) -> None:
        self.sampling, self.node_types = sampling, model.node_types
        self.rows, self.held_out, self.sizes = {}, {}, {}
        for node_type in model.node_types:
            count = graph[node_type].num_nodes
            if count < 2:
                raise ValueError(
                    f'Pre-training needs at least two nodes in {store_name(node_type)} '
                    f'up to the time cut-off (got {count})'
                )
            with seeded(seed):
                order = torch.randperm(count)
            held = min(max(int(HELD_OUT_SHARE * count), 1), MAX_HELD_OUT)
            size = min(sampling.batch_size, max(int(MAX_BATCH_SHARE * count), 1))
            self.held_out[node_type], self.sizes[node_type] = order[:held], size
            self.rows[node_type] = ShuffledRows(order[held:], size, seed)

        self.graph = model.prepare.to_hetero(graph)
        self.sampler = BudgetSampler(self.graph, sampling.width, sampling.depth)
        self.maskers = {
            t: model.masker(graph, t, prepared=self.graph) for t in model.node_types
        }

    def __call__(self, number: int) -> MaskedBatch:
        turn, which = divmod(number, len(self.node_types))
        node_type = self.node_types[which]
        return self._make(node_type, self.rows[node_type][turn], self.held_out)

    def validation(self) -> Iterator[MaskedBatch]:
        for node_type, nodes in self.held_out.items():
            # Few nodes are masked several times, or chance would pick the weights.
            repeats = min(MAX_HELD_OUT // len(nodes), MAX_MASKINGS)
            for targets in even_parts(nodes, self.sizes[node_type]) * repeats:
                yield self._make(node_type, targets, {})

    def identity(self) -> dict[str, Any]:
        texts = {
            f'the texts of {node_type!r}': digest(masker.attributes)
            for node_type, masker in self.maskers.items()
            if isinstance(masker.attributes, Tensor)
        }
        graph = fingerprint(self.graph, ('x', 'edge_index', SCALED_TIME))
        return {**vars(self.sampling), **graph, **texts}

    def _make(
        self, node_type: NodeType, targets: Tensor, held_out: dict[NodeType, Tensor]
    ) -> MaskedBatch:
        batch = sample_batch(self.graph, self.sampler, {node_type: targets})
        return self.maskers[node_type](batch, targets, held_out)


def _check_objective(objective: object, keywords: dict[str, Any]) -> None:
    if not (isinstance(objective, type) and issubclass(objective, Objective)):
        raise ValueError(
            f"'objective' must be GPTGNN, GraphAutoencoder, UnsupervisedSAGE, "
            f'GraphInfomax or another subclass of Objective (got {objective!r})'
        )
    signature = inspect.signature(objective)
    try:
        signature.bind_partial(None, None, **keywords)
    except TypeError as error:
        own = [*inspect.signature(pretrain).parameters][2:-1]
        raise ValueError(
            f'pretrain() {error}. Valid are {own}, and for {objective.__name__} '
            f'{[*signature.parameters][2:]}'
        ) from None


def _without_labels(graph: CheckedGraph) -> CheckedGraph:
    graph = copy.copy(graph)
    for store in graph.stores:
        store.pop('y', None)
    return graph


def _untimed(graph: CheckedGraph, prepare: PrepareGraph) -> set[EdgeType]:
    """The other relations validate on their latest links, which `max_time` hides."""
    timed = prepare.times(graph).keys()
    return {t for t in graph.edge_types if timed.isdisjoint((t, *t[::2]))}


def _options(
    graph: CheckedGraph,
    encoder: Module | None,
    time_attr: str | None,
    replace_features: Iterable[NodeType] | None,
) -> PrepareGraph:
    """Those that were given, or else the encoder's."""
    built = None if encoder is None else find_encoder(encoder)
    old = PrepareGraph() if built is None else built.prepare
    if replace_features is None:
        replace_features = old.replace_features
    prepare = PrepareGraph(time_attr or old.time_attr, replace_features)
    if built is None or not built.trained:
        # Before any cut-off, since later nodes are in the means too.
        prepare.replaced = [t for t in old.replaced if t in graph.node_types]
        prepare.replaced = prepare.find_replaced(graph)
    return prepare


def _until(graph: CheckedGraph, time_attr: str | None, time: TimeLike) -> CheckedGraph:
    for node_type, store in graph.node_items():
        store[ORIGINAL_ID] = original_ids(graph, node_type)
    cut_off = read_cut_off(graph, time_attr, time)
    return part_of(graph, masks_until(graph, time_attr, cut_off))
