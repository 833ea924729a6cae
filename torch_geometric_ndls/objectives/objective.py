"""What all pre-training objectives share."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import HeteroData

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    Graph,
    NodeType,
    read_graph,
    resolve_node_type,
    store_name,
)
from ..graph.lookup import locate
from ..labels.metrics import mean_ranks
from ..nn.encoder import Encoder, Masked
from ..nn.hgt.transfers import take, upload
from ..nn.hgt_encoder import HGTEncoder
from ..nn.module_encoder import ModuleEncoder, find_encoder
from ..sampler.batch import MaskedBatch
from ..sampler.masking import MaskTargets
from .encoder_model import EncoderModel

NodeTypes = NodeType | Sequence[NodeType] | None


class BatchEmbeddings(NamedTuple):
    """The embeddings of a :class:`MaskedBatch`'s rows of the same names."""

    targets: Tensor
    attribute_nodes: Tensor
    candidates: dict[NodeType, Tensor]


class EdgeScores(NamedTuple):
    """One relation's logits, ``[num_queries, num_candidates]``, and what they mean."""

    logits: Tensor
    positives: Tensor
    is_negative: Tensor


class Objective(EncoderModel):
    """What :func:`pretrain` trains: an encoder, and a loss that needs no labels.

    A subclass implements ``forward``, which returns for a :class:`MaskedBatch` a dict
    of scalars, with the ``'loss'`` to minimise. It may also override :meth:`masking`,
    :meth:`check` and :meth:`settings`. :func:`pretrain` passes the keywords that it
    does not know itself to the constructor.

    Args:
        encoder: An :class:`Encoder`; :meth:`for_graph` also takes other modules.
        node_types: The types whose nodes are targets.

    Attributes:
        channels: The width of an embedding.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> class UnitLength(Objective):
        ...     def forward(self, batch):
        ...         z = self.embed_batch(batch).targets
        ...         return {'loss': (z.norm(dim=1) - 1).square().mean()}
        >>> data = KarateClub()[0]
        >>> model = pretrain(data, objective=UnitLength, max_steps=2)
    """

    def __init__(
        self, encoder: Encoder, node_types: NodeType | Sequence[NodeType]
    ) -> None:
        super().__init__(encoder)
        self.node_types = (
            [node_types] if isinstance(node_types, str) else list(node_types)
        )
        self.channels = encoder.channels

    @classmethod
    def for_graph(
        cls,
        graph: Graph,
        node_types: NodeTypes = None,
        encoder: Module | None = None,
        prepare: PrepareGraph | None = None,
        **settings: Any,
    ) -> Self:
        """Builds a model for a graph, around the encoder itself if one is given.

        Args:
            graph: The graph as you hold it.
            node_types: One or more target types; left out for a ``Data``.
            encoder: By default a new :class:`HGTEncoder`. Your own module takes
                ``(x_dict, edge_index_dict)``, or ``(x, edge_index)`` for a ``Data``.
            prepare: Sets the time attribute and the features to replace.
            **settings: The other arguments of the constructor.
        """
        graph = read_graph(graph)
        targets = resolve_targets(graph, node_types)
        if encoder is None:
            return cls(HGTEncoder.for_graph(graph, prepare), targets, **settings)
        if (built := find_encoder(encoder)) is None:
            built = ModuleEncoder(encoder, (prepare or PrepareGraph()).extended(graph))
        elif prepare is None:
            built.adapt(graph)
        else:
            built.fit_input(graph, prepare)
        return cls(built, targets, **settings).to(built.device)

    def masker(
        self,
        graph: Graph,
        node_type: NodeType | None = None,
        prepared: Graph | None = None,
    ) -> MaskTargets:
        """The transform that makes this model's batches from a loader's.

        Args:
            graph: The graph as you hold it, with its texts.
            node_type: The target type, if the model has several.
            prepared: ``model.prepare(graph)``, if you have it, to save a copy.
        """
        graph, node_type = read_graph(graph), node_type or self.node_types[0]
        prepared = self.prepare.to_hetero(graph) if prepared is None else prepared
        return MaskTargets(prepared, node_type, **self.masking(graph, node_type))

    def masking(self, graph: CheckedGraph, node_type: NodeType) -> dict[str, Any]:
        """The keywords of :class:`MaskTargets` for one type of the unprepared graph.

        By default half of the targets' links are masked, with no attribute nodes.
        """
        return {'separate_nodes': False}

    def check(self, prepared: HeteroData, node_type: NodeType) -> None:
        """Raises a :class:`ValueError` if a target type offers nothing to learn."""
        edges = (store for t, store in prepared.edge_items() if t[2] == node_type)
        if not any(store.num_edges for store in edges):
            raise ValueError(f'{store_name(node_type)} has no edges to learn from')

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, apart from the encoder, as JSON values."""
        return {'node_types': self.node_types}

    def embed_batch(
        self, batch: MaskedBatch, masked: Masked | None = None
    ) -> BatchEmbeddings:
        """Embeds targets, attribute nodes and candidates in one forward pass.

        Args:
            batch: The batch.
            masked: For some types, rows and a vector that stands in for their input.
        """
        own = [batch.targets, batch.attribute_nodes]
        own.append(batch.candidates.get(batch.node_type, batch.targets[:0]))
        rows, slot = torch.cat(own).unique(return_inverse=True)
        output = {**batch.candidates, batch.node_type: rows}
        z = self.encoder.encode(batch.graph, output, masked)
        parts = take(z[batch.node_type], slot).split([len(x) for x in own])
        z[batch.node_type] = parts[2]
        return BatchEmbeddings(parts[0], parts[1], {t: z[t] for t in batch.candidates})


def resolve_targets(graph: CheckedGraph, node_types: NodeTypes) -> list[NodeType]:
    """Checks one or several node types."""
    if node_types is None or isinstance(node_types, str) or not node_types:
        return [resolve_node_type(graph, node_types or None)]  # type: ignore[arg-type]
    return [resolve_node_type(graph, t) for t in dict.fromkeys(node_types)]


def candidate_ids(batch: MaskedBatch, node_type: NodeType) -> Tensor:
    ids: Tensor = batch.graph[node_type].n_id[batch.candidates[node_type]]
    return ids


def find_negatives(batch: MaskedBatch, node_type: NodeType, ids: Tensor) -> Tensor:
    """Marks, for each target, the distinct ``ids`` that it is not linked to."""
    links = batch.linked[node_type]
    if node_type == batch.node_type:
        own = batch.graph[node_type].n_id[batch.targets]
        links = torch.cat([links, torch.stack([torch.arange(len(own)), own])], dim=1)
    target, neighbor = upload(links, ids.device)
    # Neighbours that are not among the ids land in a spare last column.
    is_negative = ids.new_ones(len(batch.targets), len(ids) + 1, dtype=torch.bool)
    is_negative[target, locate(ids, neighbor)] = is_negative.new_zeros(())
    return is_negative[:, :-1]


def edge_mrr(scores: Mapping[EdgeType, EdgeScores]) -> dict[str, Tensor]:
    """The mean over relations of the masked edges' mean reciprocal rank, if any."""
    means = [mean_ranks(*relation).reciprocal().mean() for relation in scores.values()]
    return {'edge_mrr': torch.stack(means).mean()} if means else {}


def mean_loss(losses: Sequence[Tensor], z: Tensor) -> Tensor:
    """The mean of ``losses``, or a zero tied to ``z``, so that backward runs."""
    return torch.stack(list(losses)).mean() if losses else z.float().sum() * 0
