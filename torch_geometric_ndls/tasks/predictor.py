"""What a task can ask of the trained model."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from torch import Tensor
from torch_geometric.data import HeteroData

from ..graph.hetero import NodeType
from ..nn.encoder import Encoder


class Chunk(NamedTuple):
    """The predictions of some rows on the CPU, and the columns that they cover."""

    rows: Tensor
    predictions: Tensor
    columns: Tensor


class Embedded(NamedTuple):
    """The arguments of :meth:`Task.forward` for some rows."""

    z_dict: dict[NodeType, Tensor]
    n_id_dict: dict[NodeType, Tensor]
    rows: Tensor


class Predictor(Protocol):
    """Predicts exactly, from every neighbour, on the graph that a task is attached to.

    A row's result does not depend on which other rows are asked for.
    """

    encoder: Encoder

    def embed(
        self, graph: HeteroData, nodes: Mapping[NodeType, Tensor]
    ) -> dict[NodeType, Tensor]:
        """The embeddings of some nodes of a prepared graph, on the encoder's device."""

    def graphs(self, owners: Tensor) -> Iterator[tuple[HeteroData, Tensor]]:
        """Prepared graphs, each with the positions of the owners to embed on it."""

    def embedded(self, rows: Tensor) -> Iterator[Embedded]:
        """Distinct rows in parts, in any order, each with the embeddings it needs."""

    def chunk(self, part: Embedded) -> Chunk:
        """The network's predictions of such a part."""

    def chunks(self, rows: Tensor) -> Iterator[Chunk]:
        """The predictions of distinct rows, in any order."""

    def dense(self, rows: Tensor) -> Tensor:
        """The predictions of any rows, ``[num_rows, num_columns]``."""
