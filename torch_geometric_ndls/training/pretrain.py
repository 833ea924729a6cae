import inspect
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, overload

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import HeteroData

from ..features.prepare import PrepareGraph
from ..graph.derived import LAYOUT_ATTR
from ..graph.exposure import Exposure
from ..graph.hetero import Graph, NodeType, as_cpu_hetero, store_name
from ..graph.subgraph import masks_until, part_of
from ..graph.time import DEFAULT_TIME_ATTR, SCALED_TIME
from ..nn.context import context_of, find_context
from ..objectives.gpt_gnn import GPTGNN
from ..objectives.objective import NodeTypes, Objective, resolve_targets
from ..sampler.batch import sample_batch
from ..sampler.budget import BudgetSampler
from ..sampler.masking import MaskedBatch
from ..utils.seeding import seeded
from .batching import Sampling, ShuffledRows, default_steps, even_parts, route_keywords
from .checkpoint import digest, fingerprint
from .trainer import Trainer

HELD_OUT_SHARE = 0.05
MAX_HELD_OUT = 1024
MAX_MASKINGS = 5
# Targets send nothing to other nodes, so a batch must leave most of a graph in place.
MAX_BATCH_SHARE = 0.125
EPOCHS, MIN_STEPS = 8, 400

Model = TypeVar('Model', bound=Objective)


@overload
def pretrain(
    graph: Graph, node_type: NodeTypes = ..., *, objective: type[Model], **settings: Any
) -> Model: ...


@overload
def pretrain(graph: Graph, node_type: NodeTypes = ..., **settings: Any) -> GPTGNN: ...


def pretrain(
    graph: Graph,
    node_type: NodeTypes = None,
    *,
    encoder: Module | None = None,
    objective: type[Objective] = GPTGNN,
    time_attr: str | None = None,
    max_time: float | None = None,
    replace_features: Iterable[NodeType] = (),
    **settings: Any,
) -> Objective:
    """Pre-trains an encoder on a graph, reading no labels.

    A twentieth of the targets is held out, and the weights with the lowest loss on
    them are kept. ``model.history`` has both losses and the held-out edge MRR.

    Args:
        graph: A ``HeteroData`` or ``Data``, as you hold it. It is not changed.
        node_type: The type whose nodes are generated, or a list of types, which then
            take turns. Left out for a ``Data``.
        encoder: By default a new :class:`HGTEncoder`. Your own module is trained in
            place. It takes ``(x_dict, edge_index_dict)`` in the order of
            ``PrepareGraph()(graph).metadata()``, or ``(x, edge_index)`` for a ``Data``.
        objective: :class:`GPTGNN`, :class:`GraphAutoencoder`,
            :class:`UnsupervisedSAGE` or :class:`GraphInfomax`.
        time_attr: The node or edge attribute that holds times. By default
            ``'time'``, where present.
        max_time: The last time that pre-training sees anything of.
        replace_features: Node types whose ``x`` was made from their neighbours'
            features; see :class:`PrepareGraph`.
        **settings: The arguments of :class:`Trainer`, such as ``max_steps``, ``seed``
            and ``checkpoint_dir``, of :class:`Sampling`, and of the objective, such
            as ``text_attr``. Here ``max_steps`` defaults to 8 epochs, but between 400
            and 10,000.

    Raises:
        ValueError: If the graph or a setting is bad, before any training.

    Example:
        >>> model = pretrain(graph, 'paper', time_attr='year', max_time=2013)
        >>> z = embed(model.encoder, graph, 'paper')
    """
    if not (isinstance(objective, type) and issubclass(objective, Objective)):
        raise ValueError(
            f"'objective' must be one of the classes GPTGNN, GraphAutoencoder, "
            f'UnsupervisedSAGE and GraphInfomax (got {objective!r})'
        )
    own_settings = tuple(inspect.signature(objective).parameters)[2:]
    for_trainer, for_sampling, for_objective = route_keywords(
        settings, Trainer, Sampling, others=own_settings
    )
    sampling, seed = Sampling(**for_sampling), Trainer(**for_trainer).seed
    if encoder is not None and (context := find_context(encoder)):
        time_attr = time_attr or context.prepare.time_attr
        replace_features = replace_features or context.prepare.replace_features

    graph = _inputs_only(graph, time_attr, settings.get('text_attr'))
    targets = resolve_targets(graph, node_type)
    prepare = PrepareGraph(time_attr, replace_features).fit(graph, max_time=max_time)
    exposure = Exposure.to(prepare.add_reverses(graph), time_attr, max_time)
    if max_time is not None:
        graph = part_of(graph, masks_until(graph, time_attr, max_time))
    with seeded(seed):
        model = objective.for_graph(graph, targets, encoder, prepare, **for_objective)
    context = context_of(model.encoder)
    if exposure not in context.exposures:
        context.exposures += (exposure,)
    batches = _Batches(model, graph, sampling, seed)
    _check_something_to_learn(model, batches.graph)

    per_epoch = sum(rows.per_epoch for rows in batches.rows.values())
    steps = default_steps(EPOCHS * per_epoch, MIN_STEPS)
    trainer = Trainer(**{'max_steps': steps, **for_trainer})
    trainer.fit(model, batches, batches.validation, identity=batches.identity)
    return model


class _Batches:
    """Samples and masks the training batch of a given number, and the held-out ones."""

    def __init__(
        self, model: Objective, graph: HeteroData, sampling: Sampling, seed: int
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
            if masker.attributes is not None
        }
        graph = fingerprint(self.graph, ('x', 'edge_index', SCALED_TIME))
        return {**vars(self.sampling), **graph, **texts}

    def _make(
        self, node_type: NodeType, targets: Tensor, held_out: dict[NodeType, Tensor]
    ) -> MaskedBatch:
        batch = sample_batch(self.graph, self.sampler, {node_type: targets})
        return self.maskers[node_type](batch, targets, held_out)


def _inputs_only(graph: Graph, time_attr: str | None, text_attr: Any) -> HeteroData:
    """The graph on the CPU, without labels and all else that is not asked for."""
    texts = text_attr.values() if isinstance(text_attr, dict) else [text_attr]
    kept = {
        'x',
        'edge_index',
        'num_nodes',
        LAYOUT_ATTR,
        time_attr or DEFAULT_TIME_ATTR,
        *texts,
    }
    graph = as_cpu_hetero(graph)
    for store in graph.stores:
        for key in set(store.keys()) - kept:
            del store[key]
    return graph


def _check_something_to_learn(model: Objective, graph: HeteroData) -> None:
    gpt = model if isinstance(model, GPTGNN) else None
    for node_type in model.node_types:
        if gpt and node_type in gpt.generators:
            continue
        name = store_name(node_type)
        if not any(s.num_edges for t, s in graph.edge_items() if t[2] == node_type):
            raise ValueError(f'{name} has no edges to learn from')
        if gpt and gpt.mask_ratio == 0:
            raise ValueError(f'With mask_ratio=0, {name} has nothing to generate')
        if gpt and gpt.attribute_weight:
            message = f'{name} has no attributes, so only edges are generated'
            warnings.warn(message, stacklevel=3)
