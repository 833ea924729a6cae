"""Chooses the steps after the network: label smoothing, and a blend."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ..estimators import NDLSClassifier, NDLSRegressor
from ..graph.hetero import CheckedGraph
from ..graph.lazy import is_on_disk
from ..inference.label_smoothing import MAX_SCORES, Smoothed, can_smooth, candidates
from ..inference.network import NetworkPredictor
from ..inference.refined import NO_BLEND, Refinement
from ..labels.blending import blend_weights, choose
from ..smoothing.labels import LabelSmoothing
from ..tasks import Task
from ..tasks.node_task import NodeRows
from ..tasks.targets import LabelTarget

RowModel = NDLSClassifier | NDLSRegressor

# Each candidate's predictions of the validation rows are kept, so those are limited.
MAX_VAL_SCORES, MIN_VAL_ROWS = 2**21, 2048


@contextmanager
def unless_out_of_memory(consequence: str) -> Iterator[None]:
    """Gives up a step for which memory runs out, so that the network is not lost."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On the CPU, torch's error has no class of its own.
        if not (
            isinstance(error, MemoryError | torch.OutOfMemoryError)
            or 'DefaultCPUAllocator' in str(error)
        ):
            raise
        warnings.warn(f'{consequence}: memory ran out ({error!r})', stacklevel=3)


def fit_row_model(task: Task, graph: CheckedGraph, seed: int) -> RowModel | None:
    """The row model for a task's labels, if it has nodes to predict and they fit."""
    target, node_type = task.target, task.key(graph)
    if not (isinstance(target, LabelTarget) and isinstance(node_type, str)):
        return None
    if len(task.split.val) == 0:
        return None
    model = (NDLSRegressor if target.kind == 'regression' else NDLSClassifier)(
        node_type=node_type,
        edge_types=task.arguments().get('edge_types'),
        time_attr=task.prepare.time_attr,
        transductive=task.time_grid is None,
        seed=seed,
        **target.options(),
    )
    labels = target.labels(task.table(graph), task.split)
    try:
        _check_limits(task, graph)
        with unless_out_of_memory(NO_BLEND):
            return model.fit_labels(graph, node_type, labels)
    except ValueError as error:  # No reason to lose the network.
        warnings.warn(f'{NO_BLEND}: {error}', stacklevel=2)
    return None


def _check_limits(task: Task, graph: CheckedGraph) -> None:
    if (count := task.num_rows * task.target.width) > MAX_SCORES:
        raise ValueError(
            f'it would hold {count:,} scores, and its limit is {MAX_SCORES:,}'
        )
    if any(is_on_disk(nodes.get('x')) for nodes in graph.node_stores):
        raise ValueError('it would read all features, which are not in memory')


def choose_refinements(
    network: NetworkPredictor,
    graph: CheckedGraph,
    smooth: bool,
    row_model: RowModel | None,
) -> tuple[Refinement, Refinement]:
    """The best on the validation rows: with no label known, and with the training's."""
    task, (train, val) = network.task, network.task.split
    smooth = smooth and can_smooth(task)
    if not (isinstance(task, NodeRows) and len(val) and (smooth or row_model)):
        return Refinement(), Refinement()
    size = max(MAX_VAL_SCORES // task.target.width, MIN_VAL_ROWS)
    val = val[torch.randperm(len(val))[:size]].sort().values
    answers = task.answers_of(val, torch.arange(task.target.width))
    smoothed = Smoothed(network, val) if smooth else None
    plain = network.dense(val) if smoothed is None else smoothed.predictions[val]

    def score(predictions: Tensor) -> float:
        return task.target.score([(predictions, answers)])

    def refine(known: Tensor) -> Refinement:
        options: dict[LabelSmoothing | None, Tensor] = {None: plain}
        if smoothed is not None:
            sources = task.sources(graph, known)
            settings = candidates(task, sources)
            options.update(zip(settings, smoothed(settings, sources), strict=True))
        best = choose(options, score)
        if row_model is None:
            return Refinement(best)
        other = row_model.predict_values(graph, val, known).to(plain)
        _, blend = blend_weights([options[best], other], score)
        return Refinement(best, blend)

    blind = refine(train[:0])
    return blind, blind if task.is_visible(train).all() else refine(train)
