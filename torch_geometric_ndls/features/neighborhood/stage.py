"""All the columns that a row model reads of a node, block by block."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ...graph.containers import take
from ...graph.lazy import Matrix
from ...smoothing.labels import Depth, Known
from ...storage.encoding import stored
from ..columns.reader import RowReader, take_rows
from ..columns.scaling import Scaling
from .blocks import Neighborhood, Part
from .history import HistoryBlock
from .inputs import InputColumns, OwnInput
from .label_block import LabelBlock
from .scope import ALONG_PATHS
from .view import GraphView

BLOCKS = (
    'own',
    'smoothed',
    'degree',
    'means',
    'extremes',
    'directions',
    'repeats',
    'edges',
    'history',
    'embeddings',
    'labels',
)
# A block or part with fewer columns gets less weight, as it can say less.
FULL_WEIGHT_WIDTH = 8
# Labels say more than any features, so they may weigh as much as this many blocks.
LABEL_WEIGHT = 4
NO_LABELS = Known(torch.empty(0, dtype=torch.long), torch.empty(0, dtype=torch.long))


@stored('feature_stage')
@dataclass(frozen=True, eq=False)
class FeatureStage:
    """Turns node numbers into rows.

    Attributes:
        blocks: The blocks, in the order of ``BLOCKS``.
        own: What ``'own'`` and ``'smoothed'`` are made of.
        scaling: How that is scaled.
        gapped: The scaled columns in which ``'smoothed'`` leaves missing values out.
        depth: The depth of ``'smoothed'``, or :obj:`None` for no hops.
        alpha: The share of a node's own row in it.
        neighborhood: Makes the blocks that follow paths.
        embeddings: The attribute of ``'embeddings'``, and its columns.
        labels: Makes ``'labels'``.
        balance: Weighs the blocks against one another, and fills their gaps.
        raw: Whether ``'own'`` is left as it was given, with its missing values.
        history: Makes ``'history'``, and adds the entity's own past to ``'labels'``.
    """

    blocks: tuple[str, ...]
    own: OwnInput
    scaling: Scaling
    gapped: Tensor
    depth: Depth | None
    alpha: float
    neighborhood: Neighborhood | None = None
    embeddings: tuple[str, InputColumns] | None = None
    labels: LabelBlock | None = None
    balance: Scaling | None = None
    raw: bool = False
    history: HistoryBlock | None = None

    def parts(self, view: GraphView, known: Known = NO_LABELS) -> Iterator[Part]:
        """The parts of all blocks. Nothing is computed until one is read."""
        names = self.scaling.labels(self.own.names)
        for block in self.blocks:
            if block == 'own' or (block == 'smoothed' and self.depth is None):
                own = self.own.names if self.raw else names
                read = partial(self._read_own, view)
                yield Part(
                    block, own, read, self.own.structure is not None, self.scaling
                )
            elif block == 'smoothed':
                read = partial(self._read_smoothed, view)
                smoothed = [f'smoothed({name})' for name in names]
                yield Part(block, smoothed, read, variant=self._smoothed_key)
            elif block == 'embeddings' and self.embeddings is not None:
                read = partial(_read_attr, view, *self.embeddings)
                yield Part(block, self.embeddings[1].names, read, needs_graph=False)
            elif block == 'labels' and self.labels is not None:
                yield from self.labels.parts(view, known)
                if self.history is not None:
                    yield from self.history.label_parts(
                        view, self.labels.encoding, known
                    )
            elif block == 'history' and self.history is not None:
                yield from self.history.parts(view)
            elif block in ALONG_PATHS - {'labels'}:
                yield from getattr(self.neighborhood, block)(view)

    def balanced(self, view: GraphView, sample: RowReader) -> Self:
        """This stage with equal variance in each block, and in each part of a block.

        Otherwise thirty relations, or a thousand words, would drown all else.
        """
        if self.raw:  # Trees need no balance, and a mean would cost them digits.
            return self
        parts = list(self.parts(view))
        roots = Scaling(rooted=self._class_shares(parts))
        mean, variance = sample.map(roots).moments()
        shapes = [(part.block, len(part.names)) for part in parts]
        totals = map(Tensor.sum, variance.split([width for _, width in shapes]))
        factors = []
        for name, block in groupby(shapes, key=lambda shape: shape[0]):
            widths = torch.tensor([width for _, width in block])
            shares = widths.clamp(max=FULL_WEIGHT_WIDTH).double()
            most = FULL_WEIGHT_WIDTH * (LABEL_WEIGHT if name == 'labels' else 1)
            shares *= shares.sum().clamp(max=most) / shares.sum()
            for width, share in zip(widths.tolist(), shares, strict=True):
                total = next(totals)
                factors.append((share / total).where(total > 1e-12, 0).expand(width))
        factor = torch.cat(factors)
        # Estimators' defaults expect columns of about variance 1.
        factor *= len(factor) / (factor * variance).sum().clamp(min=1e-12)
        balance = replace(roots, fill=mean, mean=mean, factor=factor.sqrt())
        return replace(self, balance=balance)

    def _class_shares(self, parts: list[Part]) -> Tensor | None:
        """Marks the columns that hold the shares of more than two classes."""
        encoding = self.labels and self.labels.encoding
        if not encoding or encoding.kind != 'multiclass' or len(encoding.classes) < 3:
            return None
        marks = [
            part.block == 'labels' and '*' not in name and 'is_known' not in name
            for part in parts
            for name in part.names
        ]
        return torch.tensor(marks)

    @property
    def _smoothed_key(self) -> Hashable:
        return 'smoothed', self.scaling, self.depth, self.alpha

    def _smooth(self, view: GraphView) -> Tensor:
        """``'smoothed'`` for all nodes. Missing values are left out of the means."""
        assert self.depth is not None
        scale = partial(self.scaling, keep_missing=True)
        x = RowReader.of(self.own(view)).map(scale).load()
        present = ~x[:, self.gapped].isnan()
        x[:, self.gapped] = x[:, self.gapped].nan_to_num()
        x = self._fill(x)
        total = present.to(x)
        if not self.scaling.is_centred:  # Else an offset would depend on the degree.
            total = F.pad(total, (0, 1), value=1)
        (out,) = view.smooth(x, [self.depth], None, ('features', self.scaling))
        if total.numel():
            (total,) = view.smooth(total, [self.depth], None, ('weights', self.scaling))

        gapped = out[:, self.gapped] / total[:, : len(self.gapped)]
        if not self.scaling.is_centred:
            out = out / total[:, -1:]
        out = out.lerp(x, self.alpha)
        mixed = gapped.lerp(x[:, self.gapped], self.alpha)
        out[:, self.gapped] = mixed.where(present, gapped)
        out = self._fill(out)
        # How much structure reaches a node says less than which.
        return out if self.own.structure is None else F.normalize(out, out=out)

    def _fill(self, x: Tensor) -> Tensor:
        scaling = self.scaling
        if not x.sum().isnan():
            return x
        if scaling.is_centred or scaling.fill is None or scaling.basis is not None:
            return x.nan_to_num_()
        return Scaling(fill=scaling.fill)(x)

    def _read_own(self, view: GraphView, rows: Tensor) -> Tensor:
        x = take_rows(self.own(view), rows)
        return x if self.raw else self.scaling(x)

    def _read_smoothed(self, view: GraphView, rows: Tensor) -> Tensor:
        return view.cache(self._smoothed_key, partial(self._smooth, view))[rows]


def read_blocks(blocks: object) -> tuple[str, ...]:
    """Checks the names of some blocks, and puts them in their usual order."""
    names = [blocks] if isinstance(blocks, str) else blocks
    if not (isinstance(names, Sequence) and names and all(n in BLOCKS for n in names)):
        raise ValueError(f'blocks must list some of {list(BLOCKS)} (got {blocks!r})')
    return tuple(name for name in BLOCKS if name in names)


def find_gaps(x: Matrix, scaling: Scaling) -> Tensor:
    """The scaled columns that have missing values."""
    found = torch.zeros(1, dtype=torch.bool)
    for batch in RowReader.of(x).batches():
        if batch.sum().isnan():
            found = found | scaling(batch, keep_missing=True).isnan().any(dim=0)
    return found.nonzero()[:, 0]


def _read_attr(
    view: GraphView, attr: str, columns: InputColumns, rows: Tensor
) -> Tensor:
    return columns(take(view.matrix(view.node_type, attr), rows))
