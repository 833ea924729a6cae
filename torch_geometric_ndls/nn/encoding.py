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
from torch_geometric.nn import HGTConv
from torch_geometric.typing import Metadata

from ..features.prepare import PrepareGraph
from ..graph.exposure import Exposure
from ..graph.hetero import EDGE, NODE, Graph, NodeType, as_hetero
from ..graph.time import DEFAULT_TIME_ATTR, SCALED_TIME
from .context import EncoderContext, context_of, find_context, set_context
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
    if any(find_context(part) for part in encoder.children()) and hasattr(
        encoder, 'history'
    ):
        raise ValueError('Pass `model.encoder`, not the whole model')
    for metadata in _stock_metadata(encoder):
        if [sorted(types) for types in metadata] != [
            sorted(types) for types in prepare.schema.metadata
        ]:
            raise ValueError(
                f'The encoder was built for {metadata}, but must be built for '
                f'PrepareGraph()(graph).metadata(): {prepare.schema.metadata}'
            )
        prepare.schema = prepare.schema.ordered(*metadata)
    probe = HeteroData()
    for node_type, width in prepare.schema.widths.items():
        probe[node_type].x = torch.zeros(2, width)
    for edge_type in prepare.schema.reverses:
        probe[edge_type].edge_index = torch.tensor([[0, 1], [1, 0]])
    try:
        with evaluating(encoder):
            z = _run_own_encoder(encoder, prepare, probe.to(device_of(encoder)))
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        raise ValueError(
            f'The encoder failed on a prepared graph ({error!r}). It must take '
            f'(x_dict, edge_index_dict), or (x, edge_index) for a Data, with the '
            f'widths {prepare.schema.widths} and the relations '
            f'{list(prepare.schema.reverses)}'
        ) from error
    widths = {t: value.size(-1) for t, value in z.items() if value is not None}
    if len(set(widths.values())) != 1:
        raise ValueError(
            f'The encoder must give all node types one width (got {widths})'
        )
    set_context(encoder, EncoderContext(prepare, max(widths.values())))


def adapted_copy(encoder: Module, graph: Graph, time_attr: str | None = None) -> Module:
    """A copy of an encoder that can read ``graph``, warning of any new types."""
    if (context := find_context(encoder)) is None:
        encoder = copy.deepcopy(encoder)
        adopt(encoder, PrepareGraph(time_attr).fit(graph))
        return encoder

    prepare = context.prepare.fit(graph, time_attr=time_attr)
    reads_times = isinstance(encoder, HGTEncoder) and prepare.schema.time_scale
    if reads_times and not prepare.times(as_hetero(graph)):
        attr = prepare.time_attr or DEFAULT_TIME_ATTR
        warnings.warn(
            f'The graph lacks {attr!r}: all time gaps count as 0', stacklevel=3
        )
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
    set_context(encoder, replace(context, prepare=prepare))
    return encoder


def encoder_to_json(encoder: Module) -> dict[str, Any]:
    return {
        'prepare': context_of(encoder).prepare.to_json(),
        'exposures': [x._asdict() for x in context_of(encoder).exposures],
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
        own = HGTEncoder(prepare, **saved['hgt'])
    elif own is None:
        raise ValueError(
            'The model was saved with your own encoder: build it again and pass it '
            'as load(path, encoder=module)'
        )
    elif any(built != prepare.schema.metadata for built in _stock_metadata(own)):
        raise ValueError(
            f"The weights of PyG's HGTConv depend on the order of types: build the "
            f'encoder for {prepare.schema.metadata}'
        )
    else:
        adopt(own, prepare)
    context_of(own).exposures = tuple(Exposure(**x) for x in saved['exposures'])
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


def _stock_metadata(encoder: Module) -> list[Metadata]:
    """What PyG's HGT layers were built for. They silently depend on its order."""
    layers = (part for part in encoder.modules() if isinstance(part, HGTConv))
    return [(list(layer.node_types), list(layer.edge_types)) for layer in layers]


def _run_own_encoder(
    encoder: Module, prepare: PrepareGraph, batch: HeteroData
) -> Embeddings:
    """Passes every type, in the fitted order: stock layers silently depend on it."""
    schema = prepare.schema
    x, edges = batch.x_dict, batch.collect('edge_index', allow_empty=True)
    if list(schema.reverses) == [EDGE]:
        return {NODE: encoder(x[NODE], edges[EDGE])}
    like = next(iter(x.values()))
    no_edges = like.new_zeros(2, 0, dtype=torch.long)
    return dict(
        encoder(
            {t: x.get(t, like.new_zeros(0, w)) for t, w in schema.widths.items()},
            {t: edges.get(t, no_edges) for t in schema.reverses},
        )
    )
