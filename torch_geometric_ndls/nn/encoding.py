"""Runs our encoder and users' own through one interface."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import HeteroData

from ..graph.hetero import EDGE, NODE, Graph, NodeType
from ..graph.time import SCALED_TIME
from ..transforms.prepare_graph import PrepareGraph
from .context import CONTEXT_ATTR, EncoderContext, context_of
from .hgt_encoder import HGTEncoder, Masked

Embeddings = dict[NodeType, Tensor]


def encode(
    encoder: Module,
    batch: HeteroData,
    rows: Mapping[NodeType, Tensor],
    masked: Masked | None = None,
) -> Embeddings:
    """Embeds some rows of a prepared batch, with a vector in place of masked rows."""
    if isinstance(encoder, HGTEncoder):
        times = batch.collect(SCALED_TIME, allow_empty=True)
        edges = batch.collect('edge_index', allow_empty=True)
        z: Embeddings = encoder(
            batch.x_dict, edges, times, output=dict(rows), masked=masked
        )
        return z
    batch = copy.copy(batch)
    for node_type, (index, vector) in (masked or {}).items():
        batch[node_type].x = batch[node_type].x.index_put((index,), vector)
    z = _run_own_encoder(encoder, context_of(encoder).prepare, batch)
    if missing := [node_type for node_type in rows if z.get(node_type) is None]:
        raise ValueError(f'The encoder returned no embedding for {missing}')
    return {t: z[t].index_select(0, index) for t, index in rows.items()}


def adopt(encoder: Module, prepare: PrepareGraph) -> None:
    """Ties a user's module to a fitted transform, initialising its lazy weights."""
    probe = HeteroData()
    for node_type, width in prepare.schema.widths.items():
        probe[node_type].x = torch.zeros(2, width)
    for edge_type in prepare.schema.mirrors:
        probe[edge_type].edge_index = torch.tensor([[0, 1], [1, 0]])
    with evaluating(encoder):
        z = _run_own_encoder(encoder, prepare, probe.to(device_of(encoder)))
    widths = {t: value.size(-1) for t, value in z.items() if value is not None}
    if len(set(widths.values())) != 1:
        raise ValueError(
            f'The encoder must give all node types one width (got {widths})'
        )
    setattr(encoder, CONTEXT_ATTR, EncoderContext(prepare, max(widths.values())))


def adapted_copy(encoder: Module, graph: Graph, time_attr: str | None = None) -> Module:
    """A copy of an encoder that can read ``graph``, warning of any new types."""
    context = getattr(encoder, CONTEXT_ATTR, None)
    if context is None:
        encoder = copy.deepcopy(encoder)
        adopt(encoder, PrepareGraph(time_attr).fit(graph))
        return encoder

    prepare = context.prepare.fit(graph, time_attr=time_attr)
    new = context.prepare.schema.new_in(prepare.schema)
    if new and isinstance(encoder, HGTEncoder):
        warnings.warn(f'New types get untrained weights: {new}', stacklevel=3)
        return encoder.extended(graph, prepare)
    if new:
        warnings.warn(
            f'The encoder was not built for, and ignores: {new}', stacklevel=3
        )
        prepare.schema = context.prepare.schema
    encoder = copy.deepcopy(encoder)
    setattr(encoder, CONTEXT_ATTR, replace(context, prepare=prepare))
    return encoder


def encoder_to_json(encoder: Module) -> dict[str, Any]:
    return {
        'prepare': context_of(encoder).prepare.to_json(),
        'hgt': encoder.settings if isinstance(encoder, HGTEncoder) else None,
    }


def encoder_from_json(saved: dict[str, Any], own: Module | None) -> Module:
    """Rebuilds a saved encoder, or adopts the user's module in its place."""
    prepare = PrepareGraph.from_json(saved['prepare'])
    if saved['hgt'] is not None:
        if own is not None:
            raise ValueError(
                "The model was saved with an HGTEncoder: leave out 'encoder'"
            )
        return HGTEncoder(prepare, **saved['hgt'])
    if own is None:
        raise ValueError(
            'The model was saved with your own encoder: build it again and pass it '
            'as load(path, encoder=module)'
        )
    adopt(own, prepare)
    return own


def device_of(module: Module) -> torch.device:
    return next((p.device for p in module.parameters()), torch.device('cpu'))


@contextmanager
def evaluating(module: Module) -> Iterator[None]:
    """Switches off dropout and gradients for a while."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, training in modes:
            part.training = training


def _run_own_encoder(
    encoder: Module, prepare: PrepareGraph, batch: HeteroData
) -> Embeddings:
    """Passes every type, in the fitted order: stock layers silently depend on it."""
    schema = prepare.schema
    x, edges = batch.x_dict, batch.collect('edge_index', allow_empty=True)
    if list(schema.mirrors) == [EDGE]:
        return {NODE: encoder(x[NODE], edges[EDGE])}
    like = next(iter(x.values()))
    no_edges = like.new_zeros(2, 0, dtype=torch.long)
    return dict(
        encoder(
            {t: x.get(t, like.new_zeros(0, w)) for t, w in schema.widths.items()},
            {t: edges.get(t, no_edges) for t in schema.mirrors},
        )
    )
