"""Predicts with the steps after the network: label smoothing, and a blend."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ..graph.hetero import Graph
from ..graph.rows import RowsLike
from ..nn.encoder import Encoder
from ..smoothing.labels import LabelSmoothing
from ..tasks.node_task import NodeRows
from ..tasks.predictor import Chunk
from ..tasks.task_data import TaskData
from .label_smoothing import Smoothed
from .network import NetworkPredictor
from .served import Served

NO_BLEND = 'The network is not blended with a row model'


class RowModel(Protocol):
    """What the blend asks of a fitted row model."""

    def predict_values(
        self, data: Graph, rows: RowsLike | None = None, known: RowsLike | None = None
    ) -> Tensor: ...

    def bind(self, data: Graph, known: RowsLike | None = None) -> Served: ...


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
        data: TaskData,
        refinement: Refinement,
        row_model: RowModel | None,
        known: Tensor,
    ) -> None:
        super().__init__(encoder, data)
        self.refinement = refinement
        self.row_model = row_model
        self.known = known

    def chunks(self, rows: Tensor) -> Iterator[Chunk]:
        smoothing, blend = self.refinement
        if not (isinstance(self.data, NodeRows) and len(rows) and (smoothing or blend)):
            yield from super().chunks(rows)
            return
        # Read first, since bad labels are no reason to go without the row model.
        sources = self.data.sources(self.known)
        network = NetworkPredictor(self.encoder, self.data)
        other = self._row_values(rows) if blend else None
        if other is not None and blend == 1:
            out = other.to(self.data.target.dtype)
        elif smoothing is None or not self.data.open_relations():
            out = network.dense(rows)
        else:
            out = Smoothed(network, rows)([smoothing], sources)[0]
        out = out if other is None else out.lerp(other.to(out), blend)
        columns = torch.arange(out.size(1))
        for part in torch.arange(len(rows)).split(self.data.rows_per_chunk()):
            yield Chunk(rows[part], out[part], columns)

    def _row_values(self, rows: Tensor) -> Tensor | None:
        """The network reads graphs that a row model cannot, such as unrelated ones."""
        if self.row_model is None:
            return None
        try:
            return self.row_model.predict_values(
                self.data.given, rows, self.known
            ).cpu()
        except ValueError as error:
            warnings.warn(f'{NO_BLEND}: {error}', stacklevel=2)
            return None
