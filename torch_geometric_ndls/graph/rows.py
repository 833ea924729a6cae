"""Reads which rows a user means: by a name, a mask or an index."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import HeteroData

from .features import is_integer, read_column
from .hetero import EDGE, NODE, EdgeType, NodeType, is_homogeneous, store_name

RowsLike = str | Tensor | NDArray[Any] | Sequence[int]

_FORMS = ('mask', 'idx', 'index')
_SPELLINGS = {'val': ('val', 'valid'), 'valid': ('val', 'valid')}


@dataclass(frozen=True, eq=False)
class Table:
    """The nodes of one type or the edges of one relation, with their attributes.

    Attributes:
        attrs: The attributes, by name.
        num_rows: The number of nodes or edges.
        name: What error messages call the store, such as ``"data['paper']"``.
    """

    attrs: Mapping[str, Any]
    num_rows: int
    name: str

    @classmethod
    def of(cls, graph: HeteroData, key: NodeType | EdgeType) -> Self:
        """The table of a node type or relation of a checked graph."""
        if isinstance(key, str):
            nodes = graph.get_node_store(key)
            return cls(dict(nodes.items()), nodes['num_nodes'], store_name(key))
        attrs = dict(graph[key].items())
        if key == EDGE and is_homogeneous(graph):
            # A Data does not say whether its row numbers are of nodes or of edges.
            others = graph[NODE].items()
            attrs |= {k: v for k, v in others if k.endswith(('_idx', '_index'))}
        return cls(attrs, graph[key].num_edges, store_name(key))

    def rows(self, which: RowsLike | None, argument: str = 'rows') -> Tensor:
        """The rows that an argument selects, or all. An index keeps its order.

        A name is that of an attribute or, failing that, of a split in any form:
        ``'test'`` and ``'test_mask'`` both find ``test_idx``.
        """
        if which is None:
            return torch.arange(self.num_rows)
        if not isinstance(which, str):
            return read_index(which, self.num_rows, argument)
        if which in self.attrs:
            return self._read(which)
        prefix, _, form = which.rpartition('_')
        rows = self.split(prefix if form in _FORMS else which)
        if rows is None:
            raise ValueError(
                f'{argument} must name an attribute or a split of {self.name}, which '
                f'has {sorted(self.attrs)} (got {which!r})'
            )
        return rows

    def split(self, split: str) -> Tensor | None:
        """The sorted rows of ``{split}_mask``, ``_idx`` or ``_index``, if any."""
        found: dict[str, Tensor] = {
            attr: self._read(attr).unique()
            for attr in split_attrs(split)
            if attr in self.attrs
        }
        rows = next(iter(found.values()), None)
        if rows is not None and not all(map(rows.equal, found.values())):
            raise ValueError(
                f'{list(found)} of {self.name} select different rows: keep one'
            )
        return rows

    def _read(self, attr: str) -> Tensor:
        name, value = f'{self.name}.{attr}', self.attrs[attr]
        rows = read_index(value, self.num_rows, name)
        is_batch = len(self.attrs.get('ptr', ())) > 2
        if is_batch and 'index' not in attr and len(value) != self.num_rows:
            raise ValueError(
                f'{name} holds row numbers, which a Batch shifts for each graph only '
                f"under a name with 'index': rename it, or use a mask"
            )
        return rows


def split_attrs(*splits: str) -> list[str]:
    """Every name under which a store may hold these splits."""
    return [
        f'{prefix}_{form}'
        for split in splits
        for prefix in _SPELLINGS.get(split, (split,))
        for form in _FORMS
    ]


def read_index(rows: object, num_rows: int, name: str = 'rows') -> Tensor:
    """The int64 row numbers that a mask or an index selects, on the CPU."""
    rows = read_column(rows, name)
    if rows.dim() != 1:
        pick = '[:, 0]' if rows.dim() == 2 and len(rows) == num_rows else '[0]'
        raise ValueError(
            f'{name} has shape {list(rows.shape)}, not [{num_rows}]. If it holds '
            f'several splits, pick one: {name} = {name}{pick}'
        )
    if rows.dtype == torch.bool or (
        len(rows) == num_rows
        # As an index, these would be the first two rows over and over.
        and (num_rows > 2 or name.endswith('_mask'))
        and ((rows == 0) | (rows == 1)).all()
    ):
        if len(rows) != num_rows:
            raise ValueError(f'{name} has {len(rows)} entries for {num_rows} rows')
        return rows.nonzero()[:, 0]
    if len(rows) and not is_integer(rows):
        raise ValueError(f'{name} must be a mask or integer row numbers')
    rows = rows.long()
    if len(rows) and (rows.min() < 0 or rows.max() >= num_rows):
        raise ValueError(
            f'{name} holds row numbers from {int(rows.min())} to {int(rows.max())}, '
            f'outside 0 to {num_rows - 1}'
        )
    return rows
