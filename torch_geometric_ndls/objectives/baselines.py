"""The objectives that the GPT-GNN paper compares with."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear

from ..graph.hetero import CheckedGraph, NodeType
from ..nn.encoder import Encoder
from ..nn.hgt.transfers import upload
from ..nn.typed_dict import TypeDict
from ..sampler.batch import MaskedBatch
from .objective import (
    EdgeScores,
    Objective,
    candidate_ids,
    edge_mrr,
    find_negatives,
    mean_loss,
)


class _InnerProductObjective(Objective):
    """Tells edges from non-edges by a logistic loss on inner products."""

    def forward(self, batch: MaskedBatch) -> dict[str, Tensor]:
        z = self.embed_batch(batch)
        scores = {}
        for edge_type, positives in batch.masked.items():
            src = edge_type[0]
            logits = (z.targets @ z.candidates[src].t()).float() / self.channels**0.5
            is_negative = find_negatives(batch, src, candidate_ids(batch, src))
            on_device = (upload(x, logits.device) for x in (positives, is_negative))
            scores[edge_type] = EdgeScores(logits, *on_device)
        losses = [
            F.softplus(-logits[row, column]).mean()
            + (F.softplus(logits) * is_negative).sum() / is_negative.sum().clamp(min=1)
            for logits, (row, column), is_negative in scores.values()
        ]
        metrics = {} if self.training else edge_mrr(scores)
        return {'loss': mean_loss(losses, z.targets), **metrics}


class GraphAutoencoder(_InnerProductObjective):
    """Reconstructs masked edges, after `"Variational Graph Auto-Encoders"
    <https://arxiv.org/abs/1611.07308>`_. See :class:`Objective` for the arguments.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> model = pretrain(data, objective=GraphAutoencoder, max_steps=2)
        >>> embed(model, data).shape
        torch.Size([34, 128])
    """


class UnsupervisedSAGE(_InnerProductObjective):
    """Draws neighbours together without hiding their edges, after `"Inductive
    Representation Learning on Large Graphs" <https://arxiv.org/abs/1706.02216>`_.
    See :class:`Objective` for the arguments.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> model = pretrain(data, objective=UnsupervisedSAGE, max_steps=2)
        >>> embed(model, data).shape
        torch.Size([34, 128])
    """

    def masking(self, graph: CheckedGraph, node_type: NodeType) -> dict[str, Any]:
        return {'hide': False}


class GraphInfomax(Objective):
    """Tells the targets from those of a batch with shuffled features, after `"Deep
    Graph Infomax" <https://arxiv.org/abs/1809.10341>`_. See :class:`Objective` for
    the arguments.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> model = pretrain(data, objective=GraphInfomax, max_steps=2)
        >>> embed(model, data).shape
        torch.Size([34, 128])
    """

    def __init__(
        self, encoder: Encoder, node_types: NodeType | Sequence[NodeType]
    ) -> None:
        super().__init__(encoder, node_types)
        self.discriminators = TypeDict(
            {
                t: Linear(self.channels, self.channels, bias=False)
                for t in self.node_types
            }
        )

    def forward(self, batch: MaskedBatch) -> dict[str, Tensor]:
        shuffled = copy.copy(batch.graph)
        for store in shuffled.node_stores:
            store.x = store.x[torch.randperm(len(store.x))]
        rows = {batch.node_type: batch.targets}
        real, fake = (
            self.encoder.encode(graph, rows)[batch.node_type]
            for graph in (batch.graph, shuffled)
        )
        summary = self.discriminators[batch.node_type](real.mean(dim=0).sigmoid())
        summary = summary / self.channels**0.5
        losses = F.softplus(-real @ summary) + F.softplus(fake @ summary)
        return {'loss': losses.float().mean()}

    def masking(self, graph: CheckedGraph, node_type: NodeType) -> dict[str, Any]:
        return {'hide': False, 'mask_ratio': 0.0}
