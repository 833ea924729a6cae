"""What travels with an encoder, so that ``model.encoder`` alone can be fine-tuned."""

from dataclasses import dataclass, field
from typing import Any

from torch.fx import GraphModule
from torch.nn import Module

from ..features.prepare import PrepareGraph
from ..graph.exposure import Exposure
from ..graph.hetero import EdgeType

_KEY = 'ndls_context'


@dataclass
class EncoderContext:
    """Kept on an encoder, outside its parameters and state dict.

    Attributes:
        prepare: The fitted transform that makes the encoder's input.
        channels: The width of its embeddings.
        scorers: The pre-trained scorer of each relation into a target type.
        trained: Whether a :class:`Trainer` has trained it.
        exposures: The edges that each run of :func:`pretrain` saw.
    """

    prepare: PrepareGraph
    channels: int
    scorers: dict[EdgeType, Module] = field(default_factory=dict)
    trained: bool = False
    exposures: tuple[Exposure, ...] = ()


def find_context(encoder: Module) -> EncoderContext | None:
    """The context of an :class:`HGTEncoder` or of a module that was adopted."""
    return _home(encoder).get(_KEY)


def context_of(encoder: Module) -> EncoderContext:
    """Like :func:`find_context`, for an encoder that must have one."""
    if (context := find_context(encoder)) is None:
        raise ValueError(
            f'This {type(encoder).__name__} belongs to no graph yet: pass it to '
            f'pretrain(), finetune() or GPTGNN.for_graph()'
        )
    return context


def set_context(encoder: Module, context: EncoderContext) -> None:
    _home(encoder)[_KEY] = context


def _home(encoder: Module) -> dict[str, Any]:
    # A deep copy of what to_hetero() returns keeps `meta`, but no other attribute.
    return encoder.meta if isinstance(encoder, GraphModule) else vars(encoder)
