import itertools
import math
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from signal import SIGINT, SIGTERM, Signals
from statistics import fmean
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from ..nn.encoder import evaluating
from ..objectives.encoder_model import EncoderModel, History
from ..storage.folder import PathLike
from ..utils.checks import check_count
from ..utils.progress import progress_bar
from ..utils.ranks import Ranks
from ..utils.seeding import seeded, training_scope
from .checkpoint import Checkpoint, Progress
from .interrupts import deferred, unhandled
from .stream import stream_batches

WARMUP_SHARE = 0.05
# The streams of random numbers that one seed gives.
SAMPLING, DROPOUT, VALIDATION = range(3)

# These may differ between the parts of a resumed run.
_FREE_SETTINGS = ('device', 'num_workers', 'checkpoint_dir', 'progress', 'callback')


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """Trains with AdamW on a warm-up and cosine schedule, and keeps the best weights.

    :func:`pretrain` and :func:`finetune` take these arguments as keywords. Under an
    initialised :mod:`torch.distributed` group, each rank trains on its own batches
    through ``DistributedDataParallel``.

    Args:
        max_steps: The number of batches.
        lr: The greatest learning rate.
        encoder_lr_share: The share of it that applies to the encoder.
        weight_decay: AdamW's decay.
        max_grad_norm: Where gradients are clipped.
        eval_every: The steps between evaluations and checkpoints. By default a tenth
            of the run, and at most 500.
        patience: Stops after this many evaluations without a better one.
        seed: Seeds every step. Global random state is left as it was.
        device: Where the model is trained, and stays; by default where its encoder is.
            Graphs are sampled on the CPU, one batch ahead on a thread.
        bf16: Whether to run under bfloat16 autocast.
        num_workers: The processes that sample ahead, by default none. They do not
            change the result.
        checkpoint_dir: A folder to save to at each evaluation, on Ctrl-C and on
            SIGTERM, and to resume from.
        progress: Whether to show a bar. By default only on a terminal.
        callback: Called on rank 0 with each new entry of the history.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> from torch_geometric.loader import NodeLoader
        >>> data = KarateClub()[0]
        >>> model = GPTGNN.for_graph(data)
        >>> prepared = model.prepare(data)
        >>> loader = NodeLoader(prepared, BudgetSampler(prepared), batch_size=4,
        ...                     transform=model.masker(data))
        >>> Trainer(max_steps=2).fit(model, loader)[-1]['step']
        2
    """

    max_steps: int = 1000
    lr: float = 2e-3
    encoder_lr_share: float = 1.0
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    eval_every: int | None = None
    patience: int | None = None
    seed: int = 0
    device: torch.device | str | None = None
    bf16: bool = False
    num_workers: int | None = None
    checkpoint_dir: PathLike | None = None
    progress: bool | None = None
    callback: Callable[[dict[str, float]], object] | None = None

    def __post_init__(self) -> None:
        for name in ('lr', 'encoder_lr_share', 'max_grad_norm'):
            if not (value := getattr(self, name)) > 0:
                raise ValueError(f'{name!r} must be positive (got {value})')
        check_count(self.max_steps, 1, 'max_steps')
        check_count(self.seed, 0, 'seed')
        for name, least in (('eval_every', 1), ('patience', 1), ('num_workers', 0)):
            if (value := getattr(self, name)) is not None:
                check_count(value, least, name)

    def fit(
        self,
        model: EncoderModel,
        batches: Callable[[int], Any] | Iterable[Any],
        val_batches: Callable[[], Iterable[Any]] | None = None,
        *,
        monitor: str = 'loss',
        identity: Callable[[], Mapping[str, Any]] = dict,
        finish: Callable[[], object] | None = None,
    ) -> History:
        """Trains a model in place, and leaves it in evaluation mode.

        Args:
            model: Returns a dict of scalars with a ``'loss'`` for each batch.
            batches: A function from a batch's number to the batch, with which a
                resumed run is bit-identical, or a loader, which is repeated.
            val_batches: Returns the validation batches; it is seeded alike each time.
                Without them the last weights are kept.
            monitor: The validation figure that picks the best weights: the lowest if
                it is a loss, else the highest.
            identity: Returns what else must stay the same when resuming.
            finish: Completes the model once it has its best weights, before
                ``checkpoint_dir`` is written for the last time.

        Raises:
            FloatingPointError: If a loss or gradient is not finite.
            ValueError: If ``checkpoint_dir`` holds another run.
        """
        with training_scope():
            model.to(self.device or model.encoder.device)
            pace = model.encoder.pace
            model.encoder.set_pace(1.0)
            optimizer, ranks = self._optimizer(model), Ranks.world()
            state, checkpoint = Progress(), None
            if self.checkpoint_dir is not None:
                run = {k: v for k, v in vars(self).items() if k not in _FREE_SETTINGS}
                run |= {'ranks': ranks.size, **identity()}
                checkpoint = Checkpoint(self.checkpoint_dir, model, optimizer, run)
                with ranks.together():
                    state = checkpoint.resume(self.max_steps)
            checkpoint = checkpoint if ranks.rank == 0 else None

            self._train(
                model, optimizer, batches, val_batches, monitor, state, checkpoint
            )

            model.load_state_dict(state.best)
            for buffer in model.buffers() if ranks.size > 1 else ():
                dist.broadcast(buffer, src=0)
            model.encoder.set_pace(pace)
            model.zero_grad()
            model.eval()
            model.history = state.history
            if finish is not None:
                finish()
            if checkpoint is not None:
                checkpoint.finish(state)
        return state.history

    def _train(
        self,
        model: EncoderModel,
        optimizer: torch.optim.Optimizer,
        batches: Callable[[int], Any] | Iterable[Any],
        val_batches: Callable[[], Iterable[Any]] | None,
        monitor: str,
        state: Progress,
        checkpoint: Checkpoint | None,
    ) -> None:
        ranks, device = Ranks.world(), model.encoder.device
        network: Module = model
        if ranks.group is not None:
            # A relation may be missing from one rank's batch.
            network = DistributedDataParallel(model, find_unused_parameters=True)
        show = self.progress if ranks.rank == 0 else False
        every = self.eval_every or min(math.ceil(self.max_steps / 10), 500)
        signals = unhandled(SIGINT)
        if self.checkpoint_dir is not None:
            signals += unhandled(SIGTERM)
        stream = self._stream(batches, state.step, device, ranks, {SIGINT, *signals})
        with (
            deferred(signals) as received,
            progress_bar(show, total=self.max_steps, initial=state.step) as bar,
            closing(stream),
        ):
            model.train()
            while state.step < self.max_steps and not self._stalled(state, monitor):
                batch = next(stream)
                with seeded(self.seed, DROPOUT, state.step, ranks.rank, device=device):
                    losses = self._forward(network, batch, device)
                state.recent.append(self._update(optimizer, losses, state.step))
                state.step += 1
                bar.update()

                due = state.step % every == 0 or state.step == self.max_steps
                if due:
                    self._evaluate(model, val_batches, monitor, state)
                    bar.set_postfix(
                        {k: v for k, v in state.history[-1].items() if k != 'step'}
                    )
                stop = ranks.any(bool(received))
                if checkpoint is not None and (due or stop):
                    checkpoint.save(state)
                if due and self.callback is not None and ranks.rank == 0:
                    self.callback(dict(state.history[-1]))
                if stop:
                    # All ranks wait for the save, and then end in the same way.
                    received.add(SIGTERM if ranks.any(SIGTERM in received) else SIGINT)
                    break

    def _optimizer(self, model: EncoderModel) -> torch.optim.Optimizer:
        in_encoder = set(model.encoder.gnn_parameters())
        trained = [p for p in model.parameters() if p.requires_grad]
        groups = [
            {'params': [p for p in trained if (p in in_encoder) == side], 'peak': peak}
            for side, peak in (
                (True, self.lr * self.encoder_lr_share),
                (False, self.lr),
            )
        ]
        return torch.optim.AdamW(groups, weight_decay=self.weight_decay, fused=True)

    def _update(
        self, optimizer: torch.optim.Optimizer, losses: dict[str, Tensor], step: int
    ) -> dict[str, float]:
        optimizer.zero_grad()
        losses['loss'].backward()
        parameters = [p for group in optimizer.param_groups for p in group['params']]
        norm = torch.nn.utils.clip_grad_norm_(parameters, self.max_grad_norm)
        values = _numbers({**losses, 'gradient norm': norm})
        if not math.isfinite(values['loss'] + values['gradient norm']):
            raise FloatingPointError(
                f'Step {step + 1} gave {values}. Nothing was saved over; try a '
                f"lower 'lr'"
            )
        del values['gradient norm']
        warmup = min((step + 1) / (WARMUP_SHARE * self.max_steps), 1)
        decay = (1 + math.cos(math.pi * step / self.max_steps)) / 2
        for group in optimizer.param_groups:
            group['lr'] = group['peak'] * warmup * decay
        optimizer.step()
        return values

    def _forward(
        self, network: Module, batch: Any, device: torch.device
    ) -> dict[str, Tensor]:
        with torch.autocast(device.type, torch.bfloat16, enabled=self.bf16):
            figures: dict[str, Tensor] = network(batch.to(device))
        return figures

    def _evaluate(
        self,
        model: EncoderModel,
        val_batches: Callable[[], Iterable[Any]] | None,
        monitor: str,
        state: Progress,
    ) -> None:
        device = model.encoder.device
        with evaluating(model), seeded(self.seed, VALIDATION, device=device):
            figures = [
                _numbers(self._forward(model, batch, device))
                for batch in (val_batches() if val_batches else ())
            ]
        entry = {'step': state.step, **_means(state.recent)}
        entry |= {f'val_{name}': value for name, value in _means(figures).items()}
        entry = Ranks.world().first(entry)  # So that all ranks choose and stop alike.
        if not all(map(math.isfinite, entry.values())):
            raise FloatingPointError(f'Validation gave {entry}. Nothing was saved over')
        state.history.append(entry)
        state.recent = []
        if _since_best(state.history, monitor) == 0:
            state.best = {k: v.detach().clone() for k, v in model.state_dict().items()}

    def _stalled(self, state: Progress, monitor: str) -> bool:
        return _since_best(state.history, monitor) >= (self.patience or math.inf)

    def _stream(
        self,
        batches: Callable[[int], Any] | Iterable[Any],
        start: int,
        device: torch.device,
        ranks: Ranks,
        ignored: Collection[Signals],
    ) -> Generator[Any, None, None]:
        numbers = range(start * ranks.size + ranks.rank, self.max_steps * ranks.size)
        numbers, seed = numbers[:: ranks.size], (self.seed, SAMPLING)
        if not isinstance(batches, Iterable):
            workers, prefetch = self.num_workers or 0, device.type != 'cpu'
            return stream_batches(batches, numbers, seed, workers, prefetch, ignored)
        epochs = itertools.chain.from_iterable(
            itertools.repeat(batches, self.max_steps)
        )
        return stream_batches(lambda _: next(epochs), numbers, seed, 0, prefetch=False)


def _numbers(figures: Mapping[str, Tensor]) -> dict[str, float]:
    """Waits for the device once."""
    remote = {name: x.detach().float() for name, x in figures.items() if not x.is_cpu}
    values = torch.stack([*remote.values()]).tolist() if remote else []
    fetched = dict(zip(remote, values, strict=True))
    return {k: fetched[k] if k in remote else x.item() for k, x in figures.items()}


def _means(entries: History) -> dict[str, float]:
    names = dict.fromkeys(name for entry in entries for name in entry)
    return {name: fmean(e[name] for e in entries if name in e) for name in names}


def _since_best(history: History, monitor: str) -> int:
    """The evaluations since the best one. Ties go to the lower loss, then the later."""
    sign = 1 if monitor.endswith('loss') else -1
    badness = [
        (sign * entry.get(f'val_{monitor}', 0), entry.get('val_loss', 0))
        for entry in reversed(history)
    ]
    return badness.index(min(badness)) if badness else 0
