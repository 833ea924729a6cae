"""Reads a prepared batch as an :class:`HGTEncoder`'s first layer takes it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.encoder.prepare import PrepareGraph
from ..features.encoder.schema import EDGE_INPUT, KNOWN_LABEL, PreparedSchema
from ..graph.derived import Layout, layout_columns
from ..graph.hetero import EdgeType, NodeType
from ..graph.time import SCALED_TIME


def check_prepared(
    prepare: PrepareGraph,
    x_dict: Mapping[NodeType, Tensor],
    edge_index_dict: Mapping[EdgeType, Tensor],
) -> None:
    schema, widths = prepare.schema, prepare.widths
    if new := [node_type for node_type in x_dict if node_type not in widths]:
        raise ValueError(
            f'The encoder has no weights for {new}. Call `encoder.adapt(graph)` '
            f'before you prepare the graph and make an optimiser'
        )
    faults = [
        f'{node_type!r} has no features'
        for node_type in sorted({end for t in edge_index_dict for end in t[::2]})
        if node_type not in x_dict
    ]
    faults += [
        f'{node_type!r} has features of shape {list(x.shape)}, not [*, {width}]'
        for node_type, x in x_dict.items()
        if (width := widths.get(node_type)) and x.shape[1:] != (width,)
    ]
    # Some loaders leave out relations without edges, so one reverse is enough.
    if not any(edge_type in edge_index_dict for edge_type in schema.added):
        faults += [
            f'{edge_type} is missing'
            for edge_type in schema.added
            if schema.reverses[edge_type] in edge_index_dict
        ]
    if faults:
        raise ValueError(
            f'The input is not prepared: {"; ".join(faults)}. Apply the fitted '
            f'PrepareGraph, `model.prepare(graph)`, before sampling'
        )


def edge_inputs(schema: PreparedSchema, batch: HeteroData) -> tuple[Any, Any, Any]:
    """The edges, the times and the edges' columns, as the layers take them."""
    attrs = {}
    edges = batch.collect('edge_index', allow_empty=True)
    widths = {EDGE_INPUT: schema.edge_widths, KNOWN_LABEL: schema.label_widths}
    for key in schema.edge_channels.keys() & edges.keys():
        parts = [
            batch[key].get(attr, torch.zeros(edges[key].size(1), width[key]))
            for attr, width in widths.items()
            if key in width
        ]
        attrs[key] = torch.cat([part.cpu() for part in parts], dim=1)
    return edges, batch.collect(SCALED_TIME, allow_empty=True), attrs


def amplify_means(x: Tensor, layout: Layout, mean: Tensor, scale: Tensor) -> Tensor:
    """Gives each mean of neighbours about the norm of one neighbour's features.

    The more neighbours, the nearer a mean is to the global one, so that hubs
    would all look alike. A node without neighbours gets the global mean.
    """
    if not any(layout.values()):
        return x
    out = x.clone()
    for edge_type, columns, degree in layout_columns(layout):
        centred = x[:, columns] - mean[columns]
        energy = centred.square() @ scale[columns].to(centred).pow(-2)
        gain = (layout[edge_type] / (energy + 1)).sqrt() * (x[:, degree] > 0)
        out[:, columns] = torch.addcmul(mean[columns], centred, gain[:, None])
    return out
