"""Keeps a run's whole state on disk, and refuses to resume a different run."""

import copy
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import HeteroData

from ..features.encoder.input import X_DIGEST
from ..graph.hetero import store_items, store_name
from ..graph.schema import EDGE_INPUT
from ..nn.encoder import Encoder
from ..nn.hgt_encoder import HGTEncoder
from ..nn.module_encoder import ModuleEncoder, find_encoder
from ..objectives.encoder_model import EncoderModel, History, build_encoder
from ..storage.folder import PathLike, Saved, has_saved, to_json, write_folder
from ..utils.digest import digest, text_digest
from ..utils.seeding import seeded

START = "the encoder's starting weights"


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
        model: The model, before its training.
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
        shapes = [(name, [*p.shape]) for name, p in model.named_parameters()]
        encoder = model.encoder
        run = {
            **model.describe(),
            **identity,
            "the weights' shapes": text_digest(sorted(shapes)),
            START: 'random' if _is_random(encoder) else encoder.weights_digest(),
        }
        self.run = json.loads(to_json(run))

    def save(self, progress: Progress) -> None:
        """Writes an unfinished run. Loading it gives the best weights so far."""
        config, tensors = self.model.saved()
        config |= {
            'run': self.run,
            'history': progress.history,
            'progress': {'step': progress.step, 'recent': progress.recent},
        }
        state = self.optimizer.state
        tensors |= {
            'weights': progress.best or tensors['weights'],
            'current': tensors['weights'],
            'optimizer': {
                name: state[p]
                for name, p in self.model.named_parameters()
                if p in state
            },
        }
        write_folder(self.folder, Saved(config, tensors), by_run=True)

    def finish(self, progress: Progress) -> None:
        """Writes the finished model, and what a second call needs to return it too."""
        config, tensors = self.model.saved()
        weights = tensors['weights']
        best = {  # Tensors that are there twice are written once.
            name: weights[name] if name in weights and weights[name].equal(x) else x
            for name, x in progress.best.items()
        }
        saved = Saved(config | {'run': self.run}, tensors | {'current': best})
        write_folder(self.folder, saved, by_run=True)

    def resume(self, last_step: int) -> Progress:
        """Restores the model and the optimiser, if the folder holds this run."""
        if not has_saved(self.folder):
            return Progress()
        config, tensors = self.model.read(self.folder)
        if 'run' not in config:
            raise ValueError(f"'{self.folder}' holds a saved model, not a checkpoint")
        saved = config['run']
        if config['version'] == 1:  # It recorded less.
            saved = _with_gaps_from(_version_1_run(config), self.run)
        # An older release did not record all of a task's options.
        saved['settings'] = _with_gaps_from(saved['settings'], self.run['settings'])
        if any(self._has_weights(tensors[part]) for part in ('current', 'weights')):
            self.run[START] = saved[START]  # This very run trained it, in place.
        if differences := list(_differences(saved, self.run)):
            raise ValueError(
                f"'{self.folder}' holds the checkpoint of another run: "
                f'{"; ".join(differences)}. Undo that or choose a new folder'
            )

        if config['version'] == 1:  # Its fine-tuning kept no scorers.
            for name, value in self.model.state_dict().items():
                if name.startswith('encoder.scorers.'):
                    tensors['current'].setdefault(name, value)
                    tensors['weights'].setdefault(name, value)
        self.model.load_state_dict(tensors['current'])
        history = config['history']
        if 'progress' not in config:
            best = copy.deepcopy(self.model.state_dict())
            return Progress(last_step, history, best=best)
        self._load_optimizer(tensors, by_position=config['version'] == 1)
        return Progress(**config['progress'], history=history, best=tensors['weights'])

    def _has_weights(self, weights: Mapping[str, Tensor]) -> bool:
        own = set(self.model.encoder.gnn_parameters())
        return all(
            name in weights and weights[name].equal(p.cpu())
            for name, p in self.model.named_parameters()
            if p in own
        )

    def _load_optimizer(self, tensors: dict[str, Any], by_position: bool) -> None:
        names = {p: name for name, p in self.model.named_parameters()}
        order = [names[p] for g in self.optimizer.param_groups for p in g['params']]
        saved = tensors['optimizer']
        if by_position:  # Version 1 counted in the order of its state dict.
            old_order = [name for name in tensors['current'] if name in order]
            saved = {old_order[place]: state for place, state in saved.items()}
        for p, name in names.items():  # The fused optimiser would write out of bounds.
            if name in saved and saved[name]['exp_avg'].shape != p.shape:
                raise ValueError(f"The optimiser's state in '{self.folder}' is damaged")
        state = {
            place: saved[name] for place, name in enumerate(order) if name in saved
        }
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {'state': state})


