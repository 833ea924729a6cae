"""Lets any GNN of a user's serve as an encoder."""

import copy as copying
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.nn import Module
from torch_geometric.data import HeteroData
from torch_geometric.nn import HGTConv

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import EDGE, NODE, CheckedGraph, Graph, NodeType, read_graph
from ..graph.reverse import check_reverses
from ..utils.digest import text_digest
from ..utils.seeding import seeded, without_autocast
from .encoder import Embeddings, Encoder, Masked, evaluating
from .hgt.transfers import take, upload

# A module is trained in place, so users may well pass it on bare, or copy it. A note on
# it under this name leads to what its encoder knows, above all the edges it has seen.
_NOTE = 'ndls_encoder_state'

# Enough for degrees to differ, with a few nodes that have no edge.
PROBE_NODES = 16
PROBE_EDGES = 32
# Above the rounding of another device, whose TF32 products keep three digits.
PROBE_TOLERANCE = 0.01


class ModuleEncoder(Encoder):
    """A module of your own as an :class:`Encoder`. Calls and attributes go to it.

    :func:`pretrain` and :func:`finetune` make one for you.

    Args:
        module: Takes ``(x_dict, edge_index_dict)``, or ``(x, edge_index)`` for a
            ``Data``, and gives all node types one width. Lazy weights are initialised.
        prepare: A fitted :class:`PrepareGraph`.

    Raises:
        ValueError: If the module does not run on a prepared graph.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> from torch_geometric.nn import GraphSAGE
        >>> data = KarateClub()[0]
        >>> prepare = PrepareGraph(input_stage=True).fit(data)
        >>> ModuleEncoder(GraphSAGE(-1, 16, num_layers=2), prepare).channels
        16
    """

    def __init__(self, module: Module, prepare: PrepareGraph) -> None:
        super().__init__()
        self.module = module
        self.prepare = prepare = copying.copy(prepare)
        for metadata in stock_metadata(module):
            nodes, edges = prepare.schema.metadata
            if {*metadata[0], *metadata[1]} != {*nodes, *edges}:
                raise ValueError(
                    f'The encoder was built for {metadata}, but must be built for '
                    f'PrepareGraph()(graph).metadata(): {prepare.schema.metadata}'
                )
            prepare.schema = prepare.schema.ordered(*metadata)
        self.bind(prepare, self._find_width())
        self.remember()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith('_') or name == 'module':
                raise
            return getattr(self.module, name)

    def encode(
        self,
        batch: HeteroData,
        rows: Mapping[NodeType, Tensor],
        masked: Masked | None = None,
    ) -> Embeddings:
        device = self.device
        x_dict = {t: upload(x[:], device) for t, x in batch.x_dict.items()}
        for t, (index, vector) in (masked or {}).items():
            x_dict[t] = x_dict[t].index_put((upload(index, device),), vector)
        z = self._run(x_dict, batch.collect('edge_index', allow_empty=True))
        if missing := [node_type for node_type in rows if z.get(node_type) is None]:
            raise ValueError(f'The encoder returned no embedding for {missing}')
        return {t: take(z[t], index) for t, index in rows.items()}

    def probe(self) -> Tensor:
        """Its embeddings of a small fixed graph, which show what it computes."""
        schema, device = self.prepare.schema, self.device
        random = np.random.RandomState(0)  # Its numbers are the same in every release.
        x = {
            t: torch.tensor(random.randn(PROBE_NODES, width)).float().to(device)
            for t, width in sorted(schema.widths.items())
        }
        edges = {
            t: torch.tensor(random.randint(PROBE_NODES, size=(2, PROBE_EDGES))).long()
            for t in sorted(schema.reverses)
        }
        with evaluating(self.module), without_autocast(), seeded(0, device=device):
            z = self._run(x, edges)
        return torch.cat([z[t] for t in sorted(z) if z[t] is not None]).cpu()

    def check_computes(self, probe: Tensor, weights: Mapping[str, Tensor]) -> None:
        """Refuses weights with which it gives another result than their :meth:`probe`.

        The module keeps its own weights.
        """
        own = copying.deepcopy(self.module.state_dict())
        try:
            self.module.load_state_dict(weights)
            found = self.probe().nan_to_num()
        except RuntimeError as error:
            raise ValueError(
                f'The saved weights do not fit the encoder. {error}'
            ) from error
        finally:
            self.module.load_state_dict(own)
        probe = probe.nan_to_num()
        if (
            found.shape != probe.shape
            or found.dist(probe) > PROBE_TOLERANCE * probe.norm()
        ):
            raise ValueError(
                'With the saved weights, this encoder computes something else than the '
                'one that they were trained in. Build it as it was, with the same '
                'activations and aggregations'
            )

    def describe(self) -> dict[str, Any]:
        # A run depends on settings that no probe shows, such as the rate of dropout.
        parts = [
            (type(part).__name__, sorted(_plain_attributes(part).items()))
            for part in self.module.modules()
        ]
        return {'module': f'{type(self.module).__name__} {text_digest(parts)}'}

    def adapt(self, graph: CheckedGraph, time_attr: str | None = None) -> None:
        prepare = self.prepare.extended(read_graph(graph), time_attr)
        if new := self.prepare.schema.new_in(prepare.schema):
            warnings.warn(
                f'The encoder was not built for, and ignores: {new}', stacklevel=4
            )
            prepare.schema = self.prepare.schema
        self.prepare = prepare
        self.remember()

    def set_extra_state(self, state: Tensor) -> None:
        super().set_extra_state(state)
        self.remember()

    def remember(self) -> None:
        """Lets :func:`as_encoder` find this encoder's state from the bare module."""
        names = 'prepare', 'scorers', 'seen', 'initial_weights'
        _notes(self.module)[_NOTE] = {name: getattr(self, name) for name in names}

    def _find_width(self) -> int:
        schema, device = self.prepare.schema, self.device
        x = {t: torch.zeros(2, w).to(device) for t, w in schema.widths.items()}
        edges = dict.fromkeys(schema.reverses, torch.tensor([[0, 1], [1, 0]]))
        try:
            with evaluating(self.module):
                z = self._run(x, edges)
        except (AttributeError, KeyError, RuntimeError, TypeError) as error:
            raise ValueError(
                f'The encoder failed on a prepared graph ({error!r}). It must take '
                f'(x_dict, edge_index_dict), or (x, edge_index) for a Data, with the '
                f'widths {schema.widths} and the relations {list(schema.reverses)}'
            ) from error
        widths = {t: value.size(-1) for t, value in z.items() if value is not None}
        if len(set(widths.values())) != 1:
            raise ValueError(
                f'The encoder must give all node types one width (got {widths})'
            )
        return max(widths.values())

    def _run(self, x: Embeddings, edges: Mapping[Any, Tensor]) -> Embeddings:
        """Passes every type, in the fitted order: stock layers depend on it."""
        schema, like = self.prepare.schema, next(iter(x.values()))
        none = torch.zeros(2, 0, dtype=torch.long)
        edges = {t: upload(edges.get(t, none), like.device) for t in schema.reverses}
        if list(edges) == [EDGE]:
            return {NODE: self(x[NODE], edges[EDGE])}
        x = {t: x.get(t, like.new_zeros(0, w)) for t, w in schema.widths.items()}
        return dict(self(x, edges))


