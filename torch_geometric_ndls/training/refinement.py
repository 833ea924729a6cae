"""Chooses the steps after the network: label smoothing, and a blend."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ..estimators import NDLSClassifier, NDLSRegressor
from ..graph.lazy import is_on_disk
from ..inference.label_smoothing import Smoothed, can_smooth, candidates
from ..inference.network import NetworkPredictor
from ..inference.refined import NO_BLEND, Refinement
from ..labels.blending import blend_weights, choose
from ..smoothing.labels import MAX_SCORES, LabelSmoothing
from ..tasks.node_task import NodeData, NodeRows
from ..tasks.targets import LabelTarget
from ..tasks.task_data import TaskData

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


def fit_row_model(data: TaskData, seed: int) -> RowModel | None:
    """The row model for a task's labels, if it has nodes to predict and they fit."""
    target = data.target
    if not (isinstance(data, NodeData) and isinstance(target, LabelTarget)):
        return None
    if len(data.split.val) == 0:
        return None
    model = (NDLSRegressor if target.kind == 'regression' else NDLSClassifier)(
        node_type=data.key,
        edge_types=data.task.edge_types,
        time_attr=data.prepare.time_attr,
        transductive=data.time is None,
        seed=seed,
        **target.options(),
    )
    labels = target.labels(data.table, data.split)
    try:
        _check_limits(data)
        with unless_out_of_memory(NO_BLEND):
            return model.fit_labels(data.given, data.key, labels, data.time is not None)
    except ValueError as error:  # No reason to lose the network.
        warnings.warn(f'{NO_BLEND}: {error}', stacklevel=2)
    return None


def _check_limits(data: TaskData) -> None:
    if (count := data.num_rows * data.target.width) > MAX_SCORES:
        raise ValueError(
            f'it would hold {count:,} scores, and its limit is {MAX_SCORES:,}'
        )
    if any(is_on_disk(nodes.get('x')) for nodes in data.given.node_stores):
        raise ValueError('it would read all features, which are not in memory')


def choose_refinements(
    network: NetworkPredictor,
    smooth: bool,
    row_model: RowModel | None,
) -> tuple[Refinement, Refinement]:
    """The best on the validation rows: with no label known, and with the training's."""
    data, (train, val) = network.data, network.data.split
    smooth = smooth and can_smooth(data)
    if not (isinstance(data, NodeRows) and len(val) and (smooth or row_model)):
        return Refinement(), Refinement()
    size = max(MAX_VAL_SCORES // data.target.width, MIN_VAL_ROWS)
    val = val[torch.randperm(len(val))[:size]].sort().values
    answers = data.answers_of(val, torch.arange(data.target.width))
    smoothed = Smoothed(network, val) if smooth else None
    plain = network.dense(val) if smoothed is None else smoothed.predictions[val]

    def score(predictions: Tensor) -> float:
        return data.target.score([(predictions, answers)])

    def refine(known: Tensor) -> Refinement:
        options: dict[LabelSmoothing | None, Tensor] = {None: plain}
        if smoothed is not None:
            sources = data.sources(known)
            settings = candidates(data, sources)
            options.update(zip(settings, smoothed(settings, sources), strict=True))
        best = choose(options, score)
        if row_model is None:
            return Refinement(best)
        other = row_model.predict_values(data.given, val, known).to(plain)
        _, blend = blend_weights([options[best], other], score)
        return Refinement(best, blend)

    blind = refine(train[:0])
    return blind, blind if data.is_visible(train).all() else refine(train)