def begun_by_version_1(
    kind: type[EncoderModel], folder: PathLike | None, encoder: Module | None
) -> tuple[Module | None, dict[str, Any]]:
    """The encoder and settings to go on with, if release 0.1.0 began this run."""
    if folder is None or not has_saved(folder):
        return encoder, {}
    config = kind.read(folder).config
    saved = config['encoder']
    if 'run' not in config or not (config['version'] == 1 or 'hgt' in saved):
        return encoder, {}
    if saved['prepare']['input_stage']:
        return encoder, {}
    given = None if encoder is None else find_encoder(encoder)
    is_same = (
        isinstance(given, HGTEncoder)
        and not given.trained
        and given.settings == saved.get('hgt')
    )
    if 'hgt' in saved and (encoder is None or is_same):
        with seeded(0):
            encoder = build_encoder(saved, None)
    return encoder, config['run']


def fingerprint(graph: HeteroData, attrs: tuple[str, ...]) -> dict[str, str]:
    """The digest of each of these attributes, on each prepared store that has it."""
    found = {}
    for key, store in store_items(graph):
        for attr in (*attrs, EDGE_INPUT):
            name = f'{store_name(key)}.{attr}'
            if attr == 'x' and X_DIGEST in store:
                found[name] = store[X_DIGEST]()
            elif isinstance(store.get(attr), Tensor):
                found[name] = digest(store[attr])
    return found


def _is_random(encoder: Encoder) -> bool:
    """Whether any other draw of its weights would do, as in a script without a seed."""
    if encoder.trained or not isinstance(encoder, ModuleEncoder):
        return not encoder.trained
    # A user's module may have been trained before. Under a seed, a second run draws the
    # same weights, so any others are another start. Without one, torch has picked a
    # seed of 64 bits, and only the range of the weights can tell.
    if torch.initial_seed() < 2**32:
        return False
    redrawn: Module = copy.deepcopy(encoder.module).cpu()
    with seeded(0):
        for part in reversed([*redrawn.modules()]):
            getattr(part, 'reset_parameters', lambda: None)()
    pairs = zip(encoder.module.parameters(), redrawn.parameters(), strict=True)
    return all(_is_drawn_like(own.detach().cpu(), new.detach()) for own, new in pairs)


def _is_drawn_like(own: Tensor, new: Tensor) -> bool:
    if own.numel() < 16:
        return True
    if new.min() == new.max():
        return own.equal(new)
    bound = new.abs().max()
    is_uniform = bound < 2 * new.square().mean().sqrt()
    return bool(own.abs().max() <= bound * (1 + 25 / own.numel() if is_uniform else 3))


def _version_1_run(config: dict[str, Any]) -> Any:
    """What it recorded in the same way as now."""
    run = {
        'encoder': config['encoder'],
        'settings': config['settings'],
        **config['run'],
    }
    if 'task' in config['settings']:
        kept = 'task', 'arguments', 'time_grid'
        run['settings'] = {key: config['settings'][key] for key in kept}
        del run['the labels']
    return json.loads(to_json(run))


def _with_gaps_from(saved: Any, now: Any) -> Any:
    if not (isinstance(saved, dict) and isinstance(now, dict)):
        return saved
    return {
        k: _with_gaps_from(saved[k], v) if k in saved else v for k, v in now.items()
    }


def _differences(saved: Any, now: Any, name: str = '') -> Iterator[str]:
    if isinstance(saved, dict) and isinstance(now, dict):
        for key in saved | now:
            yield from _differences(saved.get(key), now.get(key), key)
    elif saved != now:
        yield f'{name} was {saved!s:.60} and is now {now!s:.60}'
