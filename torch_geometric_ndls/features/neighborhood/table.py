"""The blocks of some rows, computed once for all the models that read them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ...smoothing.labels import Known
from ..columns.reader import RowReader
from .blocks import Part
from .snapshots import Snapshots, known_in
from .stage import FeatureStage
from .view import GraphView


@dataclass(frozen=True, eq=False)
class BlockTable:
    """Holds the parts that depend on the graph. A node's own columns are not copied.

    Attributes:
        view: Has the nodes' own columns.
        rows: The nodes.
        parts: The columns of each part, ``[rows, columns]``, by its key.
    """

    view: GraphView
    rows: Tensor
    parts: dict[Hashable, Tensor]

    @classmethod
    def read(
        cls, stages: Sequence[FeatureStage], view: GraphView, rows: Tensor, known: Known
    ) -> Self:
        """What the stages need of some rows of one view."""
        parts = _distinct_parts(stages, view, known)
        return cls(view, rows, {key: part.read(rows) for key, part in parts.items()})

    @classmethod
    def gather(
        cls,
        stages: Sequence[FeatureStage],
        snapshots: Snapshots,
        rows: Tensor,
        known: Known,
    ) -> Self:
        """The same with each row at its time. One snapshot is in memory at a time."""

        def read(view: GraphView, rows: Tensor) -> list[Tensor]:
            table = cls.read(stages, view, rows, known_in(view, known))
            return list(table.parts.values())

        keys = _distinct_parts(stages, snapshots.whole, known)
        columns = snapshots.gather_many(rows, read)
        return cls(snapshots.whole, rows, dict(zip(keys, columns, strict=True)))

    def reader(self, stage: FeatureStage, positions: Tensor | None = None) -> RowReader:
        """A stage's columns, for all rows of the table or those at some positions."""
        parts = list(stage.parts(self.view))

        def read(at: Tensor) -> Tensor:
            columns = [
                self.parts[part.key].index_select(0, at)
                if part.needs_graph
                else part.read(self.rows[at])
                for part in parts
            ]
            x = columns[0] if len(columns) == 1 else torch.cat(columns, dim=1)
            return x if stage.balance is None else stage.balance(x)

        every = torch.arange(len(self.rows))
        return RowReader(read, every if positions is None else positions)

    def coverage(self, stage: FeatureStage) -> Tensor:
        """The share of known nodes among those that rows hear from, over all paths."""
        assert stage.labels is not None
        parts = [part for part in stage.parts(self.view) if part.block == 'labels']
        means = parts[: len(stage.labels.paths)]
        shares = torch.stack([self.parts[part.key][:, -1] for part in means])
        return shares.nan_to_num().mean(dim=0)


def _distinct_parts(
    stages: Sequence[FeatureStage], view: GraphView, known: Known
) -> dict[Hashable, Part]:
    parts = (part for stage in stages for part in stage.parts(view, known))
    return {part.key: part for part in parts if part.needs_graph}
