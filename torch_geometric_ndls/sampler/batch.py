"""The forms of a batch: sampled by any PyG loader or by us, and masked."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ..features.encoder.schema import EDGE_INPUT, KNOWN_LABEL
from ..graph.hetero import (
    EdgeType,
    Graph,
    NodeType,
    graph_device,
    read_graph,
    store_items,
)
from ..graph.lookup import locate, pair_keys
from ..graph.subgraph import keep_edges, keep_rows
from ..graph.time import SCALED_TIME
from .budget import BudgetSampler

# What an encoder reads of a prepared graph.
EDGE_INPUTS = (SCALED_TIME, EDGE_INPUT, KNOWN_LABEL)
_INPUTS = ('x', *EDGE_INPUTS)


@dataclass(frozen=True)
class MaskedBatch:
    """A subgraph with what is to be generated from it.

    Attributes:
        graph: The encoder's input. Its ``n_id`` are ids in the whole graph.
        node_type: The type of the targets.
        targets: The targets' rows, in their order: the edge nodes.
        attribute_nodes: The row of each target's attribute node. They are the last
            rows of their type and hold zeros; empty without node separation.
        attributes: What the attribute nodes should generate, one row per target.
        masked: For each relation into the targets, the masked edges, as a position
            in ``targets`` over a position in ``candidates``.
        candidates: For each node type, the rows that edges are chosen among.
        linked: For each node type, all the targets' neighbours in the whole graph,
            as a position in ``targets`` over a node id. They are no negatives.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> from torch_geometric.loader import NodeLoader
        >>> data = KarateClub()[0]
        >>> data = PrepareGraph()(data)
        >>> loader = NodeLoader(data, BudgetSampler(data), batch_size=4)
        >>> batch = MaskTargets(data)(next(iter(loader)))
        >>> batch.attributes.shape
        torch.Size([4, 34])
    """

    graph: HeteroData
    node_type: NodeType
    targets: Tensor
    attribute_nodes: Tensor
    attributes: Tensor
    masked: dict[EdgeType, Tensor]
    candidates: dict[NodeType, Tensor]
    linked: dict[NodeType, Tensor]

    def to(self, device: torch.device | str) -> Self:
        """Moves ``x`` and ``attributes``. Row numbers and edges stay on the CPU."""
        graph, is_cuda = copy.copy(self.graph), torch.device(device).type == 'cuda'
        for store in graph.node_stores:
            store.x = store.x.to(device, non_blocking=is_cuda)
        attributes = self.attributes.to(device, non_blocking=is_cuda)
        return replace(self, graph=graph, attributes=attributes)


def read_batch(batch: Graph) -> HeteroData:
    """Returns a shallow copy of a sampled batch, on the CPU, in which no node repeats.

    Temporal and disjoint sampling repeat nodes, and a copy of a node would escape
    its masking. Copies are merged into the first, so seeds stay in front.
    """
    out = read_graph(batch) if isinstance(batch, Data) else copy.copy(batch)
    for store in out.stores if graph_device(batch).type != 'cpu' else ():
        store.update({k: v.cpu() for k, v in store.items() if isinstance(v, Tensor)})
    for node_type, store in out.node_items():
        if 'n_id' not in store:
            raise ValueError(
                f"The batch has no 'n_id' for {node_type!r}: sample it with a loader"
            )
        if np.diff(np.sort(store.n_id.numpy())).all():
            continue
        first = locate(store.n_id, store.n_id)
        is_first = first == torch.arange(len(first))
        keep_rows(store, is_first)
        store.num_nodes = len(store.n_id)
        new_id = (is_first.cumsum(0) - 1)[first]
        for edge_type, edges in out.edge_items():
            if node_type in edge_type[::2]:
                ends = zip(edge_type[::2], edges.edge_index, strict=True)
                src, dst = (new_id[i] if end == node_type else i for end, i in ends)
                edges.edge_index = torch.stack([src, dst])
                keys = pair_keys(src, dst)
                keep_edges(edges, locate(keys, keys) == torch.arange(len(keys)))
    return out


def seeds_of(batch: Graph, node_type: NodeType) -> Tensor:
    """The distinct ids of the nodes of one type that a loader started from."""
    store = batch if isinstance(batch, Data) else batch[node_type]
    if 'batch_size' in store:
        return store.n_id[: store.batch_size].cpu().unique()  # type: ignore[no-any-return]
    if isinstance(batch, Data):
        local = [batch.edge_label_index.flatten()]
    else:
        local = [
            index
            for edge_type, label_index in batch.collect(
                'edge_label_index', allow_empty=True
            ).items()
            for end, index in zip(edge_type[::2], label_index, strict=True)
            if end == node_type
        ]
    if not local:
        raise ValueError(f'The batch was not sampled from {node_type!r} nodes')
    return store.n_id[torch.cat(local)].cpu().unique()  # type: ignore[no-any-return]


def sample_batch(
    graph: HeteroData, sampler: BudgetSampler, seeds: Mapping[NodeType, Tensor]
) -> HeteroData:
    """Samples around seeds of several types, gathering only an encoder's input."""
    sample = sampler.sample(seeds)
    batch = HeteroData()
    for node_type in graph.node_types:
        batch[node_type].n_id = sample.node[node_type]
    for node_type, ids in seeds.items():
        batch[node_type].batch_size = len(ids)
    for edge_type in graph.edge_types:
        ends = [sample.row[edge_type], sample.col[edge_type]]
        batch[edge_type].edge_index = torch.stack(ends)
    chosen: dict[Any, Any] = sample.node | sample.edge
    for key, store in store_items(graph):
        for attr in _INPUTS:
            if attr in store:
                batch[key][attr] = store[attr].index_select(0, chosen[key])
    return batch


def whole_batch(graph: HeteroData) -> HeteroData:
    """The whole graph as a batch, holding only an encoder's input."""
    batch = HeteroData()
    for key, store in store_items(graph):
        batch[key].update({a: store[a] for a in ('edge_index', *_INPUTS) if a in store})
    for node_type in graph.node_types:
        batch[node_type].n_id = torch.arange(graph[node_type].num_nodes)
    return batch
