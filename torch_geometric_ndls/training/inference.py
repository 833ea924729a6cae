"""Exact embeddings and predictions, from every neighbour and with no sampling."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import Module

from ..graph.hetero import Graph, NodeType, as_hetero, resolve_node_type
from ..nn.context import context_of
from ..nn.encoding import adapted_copy, device_of, encode, evaluating
from ..sampler.batch import whole_batch
from ..tasks import Task
from ..utils.seeding import seeded

# Rows whose own edges are visible are predicted in this many passes, each of which
# hides the edges of a fixed share of them.
FOLDS = 4

# Positions among the predicted rows, their probabilities, and the columns of those.
Chunk = tuple[Tensor, Tensor, Tensor]


def embed(encoder: Module, graph: Graph, node_type: NodeType | None = None) -> Tensor:
    """Embeds all nodes of one type, the same on every call.

    It runs on the encoder's device, over the whole graph. An :class:`HGTEncoder`
    computes only the rows that this type needs.

    Args:
        encoder: ``model.encoder`` of a pre-trained or fine-tuned model.
        graph: The graph as you hold it. It may have new nodes and types.
        node_type: The type to embed. Left out for a ``Data``.

    Returns:
        ``[num_nodes, width]`` on the CPU.
    """
    graph = as_hetero(graph)
    node_type = resolve_node_type(graph, node_type)
    with seeded(0):
        encoder = adapted_copy(encoder, graph)
    prepared = context_of(encoder).prepare.to_hetero(graph)
    resolve_node_type(prepared, node_type)
    device = device_of(encoder)
    rows = {node_type: torch.arange(prepared[node_type].num_nodes, device=device)}
    with evaluating(encoder):
        return encode(encoder, whole_batch(prepared).to(device), rows)[node_type].cpu()


def predict_chunks(encoder: Module, task: Task, rows: Tensor) -> Iterator[Chunk]:
    """Predicts ``rows``, each without the edges that give it away."""
    device = device_of(encoder)
    every = torch.arange(task.num_rows)
    fold = torch.where(task.is_visible(every), 1 + task.hidden_with(every) % FOLDS, 0)
    for number in fold[rows].unique():
        places = (fold[rows] == number).nonzero()[:, 0]
        batch = whole_batch(task.graph)
        if number > 0:
            batch = task.hide(batch, every[fold == number])
        seeds = task.seeds(rows[places], sampled=False)
        with evaluating(encoder):
            on_device = {t: ids.to(device) for t, ids in seeds.items()}
            z = encode(encoder, batch.to(device), on_device)
        for chunk in places.split(task.rows_per_chunk()):
            # Only this chunk's nodes, or each chunk would search all embeddings.
            own = task.seeds(rows[chunk], sampled=False)
            own_z = {t: z[t][torch.searchsorted(seeds[t], own[t])] for t in own}
            with evaluating(task):
                scores = task(own_z, own, rows[chunk])
            yield chunk, task.probabilities(scores), scores.columns


def predict_dense(encoder: Module, task: Task, rows: Tensor) -> Tensor:
    """The probabilities of ``rows``, ``[num_rows, num_classes]``."""
    return gather_dense(
        predict_chunks(encoder, task, rows), (len(rows), len(task.classes))
    )


def gather_dense(chunks: Iterator[Chunk], shape: tuple[int, int]) -> Tensor:
    """Joins chunks into one matrix."""
    out = torch.zeros(shape)
    for places, proba, columns in chunks:
        out[places[:, None], columns] = proba.to(out)
    return out
