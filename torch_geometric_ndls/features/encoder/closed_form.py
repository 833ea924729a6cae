"""GPT-GNN's attribute generation, solved as a regression on smoothed context."""

import copy
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.hetero_data import to_homogeneous_edge_index
from torch_geometric.data.storage import BaseStorage
from torch_geometric.utils import scatter

from ...graph.derived import layout_columns, read_columns
from ...graph.hetero import EdgeType, NodeType
from ...graph.lazy import Matrix, row_blocks
from ...graph.subgraph import keep_edges
from ...smoothing.aggregation import Aggregation
from ...storage.encoding import stored
from ...utils.seeding import without_autocast
from ..columns.projection import leading_directions, sample_rows
from ..columns.scaling import Scaling
from .schema import EDGE_INPUT

# The ridge leaves few directions any weight, so that more columns add nothing.
CHANNELS = 32
HOPS = 16
# The targets are masked a third at a time, which leaves most of their context in place.
FOLDS = 3
# The leading directions of each type's features that are context, and of all types'.
TYPE_DIRECTIONS, ALL_DIRECTIONS = 128, 1024
# The rows that directions and the regression are fitted to.
SAMPLE_ROWS = 2**14
# Features have a deviation near 1, so context that varies less than this is rounding.
LEAST_SPREAD = 1e-4


