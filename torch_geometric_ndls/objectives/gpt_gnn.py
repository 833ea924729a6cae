import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor
from torch.nn import Module

from ..features.prepare import PrepareGraph
from ..graph.features import read_features
from ..graph.hetero import EdgeType, Graph, NodeType, as_hetero, store_name
from ..nn.context import context_of
from ..nn.decoders import CosineScorer, TextDecoder, VectorDecoder
from ..nn.ranking import ranking_loss
from ..nn.typed_dict import TypeDict
from ..sampler.masking import MaskedBatch
from .attributes import AttributeGenerator
from .objective import (
    BatchEmbeddings,
    EdgeScores,
    NodeTypes,
    Objective,
    candidate_ids,
    edge_mrr,
    find_negatives,
    mean_loss,
    resolve_targets,
)
from .queue import NegativeQueue
from .text import load_tokenizer, read_texts, tokenize, train_tokenizer, vocab_size

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# Early embeddings change quickly, so the queue opens gradually.
QUEUE_GROWTH_STEPS = 100


class GPTGNN(Objective):
    r"""The model of `"GPT-GNN: Generative Pre-Training of Graph Neural Networks"
    <https://arxiv.org/abs/2006.15437>`_.

    It learns to generate each target's attributes from its observed edges, and its
    masked edges from both:

    .. math::
        \mathcal{L} = w \, \mathcal{L}_\text{attribute}
        + (1 - w) \, \mathcal{L}_\text{edge}

    :func:`pretrain` builds and trains one. For your own loop, start from
    :meth:`for_graph` and :meth:`masker`.

    Args:
        encoder: An :class:`HGTEncoder`; :meth:`for_graph` also takes other modules.
        node_types: The types whose nodes are generated.
        attribute_weight: :math:`w`. With 0 only edges are generated, with 1 only
            attributes.
        separate_nodes: If ``False``, a target's features are hidden from both losses.
        queue_size: The number of earlier nodes, per type, that serve as negatives.
        mask_ratio: The probability that a link is masked.
        text_attr: For each type that generates text rather than ``x``, the attribute
            that holds its list of strings. :meth:`for_graph` takes just the name.
        tokenizer: A ``tokenizers.Tokenizer``. :meth:`for_graph` trains one if needed.
        attribute_decoder: A module like :class:`VectorDecoder` or
            :class:`TextDecoder`, or a dict of them by node type.
        edge_decoder: A module like :class:`CosineScorer`, copied for each relation.

    Example:
        >>> model = GPTGNN.for_graph(graph, 'paper')
        >>> loader = NeighborLoader(model.prepare(graph), [10, 10], input_nodes='paper',
        ...                         batch_size=256, transform=model.masker(graph))
        >>> for batch in loader:
        ...     model(batch)['loss'].backward()
    """

    steps: Tensor

    def __init__(
        self,
        encoder: Module,
        node_types: NodeType | Sequence[NodeType],
        *,
        attribute_weight: float = 0.5,
        separate_nodes: bool = True,
        queue_size: int = 512,
        mask_ratio: float = 0.5,
        text_attr: Mapping[NodeType, str] | None = None,
        tokenizer: 'Tokenizer | None' = None,
        attribute_decoder: Module | Mapping[NodeType, Module] | None = None,
        edge_decoder: Module | None = None,
    ) -> None:
        super().__init__(encoder, node_types)
        if not 0 <= attribute_weight <= 1:
            raise ValueError(
                f"'attribute_weight' must lie in [0, 1] (got {attribute_weight})"
            )
        if queue_size < 0:
            raise ValueError(f"'queue_size' must not be negative (got {queue_size})")
        self.attribute_weight = attribute_weight
        self.separate_nodes = separate_nodes
        self.queue_size = queue_size
        self.mask_ratio = mask_ratio
        self.text_attr = dict(text_attr or {})
        self.tokenizer = tokenizer

        schema = self.prepare.schema
        self.generators = TypeDict[AttributeGenerator]()
        for node_type in self.node_types if attribute_weight > 0 else ():
            if node_type in self.text_attr or node_type not in schema.derived:
                decoder = self._attribute_decoder(node_type, attribute_decoder)
                width = schema.widths[node_type]
                self.generators[node_type] = AttributeGenerator(width, decoder)
            elif attribute_weight == 1:
                raise ValueError(f'{node_type!r} has no attributes to generate')

        relations = [t for t in schema.reverses if t[2] in self.node_types]
        relations = relations if attribute_weight < 1 else []
        scorer = edge_decoder or CosineScorer(self.channels)
        scorers = {edge_type: copy.deepcopy(scorer) for edge_type in relations}
        context_of(encoder).scorers = scorers
        self.scorers = TypeDict(scorers)
        self.queues = TypeDict(
            {t[0]: NegativeQueue(queue_size, self.channels) for t in relations}
        )
        self.register_buffer('steps', torch.tensor(0))

    @classmethod
    def for_graph(
        cls,
        graph: Graph,
        node_types: NodeTypes = None,
        encoder: Module | None = None,
        prepare: PrepareGraph | None = None,
        **settings: Any,
    ) -> Self:
        graph, targets = as_hetero(graph), resolve_targets(graph, node_types)
        if isinstance(attr := settings.get('text_attr'), str):
            settings['text_attr'] = {t: attr for t in targets if attr in graph[t]}
            if not settings['text_attr']:
                raise ValueError(
                    f'No node type in {targets} has the text attribute {attr!r}'
                )
        if settings.get('text_attr') and settings.get('tokenizer') is None:
            texts = (_texts(graph, *item) for item in settings['text_attr'].items())
            settings['tokenizer'] = train_tokenizer(t for part in texts for t in part)

        model = super().for_graph(graph, targets, encoder, prepare, **settings)
        for node_type in targets:
            if (
                node_type in model.generators
                and node_type not in model.prepare.schema.derived
            ):
                store = graph[node_type]
                x = read_features(
                    store.x, store.num_nodes, f'{store_name(node_type)}.x'
                )
                model.generators[node_type].fit_scale(x.detach().float())
        return model

    def forward(self, batch: MaskedBatch) -> dict[str, Tensor]:
        """Returns ``loss``, ``attribute_loss`` and ``edge_loss``, where they apply.

        In training mode the candidates then join the queue. In evaluation mode the
        queue is neither read nor written, and ``edge_mrr`` is returned too.
        """
        z = self.embed_batch(batch)
        out, weight = {}, 0.0
        if batch.node_type in self.generators:
            weight = self.attribute_weight
            generator = self.generators[batch.node_type]
            out['attribute_loss'] = generator(z.attribute_nodes, batch.attributes)
        if weight < 1:
            scores = self.score_edges(batch, z)
            losses = [ranking_loss(*relation) for relation in scores.values()]
            out['edge_loss'] = mean_loss(losses, z.targets)
            if self.training:
                self.steps += 1
                for node_type, embeddings in z.candidates.items():
                    offsets = embeddings - embeddings.mean(dim=0)
                    self.queues[node_type].push(
                        offsets, candidate_ids(batch, node_type)
                    )
            else:
                out |= edge_mrr(scores)
        loss = weight * out.get('attribute_loss', 0) + (1 - weight) * out.get(
            'edge_loss', 0
        )
        return {'loss': torch.as_tensor(loss), **out}

    def embed_batch(self, batch: MaskedBatch) -> BatchEmbeddings:
        """Embeds edge nodes, attribute nodes and candidates in one forward pass."""
        if batch.node_type not in self.generators:
            return self._embed(batch)
        if self.separate_nodes and len(batch.attribute_nodes) != len(batch.targets):
            raise ValueError(
                'The batch has no attribute nodes: make it with model.masker()'
            )
        rows = batch.attribute_nodes if self.separate_nodes else batch.targets
        masked = {batch.node_type: (rows, self.generators[batch.node_type].stand_in())}
        return self._embed(replace(batch, attribute_nodes=rows), masked)

    def score_edges(
        self, batch: MaskedBatch, z: BatchEmbeddings
    ) -> dict[EdgeType, EdgeScores]:
        """Scores each relation's masked edges against the batch's and queued nodes.

        A relation's rows are the targets that have such edges, in their order.
        """
        scores = {}
        for node_type, candidates in z.candidates.items():
            ids = candidate_ids(batch, node_type)
            if self.training:
                share = min(int(self.steps) / QUEUE_GROWTH_STEPS, 1)
                offsets, queued_ids = self.queues[node_type].read(ids, share)
                # Queued nodes move with the batch's mean. If they stood still, the
                # encoder would beat them by drifting away, and collapse.
                candidates = torch.cat([candidates, candidates.mean(dim=0) + offsets])
                ids = torch.cat([ids, queued_ids])
            is_negative = find_negatives(batch, node_type, ids)
            for edge_type, (target, column) in batch.masked.items():
                if edge_type[0] == node_type:
                    rows, row = target.unique(return_inverse=True)
                    queries = z.targets.index_select(0, rows)
                    scores[edge_type] = EdgeScores(
                        self.scorers[edge_type](queries, candidates),
                        torch.stack([row, column]),
                        is_negative.index_select(0, rows),
                    )
        return scores

    def settings(self) -> dict[str, Any]:
        names = (
            'attribute_weight',
            'separate_nodes',
            'queue_size',
            'mask_ratio',
            'text_attr',
        )
        return {
            **super().settings(),
            **{name: getattr(self, name) for name in names},
            'tokenizer': self.tokenizer and self.tokenizer.to_str(),
        }

    @classmethod
    def from_settings(
        cls, encoder: Module, settings: dict[str, Any], **parts: Any
    ) -> Self:
        tokenizer = settings['tokenizer'] and load_tokenizer(settings['tokenizer'])
        return cls(encoder, **{**settings, 'tokenizer': tokenizer}, **parts)

    def _masking(self, graph: Graph, node_type: NodeType) -> dict[str, Any]:
        tokens = None
        if self.tokenizer is not None and node_type in self.text_attr:
            texts = _texts(graph, node_type, self.text_attr[node_type])
            tokens = tokenize(self.tokenizer, texts)
        return {
            'mask_ratio': self.mask_ratio,
            'separate_nodes': self.separate_nodes and node_type in self.generators,
            'attributes': tokens,
        }

    def _attribute_decoder(
        self, node_type: NodeType, own: Module | Mapping[NodeType, Module] | None
    ) -> Module:
        if isinstance(own, Module):
            return copy.deepcopy(own)
        if own is not None and node_type in own:
            return own[node_type]
        if node_type not in self.text_attr:
            return VectorDecoder(self.channels, self.prepare.schema.widths[node_type])
        if self.tokenizer is None:
            raise ValueError("'text_attr' needs a 'tokenizer'; for_graph() trains one")
        return TextDecoder(self.channels, vocab_size(self.tokenizer))


def _texts(graph: Graph, node_type: NodeType, attr: str) -> list[str]:
    store = as_hetero(graph)[node_type]
    return read_texts(
        store.get(attr), store.num_nodes, f'{store_name(node_type)}.{attr}'
    )
