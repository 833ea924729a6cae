"""Finds what an encoder has learned from a row's future."""

import torch
from torch import Tensor

from ..graph.hetero import CheckedGraph
from ..graph.lookup import pair_keys
from ..graph.time import row_times, up_to
from ..nn.encoder import Encoder


def find_later_input(graph: CheckedGraph, encoder: Encoder, time: Tensor) -> str | None:
    """Says so if the encoder's input holds edges that are later than any of ``time``.

    Without features it keeps a projection of the edges, which no snapshot can undo.
    """
    if not (len(time) and encoder.prepare.input.structures):
        return None
    times = encoder.prepare.times(graph)
    for edge_type in graph.edge_types:
        if (edge_time := row_times(graph, edge_type, times)) is None:
            continue
        # A pair that was seen early may come again later.
        pairs = pair_keys(*graph[edge_type].edge_index)
        is_early = up_to(edge_time, time.min().item())
        seen = encoder.seen.edges(graph, edge_type)
        if not torch.isin(pairs[seen], pairs[is_early]).all():
            return (
                f'The encoder took its input from {edge_type} edges that are later '
                f'than validation or test rows, so scores on those are inflated. '
                f"Pre-train with an earlier 'max_time', or pass transductive=True."
            )
    return None
