"""An encoder for models whose predictions need none."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import CheckedGraph, NodeType
from .encoder import Embeddings, Encoder, Masked


class NoNetwork(Encoder):
    """Reads graphs as any encoder does, and gives all nodes the same embedding."""

    num_layers = 1

    def __init__(self, prepare: PrepareGraph) -> None:
        super().__init__()
        self.bind(prepare, channels=1)

    def encode(
        self,
        batch: HeteroData,
        rows: Mapping[NodeType, Tensor],
        masked: Masked | None = None,
    ) -> Embeddings:
        return {node_type: torch.zeros(len(ids), 1) for node_type, ids in rows.items()}

    def describe(self) -> dict[str, Any]:
        return {'no_network': True}

    def adapt(self, graph: CheckedGraph, time_attr: str | None = None) -> None:
        self.prepare = self.prepare.extended(graph, time_attr)
