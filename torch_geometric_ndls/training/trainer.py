import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from ..nn.context import context_of
from ..nn.encoding import evaluating
from ..nn.saving import EncoderModel, History
from ..utils.checks import check_count
from ..utils.progress import progress_bar
from ..utils.seeding import seeded
from ..utils.storage import PathLike
from .checkpoint import Checkpoint, Progress
from .interrupts import deferred_interrupt
from .ranks import num_ranks, on_any_rank, rank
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
        device: Where the model is trained, and stays. Graphs stay on the CPU.
        bf16: Whether to run under bfloat16 autocast.
        num_workers: The processes that sample ahead. By default none on the CPU and
            two otherwise. They do not change the result.
        checkpoint_dir: A folder to save to at each evaluation and on Ctrl-C, and to
            resume from.
        progress: Whether to show a bar. By default only on a terminal.
        callback: Called on rank 0 with each new entry of the history.
    """

    max_steps: int = 1000
    lr: float = 2e-3
    encoder_lr_share: float = 1.0
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    eval_every: int | None = None
    patience: int | None = None
    seed: int = 0
    device: torch.device | str = 'cpu'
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

        Raises:
            FloatingPointError: If a loss or gradient is not finite.
            ValueError: If ``checkpoint_dir`` holds another run.
        """
        device = torch.device(self.device)
        model.to(device)
        optimizer = self._optimizer(model)
        network: Module = model
        if dist.is_initialized():
            # A relation may be missing from one rank's batch.
            network = DistributedDataParallel(model, find_unused_parameters=True)

        state, checkpoint = Progress(), None
        if self.checkpoint_dir is not None:
            run = {k: v for k, v in vars(self).items() if k not in _FREE_SETTINGS}
            run['ranks'] = num_ranks()
            checkpoint = Checkpoint(
                self.checkpoint_dir, model, optimizer, {**run, **identity()}
            )
            state = checkpoint.resume()

        show = self.progress if rank() == 0 else False
        every = self.eval_every or min(math.ceil(self.max_steps / 10), 500)
        stream = self._stream(batches, state.step, device)
        with (
            progress_bar(show, total=self.max_steps, initial=state.step) as bar,
            deferred_interrupt() as interrupt,
        ):
            model.train()
            while state.step < self.max_steps and not self._stalled(
                state.history, monitor
            ):
                with seeded(self.seed, DROPOUT, state.step, rank(), device=device):
                    losses = self._step(network, optimizer, next(stream), state.step)
                state.recent.append(losses)
                state.step += 1
                bar.update()

                due = state.step % every == 0 or state.step == self.max_steps
                if due:
                    self._evaluate(model, val_batches, monitor, state)
                    bar.set_postfix(
                        {k: v for k, v in state.history[-1].items() if k != 'step'}
                    )
                stop = on_any_rank(interrupt.is_set(), device)
                if checkpoint is not None and (due or stop) and rank() == 0:
                    checkpoint.save(state)
                if due and self.callback is not None and rank() == 0:
                    self.callback(dict(state.history[-1]))
                if stop:
                    raise KeyboardInterrupt

        model.load_state_dict(state.best)
        for buffer in model.buffers() if dist.is_initialized() else ():
            dist.broadcast(buffer, src=0)
        model.zero_grad()
        model.eval()
        model.history = state.history
        context_of(model.encoder).trained = True
        return state.history

    def _optimizer(self, model: EncoderModel) -> torch.optim.Optimizer:
        in_encoder = set(model.encoder.parameters())
        trained = [p for p in model.parameters() if p.requires_grad]
        groups = [
            {'params': [p for p in trained if (p in in_encoder) == side], 'peak': peak}
            for side, peak in (
                (True, self.lr * self.encoder_lr_share),
                (False, self.lr),
            )
        ]
        return torch.optim.AdamW(groups, weight_decay=self.weight_decay, fused=True)

    def _step(
        self, network: Module, optimizer: torch.optim.Optimizer, batch: Any, step: int
    ) -> dict[str, float]:
        with torch.enable_grad():
            losses = self._forward(network, batch)
        optimizer.zero_grad()
        losses['loss'].backward()
        parameters = [p for group in optimizer.param_groups for p in group['params']]
        norm = torch.nn.utils.clip_grad_norm_(
            parameters, self.max_grad_norm, foreach=True
        )
        values = {name: value.item() for name, value in losses.items()}
        if not math.isfinite(values['loss'] + norm.item()):
            raise FloatingPointError(
                f'Step {step + 1} gave the losses {values} and the gradient norm '
                f"{norm.item()}. Nothing was saved over; try a lower 'lr'"
            )
        warmup = min((step + 1) / (WARMUP_SHARE * self.max_steps), 1)
        decay = (1 + math.cos(math.pi * step / self.max_steps)) / 2
        for group in optimizer.param_groups:
            group['lr'] = group['peak'] * warmup * decay
        optimizer.step()
        return values

    def _forward(self, network: Module, batch: Any) -> dict[str, Tensor]:
        device = torch.device(self.device)
        with torch.autocast(device.type, torch.bfloat16, enabled=self.bf16):
            figures: dict[str, Tensor] = network(batch.to(device))
        return figures

    def _evaluate(
        self,
        model: Module,
        val_batches: Callable[[], Iterable[Any]] | None,
        monitor: str,
        state: Progress,
    ) -> None:
        with (
            evaluating(model),
            seeded(self.seed, VALIDATION, device=torch.device(self.device)),
        ):
            figures = [
                {f'val_{k}': v.item() for k, v in self._forward(model, batch).items()}
                for batch in (val_batches() if val_batches else ())
            ]
        entries = [{'step': state.step, **_means(state.recent), **_means(figures)}]
        if dist.is_initialized():  # So that all ranks choose and stop alike.
            dist.broadcast_object_list(entries)
        if not all(map(math.isfinite, entries[0].values())):
            raise FloatingPointError(
                f'Validation gave {entries[0]}. Nothing was saved over'
            )
        state.history += entries
        state.recent = []
        if _since_best(state.history, monitor) == 0:
            state.best = {k: v.detach().clone() for k, v in model.state_dict().items()}

    def _stalled(self, history: History, monitor: str) -> bool:
        return (
            self.patience is not None and _since_best(history, monitor) >= self.patience
        )

    def _stream(
        self,
        batches: Callable[[int], Any] | Iterable[Any],
        start: int,
        device: torch.device,
    ) -> Iterator[Any]:
        if isinstance(batches, Iterable):
            return itertools.chain.from_iterable(
                itertools.repeat(batches, self.max_steps)
            )
        workers = self.num_workers
        if workers is None:
            workers = 0 if device.type == 'cpu' else 2
        steps = range(start, self.max_steps)
        return stream_batches(batches, steps, (self.seed, SAMPLING), workers)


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
