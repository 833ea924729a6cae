"""What all pre-training objectives share."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import Module

from ..features.prepare import PrepareGraph
from ..graph.hetero import EdgeType, Graph, NodeType, as_hetero, resolve_node_type
from ..graph.lookup import locate
from ..nn.context import context_of, find_context
from ..nn.encoding import adapted_copy, adopt, encode
from ..nn.hgt_encoder import HGTEncoder, Masked
from ..nn.ranking import mean_ranks
from ..nn.saving import EncoderModel
from ..sampler.masking import MaskedBatch, MaskTargets

NodeTypes = NodeType | Sequence[NodeType] | None


class BatchEmbeddings(NamedTuple):
    targets: Tensor
    attribute_nodes: Tensor
    candidates: dict[NodeType, Tensor]


class EdgeScores(NamedTuple):
    """One relation's logits, ``[num_queries, num_candidates]``, and what they mean."""

    logits: Tensor
    positives: Tensor
    is_negative: Tensor


class Objective(EncoderModel):
    """The base of :class:`GPTGNN` and the objectives that it is compared with.

    Calling one on a :class:`MaskedBatch` returns a dict of scalars, of which
    ``'loss'`` is the one to minimise.

    Args:
        encoder: An :class:`HGTEncoder`; :meth:`for_graph` also takes other modules.
        node_types: The types whose nodes are targets.
    """

    def __init__(
        self, encoder: Module, node_types: NodeType | Sequence[NodeType]
    ) -> None:
        super().__init__(encoder)
        self.node_types = (
            [node_types] if isinstance(node_types, str) else list(node_types)
        )
        self.channels = context_of(encoder).channels

    @classmethod
    def for_graph(
        cls,
        graph: Graph,
        node_types: NodeTypes = None,
        encoder: Module | None = None,
        prepare: PrepareGraph | None = None,
        **settings: Any,
    ) -> Self:
        """Builds an untrained model for a graph.

        Args:
            graph: The graph, prepared or not.
            node_types: One or more target types; left out for a ``Data``.
            encoder: By default a new :class:`HGTEncoder`. Your own module takes
                ``(x_dict, edge_index_dict)``, or ``(x, edge_index)`` for a ``Data``.
            prepare: Sets the time attribute and the features to replace.
            **settings: The other arguments of the constructor.
        """
        targets = resolve_targets(graph, node_types)
        if encoder is None:
            encoder = HGTEncoder.for_graph(graph, prepare)
        elif (context := find_context(encoder)) is None:
            adopt(encoder, (prepare or PrepareGraph()).fit(graph))
        elif prepare and isinstance(encoder, HGTEncoder) and not context.trained:
            encoder = encoder.refitted(graph, prepare)
        else:
            encoder = _continued(encoder, graph, prepare or context.prepare)
        return cls(encoder, targets, **settings)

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
        node_type = node_type or self.node_types[0]
        settings = self._masking(graph, node_type)
        prepared = self.prepare(graph) if prepared is None else prepared
        return MaskTargets(prepared, node_type, **settings)

    def settings(self) -> dict[str, Any]:
        return {'node_types': self.node_types}

    def _masking(self, graph: Graph, node_type: NodeType) -> dict[str, Any]:
        """The arguments of :class:`MaskTargets` that this objective needs."""
        raise NotImplementedError

    def _embed(
        self, batch: MaskedBatch, masked: Masked | None = None
    ) -> BatchEmbeddings:
        own = [batch.targets, batch.attribute_nodes]
        own.append(batch.candidates.get(batch.node_type, batch.targets[:0]))
        rows, slot = torch.cat(own).unique(return_inverse=True)
        output = {**batch.candidates, batch.node_type: rows}
        z = encode(self.encoder, batch.graph, output, masked)
        parts = z[batch.node_type].index_select(0, slot).split([len(x) for x in own])
        z[batch.node_type] = parts[2]
        return BatchEmbeddings(parts[0], parts[1], {t: z[t] for t in batch.candidates})


def _continued(encoder: Module, graph: Graph, wanted: PrepareGraph) -> Module:
    """An encoder that keeps what it knows: itself, unless ``graph`` has new types."""
    context = context_of(encoder)
    if set(wanted.replace_features) - set(context.prepare.replace_features):
        raise ValueError(
            f'The encoder was built with replace_features='
            f'{context.prepare.replace_features}, not {wanted.replace_features}: '
            f'start from a new one'
        )
    fitted = context.prepare.fit(graph, time_attr=wanted.time_attr)
    if context.prepare.schema.new_in(fitted.schema):
        return adapted_copy(encoder, graph, fitted.time_attr)
    context.prepare = fitted
    return encoder


def resolve_targets(graph: Graph, node_types: NodeTypes) -> list[NodeType]:
    """Checks one or several node types."""
    graph = as_hetero(graph)
    if node_types is None or isinstance(node_types, str) or not node_types:
        return [resolve_node_type(graph, node_types or None)]  # type: ignore[arg-type]
    return [resolve_node_type(graph, t) for t in dict.fromkeys(node_types)]


def candidate_ids(batch: MaskedBatch, node_type: NodeType) -> Tensor:
    ids: Tensor = batch.graph[node_type].n_id[batch.candidates[node_type]]
    return ids


def find_negatives(batch: MaskedBatch, node_type: NodeType, ids: Tensor) -> Tensor:
    """Marks, for each target, the distinct ``ids`` that it is not linked to."""
    target, neighbor = batch.linked[node_type]
    if node_type == batch.node_type:
        target = torch.cat(
            [target, torch.arange(len(batch.targets), device=ids.device)]
        )
        neighbor = torch.cat([neighbor, batch.graph[node_type].n_id[batch.targets]])
    column = locate(ids, neighbor)
    is_negative = ids.new_ones(len(batch.targets), len(ids), dtype=torch.bool)
    is_negative[target[column >= 0], column[column >= 0]] = False
    return is_negative


def edge_mrr(scores: Mapping[EdgeType, EdgeScores]) -> dict[str, Tensor]:
    """The mean over relations of the masked edges' mean reciprocal rank, if any."""
    means = [mean_ranks(*relation).reciprocal().mean() for relation in scores.values()]
    return {'edge_mrr': torch.stack(means).mean()} if means else {}


def mean_loss(losses: Sequence[Tensor], z: Tensor) -> Tensor:
    """The mean of ``losses``, or a zero tied to ``z``, so that backward runs."""
    return torch.stack(list(losses)).mean() if losses else z.float().sum() * 0
