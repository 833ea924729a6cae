"""A torch module as the base model, trained on mini-batches of rows."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real

import torch
import torch.distributed as dist
from sklearn.base import BaseEstimator
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..features.columns.reader import RowReader
from ..features.columns.scaling import Scaling
from ..labels.kinds import KINDS, standardise
from ..storage.encoding import stored
from ..utils.checks import check_count, check_fraction
from ..utils.seeding import seeded
from .base import Examples, Run, predict_rows
from .fitted_module import EarlyStopping, FittedModule
from .mlp import MLP

STEPS_PER_CHECK = 10
MAX_MODULE_DECAY = 5e-4
MAX_LOADED_ENTRIES = 2**26


@stored('torch_model')
@dataclass(eq=False, repr=False)
class TorchModel(BaseEstimator):
    """How the row models train their MLP, or a module of your own.

    Rows are centred and scaled to a mean squared length of 1. Adam trains on
    mini-batches, and a moving average of the weights makes the predictions.

    Args:
        module: Maps ``[rows, features]`` to one logit for each class, or one value
            for each standardised target. Copies of it are trained, each from its
            present weights. By default an MLP.
        hidden: The widths of the MLP's hidden layers. By default one layer, of 256
            units for up to 512 features and 64 for more.
        dropout: The MLP's dropout after each hidden layer.
        epochs: The most passes over the training rows.
        patience: Stops once this many checks have not cut the validation loss by
            0.5%, and keeps the best weights, by ``scoring`` if that is given. A check
            follows each epoch, or every few where an epoch has under ten batches. With
            :obj:`None`, all epochs run and validation labels are not used.
        batch_size: The rows of a step, on all ranks together.
        lr: The learning rate.
        weight_decay: By default ``min(1.5 / rows, 0.1 / classes)``, so that it fades
            as labels grow, and at most 5e-4 for a ``module``.
        device: Where to train. The fitted module is moved to the CPU.

    Example:
        >>> clf = NDLSClassifier(TorchModel(hidden=[512, 512], batch_size=4096))
    """

    module: nn.Module | None = None
    _: KW_ONLY
    hidden: Sequence[int] | None = None
    dropout: float = 0.5
    epochs: int = 150
    patience: int | None = 5
    batch_size: int = 512
    lr: float = 0.01
    weight_decay: float | None = None
    device: torch.device | str = 'cpu'

    def check(self) -> None:
        """Raises a :class:`ValueError` for a bad setting.

        :meta private:
        """
        if self.module is not None and self.hidden is not None:
            raise ValueError('hidden describes the default MLP: give it or a module')
        if not isinstance(self.hidden, Sequence | None):
            raise ValueError(f'hidden must be a list of widths (got {self.hidden!r})')
        for width in self.hidden or ():
            check_count(width, 1, 'each of hidden')
        check_fraction(self.dropout, 'dropout')
        check_count(self.epochs, 1, 'epochs')
        check_count(self.batch_size, 1, 'batch_size')
        if self.patience is not None:
            check_count(self.patience, 1, 'patience')
        if not (isinstance(self.lr, Real) and self.lr > 0):
            raise ValueError(f'lr must be a positive number (got {self.lr!r})')

    def train(self, train: Examples, val: Examples, run: Run) -> FittedModule:
        """Returns the fitted network.

        :meta private:
        """
        device, x, val_x = torch.device(self.device), train.x, _load(val.x)
        scaling = Scaling.fit_overall(x.sample())
        with seeded(run.seed, device=device):
            module = self._build(scaling(x.take(slice(2))), run.num_outputs)
        units = KINDS[run.kind].units(train.targets)
        start = FittedModule(module, scaling, run.kind, units)
        targets = standardise(train.targets, units)
        train = Examples(_load(x.map(scaling)), targets, train.weights)
        stopping, best = EarlyStopping(self.patience or 0, val.targets, run), None
        with seeded(run.seed, run.ranks.rank, device=device):
            for average in self._optimise(module, train, run):
                network = replace(start, model=average)
                if self.patience is None or len(val_x) == 0:
                    continue
                if stopping.is_best(network, predict_rows(network, val_x, run.ranks)):
                    best = replace(start, model=copy.deepcopy(average))
                if stopping.has_stalled:
                    break
        network = best or network
        network.model.cpu()
        return network

    def _build(self, x: Tensor, num_classes: int) -> nn.Module:
        module = copy.deepcopy(self.module)
        if module is None:
            default = [256 if x.size(1) <= 512 else 64]
            hidden = default if self.hidden is None else self.hidden
            module = MLP([x.size(1), *hidden, num_classes], self.dropout)
        module = module.to(self.device).float().eval()
        try:
            shape = module(x.to(self.device)).shape  # This also sizes lazy layers.
        except (TypeError, RuntimeError) as error:
            raise ValueError(
                f'The module must take rows of {x.size(1)} features, and no graph '
                f'({error})'
            ) from error
        if shape != (len(x), num_classes):
            raise ValueError(
                f'The module must return one value for each of the {num_classes} '
                f'classes or targets in the training split (got shape {list(shape)})'
            )
        return module.train()

    def _optimise(
        self, module: nn.Module, train: Examples, run: Run
    ) -> Iterator[nn.Module]:
        """Trains ``module``, and yields its moving average at each check."""
        size = len(train.x) if train.weights is None else float(train.weights.sum())
        steps = math.ceil(size / self.batch_size)
        epochs_per_check = math.ceil(STEPS_PER_CHECK / steps)
        average, rate = copy.deepcopy(module).eval(), 1.0
        pairs = [*zip(average.parameters(), module.parameters(), strict=True)]
        buffers = [*zip(average.buffers(), module.buffers(), strict=True)]
        decay = self._decay(size, run.num_outputs)
        optimizer = torch.optim.Adam(
            module.parameters(), self.lr, weight_decay=decay, fused=True
        )
        group = run.ranks.group
        if group is not None:
            module = DistributedDataParallel(module, process_group=group)

        generator = torch.Generator().manual_seed(run.seed)
        for epoch in range(1, self.epochs + 1):
            for batch in _batches(train, steps, run, generator):
                out = module(train.x.take(batch).to(self.device))
                targets = train.targets[batch].to(self.device)
                loss = KINDS[run.kind].loss(out, targets, run.class_weight)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                for mean, weight in pairs:  # AveragedModel takes a fifth of a step.
                    mean.detach().lerp_(weight.detach(), rate)
                rate = 1 / max(steps, STEPS_PER_CHECK)
            if epoch % epochs_per_check == 0 or epoch == self.epochs:
                if not all(weight.isfinite().all() for weight in average.parameters()):
                    raise FloatingPointError(f'Training diverged by epoch {epoch}')
                for kept, buffer in buffers:
                    kept.copy_(buffer)
                    if group is not None:
                        dist.broadcast(kept, group=group, group_src=0)
                yield average

    def _decay(self, num_rows: float, num_classes: int) -> float:
        if self.weight_decay is not None:
            return self.weight_decay
        # Past the second bound, a few rows per class cannot lift the weights off 0.
        decay = min(1.5 / num_rows, 0.1 / num_classes)
        return decay if self.module is None else min(decay, MAX_MODULE_DECAY)


def _load(x: RowReader) -> RowReader:
    """Reads rows once, unless there are so many that they must come in batches."""
    return x if len(x) * x.width > MAX_LOADED_ENTRIES else RowReader.of(x.load())


def _batches(
    train: Examples, steps: int, run: Run, generator: torch.Generator
) -> Iterator[Tensor]:
    """This rank's rows in one epoch, which takes each row with its weight's chance."""
    order = torch.randperm(len(train.x), generator=generator)
    if train.weights is not None:
        order = order[
            torch.rand(len(order), generator=generator) < train.weights[order]
        ]
    for batch in order.tensor_split(min(steps, len(order))):
        # Some rows repeat where that gives every rank as many.
        share = torch.arange(math.ceil(len(batch) / run.ranks.size))
        yield batch[(share * run.ranks.size + run.ranks.rank) % len(batch)]
