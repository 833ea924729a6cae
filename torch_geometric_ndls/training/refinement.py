"""The steps after the network: label smoothing, and a blend with a row model."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from ..estimators import NDLSClassifier, NDLSRegressor
from ..graph.hetero import CheckedGraph
from ..graph.lazy import is_on_disk
from ..nn.encoder import Encoder
from ..smoothing.labels import LabelSmoothing
from ..tasks import Task
from ..tasks.predictor import Chunk
from ..tasks.targets import LabelTarget
from .inference import NetworkPredictor
from .label_smoothing import MAX_SCORES, Smoothed, can_smooth, candidates

RowModel = NDLSClassifier | NDLSRegressor

NO_BLEND = 'The network is not blended with a row model'
BLEND_WEIGHTS = (0.5, 0.25, 0.75, 0.0, 1.0)
# Each candidate's predictions of the validation rows are kept, so those are limited.
MAX_VAL_SCORES, MIN_VAL_ROWS = 2**21, 2048


class Refinement(NamedTuple):
    """What validation chose.

    Attributes:
        smoothing: The label smoothing of the network's predictions, if any.
        blend: The row model's share of the result.
    """

    smoothing: LabelSmoothing | None = None
    blend: float = 0.0


class Refined(NetworkPredictor):
    """Predicts with a refinement, from the labels of ``known`` rows."""

    def __init__(
        self,
        encoder: Encoder,
        task: Task,
        graph: CheckedGraph,
        refinement: Refinement,
        row_model: RowModel | None,
        known: Tensor,
    ) -> None:
        super().__init__(encoder, task)
        self.graph, self.refinement = graph, refinement
        self.row_model, self.known = row_model, known

    def chunks(self, rows: Tensor) -> Iterator[Chunk]:
        smoothing, blend = self.refinement
        smoothing = smoothing if self.task.open_relations() else None
        if len(rows) == 0 or (smoothing is None and not blend):
            yield from super().chunks(rows)
            return
        network = NetworkPredictor(self.encoder, self.task)
        other = self._row_values(rows) if blend else None
        if other is not None and blend == 1:
            out = other.to(self.task.target.dtype)
        elif smoothing is None:
            out = network.dense(rows)
        else:
            sources = self.task.sources(self.graph, self.known)
            out = Smoothed(network, rows)([smoothing], sources)[0]
        out = out if other is None else out.lerp(other.to(out), blend)
        columns = torch.arange(out.size(1))
        for part in torch.arange(len(rows)).split(self.task.rows_per_chunk()):
            yield Chunk(rows[part], out[part], columns)

    def _row_values(self, rows: Tensor) -> Tensor | None:
        """The network reads graphs that a row model cannot, such as unrelated ones."""
        if self.row_model is None:
            return None
        # Bad labels are an error, and no reason to go without the row model.
        self.task.sources(self.graph, self.known)
        try:
            return row_values(self.row_model, self.graph, rows, self.known)
        except ValueError as error:
            warnings.warn(f'{NO_BLEND}: {error}', stacklevel=2)
            return None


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
    if len(val) == 0 or not (smooth or row_model):
        return Refinement(), Refinement()
    size = max(MAX_VAL_SCORES // task.target.width, MIN_VAL_ROWS)
    val = val[torch.randperm(len(val))[:size]].sort().values
    answers = task.answers_of(val, torch.arange(task.target.width))
    smoothed = Smoothed(network, val) if smooth else None
    plain = network.dense(val) if smoothed is None else smoothed.predictions[val]

    def score(predictions: Tensor) -> float:
        return task.target.score([(predictions, answers)])

    def choose(known: Tensor) -> Refinement:
        options: dict[LabelSmoothing | None, Tensor] = {None: plain}
        if smoothed is not None:
            sources = task.sources(graph, known)
            settings = candidates(task, sources)
            options.update(zip(settings, smoothed(settings, sources), strict=True))
        best = max(options, key=lambda setting: score(options[setting]))
        if row_model is None:
            return Refinement(best)
        other = row_values(row_model, graph, val, known).to(plain)
        blend = max(BLEND_WEIGHTS, key=lambda w: score(options[best].lerp(other, w)))
        return Refinement(best, blend)

    blind = choose(train[:0])
    return blind, blind if task.is_visible(train).all() else choose(train)


def row_values(
    model: RowModel, graph: CheckedGraph, rows: Tensor, known: Tensor
) -> Tensor:
    values = model.predict_values(graph, rows=rows, known=known if len(known) else None)
    return values.cpu()
