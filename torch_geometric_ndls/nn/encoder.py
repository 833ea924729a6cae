"""What pre-training and fine-tuning need of a GNN."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch_geometric.data import HeteroData

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import CheckedGraph, EdgeType, NodeType, read_edge_type, read_graph
from ..graph.seen import SeenEdges
from ..storage.encoding import as_tensor, decode, encode, from_bytes, to_bytes
from ..storage.migrations import v2
from ..utils.digest import digest
from ..utils.seeding import seeded
from .decoders import CosineScorer
from .typed_dict import TypeDict, type_key

Embeddings = dict[NodeType, Tensor]
# For some node types, rows and one vector that stands in for their features.
Masked = Mapping[NodeType, tuple[Tensor, Tensor]]


class Encoder(Module, ABC):
    """A GNN, with all that it must keep in order to be used on its own.

    ``model.encoder`` is one: an :class:`HGTEncoder`, or a :class:`ModuleEncoder`
    around a module of your own. All attributes below are in its state dict.

    Attributes:
        prepare: The fitted transform that makes its input.
        channels: The width of its embeddings.
        scorers: The pre-trained scorer of each relation into a target type.
        seen: The edges that it was trained to predict.
        pace: The share of an optimiser's step that its linear layers take; see
            :meth:`HGTEncoder.set_pace`.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> encoder = pretrain(data, max_steps=2).encoder
        >>> data = encoder.prepare(data)
        >>> encoder(data.x, data.edge_index).shape
        torch.Size([34, 128])
    """

    prepare: PrepareGraph
    channels: int
    pace = 1.0

    def bind(self, prepare: PrepareGraph, channels: int) -> None:
        """Completes a subclass's constructor, once the weights exist."""
        self.prepare, self.channels = copy.copy(prepare), channels
        self.scorers = TypeDict[Module]()
        self.seen = SeenEdges()
        self.initial_weights = self.weights_digest()

    @property
    def trained(self) -> bool:
        """Whether its weights have changed since they were drawn, by any means."""
        return self.weights_digest() != self.initial_weights

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return next((p.device for p in self.parameters()), torch.device('cpu'))

    def weights_digest(self) -> str:
        """A hash of the GNN's weights, whatever their device and precision."""
        return digest(*(p.detach().cpu().float() for p in self.gnn_parameters()))

    def gnn_parameters(self) -> list[Parameter]:
        """All parameters but those of the scorers."""
        named = self.named_parameters()
        return [p for name, p in named if not name.startswith('scorers.')]

    @abstractmethod
    def encode(
        self,
        batch: HeteroData,
        rows: Mapping[NodeType, Tensor],
        masked: Masked | None = None,
    ) -> Embeddings:
        """Embeds some rows of a prepared batch, which may be on the CPU.

        Args:
            batch: A subgraph of the prepared graph.
            rows: The rows to return, by node type.
            masked: For some types, rows and a vector that stands in for their input.
        """

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """JSON values that tell this architecture from others."""

    @abstractmethod
    def adapt(self, graph: CheckedGraph, time_attr: str | None = None) -> None:
        """Makes it able to read ``graph``, with a warning that lists any new types."""

    def fit_input(
        self,
        graph: CheckedGraph,
        prepare: PrepareGraph,
        whole: CheckedGraph | None = None,
    ) -> None:
        """Like :meth:`adapt`, ahead of training with the options of ``prepare``.

        If ``graph`` is what a task leaves visible, ``whole`` says what graph that is.
        """
        if set(prepare.replace_features or ()) - set(self.prepare.replaced):
            raise ValueError(
                f'The encoder was built with replace_features={self.prepare.replaced}, '
                f'not {prepare.replace_features}: start from a new one'
            )
        is_same = prepare.time_attr == self.prepare.time_attr
        self.adapt(graph, None if is_same else prepare.time_attr)
        if stale := self.prepare.input.stale_types(graph if whole is None else whole):
            self.prepare.input = self.prepare.input.with_structure_of(graph, stale)
            warnings.warn(
                f'The encoder learned {stale} from the edges of another graph, so its '
                f'weights for them are no better than untrained ones',
                stacklevel=5,
            )

    def adapted(self, graph: CheckedGraph, time_attr: str | None = None) -> Self:
        """A copy that can read ``graph``."""
        encoder = copy.deepcopy(self)
        encoder.adapt(graph, time_attr)
        return encoder

    def fitted_to(self, graph: CheckedGraph, whole: CheckedGraph | None = None) -> Self:
        """A copy to train on ``graph``. An untrained one takes its scales from it."""
        encoder = copy.deepcopy(self)
        encoder.fit_input(read_graph(graph), self.prepare, whole)
        return encoder

    def restrict_input(self, visible: CheckedGraph) -> None:
        """Readies it for a task that hides edges, and leaves only those in ``visible``.

        The closed form reaches too far for a batch to hide edges from it, so it goes. A
        projection of the edges holds the links that pre-training left for validation,
        so it is fitted anew.
        """
        self.prepare = self.prepare.with_closed_form(None)
        inputs = self.prepare.input
        if self.seen.has_held_out:
            self.prepare.input = inputs.with_structure_of(visible, inputs.structures)

    def with_edge_labels(self, edge_type: EdgeType, width: int) -> Self:
        """A copy that, if it can, reads ``known_label`` on a relation both ways."""
        return copy.deepcopy(self)

    def set_pace(self, pace: float) -> None:
        """Slows its training down, if it can."""

    def get_extra_state(self) -> Tensor:
        """As bytes, since much code takes a state dict to hold nothing but tensors."""
        scorers = [
            (edge_type, scorer.temperature if type(scorer) is CosineScorer else None)
            for edge_type, scorer in self.scorers.items()
        ]
        state = {
            'prepare': self.prepare,
            'seen': self.seen.state_dict(),
            'scorers': scorers,
            'initial_weights': self.initial_weights,
            'pace': self.pace,
        }
        return as_tensor(to_bytes(encode(state)))

    def set_extra_state(self, state: Tensor) -> None:
        settings = unpack_state(state)
        saved, own = settings['prepare'], self.prepare
        # With strict=False, the weights may be those of fewer types.
        if saved.schema.new_in(own.schema):
            saved.schema = own.schema
        else:
            saved.schema = saved.schema.ordered(*own.schema.metadata)
        saved.input = own.input.updated(saved.input)
        self.prepare, self.initial_weights = saved, settings['initial_weights']
        self.seen.load_state_dict(settings['seen'])
        self.set_pace(settings.get('pace', 1.0))  # The layers' weights are loaded next.

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """Makes room for the saved scorers. A user's own can only be left out."""
        if (state := state_dict.get(f'{prefix}_extra_state')) is not None:
            for name, temperature in unpack_state(state)['scorers']:
                edge_type = read_edge_type(name)
                if edge_type in self.scorers:
                    continue
                if temperature is not None:
                    with seeded(0):
                        scorer = CosineScorer(self.channels, temperature)
                    self.scorers[edge_type] = scorer.to(self.device)
                else:
                    start = f'{prefix}scorers.{type_key(edge_type)}.'
                    for key in [key for key in state_dict if key.startswith(start)]:
                        del state_dict[key]
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def unpack_state(state: Tensor) -> Any:
    """What :meth:`Encoder.get_extra_state` has packed, in any release."""
    plain = from_bytes(state.cpu().numpy().tobytes())
    return decode(v2.encoder_state(*plain) if isinstance(plain, tuple) else plain)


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
