import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData

from ..features.prepare import PrepareGraph
from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    Graph,
    NodeType,
    as_homogeneous,
    read_graph,
    to_user,
)
from ..graph.labels import Values
from ..graph.lookup import Incidence, locate
from ..graph.rows import RowsLike, Table
from ..graph.splits import Split, follow_in_time, rows_to_score
from ..graph.time import TimeGrid, row_times
from ..nn.encoder import Encoder
from ..nn.module_encoder import as_encoder
from ..sampler.batch import read_batch, sample_batch
from ..sampler.budget import BudgetSampler
from ..smoothing.labels import Known
from .hiding import TIME, EdgeIds
from .predictor import Chunk, Predictor
from .targets import Parts, Target
from .views import View, Views

G = TypeVar('G', bound=Graph)
ByType = Mapping[NodeType, Tensor]

# How often training goes without known labels, so that a model does well without any.
LABEL_DROPOUT = 0.25
_ATTACHED = 'prepare', 'views', 'time', 'split', 'known', 'held_out', 'answers', 'edges'


class Scores(NamedTuple):
    """Logits, ``[num_rows, num_columns]``, and each column's place in the classes."""

    logits: Tensor
    columns: Tensor


class Task(Module, ABC):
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
    time_grid: TimeGrid | None = None
    # The passes over the training rows that a default run makes.
    epochs: float = 20
    # Models of format 1 group visible rows by their numbers, not by `fold_keys`.
    folds_by_number = False
    # Whether each row has few of the columns.
    is_sparse = False
    # Whether the rows are nodes, so that new ones can be served.
    predicts_nodes = False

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
    def graph(self) -> HeteroData:
        """The prepared graph, without the edges that stay hidden."""
        return self.views.whole.graph

    @property
    def classes(self) -> Values:
        """What the columns of a prediction stand for."""
        return self.target.classes

    @property
    def monitor(self) -> str:
        """The metric that validation chooses by."""
        return self.target.monitor

    def groups(self, rows: Tensor) -> list[Tensor]:
        """Divides ``rows`` into those that see the same graph, from early to late."""
        return [rows[places] for places in self.views.groups(self.owners(rows))]

    def sample(self, sampler: BudgetSampler, rows: Tensor) -> HeteroData:
        """Samples all that ``rows`` need, candidates too, and applies :meth:`hide`."""
        view = self.views.of(owners := self.owners(rows))
        if view.cut_off is not None:
            sampler = view.sampler(sampler.width, sampler.depth)
        batch = sample_batch(view.graph, sampler, self.seeds(rows))
        return view.hide(batch, self.hidden_edges(view.incidence, owners))

    def hide(self, batch: G, rows: Tensor) -> G:
        """Returns a CPU batch of :attr:`graph` without what gives ``rows`` away.

        Derived features lose those edges too, and repeated nodes are merged.
        """
        view = self.views.of(owners := self.owners(rows.cpu()))
        hidden = self.hidden_edges(view.incidence, owners)
        out = view.hide(view.restrict(read_batch(batch)), hidden)
        return cast(G, as_homogeneous(out) if isinstance(batch, Data) else out)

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

    # The rows. Splits, times and hidden edges belong to their *owners*, the rows of
    # the store at `key`, which are most often the predicted rows themselves.

    @abstractmethod
    def key(self, graph: HeteroData) -> NodeType | EdgeType:
        """The node type or relation that holds the splits."""

    def table(self, graph: HeteroData) -> Table:
        return Table.of(graph, self.key(graph))

    def owners(self, rows: Tensor) -> Tensor:
        return rows

    def rows_of(self, owners: Tensor) -> Tensor:
        return owners

    def select(self, graph: CheckedGraph, rows: RowsLike | None) -> Tensor:
        """The rows that a user means."""
        return self.table(graph).rows(rows)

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
    def seeds(self, rows: Tensor, sampled: bool = True) -> dict[NodeType, Tensor]:
        """The sorted nodes that ``rows`` need; if ``sampled``, few candidates."""

    @abstractmethod
    def forward(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        """Scores ``rows`` from embeddings and the node ids that they belong to."""

    def rows_per_chunk(self) -> int:
        """How many rows to score at once."""
        return 2**14

    # The edges to hide.

    def visible_graph(self, graph: CheckedGraph, given: CheckedGraph) -> CheckedGraph:
        """``graph`` without the edges that stay hidden.

        It is the user's graph, ``given``, with reverses. A task reads here what else
        it needs of either, and no label but those of the :attr:`known` owners.
        """
        return graph

    def edge_labels(self, visible: CheckedGraph) -> dict[EdgeType, Tensor]:
        """Known labels of visible edges, for the encoder to read."""
        return {}

    def hidden_edges(self, incidence: Incidence, owners: Tensor) -> EdgeIds:
        """The distinct ids of the edges that give the answers of ``owners`` away."""
        return {}

    def is_visible(self, owners: Tensor) -> Tensor:
        """Marks the owners that have such edges in :attr:`graph`."""
        return torch.zeros_like(owners, dtype=torch.bool)

    def fold_keys(self, view: View, owners: Tensor) -> Tensor:
        """Numbers that decide which visible owners are hidden together."""
        return owners

    def find_leak(
        self, graph: CheckedGraph, encoder: Encoder, owners: Tensor
    ) -> str | None:
        """Says so if the encoder was trained on the answers of ``owners``."""
        return None

    # The steps of finetune() and FineTuned.

    def read_splits(
        self, graph: CheckedGraph, prepare: PrepareGraph, seed: int, transductive: bool
    ) -> None:
        """The half of :meth:`setup` that needs no encoder."""
        self.prepare = prepare
        time = row_times(graph, self.key(graph), prepare.times(graph))
        if transductive or not follow_in_time(self.table(graph), time):
            time = None
        self.split = self.fit(graph, seed, time)
        self.time_grid = None
        if time is not None:
            # A group begins with the first validation row, and so sees all training.
            train, val = (time[rows] for rows in self.split)
            self.time_grid = TimeGrid.over(torch.cat([train, val.sort().values[:1]]))
        self.attach(graph, prepare, *self.split)

    def start(self, graph: CheckedGraph, encoder: Encoder) -> None:
        """The other half."""
        if encoder.prepare is not self.prepare:
            self.attach(graph, encoder.prepare, *self.split)
        parts = [self.rows_of(owners) for owners in self.split]
        answered = self.read_answers(graph, torch.cat(parts))
        self.split = Split(*(rows[torch.isin(rows, answered)] for rows in parts))
        if len(self.split.train) == 0:
            raise ValueError(f'No row of the training split has an answer for {self}')
        if leak := self.find_leak(graph, encoder, self.held_out):
            warnings.warn(f'{leak} evaluate() will refuse these rows.', stacklevel=3)
        self.build_head(encoder)

    def attach(
        self, graph: CheckedGraph, prepare: PrepareGraph, known: Tensor, val: Tensor
    ) -> None:
        """Turns to a graph. ``val`` and its validation and test owners are held out."""
        table = self.table(graph)
        parts = [table.split(split) for split in ('val', 'test')]
        self.held_out = torch.cat([val, *(rows for rows in parts if rows is not None)])
        self.known = known.unique()
        self.num_rows = self.num_owners = table.num_rows
        both_ways, self.time, cut_offs = prepare.add_reverses(graph), None, None
        if self.time_grid is not None:
            self.time = row_times(graph, self.key(graph), prepare.times(graph))
        if self.time_grid is not None and self.time is not None:
            cut_offs = self.time_grid.cut_offs(self.time)
            for key, time in prepare.times(both_ways).items():
                both_ways[key][TIME] = time
        self.prepare, self.reverses = prepare, prepare.schema.reverses
        visible = self.visible_graph(both_ways, graph)
        self.views = Views(visible, prepare, cut_offs, self.edge_labels(visible))

    def detach(self) -> None:
        """Lets go of the graph and its labels. Subclasses keep theirs in ``edges``."""
        for name in _ATTACHED:
            vars(self).pop(name, None)

    def hand_over(self, graph: CheckedGraph, encoder: Encoder) -> None:
        """Leaves with the trained encoder what a further fine-tuning must know."""

    def open_relations(self) -> list[EdgeType]:
        """Where the rows are nodes, the relations that give no answer away."""
        return []

    def head_for_new_nodes(self, predictor: Predictor) -> Callable[[Tensor], Tensor]:
        """A function from the embeddings of nodes outside the graph to their logits."""
        raise NotImplementedError

    def sources(self, graph: CheckedGraph, rows: Tensor) -> Known:
        """The answers that label smoothing spreads when ``rows`` are known."""
        if len(rows) == 0:
            return Known(rows, rows)
        return Known(*self.target.read(self.table(graph), rows))

    def calibrate(self, predictor: Predictor) -> None:
        """Makes the last choices on the validation rows, once all else is fitted."""
        if len(self.split.val):
            self.target.calibrate(self.with_answers(predictor.chunks(self.split.val)))

    def evaluate(
        self, predictor: Predictor, graph: CheckedGraph, split: RowsLike
    ) -> dict[str, float]:
        """The metrics on a split, and the ``share`` of it that was scored."""
        owners = rows_to_score(self.table(graph), split, self.known).unique()
        rows = self.rows_of(owners)
        scored = self.read_answers(graph, rows)
        if len(scored) == 0:
            raise ValueError(f'No row of the split {split!r} has an answer for {self}')
        if leak := self.find_leak(graph, predictor.encoder, self.owners(scored)):
            raise ValueError(leak)
        metrics = self.target.measure(self.with_answers(predictor.chunks(scored)))
        return {**metrics, 'share': len(scored) / len(rows)}

    def score_pairs(self, predictor: Predictor, edge_label_index: object) -> Tensor:
        """Scores a user's pairs of nodes, each apart from the others."""
        raise ValueError(f'{self} predicts no edges, so it scores no pairs')

    def recommend(
        self, predictor: Predictor, k: int, rows: RowsLike | None
    ) -> tuple[Tensor, Tensor]:
        """The best ``k`` new neighbours of source nodes, and their scores."""
        raise ValueError(f'{self} does not recommend: fine-tune a LinkPrediction')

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
