"""Keeps a run's whole state on disk, and refuses to resume a different run."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..graph.hetero import store_items, store_name
from ..nn.saving import EncoderModel, History
from ..utils.storage import (
    PathLike,
    Saved,
    has_saved,
    read_folder,
    to_json,
    write_folder,
)


@dataclass
class Progress:
    """How far a run has come.

    Attributes:
        step: The number of finished steps.
        history: The evaluations so far.
        recent: The training losses of each step since the last evaluation.
        best: The weights at the best evaluation.
    """

    step: int = 0
    history: History = field(default_factory=list)
    recent: History = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)


class Checkpoint:
    """A model folder that also holds what resuming needs.

    Random state is not stored, since each step seeds itself from its number.

    Args:
        folder: Where it is kept.
        model: The model in training.
        optimizer: Its optimiser.
        identity: JSON values that must not change between two parts of a run.
    """

    def __init__(
        self,
        folder: PathLike,
        model: EncoderModel,
        optimizer: torch.optim.Optimizer,
        identity: Mapping[str, Any],
    ) -> None:
        self.folder, self.model, self.optimizer = folder, model, optimizer
        shapes = {name: list(x.shape) for name, x in model.state_dict().items()}
        identity = {**identity, "the weights' names and shapes": _text_digest(shapes)}
        self.config = json.loads(to_json({**model.describe(), 'run': identity}))

    def save(self, progress: Progress) -> None:
        current = self.model.state_dict()
        config = {
            **self.config,
            'history': progress.history,
            'progress': {'step': progress.step, 'recent': progress.recent},
        }
        tensors = {
            'weights': progress.best or current,
            'current': current,
            'optimizer': self.optimizer.state_dict()['state'],
        }
        write_folder(self.folder, Saved(config, tensors))

    def resume(self) -> Progress:
        """Restores the model and the optimiser, if the folder holds a checkpoint."""
        if not has_saved(self.folder):
            return Progress()
        config, tensors = read_folder(self.folder)
        if 'progress' not in config:
            raise ValueError(f"'{self.folder}' holds a saved model, not a checkpoint")
        saved = {key: config[key] for key in self.config}
        if differences := list(_differences(saved, self.config)):
            raise ValueError(
                f"'{self.folder}' holds the checkpoint of another run: "
                f'{"; ".join(differences)}. Undo that or choose a new folder'
            )
        self.model.load_state_dict(tensors['current'])
        state = self.optimizer.state_dict() | {'state': tensors['optimizer']}
        self.optimizer.load_state_dict(state)
        return Progress(
            **config['progress'], history=config['history'], best=tensors['weights']
        )


def fingerprint(graph: HeteroData, attrs: tuple[str, ...]) -> dict[str, str]:
    """The digest of each of these attributes, on each store that has it."""
    return {
        f'{store_name(key)}.{attr}': digest(store[attr])
        for key, store in store_items(graph)
        for attr in attrs
        if attr in store
    }


def digest(*tensors: Tensor) -> str:
    """The first tensor's shape, and a hash of all their bytes."""
    checksum = hashlib.sha256()
    for tensor in tensors:
        checksum.update(
            tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data
        )
    return f'{list(tensors[0].shape)} #{checksum.hexdigest()[:12]}'


def _text_digest(value: object) -> str:
    return f'#{hashlib.sha256(str(value).encode()).hexdigest()[:12]}'


def _differences(saved: Any, now: Any, name: str = '') -> Iterator[str]:
    if isinstance(saved, dict) and isinstance(now, dict):
        for key in saved | now:
            yield from _differences(saved.get(key), now.get(key), key)
    elif saved != now:
        yield f'{name} was {saved!s:.60} and is now {now!s:.60}'
