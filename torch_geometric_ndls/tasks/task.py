import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData

from ..features.prepare import PrepareGraph
from ..graph.derived import leave_out
from ..graph.hetero import EdgeType, Graph, NodeType, as_cpu_hetero, as_homogeneous
from ..graph.lookup import Incidence, locate, pair_keys
from ..graph.old_splits import Split, Store, read_rows
from ..graph.subgraph import keep_edges
from ..nn.context import EncoderContext, context_of, find_context
from ..nn.encoding import adopt
from ..sampler.batch import read_batch, sample_batch
from ..sampler.budget import BudgetSampler

G = TypeVar('G', bound=Graph)
ByType = Mapping[NodeType, Tensor]


class Scores(NamedTuple):
    """Logits, ``[num_rows, num_columns]``, and each column's place in the classes."""

    logits: Tensor
    columns: Tensor


class Task(Module, ABC):
    """The base of all fine-tuning tasks: a head, a loss, metrics and what to hide.

    A task predicts *rows*: the nodes of one type, or the edges of one relation.
    :func:`finetune` drives it, and so can your own loop:

    .. code-block:: python

        graph = task.setup(graph, encoder)
        sampler = BudgetSampler(graph)
        for rows in task.split.train.split(256):
            batch = task.sample(sampler, rows)
            z_dict = encoder(batch.x_dict, batch.edge_index_dict)
            loss = task.loss(task(z_dict, batch.n_id_dict, rows), rows)

    With another loader over ``graph``, pass each batch through :meth:`hide`. A
    ranking task then ranks the candidates that the batch holds.

    Attributes:
        monitor: The metric that validation chooses by.
        split: The training and validation rows, after :meth:`setup`.
        classes: What the columns of a prediction stand for.
        graph: The prepared graph, without the edges that stay hidden.
        num_rows: The number of rows that can be predicted.
    """

    monitor: str
    num_rows: int
    split: Split
    classes: Tensor
    graph: HeteroData
    # The node type whose predictions can be smoothed over the graph, if any.
    smoothed_type: NodeType | None = None
    multilabel = False

    def setup(self, data: Graph, encoder: Module, seed: int = 0) -> Graph:
        """Reads the splits and labels, and builds the head.

        Args:
            data: The graph as you hold it, with its training and validation splits.
            encoder: A pre-trained encoder, an :class:`HGTEncoder` or your own.
            seed: Picks validation rows if there are none.

        Returns:
            The prepared graph to sample from, without the edges that stay hidden.
        """
        graph = as_cpu_hetero(data)
        if find_context(encoder) is None:
            adopt(encoder, PrepareGraph().fit(graph))
        context = context_of(encoder)
        split = self._fit(graph, context.prepare, seed)
        self.attach(graph, context.prepare, hidden=split.val)
        known = self.reveal(graph, torch.cat(split))
        self.split = Split(*(rows[torch.isin(rows, known)] for rows in split))
        if len(self.split.train) == 0:
            raise ValueError(f'No row of the training split has an answer for {self}')
        if leak := self.find_leak(graph, context):
            warnings.warn(f'{leak} evaluate() will refuse these rows.', stacklevel=3)
        self.build_head(context)
        return as_homogeneous(self.graph) if isinstance(data, Data) else self.graph

    def sample(self, sampler: BudgetSampler, rows: Tensor) -> HeteroData:
        """Samples all that ``rows`` need, candidates too, and applies :meth:`hide`."""
        return self.hide(sample_batch(self.graph, sampler, self.seeds(rows)), rows)

    def hide(self, batch: G, rows: Tensor) -> G:
        """Returns a CPU batch of :attr:`graph` without what gives ``rows`` away.

        Derived features lose those edges too, and repeated nodes are merged.
        """
        out = read_batch(batch)
        hidden = self._revealing_edges(self.incidence, rows)
        for edge_type, ids in hidden.items():
            if edge_type in out.edge_types:
                ends = zip(edge_type[::2], out[edge_type].edge_index, strict=True)
                keys = pair_keys(*(out[t].n_id[index] for t, index in ends))
                hidden_keys = pair_keys(*self.graph[edge_type].edge_index[:, ids])
                keep_edges(out[edge_type], locate(hidden_keys, keys) < 0)
        leave_out(out, hidden, self.incidence)
        return cast(G, as_homogeneous(out) if isinstance(batch, Data) else out)

    @abstractmethod
    def seeds(self, rows: Tensor, sampled: bool = True) -> dict[NodeType, Tensor]:
        """The distinct nodes that ``rows`` need; if ``sampled``, few candidates."""

    @abstractmethod
    def forward(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        """Scores ``rows`` from embeddings and the node ids that they belong to."""

    @abstractmethod
    def loss(self, scores: Scores, rows: Tensor) -> Tensor:
        """The mean loss of training or validation rows."""

    def metrics(self, scores: Scores, rows: Tensor) -> dict[str, float]:
        """The task's standard metrics on training or validation rows."""
        return self.measure(self.probabilities(scores), scores.columns, rows)

    def probabilities(self, scores: Scores) -> Tensor:
        """The logits as probabilities, on the CPU."""
        logits = scores.logits.detach().float().cpu()
        return logits.sigmoid() if self.multilabel else logits.softmax(dim=1)

    # What follows serves finetune() and FineTuned.

    @abstractmethod
    def measure(self, proba: Tensor, columns: Tensor, rows: Tensor) -> dict[str, float]:
        """The metrics of probabilities, on rows that were revealed."""

    @abstractmethod
    def reveal(self, graph: HeteroData, rows: Tensor) -> Tensor:
        """Reads the answers of these rows alone, and returns those that have one."""

    @abstractmethod
    def answers_of(self, rows: Tensor) -> Tensor:
        """The revealed answers of ``rows``, in a form of the task's choosing."""

    def answer_probabilities(self, rows: Tensor) -> Tensor:
        """The revealed answers as perfect predictions, for label smoothing."""
        raise NotImplementedError

    def smoothed_relations(self) -> list[EdgeType]:
        """The relations that label smoothing walks on."""
        return list(self.graph.edge_types)

    def find_leak(
        self, graph: HeteroData, context: EncoderContext, rows: Tensor | None = None
    ) -> str | None:
        """Says so if pre-training saw answers of ``rows``, by default held-out ones."""
        return None

    def rows_of(self, graph: HeteroData, split: str) -> Tensor | None:
        """The rows of a split, if the graph has it."""
        store, num_rows, name = self._split_store(graph)
        return read_rows(store, split, num_rows, name)

    @abstractmethod
    def build_head(self, context: EncoderContext) -> None:
        """Creates the parameters."""

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments."""

    def fitted(self) -> dict[str, Any]:
        """What :meth:`setup` learned, as JSON values."""
        return {'classes': self.classes.tolist(), 'multilabel': self.multilabel}

    def restore(self, fitted: Mapping[str, Any]) -> None:
        """The inverse of :meth:`fitted`."""
        self.classes = torch.tensor(fitted['classes'])
        self.multilabel = fitted['multilabel']

    def attach(
        self, graph: HeteroData, prepare: PrepareGraph, hidden: Tensor | None = None
    ) -> None:
        """Turns to a graph, reading no label. ``hidden`` rows count as held out."""
        self.graph = prepare.to_hetero(graph)
        self.incidence = Incidence(self.graph)

    def detach(self) -> None:
        """Lets go of the graph and its labels."""
        for name in ('graph', 'incidence', 'split', 'answers', 'edges', 'edge_index'):
            vars(self).pop(name, None)

    def is_visible(self, rows: Tensor) -> Tensor:
        """Marks the rows whose own edges are in :attr:`graph`."""
        return torch.zeros_like(rows, dtype=torch.bool)

    def rows_per_chunk(self) -> int:
        """How many rows to score at once."""
        return 2**14

    def hidden_with(self, rows: Tensor) -> Tensor:
        """A number for each row, which rows share whose edges are hidden as one."""
        return rows

    @abstractmethod
    def _fit(self, graph: HeteroData, prepare: PrepareGraph, seed: int) -> Split:
        """Reads the splits, and sets what :meth:`fitted` returns."""

    @abstractmethod
    def _split_store(self, graph: HeteroData) -> tuple[Store, int, str]:
        """The store that holds the splits, its number of rows, and its name."""

    def _revealing_edges(
        self, incidence: Incidence, rows: Tensor
    ) -> dict[EdgeType, Tensor]:
        """The distinct ids of the edges that give ``rows`` away."""
        return {}

    def extra_repr(self) -> str:
        return ', '.join(
            f'{name}={value!r}' for name, value in self.arguments().items()
        )


def embeddings_of(
    z_dict: ByType, n_id_dict: ByType, node_type: NodeType, ids: Tensor
) -> Tensor:
    """The embeddings of nodes, given their ids in the whole graph."""
    z = z_dict[node_type]
    at = locate(n_id_dict[node_type].cpu(), ids.cpu())
    if (at < 0).any():
        raise ValueError(f'The batch lacks {node_type!r} nodes that these rows need')
    return z.index_select(0, at.to(z.device))


def distinct_seeds(*seeds: tuple[NodeType, Tensor]) -> dict[NodeType, Tensor]:
    """Joins the nodes of each type."""
    return {
        node_type: torch.cat([ids for t, ids in seeds if t == node_type]).unique()
        for node_type, _ in seeds
    }
