from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, TypeVar, cast

from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import (
    CheckedGraph,
    Graph,
    as_homogeneous,
    read_graph,
    to_user,
)
from ..graph.lookup import Incidence
from ..graph.past import TimeGrid
from ..graph.splits import Split
from ..nn.encoder import Encoder
from ..nn.module_encoder import as_encoder
from ..sampler.batch import read_batch, sample_batch
from ..sampler.budget import BudgetSampler
from ..storage.encoding import comparable
from .hiding import EdgeIds
from .predictor import Chunk
from .targets import Target
from .task_data import ByType, Scores, TaskData

G = TypeVar('G', bound=Graph)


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
        data: All that it has read of the graph, after :meth:`setup`.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> task, encoder = NodeClassification(), HGTEncoder.for_graph(data)
        >>> graph = task.setup(data, encoder)
        >>> rows = task.split.train
        >>> batch = task.sample(BudgetSampler(graph), rows)
        >>> z_dict = encoder(batch.x_dict, batch.edge_index_dict)
        >>> task.loss(task(z_dict, batch.n_id_dict, rows), rows).backward()
    """

    data: TaskData
    time_grid: TimeGrid | None = None

    # The passes over the training rows that a default run makes.
    epochs: float = 20
    # The attributes that a save holds: those for the constructor, and the fitted ones.
    _arguments: tuple[str, ...] = ()
    _fitted: tuple[str, ...] = ()
    # Models of format 1 group visible rows by their numbers, not by `fold_keys`.
    folds_by_number = False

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
        self.data = self.read(graph, encoder.prepare)
        self.data.read_splits(seed, transductive)
        self.data.start(encoder)
        return to_user(self.data.graph, like=data)

    @property
    def graph(self) -> HeteroData:
        """The prepared graph, without the edges that stay hidden."""
        return self.data.graph

    @property
    def split(self) -> Split:
        return self.data.split

    @property
    def num_rows(self) -> int:
        return self.data.num_rows

    @property
    def monitor(self) -> str:
        """The metric that validation chooses by."""
        return self.target.monitor

    def groups(self, rows: Tensor) -> list[Tensor]:
        """Divides ``rows`` into those that see the same graph, from early to late."""
        return [rows[at] for at in self.data.views.groups(self.data.owners(rows))]

    def sample(self, sampler: BudgetSampler, rows: Tensor) -> HeteroData:
        """Samples all that ``rows`` need, candidates too, and applies :meth:`hide`."""
        view = self.data.views.of(owners := self.data.owners(rows))
        if view.cut_off is not None:
            sampler = view.sampler(sampler.width, sampler.depth)
        batch = sample_batch(view.graph, sampler, self.data.seeds(rows))
        return view.hide(batch, self.hidden_edges(view.incidence, owners))

    def hide(self, batch: G, rows: Tensor) -> G:
        """Returns a CPU batch of :attr:`graph` without what gives ``rows`` away.

        Derived features lose those edges too, and repeated nodes are merged.
        """
        view = self.data.views.of(owners := self.data.owners(rows.cpu()))
        hidden = self.hidden_edges(view.incidence, owners)
        out = view.hide(view.restrict(read_batch(batch)), hidden)
        return cast(G, as_homogeneous(out) if isinstance(batch, Data) else out)

    def forward(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        """Scores ``rows`` from embeddings and the node ids that they belong to."""
        return self.data.score(z_dict, n_id_dict, rows.cpu())

    def loss(self, scores: Scores, rows: Tensor) -> Tensor:
        """The mean loss of training or validation rows."""
        y = self.target.encode(self.data.answers_of(rows.cpu(), scores.columns))
        return self.target.loss(scores.logits.float(), y.to(scores.logits.device))

    def probabilities(self, scores: Scores) -> Tensor:
        """The logits as probabilities, or as values in regression, on the CPU."""
        return self.target.predict(scores.logits.detach().float().cpu())

    def metrics(self, scores: Scores, rows: Tensor) -> dict[str, float]:
        """The task's standard metrics on training or validation rows."""
        chunk = Chunk(rows.cpu(), self.probabilities(scores), scores.columns)
        return self.target.measure(self.data.with_answers([chunk]))

    def visible_graph(self, graph: CheckedGraph, given: CheckedGraph) -> CheckedGraph:
        """``graph`` without the edges that stay hidden. Extend it to hide more.

        It is the user's graph, ``given``, with reverses. Read no label here but those
        of the rows in ``self.data.known``.
        """
        return self.data.visible_graph(graph)

    def hidden_edges(self, incidence: Incidence, owners: Tensor) -> EdgeIds:
        """By relation, the distinct ids of the edges that give some rows away."""
        return self.data.hidden_edges(incidence, owners)

    @abstractmethod
    def read(self, graph: CheckedGraph, prepare: PrepareGraph) -> TaskData:
        """This task on a graph."""

    @abstractmethod
    def build_head(self, encoder: Encoder) -> None:
        """Creates the parameters."""

    def settings(self) -> dict[str, Any]:
        """All that a save holds of it, apart from the weights."""
        fitted = {name: getattr(self, name) for name in self._fitted}
        return {
            'task': type(self).__name__,
            'arguments': {name: getattr(self, name) for name in self._arguments},
            'fitted': self.target.fitted() | fitted,
            'time_grid': self.time_grid and asdict(self.time_grid),
            'folds_by_number': self.folds_by_number,
        }

    def restore(self, settings: Mapping[str, Any]) -> None:
        """Takes on what :meth:`settings` held after fitting.

        Raises:
            ValueError: If those are the settings of a task with other arguments.
        """
        saved = settings['arguments']
        own = {name: getattr(self, name) for name in self._arguments}
        if comparable(own) != comparable(saved):
            raise ValueError(
                f'The model was saved with a {settings["task"]} of {saved}, not {self}'
            )
        fitted = settings['fitted']
        self.target.restore(fitted)
        vars(self).update({name: fitted[name] for name in fitted.keys() & self._fitted})
        self.time_grid = settings['time_grid'] and TimeGrid(**settings['time_grid'])
        self.folds_by_number = settings['folds_by_number']

    def extra_repr(self) -> str:
        given = {name: getattr(self, name) for name in self._arguments}
        return ', '.join(f'{k}={v!r}' for k, v in given.items() if v is not None)
