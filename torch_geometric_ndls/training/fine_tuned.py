import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .. import tasks
from ..estimators import NDLSClassifier, NDLSRegressor
from ..graph.hetero import Graph, graph_device, read_graph
from ..graph.rows import RowsLike
from ..inference.refined import Refined, Refinement
from ..inference.served_network import ServedNetwork
from ..labels.encoding import Values
from ..nn.encoder import Encoder
from ..nn.module_encoder import as_encoder
from ..objectives.encoder_model import EncoderModel
from ..smoothing.labels import LabelSmoothing
from ..tasks import Task
from ..tasks.predictor import Chunk
from ..tasks.task_data import TaskData
from ..utils.seeding import without_autocast
from .refinement import RowModel
from .task_batches import TaskBatches


class FineTuned(EncoderModel):
    """An encoder with a task's head, as :func:`finetune` returns it.

    Predictions use every neighbour, so they are the same on every call. The graph may
    be a new one, and results are on its device. ``rows`` picks the nodes or edges to
    predict, by default all. ``known`` picks those whose labels may be read; without
    it, none is. Both take a name such as ``'test_mask'``, a mask or an index.

    Attributes:
        task: The task, with its head.
        smoothing: The label smoothing that validation chose, which may be 0 hops. With
            ``None``, which you may set, predictions are the network's own.
        known_smoothing: The label smoothing of predictions with ``known`` labels.
        row_model: The row model that predictions are blended with, if any.
        blend: Its share of a prediction.
        known_blend: Its share of one with ``known`` labels.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> model = pretrain(data, max_steps=2)
        >>> finetune(model, data, NodeClassification(), max_steps=2).save('tuned')
        >>> FineTuned.load('tuned').predict(data, rows=[1, 2], known='train').shape
        torch.Size([2])
    """

    def __init__(self, encoder: Encoder, task: Task) -> None:
        super().__init__(encoder)
        self.task = task
        self.smoothing: LabelSmoothing | None = None
        self.known_smoothing: LabelSmoothing | None = None
        self.row_model: RowModel | None = None
        self.blend = self.known_blend = 0.0

    @property
    def classes_(self) -> Values:
        """What the columns of :meth:`predict_proba` stand for."""
        return self.task.target.classes

    def train(self, mode: bool = True) -> Self:
        """A frozen encoder stays in evaluation mode, so that its buffers stay too."""
        super().train(mode)
        if not any(p.requires_grad for p in self.encoder.parameters()):
            self.encoder.eval()
        return self

    def forward(self, batches: TaskBatches) -> dict[str, Tensor]:
        """The loss of some batches, and in evaluation mode their joint metrics."""
        task, losses, chunks = self.task, [], []
        for batch in batches.parts:
            graph = batch.with_label_dropout() if self.training else batch.graph
            first = {t: torch.arange(len(ids)) for t, ids in batch.seeds.items()}
            scores = task(self.encoder.encode(graph, first), batch.seeds, batch.rows)
            losses.append(task.loss(scores, batch.rows))
            if not self.training:
                predictions = task.probabilities(scores)
                chunks.append(Chunk(batch.rows, predictions, scores.columns))
        figures = {}
        if parts := list(task.data.with_answers(chunks)):
            figures = task.target.measure(parts) | {'score': task.target.score(parts)}
        loss = torch.stack(losses).mean()
        return {'loss': loss} | {
            name: torch.tensor(x, dtype=torch.double) for name, x in figures.items()
        }

    def predict(
        self, graph: Graph, rows: RowsLike | None = None, known: RowsLike | None = None
    ) -> Values:
        """Returns labels in the form that you gave them, or numbers in regression.

        A ranking task returns the best node, or -1 if there is no candidate.
        """
        with self._predictor(graph, known) as predictor:
            task = predictor.data.task
            index, place = predictor.data.select(rows).unique(return_inverse=True)
            empty = torch.empty(0, task.target.width, dtype=task.target.dtype)
            none = Chunk(index[:0], empty, index[:0])
            done: list[Tensor] = []
            parts: list[Any] = []
            for chunk in predictor.chunks(index) if len(index) else [none]:
                done.append(chunk.rows)
                parts.append(task.target.decide(chunk.predictions, chunk.columns))
        place = torch.cat(done).argsort()[place]
        if isinstance(parts[0], Tensor):
            return torch.cat(parts)[place].to(graph_device(graph))
        return np.take(np.concatenate(parts), place.numpy())

    def predict_proba(
        self, graph: Graph, rows: RowsLike | None = None, known: RowsLike | None = None
    ) -> Tensor:
        """Returns ``[num_rows, num_classes]``, in the order of ``classes_``.

        In a ranking task the columns are the graph's nodes of the destination type.
        For :class:`CandidateRanking` the matrix is sparse.
        """
        with self._predictor(graph, known) as predictor:
            rows = predictor.data.select(rows)
            return predictor.probabilities(rows).to(graph_device(graph))

    def evaluate(
        self, graph: Graph, split: RowsLike = 'test', known: RowsLike | None = None
    ) -> dict[str, float]:
        """The task's metrics on a split, and the ``share`` of it that was scored.

        Raises:
            ValueError: If the split has no answers, overlaps another or the known
                rows, or if the encoder was trained on its answers.
        """
        with self._predictor(graph, known) as predictor:
            return predictor.data.evaluate(predictor, split)

    def score_pairs(
        self, graph: Graph, edge_label_index: Tensor, known: RowsLike | None = None
    ) -> Tensor:
        """Scores pairs of nodes that need not be edges, each apart from the others.

        Args:
            graph: The graph as you hold it.
            edge_label_index: Sources over destinations, ``[2, num_pairs]``.
            known: The edges whose labels may be read.

        Returns:
            Class probabilities, ``[num_pairs, num_classes]``; numbers as from
            :meth:`predict` in regression; or a score for each pair in a ranking task.
        """
        with self._predictor(graph, known) as predictor:
            scores = predictor.data.score_pairs(predictor, edge_label_index)
        return scores.to(graph_device(graph))

    def recommend(
        self,
        graph: Graph,
        k: int = 10,
        rows: RowsLike | None = None,
        known: RowsLike | None = None,
        *,
        candidates: RowsLike | None = None,
        repeats: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """For :class:`LinkPrediction`, the best ``k`` destinations of source nodes.

        Args:
            graph: The graph as you hold it.
            k: The length of each list.
            rows: The sources, by default all.
            known: The validation and test edges that count as history.
            candidates: The destinations to choose from, such as the items in stock, as
                a mask, an index or an attribute's name. By default all.
            repeats: Whether a source's own links may be recommended again.

        Returns:
            Their ids, padded with -1, and their scores, each ``[num_rows, k]``.
        """
        with self._predictor(graph, known) as predictor:
            task = predictor.recommender
            ids, scores = task.recommend(predictor, k, rows, candidates, repeats)
        return ids.to(graph_device(graph)), scores.to(graph_device(graph))

    def bind(self, graph: Graph, known: RowsLike | None = None) -> ServedNetwork:
        """Does all the work that depends on a graph, to answer requests quickly.

        The result predicts the graph's rows, and new nodes if the rows are nodes; for
        links it has ``recommend(k, rows)`` and ``score_pairs(edge_label_index)``. It
        holds a copy of this model, and threads may share it.
        """
        with torch.no_grad(), without_autocast():
            return ServedNetwork(self._on(graph, known), graph_device(graph))

    def refined(self, encoder: Encoder, data: TaskData, known: Tensor) -> Refined:
        """The whole model on a graph, reading the labels of the ``known`` rows."""
        smoothing, blend = self.smoothing, self.blend
        if len(known):
            smoothing, blend = self.known_smoothing, self.known_blend
        refinement = Refinement()
        if self.smoothing is not None:
            smoothing = smoothing if smoothing and smoothing.max_hops else None
            refinement = Refinement(smoothing, blend if self.row_model else 0.0)
        return Refined(encoder, data, refinement, self.row_model, known)

    def settings(self) -> dict[str, Any]:
        return self.task.settings() | {
            'smoothing': [self.smoothing, self.known_smoothing],
            'blend': [self.blend, self.known_blend],
        }

    def extra_tensors(self) -> dict[str, Any]:
        return {'row_model': self.row_model.to_fields()} if self.row_model else {}

    @classmethod
    def from_settings(
        cls,
        encoder: Encoder,
        settings: dict[str, Any],
        tensors: dict[str, Any],
        **parts: Any,
    ) -> Self:
        task = _task_to_load(settings, parts.get('task'))
        task.restore(settings)
        task.build_head(encoder)
        model = cls(encoder, task)
        model.smoothing, model.known_smoothing = (
            setting and LabelSmoothing(*setting) for setting in settings['smoothing']
        )
        model.blend, model.known_blend = settings['blend']
        if 'row_model' in tensors:
            kind = NDLSRegressor if task.target.kind == 'regression' else NDLSClassifier
            model.row_model = kind.from_fields(**tensors['row_model'])
        return model

    def _on(self, graph: Graph, known: RowsLike | None) -> Refined:
        """A copy of the model on one graph."""
        checked = read_graph(graph)
        encoder = as_encoder(self.encoder, checked).adapted(checked)
        task = copy.deepcopy(self.task).eval()
        data = task.data = task.read(checked, encoder.prepare)
        none = torch.empty(0, dtype=torch.long)
        data.attach(none if known is None else data.table.rows(known, 'known'), none)
        return self.refined(encoder.eval(), data, data.known)

    @contextmanager
    def _predictor(self, graph: Graph, known: RowsLike | None) -> Iterator[Refined]:
        """:meth:`_on` for one call."""
        with torch.no_grad(), without_autocast():
            predictor = self._on(graph, known)
            yield predictor
        del predictor.data.task.data  # The two refer to each other, and hold the graph.


def _task_to_load(settings: dict[str, Any], given: Task | None) -> Task:
    name = settings['task']
    if given is None:
        if name not in tasks.__all__ or name.endswith('Task'):
            raise ValueError(
                f'The model was saved with your own task, a {name}: build it again and '
                f'pass it as load(path, task=task)'
            )
        task: Task = getattr(tasks, name)(**settings['arguments'])
        return task
    if not isinstance(given, Task):
        raise ValueError(f"'task' must be a task (got {given!r})")
    return copy.deepcopy(given)
