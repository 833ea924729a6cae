import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import HeteroData

from ..features.columns.projection import sample_rows
from ..features.encoder.closed_form import ClosedForm
from ..features.encoder.given import read_given
from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    Graph,
    NodeType,
    read_graph,
    store_name,
)
from ..graph.lazy import Matrix
from ..nn.decoders import CosineScorer, VectorDecoder
from ..nn.encoder import Encoder, Masked
from ..nn.hgt.transfers import take, upload
from ..nn.hgt_encoder import HGTEncoder
from ..nn.ranking import ranking_loss
from ..nn.text_decoder import TextDecoder
from ..nn.typed_dict import TypeDict
from ..sampler.batch import MaskedBatch
from ..utils.checks import check_count, check_fraction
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
MAX_SCALE_ROWS = 2**16
# Fitting the closed form holds about 2 kB for each node.
MAX_CLOSED_FORM_NODES = 2**21


class GPTGNN(Objective):
    r"""The model of `"GPT-GNN: Generative Pre-Training of Graph Neural Networks"
    <https://arxiv.org/abs/2006.15437>`_.

    It learns to generate each target's attributes from its observed edges, and its
    masked edges from both:

    .. math::
        \mathcal{L} = w \, \mathcal{L}_\text{attribute}
        + (1 - w) \, \mathcal{L}_\text{edge}

    With a linear model on smoothed context, generating attributes is a ridge
    regression. :meth:`for_graph` solves it first, and the encoder adds that *closed
    form* to its output from then on. It has seen what a batch masks, so the losses are
    those of the network alone.

    :func:`pretrain` builds and trains one. For your own loop, start from
    :meth:`for_graph` and :meth:`masker`.

    Args:
        encoder: An :class:`Encoder`; :meth:`for_graph` also takes other modules.
        node_types: The types whose nodes are generated.
        attribute_weight: :math:`w`. With 0 only edges are generated, with 1 only
            attributes.
        separate_nodes: If ``False``, a target's features are hidden from both losses.
        closed_form: Whether :meth:`for_graph` starts an untrained :class:`HGTEncoder`
            from the linear solution, on a graph of up to 2 million nodes.
        temperature: Divides the cosines in the loss of edges within a node type. A
            high one draws whole communities together, which suits few labels. Edges
            between types, and later tasks, have the scorer's own 0.1. An
            ``edge_decoder`` that you give is used as it is.
        queue_size: The number of earlier nodes, per type, that serve as negatives.
        mask_ratio: The probability that a link is masked.
        edge_inputs: Whether the network also learns from each message's time gap and
            edge features, as in the paper. Your own loop must then pass them to it.
        text_attr: For each type that generates text rather than ``x``, the attribute
            that holds its list of strings. :meth:`for_graph` takes just the name.
        tokenizer: A ``tokenizers.Tokenizer``. :meth:`for_graph` trains one if needed.
        attribute_decoder: A module like :class:`VectorDecoder` or
            :class:`TextDecoder`, or a dict of them by node type.
        edge_decoder: A module like :class:`CosineScorer`, copied for each relation
            that the encoder has no such scorer for yet.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> from torch_geometric.loader import NodeLoader
        >>> data = KarateClub()[0]
        >>> model = GPTGNN.for_graph(data)
        >>> prepared = model.prepare(data)
        >>> loader = NodeLoader(prepared, BudgetSampler(prepared), batch_size=4,
        ...                     transform=model.masker(data))
        >>> model(next(iter(loader)))['loss'].backward()
    """

    steps: Tensor

    def __init__(
        self,
        encoder: Encoder,
        node_types: NodeType | Sequence[NodeType],
        *,
        attribute_weight: float = 0.5,
        separate_nodes: bool = True,
        closed_form: bool = True,
        temperature: float = 1.0,
        queue_size: int = 0,
        mask_ratio: float = 0.5,
        edge_inputs: bool = False,
        text_attr: Mapping[NodeType, str] | None = None,
        tokenizer: 'Tokenizer | None' = None,
        attribute_decoder: Module | Mapping[NodeType, Module] | None = None,
        edge_decoder: Module | None = None,
    ) -> None:
        super().__init__(encoder, node_types)
        check_fraction(attribute_weight, 'attribute_weight')
        check_count(queue_size, 0, 'queue_size')
        if not temperature > 0:
            raise ValueError(f"'temperature' must be positive (got {temperature})")
        self.closed_form = closed_form
        self.temperature = temperature
        if isinstance(edge_decoder, CosineScorer):
            self.temperature = edge_decoder.temperature
        self.attribute_weight = attribute_weight
        self.separate_nodes = separate_nodes
        self.queue_size = queue_size
        self.mask_ratio = mask_ratio
        self.edge_inputs = edge_inputs
        self.text_attr = dict(text_attr or {})
        self.tokenizer = tokenizer

        schema = self.prepare.schema
        # A user's decoder is built for their features, not for what the stage makes.
        self.unstaged = {
            t
            for t in schema.given
            if isinstance(attribute_decoder, Module)
            or t in (attribute_decoder or ())
            or not self.prepare.input_stage
        }
        self.generators = TypeDict[AttributeGenerator]()
        for node_type in self.node_types if attribute_weight > 0 else ():
            if node_type in self.text_attr or node_type in schema.given:
                self.generators[node_type] = self._generator(
                    node_type, attribute_decoder
                )
            elif attribute_weight == 1:
                raise ValueError(f'{node_type!r} has no attributes to generate')

        relations = [t for t in schema.reverses if t[2] in self.node_types]
        relations = relations if attribute_weight < 1 else []
        scorer = edge_decoder or CosineScorer(self.channels)
        for edge_type in relations:
            known = self.scorers.get(edge_type)
            if known is None or (edge_decoder and type(known) is not type(scorer)):
                self.scorers[edge_type] = copy.deepcopy(scorer)
        self.queues = TypeDict(
            {t[0]: NegativeQueue(queue_size, self.channels) for t in relations}
        )
        self.register_buffer('steps', torch.tensor(0))

    @property
    def scorers(self) -> TypeDict[Module]:
        """The scorer of each relation. The encoder keeps them, for later tasks."""
        return self.encoder.scorers

    @classmethod
    def for_graph(
        cls,
        graph: Graph,
        node_types: NodeTypes = None,
        encoder: Module | None = None,
        prepare: PrepareGraph | None = None,
        **settings: Any,
    ) -> Self:
        graph = read_graph(graph)
        targets = resolve_targets(graph, node_types)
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
        for node_type, generator in model.generators.items():
            if node_type in model.unstaged:
                x = read_given(model.prepare.schema.read(graph), node_type)
                rows = sample_rows(len(x), MAX_SCALE_ROWS, seed=0)
                generator.fit_scale(x[rows].float().nan_to_num())
        if model.closed_form and (graph.num_nodes or 0) <= MAX_CLOSED_FORM_NODES:
            model._fit_closed_form(graph)
        return model

    def check(self, prepared: HeteroData, node_type: NodeType) -> None:
        if node_type in self.generators:
            return
        super().check(prepared, node_type)
        name = store_name(node_type)
        if self.mask_ratio == 0:
            raise ValueError(f'With mask_ratio=0, {name} has nothing to generate')
        if self.attribute_weight:
            message = f'{name} has no attributes, so only edges are generated'
            warnings.warn(message, stacklevel=3)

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
            if not self.training:
                out |= edge_mrr(scores)
            elif self.queue_size:
                self.steps += 1
                for node_type, embeddings in z.candidates.items():
                    ids = upload(candidate_ids(batch, node_type), embeddings.device)
                    self.queues[node_type].push(embeddings - embeddings.mean(0), ids)
        shares = {'attribute_loss': weight, 'edge_loss': 1 - weight}
        loss = sum(share * out[name] for name, share in shares.items() if name in out)
        return {'loss': torch.as_tensor(loss), **out}

    def embed_batch(
        self, batch: MaskedBatch, masked: Masked | None = None
    ) -> BatchEmbeddings:
        if batch.node_type not in self.generators:
            return super().embed_batch(batch, masked)
        if self.separate_nodes and len(batch.attribute_nodes) != len(batch.targets):
            raise ValueError(
                'The batch has no attribute nodes: make it with model.masker()'
            )
        rows = batch.attribute_nodes if self.separate_nodes else batch.targets
        stand_in = self.generators[batch.node_type].stand_in()
        masked = {**(masked or {}), batch.node_type: (rows, stand_in)}
        return super().embed_batch(replace(batch, attribute_nodes=rows), masked)

    def score_edges(
        self, batch: MaskedBatch, z: BatchEmbeddings
    ) -> dict[EdgeType, EdgeScores]:
        """Scores each relation's masked edges against the batch's and queued nodes.

        A relation's rows are the targets that have such edges, in their order.
        """
        scores = {}
        for node_type, candidates in z.candidates.items():
            candidates, is_negative = self._with_negatives(batch, node_type, candidates)
            for edge_type, (target, column) in batch.masked.items():
                if edge_type[0] == node_type:
                    rows, row = target.unique(return_inverse=True)
                    scorer = self.scorers[edge_type]
                    logits = scorer(take(z.targets, rows), candidates)
                    if isinstance(scorer, CosineScorer) and node_type == edge_type[2]:
                        logits = logits * (scorer.temperature / self.temperature)
                    scores[edge_type] = EdgeScores(
                        logits,
                        upload(torch.stack([row, column]), candidates.device),
                        take(is_negative, rows),
                    )
        return scores

    def settings(self) -> dict[str, Any]:
        names = (
            'attribute_weight',
            'separate_nodes',
            'closed_form',
            'temperature',
            'queue_size',
            'mask_ratio',
            'edge_inputs',
            'text_attr',
        )
        return {
            **super().settings(),
            **{name: getattr(self, name) for name in names},
            'tokenizer': self.tokenizer and self.tokenizer.to_str(),
        }

    @classmethod
    def from_settings(
        cls,
        encoder: Encoder,
        settings: dict[str, Any],
        tensors: dict[str, Any],
        **parts: Any,
    ) -> Self:
        tokenizer = settings['tokenizer'] and load_tokenizer(settings['tokenizer'])
        return cls(encoder, **{**settings, 'tokenizer': tokenizer}, **parts)

    def masking(self, graph: CheckedGraph, node_type: NodeType) -> dict[str, Any]:
        attributes: Matrix | None = None
        if self.tokenizer is not None and node_type in self.text_attr:
            texts = _texts(graph, node_type, self.text_attr[node_type])
            attributes = tokenize(self.tokenizer, texts)
        elif self.prepare.input_stage and node_type in self.unstaged:
            attributes = read_given(self.prepare.schema.read(graph), node_type)
        return {
            'mask_ratio': self.mask_ratio,
            'edge_inputs': self.edge_inputs,
            'separate_nodes': self.separate_nodes and node_type in self.generators,
            'attributes': attributes,
        }

    def _fit_closed_form(self, graph: CheckedGraph) -> None:
        """Like its scales, a trained encoder keeps the one that it has, or none."""
        encoder, prepare = self.encoder, self.prepare.with_closed_form(None)
        if (
            isinstance(encoder, HGTEncoder)
            and prepare.input_stage
            and not encoder.trained
        ):
            prepared = prepare.to_hetero(graph)
            fitted = ClosedForm.fit(
                prepared, self.node_types, self.channels, prepare.input.stages
            )
            encoder.prepare = prepare.with_closed_form(fitted)

    def _with_negatives(
        self, batch: MaskedBatch, node_type: NodeType, candidates: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Appends the queue in training, and marks each target's negatives."""
        ids = upload(candidate_ids(batch, node_type), candidates.device)
        if self.training and self.queue_size:
            share = int(self.steps) / QUEUE_GROWTH_STEPS
            offsets, queued = self.queues[node_type].read(ids, share)
            # Queued nodes move with the batch's mean. If they stood still, the encoder
            # would beat them by drifting away, and collapse.
            candidates = torch.cat([candidates, candidates.mean(dim=0) + offsets])
            ids = torch.cat([ids, queued])
        return candidates, find_negatives(batch, node_type, ids)

    def _generator(
        self, node_type: NodeType, own: Module | Mapping[NodeType, Module] | None
    ) -> AttributeGenerator:
        schema = self.prepare.schema
        width = schema.own_width(node_type)
        if node_type in self.unstaged:
            width = schema.given[node_type]
        if isinstance(own, Module):
            decoder = copy.deepcopy(own)
        elif own is not None and node_type in own:
            decoder = own[node_type]
        elif node_type not in self.text_attr:
            decoder = VectorDecoder(self.channels, width)
        elif self.tokenizer is None:
            raise ValueError("'text_attr' needs a 'tokenizer'; for_graph() trains one")
        else:
            decoder = TextDecoder(self.channels, vocab_size(self.tokenizer))
        staged = width if self.prepare.input_stage else None
        return AttributeGenerator(schema.widths[node_type], decoder, staged)


def _texts(graph: CheckedGraph, node_type: NodeType, attr: str) -> list[str]:
    store, name = graph[node_type], f'{store_name(node_type)}.{attr}'
    return read_texts(store.get(attr), store.num_nodes, name)
