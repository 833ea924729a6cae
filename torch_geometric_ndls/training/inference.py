"""Exact embeddings and predictions, from every neighbour and with no sampling."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import Module

from ..nn.encoding import device_of, encode, evaluating
from ..sampler.batch import whole_batch
from ..tasks import Task

# Rows whose own edges are visible are predicted in this many passes, each of which
# hides the edges of a fixed share of them.
FOLDS = 4

# Positions among the predicted rows, their probabilities, and the columns of those.
Chunk = tuple[Tensor, Tensor, Tensor]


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
