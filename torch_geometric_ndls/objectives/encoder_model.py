"""Saves and loads a model as its settings and its weights."""

import copy
from typing import Any, Self

from torch import Tensor
from torch.nn import Module

from ..features.encoder.prepare import PrepareGraph
from ..nn.encoder import Encoder, unpack_state
from ..nn.hgt_encoder import HGTEncoder
from ..nn.module_encoder import ModuleEncoder, stock_metadata
from ..nn.no_network import NoNetwork
from ..nn.typed_dict import type_key
from ..storage.encoding import decode, encode
from ..storage.folder import PathLike, State, read_folder, write_folder
from ..utils.seeding import seeded, training_scope

History = list[dict[str, float]]
Weights = dict[str, Tensor]


class EncoderModel(Module):
    """An encoder with something on top, that can be saved.

    Attributes:
        encoder: The GNN.
        history: One entry per evaluation during training, with its ``step``, the
            mean training losses since the last one and the ``val_`` figures.
    """

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        if not isinstance(encoder, Encoder):
            raise ValueError(
                f'This {type(encoder).__name__} belongs to no graph yet: pass it to '
                f'pretrain(), finetune() or GPTGNN.for_graph()'
            )
        self.encoder = encoder
        self.history: History = []

    @property
    def prepare(self) -> PrepareGraph:
        """The fitted transform that turns a graph into the encoder's input."""
        return self.encoder.prepare

    def settings(self) -> dict[str, Any]:
        """JSON values from which :meth:`from_settings` builds this model again."""
        raise NotImplementedError

    def extra_tensors(self) -> dict[str, Any]:
        """What else a save must hold, as nested dicts of tensors and plain values."""
        return {}

    @classmethod
    def from_settings(
        cls,
        encoder: Encoder,
        settings: dict[str, Any],
        tensors: dict[str, Any],
        **parts: Any,
    ) -> Self:
        """Builds the model around its encoder. ``parts`` are the user's own modules."""
        return cls(encoder, **settings, **parts)

    def describe(self) -> dict[str, Any]:
        """The values that say what model this is."""
        return {'encoder': self.encoder.describe(), 'settings': self.settings()}

    def saved(self) -> State:
        """All that :meth:`save` writes."""
        encoder = self.encoder
        return self.describe() | {
            'probe': encoder.probe() if isinstance(encoder, ModuleEncoder) else None,
            'history': self.history,
            'weights': self.state_dict(),
            'extra': self.extra_tensors(),
        }

    def save(self, path: PathLike) -> None:
        """Writes the model to a folder, atomically, replacing an earlier save.

        Raises:
            ValueError: If ``path`` holds another kind of model, an unfinished run or
                anything else.
        """
        write_folder(path, type(self).__name__, encode(self.saved()))

    @classmethod
    def load(cls, path: PathLike, encoder: Module | None = None, **parts: Any) -> Self:
        """Reads a model, or the best weights of a checkpoint, running no code from it.

        The model is on the CPU, in evaluation mode.

        Args:
            path: The folder.
            encoder: A new instance of your own encoder, if you saved one.
            **parts: Likewise, your own ``attribute_decoder``, ``edge_decoder`` or
                ``task``.

        Raises:
            ValueError: If the folder is damaged, newer or holds another model, or if
                ``encoder`` computes something else than the saved one.
        """
        with training_scope(), seeded(0):
            state = decode(read_folder(path, cls.__name__))
            weights = state['weights']
            built = build_encoder(state, encoder)
            check_probe(built, state)
            for edge_type in built.prepare.schema.reverses:
                start = f'encoder.scorers.{type_key(edge_type)}.'
                if 'edge_decoder' in parts and any(
                    k.startswith(start) for k in weights
                ):
                    built.scorers[edge_type] = copy.deepcopy(parts['edge_decoder'])
            _load_weights(built, encoder_weights(weights), path)
            model = cls.from_settings(built, state['settings'], state['extra'], **parts)
            _load_weights(model, weights, path)
        model.history = state['history']
        return model.eval()


def encoder_weights(weights: Weights, prefix: str = 'encoder.') -> Weights:
    """The encoder's part of a model's state dict, or that of the module at a prefix."""
    own = (name for name in weights if name.startswith(prefix))
    return {name.removeprefix(prefix): weights[name] for name in own}


def check_probe(encoder: Encoder, state: State) -> None:
    """Refuses a user's module that computes something else than the saved one did.

    Folders of older formats hold no probe.
    """
    if isinstance(encoder, ModuleEncoder) and state.get('probe') is not None:
        probed = state['current' if 'current' in state else 'weights']
        weights = encoder_weights(probed, 'encoder.module.')
        encoder.check_computes(state['probe'], weights)


def build_encoder(state: State, own: Module | None) -> Encoder:
    """A saved encoder without its weights, around the user's module if it had one."""
    saved = state['encoder']
    prepare = unpack_state(state['weights']['encoder._extra_state'])['prepare']
    if 'no_network' in saved:
        return NoNetwork(prepare)
    if 'hgt' in saved:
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
    if any(built != prepare.schema.metadata for built in stock_metadata(own)):
        raise ValueError(
            f"The weights of PyG's HGTConv depend on the order of types: build the "
            f'encoder for {prepare.schema.metadata}'
        )
    return ModuleEncoder(own.module if isinstance(own, ModuleEncoder) else own, prepare)


def _load_weights(module: Module, weights: Weights, path: PathLike) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(
            f"The weights in '{path}' do not fit. Pass the same kinds of encoder and "
            f'decoders that it was saved with. {error}'
        ) from error
