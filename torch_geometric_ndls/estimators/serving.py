"""Models that are bound to a graph, and answer requests from what they have kept."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from ..features.neighborhood.bound_view import BoundView, NeighborsView, NewNodeView
from ..features.neighborhood.stage import NO_LABELS
from ..graph.hetero import Graph
from ..graph.lookup import search_sorted
from ..graph.new_nodes import read_new_nodes
from ..graph.rows import RowsLike, Table
from ..labels.encoding import Values
from ..smoothing.labels import Known
from ..utils.seeding import without_autocast
from .choices import SMOOTHED
from .pipeline import FittedModel, Pipeline


class Served(ABC):
    """What ``bind`` returns: a model that answers for the nodes of one graph.

    A request takes time in proportion to its own size, and changes nothing, so threads
    may share one. New nodes are not remembered: bind again to take them in.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from torch_geometric.datasets import KarateClub
        >>> club = KarateClub()[0]
        >>> served = NDLSClassifier().fit(club).bind(club)
        >>> served.predict(rows=[0, 33]).shape
        torch.Size([2])
        >>> member = Data(torch.zeros(1, 34), torch.tensor([[34, 34], [0, 1]]))
        >>> served.predict_proba(new=member).shape
        torch.Size([1, 4])
    """

    def predict(
        self, rows: RowsLike | None = None, *, new: Graph | None = None
    ) -> Values:
        """What the model's ``predict`` gives.

        Args:
            rows: Nodes of the bound graph, as an index, a mask or a name. By default
                all of them.
            new: In their place, a ``Data`` or ``HeteroData`` with the features of new
                nodes, and their edges. Of each type, the ids from the bound graph's
                count on are the new nodes. The result has a row for each new node of
                the predicted type.
        """
        return self._decode(self.values(rows, new=new))

    def predict_proba(
        self, rows: RowsLike | None = None, *, new: Graph | None = None
    ) -> Tensor:
        """What the model's ``predict_proba`` gives; see :meth:`predict`."""
        return self.values(rows, new=new)

    def values(
        self, rows: RowsLike | None = None, *, new: Graph | None = None
    ) -> Tensor:
        """Probabilities or amounts, with a column for each class or target."""
        if new is None:
            return self._known(rows)
        if rows is not None:
            raise ValueError('Give rows of the bound graph or new nodes, not both')
        with torch.no_grad(), without_autocast():
            return self._new(new)

    @abstractmethod
    def _known(self, rows: RowsLike | None) -> Tensor: ...

    @abstractmethod
    def _new(self, new: Graph) -> Tensor: ...

    @abstractmethod
    def _decode(self, values: Tensor) -> Values: ...


class ServedRows(Served):
    """A bound row model.

    Args:
        model: The fitted model.
        pipeline: The one of its pipelines that answers.
        view: The graph, after the pipeline has predicted all its nodes.
        predictions: The answers for those nodes.
        known: The labels that it has read, in the order of their rows.
    """

    def __init__(
        self,
        model: FittedModel,
        pipeline: Pipeline,
        view: BoundView,
        predictions: Tensor,
        known: Known,
    ) -> None:
        self._model, self._pipeline, self._view = model, pipeline, view
        self._predictions, self._labels = predictions, known
        graph = view.graph
        self._table = Table.of(graph, view.node_type)
        self._sizes = {name: view.size(name) for name in graph.node_types}
        steps = view.scope.steps
        listed = [edge_type for step in steps for edge_type in step[:2] if edge_type]
        self._edge_types = list(dict.fromkeys(graph.edge_types + listed))
        # New nodes change their neighbours' predictions, which smoothing brings back.
        self._revises = (
            pipeline.smoothing is not None
            and model.grid is None
            and pipeline.features.blocks == SMOOTHED
            and pipeline.features.own.structure is None
        )
        view.freeze(keep_features=self._revises)

    def _known(self, rows: RowsLike | None) -> Tensor:
        return self._predictions[self._table.rows(rows)]

    def _new(self, new: Graph) -> Tensor:
        request = read_new_nodes(
            new, self._sizes, self._edge_types, self._view.scope.schema
        )
        node_type = self._view.node_type
        rows = torch.arange(request.count(node_type))
        if len(rows) == 0:
            return self._predictions[:0]
        kind = NeighborsView if self._revises else NewNodeView
        view, known = kind(self._view, request), NO_LABELS
        if self._revises:
            at = search_sorted(self._labels.rows, request.old[node_type])
            neighbors = len(rows) + (at >= 0).nonzero()[:, 0]
            known = Known(neighbors, self._labels.targets[at[at >= 0]])
        return self._pipeline(view, rows, known).to(self._predictions)

    def _decode(self, values: Tensor) -> Values:
        return self._model.encoding.decode(values, self._pipeline.thresholds)
