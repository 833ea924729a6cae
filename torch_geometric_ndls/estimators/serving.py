"""A row model that is bound to a graph, and answers from what it has kept."""

import torch
from torch import Tensor

from ..features.neighborhood.bound_view import BoundView, NewNodeView
from ..features.neighborhood.stage import NO_LABELS
from ..graph.hetero import Graph
from ..graph.new_nodes import NewNodes, Requests
from ..graph.rows import RowsLike, Table
from ..inference.served import Served
from ..labels.encoding import Values
from .pipeline import FittedModel, Pipeline


class ServedRows(Served):
    """A bound row model.

    Args:
        model: The fitted model.
        pipeline: The one of its pipelines that answers.
        view: The graph, after the pipeline has predicted all its nodes.
        predictions: The answers for those nodes.
    """

    def __init__(
        self,
        model: FittedModel,
        pipeline: Pipeline,
        view: BoundView,
        predictions: Tensor,
    ) -> None:
        self._model, self._pipeline, self._view = model, pipeline, view
        self._predictions = predictions
        graph = view.graph
        self._table = Table.of(graph, view.node_type)
        steps = view.scope.steps
        listed = [edge_type for step in steps for edge_type in step[:2] if edge_type]
        edge_types = list(dict.fromkeys(graph.edge_types + listed))
        is_timed = model.grid is not None
        self._requests = Requests.to(graph, edge_types, view.scope.schema, is_timed)
        view.freeze()

    def _known(self, rows: RowsLike | None) -> Tensor:
        return self._predictions[self._table.rows(rows)]

    def _new(self, new: Graph) -> Tensor:
        out = self._requests.answer(new, self._view.node_type, self._predict)
        return self._predictions[:0] if out is None else out

    def _predict(self, request: NewNodes) -> Tensor:
        rows = torch.arange(request.count(self._view.node_type))
        view = NewNodeView(self._view, request)
        return self._pipeline(view, rows, NO_LABELS).to(self._predictions)

    def _decode(self, values: Tensor) -> Values:
        return self._model.encoding.decode(values, self._pipeline.thresholds)
