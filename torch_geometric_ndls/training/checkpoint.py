"""Keeps a run's whole state on disk, and refuses to resume a different run."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import HeteroData

from ..features.encoder.input import X_DIGEST
from ..features.encoder.schema import EDGE_INPUT
from ..graph.hetero import store_items, store_name
from ..nn.encoder import Encoder
from ..nn.hgt_encoder import HGTEncoder
from ..nn.module_encoder import ModuleEncoder, find_encoder
from ..objectives.encoder_model import (
    EncoderModel,
    History,
    build_encoder,
    check_probe,
    encoder_weights,
)
from ..storage.encoding import comparable, encode
from ..storage.folder import (
    PathLike,
    State,
    check_writable,
    has_saved,
    read_folder,
    write_folder,
)
from ..storage.migrations import VERSION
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
            'time_attr': encoder.prepare.time_attr,
            'replace_features': encoder.prepare.replaced,
            "the weights' shapes": text_digest(sorted(shapes)),
            START: 'random' if _is_random(encoder) else encoder.weights_digest(),
        }
        self.run = comparable(run)
        self.begun_in = VERSION

    def save(self, progress: Progress) -> None:
        """Writes an unfinished run. Loading it gives the best weights so far."""
        state = self.model.saved()
        moments = self.optimizer.state
        named = self.model.named_parameters()
        self._write(
            state,
            history=progress.history,
            progress={'step': progress.step, 'recent': progress.recent},
            weights=progress.best or state['weights'],
            current=state['weights'],
            optimizer={name: moments[p] for name, p in named if p in moments},
        )

    def finish(self, progress: Progress) -> None:
        """Writes the finished model, and what a second call needs to return it too."""
        state = self.model.saved()
        weights = state['weights']
        best = {  # Tensors that are there twice are written once.
            name: weights[name] if name in weights and weights[name].equal(x) else x
            for name, x in progress.best.items()
        }
        self._write(state, current=best)

    def resume(self, last_step: int) -> Progress:
        """Restores the model and the optimiser, if the folder holds this run.

        Raises:
            OSError: If the run could not be saved there.
            ValueError: If the folder holds anything else.
        """
        check_writable(self.folder)
        if not has_saved(self.folder):
            return Progress()
        state = read_folder(self.folder, type(self.model).__name__)
        if 'run' not in state:
            raise ValueError(f"'{self.folder}' holds a saved model, not a checkpoint")
        self.begun_in = state['begun_in']
        saved = state['run']
        if self.begun_in < VERSION:  # Older releases recorded less.
            saved = _with_gaps_from(saved, self.run)
            for part in ('current', 'weights'):
                state[part] = self.model.state_dict() | state[part]
        if any(self._has_weights(state[part]) for part in ('current', 'weights')):
            self.run[START] = saved[START]  # This very run trained it.
        if differences := list(_differences(saved, self.run)):
            raise ValueError(
                f"'{self.folder}' holds the checkpoint of another run: "
                f'{"; ".join(differences)}. Undo that or choose a new folder'
            )
        check_probe(self.model.encoder, state)
        self.model.load_state_dict(state['current'])
        history = state['history']
        if 'progress' not in state:
            best = copy.deepcopy(self.model.state_dict())
            return Progress(last_step, history, best=best)
        self._load_optimizer(state)
        return Progress(**state['progress'], history=history, best=state['weights'])

    def _write(self, state: State, **more: Any) -> None:
        state = state | {'run': self.run, 'begun_in': self.begun_in, **more}
        write_folder(self.folder, type(self.model).__name__, encode(state))

    def _has_weights(self, weights: Mapping[str, Tensor]) -> bool:
        own = set(self.model.encoder.gnn_parameters())
        return all(
            name in weights and weights[name].equal(p.cpu())
            for name, p in self.model.named_parameters()
            if p in own
        )

    def _load_optimizer(self, checkpoint: State) -> None:
        names = {p: name for name, p in self.model.named_parameters()}
        order = [names[p] for g in self.optimizer.param_groups for p in g['params']]
        saved = checkpoint['optimizer']
        if 'optimizer_order' in checkpoint:  # Its moments are numbered, not named.
            old_order = [
                name for name in checkpoint['optimizer_order'] if name in order
            ]
            saved = {old_order[place]: state for place, state in saved.items()}
        for p, name in names.items():  # The fused optimiser would write out of bounds.
            if name in saved and saved[name]['exp_avg'].shape != p.shape:
                raise ValueError(f"The optimiser's state in '{self.folder}' is damaged")
        state = {
            place: saved[name] for place, name in enumerate(order) if name in saved
        }
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {'state': state})


def encoder_to_resume(
    kind: type[EncoderModel], folder: PathLike | None, encoder: Module | None
) -> tuple[Module | None, dict[str, Any]]:
    """The encoder to train, and the settings that the folder's run began with.

    A new encoder would fit its input anew. If an older release began the run, that
    input may have other columns, so the run goes on with the encoder in the folder.
    """
    if folder is None or not has_saved(folder):
        return encoder, {}
    state = read_folder(folder, kind.__name__)
    if state.get('begun_in', VERSION) == VERSION:
        return encoder, {}
    given = None if encoder is None else find_encoder(encoder)
    settings = state['encoder'].get('hgt')
    is_new = encoder is None or (
        isinstance(given, HGTEncoder)
        and not given.trained
        and settings is not None
        # The default number of layers has changed.
        and given.settings | {'num_layers': settings['num_layers']} == settings
    )
    # Version 1 did not tell drawn weights from trained ones.
    was_new = state['begun_in'] == 1 or state['run'][START] == 'random'
    if settings and is_new and was_new:
        with seeded(0):
            encoder = build_encoder(state, None)
        encoder.load_state_dict(encoder_weights(state['current']))
    return encoder, state['run']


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
