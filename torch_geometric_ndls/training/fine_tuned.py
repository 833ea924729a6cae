import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import HeteroData

from .. import tasks
from ..graph.hetero import Graph, NodeType, as_cpu_hetero
from ..nn.context import context_of
from ..nn.encoding import adapted_copy, encode
from ..nn.saving import EncoderModel
from ..tasks import CandidateRanking, Task
from ..tasks.edge_ranking import EdgeRanking
from ..utils.checks import read_rows
from ..utils.seeding import seeded
from .inference import Chunk, gather_dense, predict_chunks
from .label_smoothing import LabelSmoothing, predict_smoothed

# A dense result past 4 GB is more likely a mistake than a wish.
MAX_DENSE_SCORES = 2**30


@dataclass(frozen=True)
class TaskBatch:
    """A subgraph that starts with the ``seeds`` that ``rows`` need."""

    graph: HeteroData
    seeds: dict[NodeType, Tensor]
    rows: Tensor

    def to(self, device: torch.device | str) -> Self:
        return replace(self, graph=copy.copy(self.graph).to(device))


class FineTuned(EncoderModel):
    """An encoder with a task's head, as :func:`finetune` returns it.

    Predictions use every neighbour, so they are the same on every call. The graph may
    be a new one. ``rows`` picks the nodes or edges to predict, as a mask or an index;
    by default all, in the graph's order.

    Attributes:
        task: The task, with its head.
        smoothing: The label smoothing that validation chose. Set it to ``None`` for
            the network's own predictions.
    """

    def __init__(
        self, encoder: Module, task: Task, smoothing: LabelSmoothing | None = None
    ) -> None:
        super().__init__(encoder)
        self.task = task
        self.smoothing = smoothing

    @property
    def classes_(self) -> Tensor:
        """What the columns of :meth:`predict_proba` stand for."""
        return self.task.classes

    def train(self, mode: bool = True) -> Self:
        """A frozen encoder stays in evaluation mode, so that its buffers stay too."""
        super().train(mode)
        if not any(p.requires_grad for p in self.encoder.parameters()):
            self.encoder.eval()
        return self

    def forward(self, batch: TaskBatch) -> dict[str, Tensor]:
        """The loss of a batch, and in evaluation mode its metrics."""
        device = next(iter(batch.graph.x_dict.values())).device
        first = {
            t: torch.arange(len(ids), device=device) for t, ids in batch.seeds.items()
        }
        scores = self.task(
            encode(self.encoder, batch.graph, first), batch.seeds, batch.rows
        )
        metrics = {} if self.training else self.task.metrics(scores, batch.rows)
        loss = self.task.loss(scores, batch.rows)
        return {'loss': loss, **{name: torch.tensor(x) for name, x in metrics.items()}}

    def predict(
        self, graph: Graph, rows: Tensor | None = None, known: Tensor | None = None
    ) -> Tensor:
        """Returns your class ids, rows of 0 and 1 for several labels, or in a ranking
        task the best node (-1 if there is no candidate).

        Args:
            graph: The graph as you hold it.
            rows: The rows to predict.
            known: The nodes whose labels label smoothing may spread. Without it, no
                label is read.
        """
        run = _Run(self, graph, rows, known)
        if run.task.multilabel:
            return (run.dense() > 0.5).long()
        out = torch.full_like(run.rows, -1)
        for places, proba, columns in run.chunks():
            if len(columns):
                value, best = proba.max(dim=1)
                out[places] = run.task.classes[columns[best]].where(value > 0, -1)
        return out

    def predict_proba(
        self, graph: Graph, rows: Tensor | None = None, known: Tensor | None = None
    ) -> Tensor:
        """Returns ``[num_rows, num_classes]``; see :meth:`predict` for the arguments.

        In a ranking task the columns are the graph's nodes of the destination type.
        For :class:`CandidateRanking` the matrix is sparse.
        """
        run = _Run(self, graph, rows, known)
        return run.sparse() if isinstance(run.task, CandidateRanking) else run.dense()

    def evaluate(self, graph: Graph, split: str = 'test') -> dict[str, float]:
        """The task's metrics on a split, and the ``share`` of it that was scored.

        Raises:
            ValueError: If the split has no answers, or pre-training saw some of them.
        """
        run = _Run(self, graph, None, None)
        rows = run.task.rows_of(run.graph, split)
        if rows is not None:
            run.rows = run.task.reveal(run.graph, rows)
        if rows is None or len(run.rows) == 0:
            raise ValueError(
                f"The graph has no '{split}_mask' with answers for {run.task}"
            )
        if leak := run.task.find_leak(run.graph, context_of(run.encoder), run.rows):
            raise ValueError(leak)
        totals: dict[str, float] = {}
        # F1 is no mean over rows, so only ranking metrics are taken chunk by chunk.
        is_ranking = isinstance(run.task, EdgeRanking)
        for places, proba, columns in (
            run.chunks() if is_ranking else [_whole(run.dense())]
        ):
            for name, value in run.task.measure(
                proba, columns, run.rows[places]
            ).items():
                totals[name] = totals.get(name, 0) + value * len(places) / len(run.rows)
        return {**totals, 'share': len(run.rows) / len(rows)}

    def settings(self) -> dict[str, Any]:
        return {
            'task': type(self.task).__name__,
            'arguments': self.task.arguments(),
            'fitted': self.task.fitted(),
            'smoothing': self.smoothing,
        }

    @classmethod
    def from_settings(
        cls, encoder: Module, settings: dict[str, Any], tensors: Any, **parts: Any
    ) -> Self:
        if settings['task'] not in tasks.__all__:
            raise ValueError(f'{settings["task"]!r} is none of our tasks')
        task: Task = getattr(tasks, settings['task'])(**settings['arguments'])
        task.restore(settings['fitted'])
        context = context_of(encoder)
        if 'edge_decoder' in parts:
            context.scorers = dict.fromkeys(
                context.prepare.schema.reverses, parts['edge_decoder']
            )
        task.build_head(context)
        smoothing = settings['smoothing'] and LabelSmoothing(*settings['smoothing'])
        return cls(encoder, task, smoothing)


