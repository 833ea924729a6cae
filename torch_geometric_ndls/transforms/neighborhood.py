"""The row models' blocks of columns as a transform."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.data.datapipes import functional_transform
from torch_geometric.transforms import BaseTransform

from ..estimators.preparation import check_relations
from ..features.columns.scaling import Scaling
from ..features.neighborhood.blocks import MakeColumns, Neighborhood
from ..features.neighborhood.history import HistoryBlock
from ..features.neighborhood.inputs import InputColumns, OwnInput
from ..features.neighborhood.label_block import LabelBlock
from ..features.neighborhood.scope import Scope
from ..features.neighborhood.snapshots import (
    Snapshots,
    known_in,
)
from ..features.neighborhood.stage import (
    NO_LABELS,
    FeatureStage,
    find_gaps,
    read_blocks,
)
from ..features.neighborhood.view import GraphView
from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    Graph,
    NodeType,
    graph_device,
    read_edge_types,
    read_graph,
    resolve_node_type,
)
from ..graph.past import TimeGrid
from ..graph.rows import Table, split_attrs
from ..graph.time import DEFAULT_TIME_ATTR
from ..graph.time_rule import ruling_times
from ..kernels.memory import allocate_tensor
from ..labels.encoding import Labels, MinusOne, read_labels
from ..labels.leaks import check_no_telling_ids, telling_ids
from ..smoothing.labels import Known
from ..utils import checks
from .ndls import write_node_attr

SMOOTHING_HOPS = 200
# The blocks that keep NaN. In a history, 0 would say that something has just happened.
WITH_GAPS = 'own', 'history'
# The blocks that read the direction of edges.
DIRECTED = {'directions', 'repeats'}


class _Fitted(NamedTuple):
    scope: Scope
    stage: FeatureStage
    grid: TimeGrid | None


@functional_transform('neighborhood_features')
@dataclass(eq=False)
class NeighborhoodFeatures(BaseTransform):
    """Describes each node by named blocks of columns, for any model on rows.

    These are the blocks of :class:`NDLSClassifier` (functional name:
    :obj:`neighborhood_features`). It replaces ``data.x`` and writes the columns' names
    to ``data.x_names``. Up to 128 features keep their units, and more are projected
    before they go along paths. Summaries leave NaN out, and are 0 where there is
    nothing to summarise.

    Graphs with the same types and widths get the same columns, as the projections are
    random. :meth:`fit` finds better ones. A type without ``x`` is described by its
    links, and those columns mean the same in two graphs only after :meth:`fit`.

    Args:
        blocks: Some of ``'own'``, ``'smoothed'``, ``'degree'``, ``'means'``,
            ``'extremes'``, ``'directions'``, ``'edges'`` and ``'history'``. The last
            needs the time rule, takes its columns and spans from the graph up to the
            last training row, and is NaN where a row has no past.
        max_hops: The longest path of relations. By default 3, or 4 between node types.
        known: The name of a mask or an index, such as ``'train_mask'``. Those nodes'
            labels make one more block, in which no node hears its own. By
            default no label enters a column.
        label_attr: The attribute that holds them.
        regression: Whether those labels are amounts.
        minus_one: See :class:`NDLSClassifier`.
        eps: The ``eps`` of ``'smoothed'``.
        node_types: The types to describe. By default those with a training split or,
            if there is none, all.
        edge_types: The relations to use, in both directions. By default all.
        time_attr: The attribute that holds times. By default ``'time'``. If the splits
            follow one another in time, each node sees the graph as it stood at its own.
        transductive: Whether all nodes see the whole graph even then.
        out_attr: The attribute to write.
        names_attr: The attribute for the names, or :obj:`None` to drop them.
        seed: Decides the projections and the folds of the labels.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> data = Data(torch.tensor([[1.0], [3.0]]), torch.tensor([[0], [1]]))
        >>> data = NeighborhoodFeatures(['own', 'means'], max_hops=1)(data)
        >>> data.x_names
        ['x0', 'mean(neighbor.x0)', 'mean(neighbor.log_degree)']
        >>> data.x[:, :2].tolist()
        [[1.0, 3.0], [3.0, 1.0]]
    """

    blocks: Sequence[str] = (
        'own',
        'smoothed',
        'degree',
        'means',
        'extremes',
        'directions',
        'edges',
    )
    max_hops: int | None = None
    _: KW_ONLY
    known: str | None = None
    label_attr: str = 'y'
    regression: bool = False
    minus_one: MinusOne = None
    eps: float = 0.05
    node_types: NodeType | Sequence[NodeType] | None = None
    edge_types: Sequence[EdgeType] | None = None
    time_attr: str | None = None
    transductive: bool = False
    out_attr: str = 'x'
    names_attr: str | None = 'x_names'
    seed: int = 0

    def __post_init__(self) -> None:
        blocks = read_blocks(self.blocks)
        if 'embeddings' in blocks:
            raise ValueError(
                "The block 'embeddings' is for the estimators: join it to x"
            )
        if not isinstance(self.known, str | None) or (
            'labels' in blocks and self.known is None
        ):
            raise ValueError("known must name the labelled nodes, such as 'train_mask'")
        checks.check_count(1 if self.max_hops is None else self.max_hops, 1, 'max_hops')
        checks.check_eps(self.eps)
        checks.check_count(self.seed, 0, 'seed')
        self._fitted: list[_Fitted] = []
        self._names: dict[NodeType, list[str]] = {}

    def fit(self, data: Graph) -> Self:
        """Fixes the projections for all later graphs, from this one."""
        self._fitted = self._fit_all(read_graph(data), InputColumns.unscaled)
        return self

    def forward(self, data: Graph) -> Graph:
        graph, device = read_graph(data), graph_device(data)
        for fitted in self._fitted or self._fit_all(graph, InputColumns.unfitted):
            node_type = fitted.scope.node_type
            if fitted.grid is None and DIRECTED.intersection(fitted.stage.blocks):
                self._check_direction(graph, node_type)
            x = self._describe(graph, *fitted)
            write_node_attr(data, node_type, self.out_attr, x.to(device))
            # A Batch would need a list for each of its graphs.
            if self.names_attr is not None and not isinstance(data, Batch):
                store = data if isinstance(data, Data) else data[node_type]
                store[self.names_attr] = list(self._names[node_type])
        return data

    def get_feature_names_out(self, node_type: NodeType | None = None) -> Any:
        """The names of a type's columns, as last fitted or written."""
        if node_type is None and len(self._names) == 1:
            (node_type,) = self._names
        if node_type not in self._names:
            raise ValueError(
                f'There are names for the types {list(self._names)} (got {node_type!r})'
            )
        return np.array(self._names[node_type], dtype=object)

    def _fit_all(self, graph: CheckedGraph, make: MakeColumns) -> list[_Fitted]:
        chosen = self.node_types
        if chosen is None:
            splits = set(split_attrs('train'))
            chosen = [key for key, store in graph.node_items() if splits & set(store)]
        chosen = [chosen] if isinstance(chosen, str) else chosen or graph.node_types
        self._names = {}
        return [self._fit(graph, resolve_node_type(graph, t), make) for t in chosen]

    def _fit(
        self, graph: CheckedGraph, node_type: NodeType, make: MakeColumns
    ) -> _Fitted:
        table = Table.of(graph, node_type)
        attr = self.time_attr
        is_timed = not self.transductive and (
            ruling_times(graph, node_type, attr, is_named=attr is not None) is not None
        )
        attr = (attr or DEFAULT_TIME_ATTR) if is_timed else None
        read = [*read_blocks(self.blocks), *(['labels'] if self.known else [])]
        scope = Scope.fit(graph, node_type, self.edge_types, read, time_attr=attr)
        train = table.rows(table.split('train') if is_timed else None)
        snapshots = Snapshots.fit(graph, scope, train)
        view = snapshots.until(train)
        blocks, labels = read_blocks(self.blocks), None
        neighborhood = Neighborhood.fit(view, self.seed, self.max_hops, make)
        if self.known is not None:
            known = self._read_labels(table, self.known, self.regression)
            check_relations(graph, scope.node_type, known, self.edge_types)
            encoding = known.encoding
            labels = LabelBlock.fit(
                view,
                neighborhood,
                encoding,
                torch.zeros(()),
                self.seed,
                'directions' in blocks,
            )
            blocks = read_blocks([*blocks, 'labels'])
        own, scaling, gapped = (
            OwnInput([]),
            Scaling(),
            torch.empty(0, dtype=torch.long),
        )
        if {'own', 'smoothed'} & set(blocks):
            own = OwnInput.fit(view, self.seed)
            gapped = find_gaps(own(view), scaling)
        depth = self.eps, SMOOTHING_HOPS
        stage = FeatureStage(
            blocks,
            own,
            scaling,
            gapped,
            depth,
            0.0,
            neighborhood,
            labels=labels,
            history=HistoryBlock.fit(view) if 'history' in blocks else None,
        )
        names = [name for part in stage.parts(view) for name in part.names]
        self._names[scope.node_type] = names
        return _Fitted(scope, stage, snapshots.grid)

    def _read_labels(self, table: Table, rows: str, regression: bool) -> Labels:
        """Those of some rows, and of no other split."""
        attrs = {k: v for k, v in table.attrs.items() if k == self.label_attr}
        attrs['train_idx'] = table.rows(rows, 'known')
        return read_labels(
            replace(table, attrs=attrs),
            self.seed,
            self.label_attr,
            minus_one=self.minus_one,
            regression=regression,
        )

    def _check_direction(self, graph: CheckedGraph, node_type: NodeType) -> None:
        """The estimators leave such columns out, but here all graphs get the same."""
        used = read_edge_types(graph, self.edge_types)
        if not (telling := telling_ids(graph, node_type, used)):
            return
        table = Table.of(graph, node_type)
        for regression in (self.regression, True):
            try:
                labels = self._read_labels(table, self.known or 'train', regression)
            except ValueError:  # They may be amounts, or absent: none are needed.
                continue
            return check_no_telling_ids(telling, labels)

    def _describe(
        self,
        graph: CheckedGraph,
        scope: Scope,
        stage: FeatureStage,
        grid: TimeGrid | None,
    ) -> Tensor:
        structure = stage.own.structure if self._fitted else None
        snapshots = Snapshots.open(graph, scope, grid, structure)
        table = Table.of(graph, scope.node_type)
        known = NO_LABELS
        if stage.labels is not None:
            rows = table.rows(self.known, 'known').unique()
            known = Known(*stage.labels.encoding.read(table, rows))

        def read(view: GraphView, rows: Tensor) -> Tensor:
            parts = list(stage.parts(view, known_in(view, known)))
            widths = [len(part.names) for part in parts]
            dtypes = (
                part.read(rows[:0]).dtype for part in parts if part.block == 'own'
            )
            out = allocate_tensor((len(rows), sum(widths)), next(dtypes, torch.float32))
            for part, columns in zip(parts, out.split(widths, dim=1), strict=True):
                columns.copy_(part.read(rows))
                if part.block not in WITH_GAPS:
                    columns.nan_to_num_()
            return out

        return snapshots.gather(table.rows(None), read)