@stored('closed_form')
@dataclass(frozen=True, eq=False)
class ClosedForm:
    r"""A node's attributes as a linear model generates them from its context.

    Let :math:`P` take the mean over a node and all that send to it, in any relation,
    weighted by ``edge_weight``. The context from a type :math:`t` is :math:`S X_t`,
    with :math:`S = \frac{1}{17} \sum_{k=0}^{16} P^k`. A ridge regression learns the
    targets' attributes from all types' contexts side by side, with each target masked
    out of its own. Since all of this is linear, it is applied in one narrow smoothing:

    .. math::
        G = S \Big( b + \sum_t X_t W_t \Big) + \sum_r \bar{E}_r V_r

    The last term keeps what a node's own edges say: :math:`\bar{E}_r` is the mean of
    the features of its incoming edges in the relation :math:`r`.

    Attributes:
        weights: :math:`W_t`, from the prepared columns of each type that has features.
        bias: :math:`b`, which centres the targets' rows.
        edge_maps: :math:`V_r`, random maps that about keep the lengths of rows.
        weighted: The relations that had weights. Those of any other are not read.
    """

    weights: dict[NodeType, Tensor]
    bias: Tensor
    edge_maps: dict[EdgeType, Tensor]
    weighted: list[EdgeType]

    @property
    def channels(self) -> int:
        return len(self.bias)

    @classmethod
    def fit(
        cls,
        graph: HeteroData,
        node_types: Sequence[NodeType],
        max_channels: int,
        stages: Mapping[NodeType | EdgeType, Scaling],
    ) -> Self | None:
        """Fits to a prepared graph, unless no target type has anything to generate.

        Args:
            graph: The prepared graph, without a closed form.
            node_types: The types whose attributes are generated.
            max_channels: The most columns that the encoder has room for.
            stages: The input stages that made the types' own columns.
        """
        columns = {
            t: found
            for t in graph.node_types
            if graph[t].num_nodes > 1
            and len(found := _feature_columns(graph, t, node_types, stages.get(t)))
        }
        if not (targets := [t for t in node_types if t in columns]):
            return None
        count = max(min(TYPE_DIRECTIONS, ALL_DIRECTIONS // len(columns)), 1)
        bases = {t: _basis(graph[t].x, columns[t], count) for t in columns}
        channels = max(min(CHANNELS, max_channels) // len(targets), 1)
        weighted = [t for t, edges in graph.edge_items() if 'edge_weight' in edges]
        walk = _Walk(graph, weighted)
        parts = [_regress(graph, walk, bases, t, channels) for t in targets]
        weights = {
            t: torch.cat([part[t] for part, _ in parts], dim=1)[:, :max_channels]
            for t in bases
        }
        bias = torch.cat([bias for _, bias in parts])[:max_channels]
        return cls(weights, bias, _edge_maps(graph, len(bias)), weighted)

    def __call__(self, graph: HeteroData) -> dict[NodeType, Tensor]:
        """The columns of all nodes of a prepared graph, from its present edges."""
        own = {t: self._project(t, x) for t, x in graph.x_dict.items()}
        return self._smooth(graph, own)

    def fill_new(self, batch: HeteroData, counts: Mapping[NodeType, int]) -> None:
        """Writes the columns of each type's first nodes, from those of the others.

        The walk runs on the nodes whose edges the batch has. Those at its rim keep
        their columns, which stand in for all that lies beyond.
        """
        is_inner = {
            t: torch.arange(len(x)) < counts[t] for t, x in batch.x_dict.items()
        }
        for (src, _, dst), edges in batch.edge_items():
            senders, receivers = edges.edge_index
            is_inner[dst][receivers[senders >= counts[src]]] = True
        start = {
            t: self._project(t, x).where(is_inner[t][:, None], x[:, -self.channels :])
            for t, x in batch.x_dict.items()
        }
        inner = copy.copy(batch)
        for (_, _, dst), edges in inner.edge_items():
            keep_edges(edges, is_inner[dst][edges.edge_index[1]])
        for node_type, values in self._smooth(inner, start).items():
            count = counts[node_type]
            batch[node_type].x[:count, -self.channels :] = values[:count]

    def _smooth(
        self, graph: HeteroData, start: Mapping[NodeType, Tensor]
    ) -> dict[NodeType, Tensor]:
        out = _Walk(graph, self.weighted)(start)
        for edge_type in (t for t in self.edge_maps if t in graph.edge_types):
            edges, total = graph[edge_type], out[edge_type[2]]
            means = scatter(
                edges[EDGE_INPUT], edges.edge_index[1], 0, len(total), 'mean'
            )
            total += _multiply(means, self.edge_maps[edge_type])
        return out

    def _project(self, node_type: NodeType, x: Matrix) -> Tensor:
        if node_type not in self.weights:
            return self.bias.expand(len(x), -1)
        return _multiply(x, self.weights[node_type]) + self.bias


class _Walk:
    """The operator :math:`S`. It follows edges one way, as the time rule needs."""

    def __init__(self, graph: HeteroData, weighted: Collection[EdgeType]) -> None:
        edges, self.slices, _ = to_homogeneous_edge_index(graph)
        size = graph.num_nodes or 0
        weight = None
        if weighted:
            weights = [
                _relative_weights(edges)
                if t in weighted
                else torch.ones(edges.num_edges)
                for t, edges in graph.edge_items()
            ]
            weight = torch.cat([torch.ones(size), *weights])
        edges = torch.cat(
            [torch.arange(size).expand(2, -1), cast(Tensor, edges)], dim=1
        )
        self.step = Aggregation(edges, (size, size), weight)

    def __call__(self, x_dict: Mapping[NodeType, Tensor]) -> dict[NodeType, Tensor]:
        """Smooths the rows of some types, with zeros for the others."""
        width = next(iter(x_dict.values())).size(1)
        x = total = torch.zeros(self.step.size[0], width, dtype=torch.float32)
        for node_type, rows in x_dict.items():
            x[slice(*self.slices[node_type])] = rows / (HOPS + 1)
        for _ in range(HOPS):
            x = self.step.mean(x)
            total += x
        return {t: total[start:stop] for t, (start, stop) in self.slices.items()}


def _relative_weights(edges: BaseStorage) -> Tensor:
    """Weights with a mean of 1 at each destination, whatever their unit."""
    dst = edges.edge_index[1]
    weight: Tensor = edges.get('edge_weight', torch.ones(len(dst))).detach().double()
    return (weight / scatter(weight, dst, reduce='mean')[dst]).nan_to_num()


def _edge_maps(graph: HeteroData, channels: int) -> dict[EdgeType, Tensor]:
    """All relations into a type share one length, so that many drown nothing."""
    maps = {}
    for edge_type, edges in graph.edge_items():
        # The first column is the weight, if there is one, and the walk has read that.
        first = int('edge_weight' in edges)
        if EDGE_INPUT in edges and (count := edges[EDGE_INPUT].size(1) - first):
            rows = F.normalize(torch.randn(count, channels)) / count**0.5
            maps[edge_type] = F.pad(rows, (0, 0, first, 0))
    into = Counter(dst for _, _, dst in maps)
    return {t: rows / into[t[2]] ** 0.5 for t, rows in maps.items()}


def _feature_columns(
    graph: HeteroData,
    node_type: NodeType,
    targets: Sequence[NodeType],
    stage: Scaling | None,
) -> Tensor:
    """A type's own columns, or else its means that do not give the targets away."""
    columns = read_columns(graph[node_type])
    assert columns is not None
    if columns.own:
        own = torch.arange(columns.own)
        return own if stage is None else stage.without_total(own)
    means = [
        range(mean.start, mean.stop)
        for (source, _, _), mean, _ in layout_columns(columns.layout)
        if node_type in targets or source not in targets
    ]
    return torch.tensor([column for mean in means for column in mean])


def _basis(x: Matrix, columns: Tensor, count: int) -> Tensor:
    """Maps prepared rows to at most ``count`` leading directions of some columns."""
    directions = torch.eye(min(len(columns), count), dtype=torch.float32)
    if len(columns) > count:
        sample = x[sample_rows(len(x), SAMPLE_ROWS, seed=0)][:, columns].float()
        _, directions = leading_directions((sample - sample.mean(0)).numpy(), count, 0)
    basis = directions.new_zeros(x.shape[1], directions.size(1))
    return basis.index_copy_(0, columns, directions)


def _regress(
    graph: HeteroData,
    walk: _Walk,
    bases: Mapping[NodeType, Tensor],
    target: NodeType,
    channels: int,
) -> tuple[dict[NodeType, Tensor], Tensor]:
    """The weights and the bias that generate one type's attributes."""
    rows = sample_rows(graph[target].num_nodes, SAMPLE_ROWS, seed=0)
    attributes = _multiply(graph[target].x, bases[target])
    masked = {
        t: walk({t: _multiply(graph[t].x, basis)})[target][rows]
        for t, basis in bases.items()
        if t != target
    }
    whole = dict(masked)
    generator = torch.Generator().manual_seed(0)
    fold = torch.randint(FOLDS, (len(attributes),), generator=generator)
    # The context that each fold gives, of which a target is denied that of its own.
    parts = torch.stack(
        [
            walk({target: attributes * (fold == k)[:, None]})[target][rows]
            for k in range(FOLDS)
        ]
    )
    whole[target] = parts.sum(dim=0)
    masked[target] = whole[target] - parts[fold[rows], torch.arange(len(rows))]

    # Rows of length 1 give each type the same say, and keep outliers from ruling.
    inputs = torch.cat([_unit_rows(x) for x in masked.values()], dim=1).double()
    gram = inputs.T @ inputs
    # With the greatest eigenvalue as its strength, the ridge keeps only the directions
    # that many nodes share. Those are what a few labels can tell apart.
    ridge = torch.linalg.eigvalsh(gram)[-1].clamp(min=1) * torch.eye(len(gram))
    moments = inputs.T @ _unit_rows(attributes[rows]).double()
    solution = torch.linalg.solve(gram + ridge, moments).float()

    blocks = solution.split([x.size(1) for x in whole.values()])
    weights = {
        t: block / whole[t].var(dim=0).sum().sqrt().clamp(min=LEAST_SPREAD)
        for t, block in zip(whole, blocks, strict=True)
    }
    generated = torch.stack([whole[t] @ weights[t] for t in whole]).sum(dim=0)
    mean = generated.mean(dim=0)
    leading = torch.linalg.svd(generated - mean, full_matrices=False).Vh[:channels].T
    leading = F.pad(leading, (0, channels - leading.size(1)))
    leading /= generated.var(dim=0).sum().sqrt().clamp(min=LEAST_SPREAD)
    return {t: bases[t] @ weights[t] @ leading for t in bases}, -mean @ leading


def _multiply(x: Matrix, weight: Tensor) -> Tensor:
    """Reads the leading columns of ``x`` a block of rows at a time."""
    blocks = (x[ids][:, : len(weight)].to(weight) for ids in row_blocks(x))
    with without_autocast():
        return torch.cat([block @ weight for block in blocks])


def _unit_rows(x: Tensor) -> Tensor:
    return F.normalize(x - x.mean(dim=0), eps=LEAST_SPREAD)