def find_encoder(module: Module) -> Encoder | None:
    """An encoder itself, a model's, or that of a module which was wrapped before."""
    for candidate in (module, getattr(module, 'encoder', None)):
        is_ours = candidate is module or hasattr(module, 'history')
        if isinstance(candidate, Encoder) and is_ours:
            return candidate
    if not isinstance(module, Module):
        raise ValueError(
            f'Expected a model, its encoder or a module (got {type(module).__name__})'
        )
    if (state := _notes(module).get(_NOTE)) is None:
        return None
    encoder = ModuleEncoder(module, state['prepare'])
    for name, value in state.items():
        setattr(encoder, name, value)
    encoder.remember()
    return encoder


def as_encoder(
    module: Module,
    graph: Graph,
    time_attr: str | None = None,
    copy: bool = False,
    refit: bool = False,
) -> Encoder:
    """What a user passed as an encoder. A bare module is wrapped for ``graph``.

    Args:
        module: A model, an encoder or any GNN.
        graph: The user's graph.
        time_attr: The attribute that holds times.
        copy: Whether to wrap a copy, so that a module's lazy weights stay lazy.
        refit: Whether the caller goes on to :meth:`Encoder.fitted_to`. Otherwise an
            encoder that reads the structure of another graph is refused.
    """
    graph = read_graph(graph)
    check_reverses(graph)
    if (encoder := find_encoder(module)) is not None:
        if not refit:
            encoder.prepare.check(graph)
        return encoder
    with seeded(0):
        module = copying.deepcopy(module) if copy else module
        return ModuleEncoder(module, PrepareGraph(time_attr).fit(graph))


def stock_metadata(module: Module) -> list[tuple[list[Any], list[Any]]]:
    """What PyG's HGT layers were built for. They silently depend on its order."""
    layers = (part for part in module.modules() if isinstance(part, HGTConv))
    return [(list(layer.node_types), list(layer.edge_types)) for layer in layers]


def _notes(module: Module) -> dict[str, Any]:
    # A deep copy of what to_hetero() returns keeps `meta`, but no other attribute.
    return module.meta if isinstance(module, GraphModule) else vars(module)


def _plain_attributes(module: Module) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, int | float | str)
        and name != 'training'
        and not name.startswith('_')
    }
