"""What travels with an encoder, so that ``model.encoder`` alone can be fine-tuned."""

from dataclasses import dataclass, field

from torch.nn import Module

from ..graph.hetero import EdgeType
from ..transforms.prepare_graph import PrepareGraph

CONTEXT_ATTR = 'ndls_context'


@dataclass
class EncoderContext:
    """A plain attribute of an encoder, outside its parameters and state dict.

    Attributes:
        prepare: The fitted transform that makes the encoder's input.
        channels: The width of its embeddings.
        scorers: The pre-trained scorer of each relation into a target type.
        trained: Whether a :class:`Trainer` has trained it.
    """

    prepare: PrepareGraph
    channels: int
    scorers: dict[EdgeType, Module] = field(default_factory=dict)
    trained: bool = False


def context_of(encoder: Module) -> EncoderContext:
    """The context of an :class:`HGTEncoder` or of a module that was adopted."""
    context = getattr(encoder, CONTEXT_ATTR, None)
    if not isinstance(context, EncoderContext):
        raise ValueError(
            f'This {type(encoder).__name__} belongs to no graph yet: pass it to '
            f'pretrain(), finetune() or GPTGNN.for_graph()'
        )
    return context
