"""A task on one graph: its rows, their answers, and what each may see."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    NodeType,
)
from ..graph.lookup import Incidence, locate
from ..graph.past import TimeGrid
from ..graph.rows import RowsLike, Table
from ..graph.splits import Split, rows_to_score
from ..graph.time import row_times
from ..graph.time_rule import ruling_times
from ..nn.encoder import Encoder
from ..smoothing.labels import Known
from .hiding import EdgeIds
from .leaks import find_later_input
from .predictor import Chunk, Predictor
from .targets import Parts
from .views import View, Views, with_reverses

if TYPE_CHECKING:
    from .task import Task

ByType = Mapping[NodeType, Tensor]


class Scores(NamedTuple):
    """Logits, ``[num_rows, num_columns]``, and each column's place in the classes.

    Example:
        >>> import torch
        >>> Scores(logits=torch.zeros(5, 3), columns=torch.arange(3)).logits.shape
        torch.Size([5, 3])
    """

    logits: Tensor
    columns: Tensor


class TaskData(ABC):
    """All that a :class:`Task` knows of the graph that it is trained or run on.

    Splits, times and hidden edges belong to the rows' *owners*: the rows of ``table``,
    which are most often the predicted rows themselves. Training calls
    :meth:`read_splits` and then :meth:`start`, and prediction calls :meth:`attach`.

    Args:
        task: Holds the settings, the head and all else that outlasts the graph.
        given: The user's graph.
        prepare: The encoder's transform.
        key: The node type or relation that holds the splits.

    Attributes:
        split: The training and validation rows.
        known: The owners whose labels may be read.
        held_out: The validation and test owners.
        time: The owners' times, under the time rule.
        views: The graphs that the rows are predicted from.
    """

    # Whether the time rule can hold for these rows.
    has_times = True

    def __init__(
        self,
        task: 'Task',
        given: CheckedGraph,
        prepare: PrepareGraph,
        key: NodeType | EdgeType,
    ) -> None:
        self.task = task
        self.target = task.target
        self.given = prepare.schema.read_times(given)
        self.prepare = prepare
        self.key = key
        self.table = Table.of(self.given, key)

    @property
    def graph(self) -> HeteroData:
        """The prepared graph, without the edges that stay hidden."""
        return self.views.whole.graph

    # The steps of training and predicting, in their order.

    def read_splits(
        self,
        seed: int,
        transductive: bool,
        is_time_named: bool = False,
        is_exact: bool = True,
    ) -> None:
        """Fits the target and hides the held-out rows, for which no encoder is needed.

        Args:
            seed: Picks validation rows if there are none.
            transductive: Whether rows see the whole graph under a time split too.
            is_time_named: Whether the user has asked for the time attribute.
            is_exact: See :class:`TimeGrid`.
        """
        time = grid = None
        if self.has_times and not transductive:
            time = ruling_times(
                self.given,
                self.key,
                self.prepare.time_attr,
                table=self.table,
                is_named=is_time_named,
            )
        self.split = self.fit(seed, time)
        if time is not None:
            grid = replace(TimeGrid.for_split(time, *self.split), is_exact=is_exact)
        self.task.time_grid = grid
        self.attach(*self.split)

    def attach(self, known: Tensor, val: Tensor) -> None:
        """Holds out ``val``, and the validation and test owners of the table."""
        parts = [self.table.split(split) for split in ('val', 'test')]
        self.held_out = torch.cat([val, *(rows for rows in parts if rows is not None)])
        self.known = known.unique()
        self.reverses = self.prepare.schema.reverses
        grid = self.task.time_grid if self.has_times else None
        times = {} if grid is None else self.prepare.times(self.given)
        self.time = row_times(self.given, self.key, times)
        both_ways = with_reverses(self.given, self.prepare, self.time is not None)
        visible = self.task.visible_graph(both_ways, self.given)
        # A neighbour's copy would keep the edges that are hidden from the original.
        row_type = None
        if self.time is not None and not self.hides_edges(visible):
            row_type = str(self.key)
        labels = self.edge_labels(visible)
        self.views = Views(visible, self.prepare, self.time, grid, labels, row_type)

    def start(self, encoder: Encoder) -> None:
        """Reads the answers of the split, and builds the head for an encoder."""
        self.prepare = encoder.prepare
        if self.prepare.schema.reverses != self.reverses:
            self.attach(*self.split)
        self.views = replace(self.views, prepare=self.prepare)
        parts = [self.rows_of(owners) for owners in self.split]
        answered = self.read_answers(torch.cat(parts))
        self.split = Split(*(rows[torch.isin(rows, answered)] for rows in parts))
        if len(self.split.train) == 0:
            raise ValueError(
                f'No row of the training split has an answer for {self.task}'
            )
        if leak := self.find_leak(encoder, self.held_out):
            warnings.warn(f'{leak} evaluate() will refuse these rows.', stacklevel=3)
        self.build_head(encoder)

    def build_head(self, encoder: Encoder) -> None:
        """Creates the head, with what must be fitted to the graph beforehand."""
        self.task.build_head(encoder)

    def calibrate(self, predictor: Predictor) -> None:
        """Makes the last choices on the validation rows, once all else is fitted."""
        if len(self.split.val):
            self.target.calibrate(self.with_answers(predictor.chunks(self.split.val)))

    def hand_over(self, encoder: Encoder) -> None:
        """Leaves with the trained encoder what a further fine-tuning must know."""
        return

    def evaluate(self, predictor: Predictor, split: RowsLike) -> dict[str, float]:
        """The metrics on a split, and the ``share`` of it that was scored."""
        rows = self.rows_of(rows_to_score(self.table, split, self.known))
        scored = self.read_answers(rows)
        if len(scored) == 0:
            raise ValueError(
                f'No row of the split {split!r} has an answer for {self.task}'
            )
        if leak := self.find_leak(predictor.encoder, self.owners(scored)):
            raise ValueError(leak)
        metrics = self.target.measure(self.with_answers(predictor.chunks(scored)))
        return {**metrics, 'share': len(scored) / len(rows)}

    def score_pairs(self, predictor: Predictor, edge_label_index: object) -> Tensor:
        """Scores a user's pairs of nodes, each apart from the others."""
        raise ValueError(f'{self.task} predicts no edges, so it scores no pairs')

    # The rows and their answers.

    @property
    def num_rows(self) -> int:
        return self.table.num_rows

    def fit(self, seed: int, time: Tensor | None) -> Split:
        """Splits the owners and fits the target. ``time`` is theirs, under its rule."""
        return self.target.fit(self.table, seed, time)

    def owners(self, rows: Tensor) -> Tensor:
        return rows

    def rows_of(self, owners: Tensor) -> Tensor:
        return owners

    def select(self, rows: RowsLike | None) -> Tensor:
        """The rows that a user means."""
        return self.table.rows(rows)

    def read_answers(self, rows: Tensor) -> Tensor:
        """Reads the answers of these rows alone, and returns those that have one."""
        self.answers = Known(*self.target.read(self.table, rows))
        return self.answers.rows

    def answers_of(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The answers that were read, as the target takes them."""
        at = locate(self.answers.rows, rows)
        if (at < 0).any():
            raise ValueError('Only labelled training and validation rows have targets')
        return self.answers.targets[at]

    def with_answers(self, chunks: Iterable[Chunk]) -> Parts:
        return ((c.predictions, self.answers_of(c.rows, c.columns)) for c in chunks)

    @abstractmethod
    def seeds(self, rows: Tensor, sampled: bool = True) -> dict[NodeType, Tensor]:
        """The sorted nodes that ``rows`` need; if ``sampled``, few candidates."""

    @abstractmethod
    def score(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        """Runs the task's head; see :meth:`Task.forward`."""

    def rows_per_chunk(self) -> int:
        """How many rows to score at once."""
        return 2**14

    # What the rows may not see.

    def visible_graph(self, graph: CheckedGraph) -> CheckedGraph:
        """The user's graph with reverses, without the edges that stay hidden."""
        return graph

    def edge_labels(self, visible: CheckedGraph) -> dict[EdgeType, Tensor]:
        """Known labels of visible edges, for the encoder to read."""
        return {}

    def hidden_edges(self, incidence: Incidence, owners: Tensor) -> EdgeIds:
        """The distinct ids of the edges that give the answers of ``owners`` away."""
        return {}

    def hides_edges(self, graph: HeteroData) -> bool:
        """Whether rows have any relation in which :meth:`hidden_edges` looks."""
        return bool(self.task.hidden_edges(Incidence(graph), self.known[:0]))

    def is_visible(self, owners: Tensor) -> Tensor:
        """Marks the owners that have such edges in :attr:`graph`."""
        return torch.zeros_like(owners, dtype=torch.bool)

    def fold_keys(self, view: View, owners: Tensor) -> Tensor:
        """Numbers that decide which visible owners are hidden together."""
        return owners

    def find_leak(self, encoder: Encoder, owners: Tensor) -> str | None:
        """Says so if the encoder was trained on what ``owners`` may not see."""
        if self.time is None:
            return None
        return find_later_input(self.given, encoder, self.time[owners])
