import warnings
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import (
    CheckedGraph,
    Graph,
    NodeType,
    read_graph,
    to_user,
)
from ..graph.label_time import repeats_entities
from ..graph.lookup import locate
from ..graph.past import TimeGrid
from ..graph.rows import RowsLike
from ..graph.splits import Split, rows_to_score, ruling_times
from ..graph.time import row_times
from ..nn.encoder import Encoder
from ..nn.module_encoder import as_encoder
from ..smoothing.labels import Known
from .leaks import find_later_input
from .predictor import Chunk, Predictor
from .targets import Parts, Target
from .task_graph import TaskGraph

ByType = Mapping[NodeType, Tensor]

# How often training goes without known labels, so that a model does well without any.
LABEL_DROPOUT = 0.25


class Scores(NamedTuple):
    """Logits, ``[num_rows, num_columns]``, and each column's place in the classes."""

    logits: Tensor
    columns: Tensor


class Task(TaskGraph):
    """The base of all fine-tuning tasks: a target, a head, and the edges to hide.

    For a task of your own, give a :class:`Target` to :class:`NodeTask` or
    :class:`EdgeTask`. A task predicts *rows*: the nodes of one type, or the edges of
    one relation. :func:`finetune` drives it, and so can your own loop:

    .. code-block:: python

        graph = task.setup(graph, encoder)
        sampler = BudgetSampler(graph)
        for rows in task.split.train.split(256):
            batch = task.sample(sampler, rows)
            z_dict = encoder(batch.x_dict, batch.edge_index_dict)
            loss = task.loss(task(z_dict, batch.n_id_dict, rows), rows)

    With another loader over ``graph``, pass each batch through :meth:`hide`. A
    ranking task then ranks the candidates that the batch holds. Under a time split
    a batch sees the graph of its earliest row, so batch within :meth:`groups`.

    Attributes:
        target: What is predicted.
        split: The training and validation rows, after :meth:`setup`.
        num_rows: The number of rows that can be predicted.
        time_grid: Groups the rows by time. ``None`` if they see the whole graph.
    """

    split: Split
    # The passes over the training rows that a default run makes.
    epochs: float = 20

    def __init__(self, target: Target) -> None:
        super().__init__()
        if not isinstance(target, Target):
            raise ValueError(f"'target' must be a Target (got {target!r})")
        self.target = target

    def setup(
        self, data: Graph, encoder: Module, seed: int = 0, transductive: bool = False
    ) -> Graph:
        """Reads the splits and labels, and builds the head.

        Args:
            data: The graph as you hold it, with its training and validation splits.
            encoder: A pre-trained encoder, an :class:`HGTEncoder` or your own.
            seed: Picks validation rows if there are none.
            transductive: Whether rows see the whole graph under a time split too.

        Returns:
            The prepared graph to sample from, without the edges that stay hidden.
        """
        graph = read_graph(data)
        encoder = as_encoder(encoder, graph)
        self.read_splits(graph, encoder.prepare, seed, transductive)
        self.start(graph, encoder)
        return to_user(self.graph, like=data)

    @property
    def monitor(self) -> str:
        """The metric that validation chooses by."""
        return self.target.monitor

    def loss(self, scores: Scores, rows: Tensor) -> Tensor:
        """The mean loss of training or validation rows."""
        y = self.target.encode(self.answers_of(rows.cpu(), scores.columns))
        return self.target.loss(scores.logits.float(), y.to(scores.logits.device))

    def probabilities(self, scores: Scores) -> Tensor:
        """The logits as probabilities, or as values in regression, on the CPU."""
        return self.target.predict(scores.logits.detach().float().cpu())

    def metrics(self, scores: Scores, rows: Tensor) -> dict[str, float]:
        """The task's standard metrics on training or validation rows."""
        chunk = Chunk(rows.cpu(), self.probabilities(scores), scores.columns)
        return self.target.measure(self.with_answers([chunk]))

    # What is predicted.

    def fit(self, graph: CheckedGraph, seed: int, time: Tensor | None) -> Split:
        """Splits the owners and fits the target. ``time`` is theirs, under its rule."""
        return self.target.fit(self.table(graph), seed, time)

    def read_answers(self, graph: CheckedGraph, rows: Tensor) -> Tensor:
        """Reads the answers of these rows alone, and returns those that have one."""
        self.answers = Known(*self.target.read(self.table(graph), rows))
        return self.answers.rows

    def answers_of(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The answers that were read, as the target takes them."""
        at = locate(self.answers.rows, rows)
        if (at < 0).any():
            raise ValueError('Only labelled training and validation rows have targets')
        return self.answers.targets[at]

    def with_answers(self, chunks: Iterable[Chunk]) -> Parts:
        return ((c.predictions, self.answers_of(c.rows, c.columns)) for c in chunks)

    # The head.

    @abstractmethod
    def build_head(self, encoder: Encoder) -> None:
        """Creates the parameters."""

    @abstractmethod
    def forward(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        """Scores ``rows`` from embeddings and the node ids that they belong to."""

    def rows_per_chunk(self) -> int:
        """How many rows to score at once."""
        return 2**14

    def find_leak(
        self, graph: CheckedGraph, encoder: Encoder, owners: Tensor
    ) -> str | None:
        """Says so if the encoder was trained on what ``owners`` may not see."""
        return (
            None
            if self.time is None
            else find_later_input(graph, encoder, self.time[owners])
        )

    # The steps of finetune() and FineTuned.

    def read_splits(
        self, graph: CheckedGraph, prepare: PrepareGraph, seed: int, transductive: bool
    ) -> None:
        """The half of :meth:`setup` that needs no encoder."""
        self.prepare = prepare
        times = {} if transductive else prepare.times(graph)
        time = row_times(graph, self.key(graph), times)
        repeats = repeats_entities(graph, self.key(graph), times)
        time = ruling_times(self.table(graph), time, times, repeats=repeats)
        self.split = self.fit(graph, seed, time)
        self.time_grid = None if time is None else TimeGrid.for_split(time, *self.split)
        self.attach(graph, prepare, *self.split)

    def start(self, graph: CheckedGraph, encoder: Encoder) -> None:
        """The other half."""
        if encoder.prepare.schema.reverses != self.reverses:
            self.attach(graph, encoder.prepare, *self.split)
        self.prepare = encoder.prepare
        self.views = replace(self.views, prepare=encoder.prepare)
        parts = [self.rows_of(owners) for owners in self.split]
        answered = self.read_answers(graph, torch.cat(parts))
        self.split = Split(*(rows[torch.isin(rows, answered)] for rows in parts))
        if len(self.split.train) == 0:
            raise ValueError(f'No row of the training split has an answer for {self}')
        if leak := self.find_leak(graph, encoder, self.held_out):
            warnings.warn(f'{leak} evaluate() will refuse these rows.', stacklevel=3)
        self.build_head(encoder)

    def hand_over(self, graph: CheckedGraph, encoder: Encoder) -> None:
        """Leaves with the trained encoder what a further fine-tuning must know."""

    def calibrate(self, predictor: Predictor) -> None:
        """Makes the last choices on the validation rows, once all else is fitted."""
        if len(self.split.val):
            self.target.calibrate(self.with_answers(predictor.chunks(self.split.val)))

    def evaluate(
        self, predictor: Predictor, graph: CheckedGraph, split: RowsLike
    ) -> dict[str, float]:
        """The metrics on a split, and the ``share`` of it that was scored."""
        owners = rows_to_score(self.table(graph), split, self.known)
        rows = self.rows_of(owners)
        scored = self.read_answers(graph, rows)
        if len(scored) == 0:
            raise ValueError(f'No row of the split {split!r} has an answer for {self}')
        if leak := self.find_leak(graph, predictor.encoder, self.owners(scored)):
            raise ValueError(leak)
        metrics = self.target.measure(self.with_answers(predictor.chunks(scored)))
        return {**metrics, 'share': len(scored) / len(rows)}

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON values."""
        return {}

    def fitted(self) -> dict[str, Any]:
        """What fitting learned apart from the weights, as JSON values."""
        return self.target.fitted()

    def restore(self, fitted: Mapping[str, Any]) -> None:
        """The inverse of :meth:`fitted`."""
        self.target.restore(fitted)

    def extra_repr(self) -> str:
        given = {k: v for k, v in self.arguments().items() if v is not None}
        return ', '.join(f'{name}={value!r}' for name, value in given.items())
