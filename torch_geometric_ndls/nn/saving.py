"""Saves and loads a module as its settings and its weights."""

from collections.abc import Callable
from typing import Any, Self

from torch.nn import Module

from ..features.prepare import PrepareGraph
from ..utils.seeding import seeded
from ..utils.storage import PathLike, Saved, read_folder, write_folder
from .context import context_of
from .encoding import encoder_from_json, encoder_to_json

History = list[dict[str, float]]


class EncoderModel(Module):
    """An encoder with something on top, that can be saved.

    Attributes:
        encoder: The GNN.
        history: One entry per evaluation during training, with its ``step``, the
            mean training losses since the last one and the ``val_`` figures.
    """

    def __init__(self, encoder: Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.history: History = []

    @property
    def prepare(self) -> PrepareGraph:
        """The fitted transform that turns a graph into the encoder's input."""
        return context_of(self.encoder).prepare

    def settings(self) -> dict[str, Any]:
        """JSON values from which :meth:`from_settings` builds this model again."""
        raise NotImplementedError

    @classmethod
    def from_settings(
        cls, encoder: Module, settings: dict[str, Any], **parts: Any
    ) -> Self:
        """Builds the model untrained. ``parts`` are the user's own modules."""
        return cls(encoder, **settings, **parts)

    def describe(self) -> dict[str, Any]:
        """All that a save holds apart from the weights and the history."""
        return {
            'model': type(self).__name__,
            'encoder': encoder_to_json(self.encoder),
            'settings': self.settings(),
        }

    def save(self, path: PathLike) -> None:
        """Writes the model to a folder, atomically, replacing an earlier save.

        Raises:
            ValueError: If ``path`` holds something else.
        """
        config = {**self.describe(), 'history': self.history}
        write_folder(path, Saved(config, {'weights': self.state_dict()}))

    @classmethod
    def load(
        cls,
        path: PathLike,
        encoder: Module | None = None,
        **parts: Module | Callable[..., Any],
    ) -> Self:
        """Reads a model, or the best weights of a checkpoint, running no code from it.

        The model is on the CPU, in evaluation mode.

        Args:
            path: The folder.
            encoder: A new instance of your own encoder, if you saved one.
            **parts: Likewise, your own ``attribute_decoder`` or ``edge_decoder``.

        Raises:
            ValueError: If the folder is damaged, newer or holds another model.
        """
        config, tensors = read_folder(path)
        if config['model'] != cls.__name__:
            raise ValueError(
                f"'{path}' holds a {config['model']}, not a {cls.__name__}"
            )
        with seeded(0):
            encoder = encoder_from_json(config['encoder'], encoder)
            model = cls.from_settings(encoder, config['settings'], **parts)
        try:
            model.load_state_dict(tensors['weights'])
        except RuntimeError as error:
            raise ValueError(
                f"The weights in '{path}' do not fit. Pass the same kinds of encoder "
                f'and decoders that it was saved with. {error}'
            ) from error
        model.history = config['history']
        context_of(encoder).trained = bool(model.history)
        return model.eval()
