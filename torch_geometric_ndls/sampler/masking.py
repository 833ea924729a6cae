"""Orders, masks and separates the targets of a batch, as GPT-GNN needs them."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..graph.derived import leave_out, read_columns
from ..graph.hetero import (
    EdgeType,
    Graph,
    NodeType,
    graph_device,
    read_graph,
    resolve_node_type,
)
from ..graph.lazy import Matrix
from ..graph.lookup import (
    DESTINATION,
    SOURCE,
    Incidence,
    locate,
    pair_keys,
    search_sorted,
)
from ..graph.subgraph import keep_edges
from ..graph.time import SCALED_TIME
from ..utils.checks import check_fraction
from .batch import EDGE_INPUTS, MaskedBatch, read_batch, seeds_of

# Each scorer reads all candidates, so a batch scores a sample of a type's relations.
MAX_SCORED_RELATIONS = 32


class MaskTargets:
    """Turns a batch from any PyG loader into a :class:`MaskedBatch`.

    The targets are the batch's seeds. They come last, in random order, and send
    messages only to later targets. Each link from a target to an earlier node is
    masked with every copy and reverse of it. Derived features lose the targets and
    the masked edges. Of more than 32 relations from one type, a batch predicts a random
    32. Randomness comes from torch's global generator.

    Args:
        graph: The prepared graph that the batches are sampled from.
        node_type: The type of the targets.
        mask_ratio: The probability that a link is masked.
        num_negatives: The number of candidates per node type, beyond the ends of
            masked edges.
        separate_nodes: Whether each target gets an attribute node.
        attributes: What to generate, one row per node of the type; by default its own
            columns of ``x``.
        hide: If ``False``, the subgraph stays whole and ``masked`` only names edges,
            for objectives that see what they score.
        edge_inputs: Whether the batch keeps its times and edge features. An encoder
            that is trained without them needs only ``x`` and ``edge_index``.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> from torch_geometric.loader import NodeLoader
        >>> data = PrepareGraph()(KarateClub()[0])
        >>> loader = NodeLoader(data, BudgetSampler(data), batch_size=4,
        ...                     transform=MaskTargets(data))
        >>> len(next(iter(loader)).targets)
        4
    """

    def __init__(
        self,
        graph: Graph,
        node_type: NodeType | None = None,
        *,
        mask_ratio: float = 0.5,
        num_negatives: int = 255,
        separate_nodes: bool = True,
        attributes: Matrix | None = None,
        hide: bool = True,
        edge_inputs: bool = False,
    ) -> None:
        check_fraction(mask_ratio, 'mask_ratio')
        self.graph = copy.copy(read_graph(graph))
        for store in self.graph.node_stores:
            if isinstance(store.get('x'), Tensor):
                store.x = store.x.cpu()
        self.node_type = resolve_node_type(self.graph, node_type)
        self.mask_ratio = mask_ratio
        self.num_negatives = num_negatives
        self.separate_nodes = separate_nodes
        self.attributes = attributes
        self.hide = hide
        self.dropped = () if edge_inputs else EDGE_INPUTS
        self.incidence = Incidence(self.graph)

    def __call__(
        self,
        batch: Graph,
        targets: Tensor | None = None,
        held_out: Mapping[NodeType, Tensor] | None = None,
    ) -> MaskedBatch:
        """Masks a batch.

        Args:
            batch: A subgraph with ``n_id``.
            targets: Distinct node ids, by default the batch's seeds.
            held_out: Ids, by node type, whose edges are not to be predicted.
        """
        if targets is None:
            targets = seeds_of(batch, self.node_type)
        targets = targets.cpu()[torch.randperm(len(targets))]
        graph = read_batch(batch)
        for store, attr in product(graph.stores, self.dropped):
            store.pop(attr, None)
        rows = locate(graph[self.node_type].n_id, targets)

        incoming = self._incoming(targets)
        links = self._draw_links(incoming, targets)
        masked, candidates = self._choose_candidates(
            graph, incoming, links, held_out or {}
        )
        attribute_nodes = rows[:0]
        if self.hide:
            self._drop_edges(graph, rows, links)
            leave_out(graph, self._unseen(incoming, links, targets), self.incidence)
            if self.separate_nodes:
                attribute_nodes = _separate(graph, self.node_type, rows)

        out = MaskedBatch(
            graph=graph,
            node_type=self.node_type,
            targets=rows,
            attribute_nodes=attribute_nodes,
            attributes=self._attributes(targets),
            masked=masked,
            candidates=candidates,
            linked={t: torch.stack([x.target, x.node]) for t, x in links.items()},
        )
        device = graph_device(batch)
        return out if device.type == 'cpu' else out.to(device)

    def _attributes(self, targets: Tensor) -> Tensor:
        if self.attributes is not None:
            return self.attributes[targets]
        store = self.graph[self.node_type]
        columns = read_columns(store)
        x: Tensor = store.x.index_select(0, targets)
        return x[:, : columns.own] if columns and columns.own else x

    def _incoming(self, targets: Tensor) -> dict[EdgeType, '_Edges']:
        incoming = {}
        for edge_type, store in self.graph.edge_items():
            if edge_type[2] == self.node_type:
                target, ids = self.incidence.at(edge_type, DESTINATION)(targets)
                keys = pair_keys(target, store.edge_index[SOURCE, ids])
                incoming[edge_type] = _Edges(ids, keys)
        return incoming

    def _draw_links(
        self, incoming: dict[EdgeType, '_Edges'], targets: Tensor
    ) -> dict[NodeType, '_Links']:
        """Tosses one coin for each pair of nodes, however many edges join them."""
        keys = defaultdict(list)
        for edge_type, edges in incoming.items():
            keys[edge_type[0]].append(edges.keys)
        links = {}
        for node_type, parts in keys.items():
            pairs = torch.cat(parts).unique()
            target, node = pairs >> 32, pairs & 0xFFFFFFFF
            earlier = torch.ones_like(pairs, dtype=torch.bool)
            if node_type == self.node_type:
                earlier = locate(targets, node) < target
            coin = torch.rand(len(pairs)) < self.mask_ratio
            observed = pairs[earlier & ~coin]
            links[node_type] = _Links(pairs, target, node, earlier & coin, observed)
        return links

    def _choose_candidates(
        self,
        graph: HeteroData,
        incoming: dict[EdgeType, '_Edges'],
        links: dict[NodeType, '_Links'],
        held_out: Mapping[NodeType, Tensor],
    ) -> tuple[dict[EdgeType, Tensor], dict[NodeType, Tensor]]:
        masked: dict[EdgeType, Tensor] = {}
        candidates = {}
        for node_type, link in links.items():
            if node_type not in graph.node_types:
                continue
            n_id = graph[node_type].n_id
            row = locate(n_id, link.node)
            scored = link.masked & (row >= 0)
            if node_type in held_out:
                scored &= ~torch.isin(link.node, held_out[node_type])
            if not scored.any():
                continue
            extra = torch.randperm(len(n_id))[: self.num_negatives]
            candidates[node_type] = torch.cat([row[scored], extra]).unique()
            relations = [t for t in incoming if t[0] == node_type]
            if len(relations) > MAX_SCORED_RELATIONS:
                relations = [relations[i] for i in torch.randperm(len(relations))]
            limit = len(masked) + MAX_SCORED_RELATIONS
            for edge_type in relations:
                chosen = scored & (locate(incoming[edge_type].keys, link.keys) >= 0)
                if chosen.any():
                    column = torch.searchsorted(candidates[node_type], row[chosen])
                    masked[edge_type] = torch.stack([link.target[chosen], column])
                if len(masked) == limit:
                    break
        return masked, candidates

    def _drop_edges(
        self, graph: HeteroData, rows: Tensor, links: dict[NodeType, '_Links']
    ) -> None:
        order = torch.full_like(graph[self.node_type].n_id, -1)
        order[rows] = torch.arange(len(rows))
        for (src_type, _, dst_type), store in graph.edge_items():
            if self.node_type not in (src_type, dst_type):
                continue
            src, dst = store.edge_index
            keep = torch.ones_like(src, dtype=torch.bool)
            if src_type == self.node_type:
                keep = order[src] < 0
            if dst_type == self.node_type:
                inward = (order[dst] >= 0).nonzero()[:, 0]
                keys = pair_keys(order[dst[inward]], graph[src_type].n_id[src[inward]])
                keep[inward] = links[src_type].is_observed(keys)
            keep_edges(store, keep)

    def _unseen(
        self,
        incoming: dict[EdgeType, '_Edges'],
        links: dict[NodeType, '_Links'],
        targets: Tensor,
    ) -> dict[EdgeType, Tensor]:
        """The edges of the whole graph that no derived feature may count."""
        unseen = defaultdict(list)
        for edge_type in self.graph.edge_types:
            if edge_type[0] == self.node_type:
                unseen[edge_type].append(
                    self.incidence.at(edge_type, SOURCE)(targets)[1]
                )
        for edge_type, edges in incoming.items():
            observed = links[edge_type[0]].is_observed(edges.keys)
            unseen[edge_type].append(edges.ids[~observed])
        return {t: torch.cat(parts).unique() for t, parts in unseen.items()}

    def __repr__(self) -> str:
        return (
            f'{type(self).__name__}({self.node_type!r}, mask_ratio={self.mask_ratio}, '
            f'num_negatives={self.num_negatives}, '
            f'separate_nodes={self.separate_nodes}, hide={self.hide})'
        )


@dataclass(frozen=True)
class _Edges:
    """Edges into the targets: their ids, and keys of (target's place, source id)."""

    ids: Tensor
    keys: Tensor


@dataclass(frozen=True)
class _Links:
    """The distinct pairs of a target and a neighbour of one type, sorted by key."""

    keys: Tensor
    target: Tensor
    node: Tensor
    masked: Tensor
    observed_keys: Tensor

    def is_observed(self, keys: Tensor) -> Tensor:
        """Edges that were added to a batch have no link, and count as hidden."""
        return search_sorted(self.observed_keys, keys) >= 0


def _separate(graph: HeteroData, node_type: NodeType, rows: Tensor) -> Tensor:
    """Appends for each target a featureless node that receives what it receives."""
    nodes = graph[node_type]
    twin = torch.full_like(nodes.n_id, -1)
    twin[rows] = len(twin) + torch.arange(len(rows))
    nodes.x = torch.cat([nodes.x, nodes.x.new_zeros(len(rows), nodes.x.size(1))])
    nodes.num_nodes = len(nodes.x)
    for attr in ('n_id', SCALED_TIME):
        if attr in nodes:
            nodes[attr] = torch.cat([nodes[attr], nodes[attr][rows]])

    for edge_type, edges in graph.edge_items():
        if edge_type[2] == node_type:
            src, dst = edges.edge_index
            inward = twin[dst] >= 0
            copies = torch.stack([src[inward], twin[dst[inward]]])
            edges.edge_index = torch.cat([edges.edge_index, copies], dim=1)
            for attr in set(edges.keys()).intersection(EDGE_INPUTS):
                edges[attr] = torch.cat([edges[attr], edges[attr][inward]])
    return twin[rows]