class _Run:
    """One prediction on one graph, which leaves the model as it is."""

    def __init__(
        self, model: FineTuned, graph: Graph, rows: Tensor | None, known: Tensor | None
    ) -> None:
        self.graph = as_cpu_hetero(graph)
        with seeded(0):
            self.encoder = adapted_copy(model.encoder, self.graph)
        self.smoothing = model.smoothing
        self.task = copy.copy(model.task)
        self.task.attach(self.graph, context_of(self.encoder).prepare)

        num_rows = self.task.num_rows
        self.rows = torch.arange(num_rows)
        if rows is not None:
            self.rows = read_rows(rows, num_rows)
        self.known = self.rows[:0]
        if known is not None:
            self.known = self.task.reveal(
                self.graph, read_rows(known, num_rows).unique()
            )

    def chunks(self) -> Iterator[Chunk]:
        if self.smoothing is None:
            yield from predict_chunks(self.encoder, self.task, self.rows)
        else:
            proba = predict_smoothed(
                self.encoder, self.task, self.rows, self.smoothing, self.known
            )
            yield _whole(proba)

    def dense(self) -> Tensor:
        shape = len(self.rows), len(self.task.classes)
        if shape[0] * shape[1] > MAX_DENSE_SCORES:
            raise ValueError(
                f'{shape[0]} x {shape[1]} probabilities need '
                f"{4 * shape[0] * shape[1] / 2**30:.0f} GB: ask for fewer 'rows'"
            )
        return gather_dense(self.chunks(), shape)

    def sparse(self) -> Tensor:
        indices, values = [torch.empty(2, 0, dtype=torch.long)], [torch.empty(0)]
        for places, proba, columns in self.chunks():
            row, column = proba.nonzero().t()
            indices.append(torch.stack([places[row], columns[column]]))
            values.append(proba[row, column])
        shape = len(self.rows), len(self.task.classes)
        return torch.sparse_coo_tensor(
            torch.cat(indices, dim=1), torch.cat(values), shape, check_invariants=False
        ).coalesce()


def _whole(proba: Tensor) -> Chunk:
    return torch.arange(len(proba)), proba, torch.arange(proba.size(1))
