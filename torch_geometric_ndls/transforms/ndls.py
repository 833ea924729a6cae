"""The two smoothing stages of NDLS as transforms."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.datapipes import functional_transform
from torch_geometric.data.storage import BaseStorage
from torch_geometric.transforms import BaseTransform

from ..graph.containers import read_container
from ..graph.features import count_rows, float_dtype, read_matrix
from ..graph.header import Header
from ..graph.hetero import (
    NODE,
    CheckedGraph,
    EdgeType,
    Graph,
    NodeType,
    graph_device,
    read_edge_types,
    read_graph,
    store_name,
)
from ..graph.rows import Table
from ..labels.encoding import MinusOne
from ..smoothing import Smoother
from ..smoothing.labels import Known
from ..smoothing.ranges import Ranges
from ..smoothing.reading import join_relations
from ..utils import checks
from .known_labels import is_smoothing_harmful, read_known, write_known_labels

SYMMETRIC = 0.5  # The r of the symmetric form.
# The default share of a node's own features. On validation, 0.1 lost where neighbours
# differ in class, and 0.3 where labels are few.
OWN_SHARE = 0.2
# The weight of a column's mean in a gap. It is far above float64's rounding, and counts
# only where no value is within reach.
MEAN_WEIGHT = 1e-9

# The share of the input in the result, for all nodes or for each.
Alpha = float | Tensor


@dataclass(eq=False)
class _Smoothing(BaseTransform):
    """Smooths one attribute. The fields make the ``repr``, which data sets compare."""

    eps: float = 0.03
    max_hops: int = 10
    r: float | None = None
    alpha: float | None = None
    _: KW_ONLY
    attr: str
    out_attr: str | None = None
    hops_attr: str | None = None
    node_types: NodeType | Sequence[NodeType] | None = None
    edge_types: Sequence[EdgeType] | None = None
    exact: bool = False
    num_probes: int = 64
    seed: int = 0
    device: torch.device | str | None = None

    def __post_init__(self) -> None:
        checks.check_eps(self.eps)
        checks.check_count(self.max_hops, 0, 'max_hops')
        checks.check_fraction(0 if self.r is None else self.r, 'r')
        checks.check_fraction(0 if self.alpha is None else self.alpha, 'alpha')
        checks.check_count(self.num_probes, 1, 'num_probes')
        checks.check_count(self.seed, 0, 'seed')

    def forward(self, data: Graph) -> Graph:
        stores = self._stores(data)
        graph = read_graph(self._sized(data, stores))
        adjacency, spans = join_relations(graph, self.edge_types)
        if self.r is None:
            adjacency = adjacency.with_relative_weights()
        r = SYMMETRIC if self.r is None else self.r
        whole = Smoother(
            adjacency, range(adjacency.num_nodes), r, spans, self.r is None
        )
        inputs = {
            t: self._read(graph, t, store[self.attr]) for t, store in stores.items()
        }
        choices = {
            t: self._choose(whole.select(t), graph, t, x) for t, x in inputs.items()
        }
        is_smoothed = not all(_keeps_all(alpha) for _, alpha in choices.values())
        all_hops = whole.hops(
            self.eps,
            self.max_hops if is_smoothed or self.hops_attr is not None else 0,
            self.exact,
            num_probes=self.num_probes,
            seed=self.seed,
            device=self.device or graph_device(data),
        )
        for node_type, x in inputs.items():
            smoother, alpha = choices[node_type]
            hops = all_hops[smoother.nodes.start : smoother.nodes.stop]
            smooth = partial(
                smoother.smooth,
                hops=hops,
                device=self.device,
                name=self._name(node_type),
            )
            smooth = partial(_mix, smooth, alpha)
            values = stores[node_type][self.attr]
            if self._allows_gaps(values):
                out = _smooth_gaps(smooth, x)
            else:
                out = x.clone() if _keeps_all(alpha) else smooth(x)
            out = out.squeeze(1) if getattr(values, 'ndim', 2) == 1 else out
            write_node_attr(data, node_type, self.out_attr or self.attr, out)
            if self.hops_attr is not None:
                hops = hops.to(x.device, copy=True)
                write_node_attr(data, node_type, self.hops_attr, hops)
        return data

    @abstractmethod
    def _choose(
        self, smoother: Smoother, graph: CheckedGraph, node_type: NodeType, x: Tensor
    ) -> tuple[Smoother, Alpha]:
        """The operator and the ``alpha`` for one node type."""

    def _allows_gaps(self, values: object) -> bool:
        return False

    def _read(self, graph: CheckedGraph, node_type: NodeType, values: object) -> Tensor:
        num_nodes = graph.get_node_store(node_type)['num_nodes']
        name = self._name(node_type)
        table = read_container(values)
        if isinstance(table, pd.DataFrame):
            if len(table) and len(empty := table.columns[table.isna().all()]):
                raise ValueError(f'{name} has no value in {list(empty)}: drop those')
            table = Header.of(table).read(table, num_nodes, name)
        x = read_matrix(table, num_nodes, name)
        x = x.to(float_dtype(x))
        # This refuses NaN before the hops are found. A sum is the quickest look.
        if not (math.isfinite(x.detach().sum()) or self._allows_gaps(values)):
            Ranges.scan(x, name)
        return x

    def _name(self, node_type: NodeType) -> str:
        return f'{store_name(node_type)}.{self.attr}'

    def _stores(self, data: Graph) -> dict[NodeType, BaseStorage]:
        """The node stores to smooth."""
        if not isinstance(data, Data | HeteroData):
            raise ValueError(
                f'Expected a Data or HeteroData (got {type(data).__name__})'
            )
        stores = (
            {NODE: data._store} if isinstance(data, Data) else dict(data.node_items())
        )
        chosen = (
            [self.node_types] if isinstance(self.node_types, str) else self.node_types
        )
        if chosen is None:
            chosen = [key for key, store in stores.items() if self.attr in store]
        for node_type in chosen or stores:
            if node_type not in stores:
                raise ValueError(
                    f'The node type must be one of {list(stores)} (got {node_type!r})'
                )
            if self.attr not in stores[node_type]:
                raise ValueError(
                    f"{store_name(node_type)} has no attribute '{self.attr}' to "
                    f'smooth; it has {list(stores[node_type])}'
                )
        return {node_type: stores[node_type] for node_type in chosen}

    def _sized(self, data: Graph, stores: Mapping[NodeType, BaseStorage]) -> Graph:
        """Where only edges would tell the number of nodes, the attribute's rows do."""
        for node_type, store in stores.items():
            if 'x' not in store and 'num_nodes' not in store:
                data = copy.copy(data)
                sized = (
                    data if isinstance(data, Data) else data.get_node_store(node_type)
                )
                sized.num_nodes = count_rows(store[self.attr], self._name(node_type))
        return data


@functional_transform('ndls_features')
@dataclass(eq=False)
class NDLSFeatures(_Smoothing):
    r"""Smooths node features, each node to its own depth.

    This is NDLS-F from `"Node Dependent Local Smoothing for Scalable Graph Learning"
    <https://arxiv.org/abs/2110.14377>`_ (functional name: :obj:`ndls_features`):

    .. math::
        \tilde{X}_i = \frac{1 - \alpha}{K_i + 1} \sum_{k=0}^{K_i} (\hat{A}^k X)_i
        + \alpha X_i

    with :math:`K_i` from :func:`local_smoothing_iterations`. It replaces ``data.x``
    and writes :math:`K` to ``data.hops``. A :class:`~torch_geometric.data.Batch` is
    smoothed as graph by graph. On a :class:`~torch_geometric.data.HeteroData` each
    node type is smoothed through the others, as :class:`Smoother` describes.

    In that formula a node's own row fades as its hops grow. So unless you give ``r``
    or ``alpha``, the own row has a fixed share instead:

    .. math::
        \tilde{X}_i = 0.2 \, X_i + 0.8 \, \frac{\sum_{k=1}^{K_i} (\hat{A}^k X)_i}
        {\sum_{k=1}^{K_i} (\hat{A}^k \mathbf{1})_i}, \quad r = 0.5

    A node without a neighbour of its own type gets no such share, since its first hop
    holds nothing but the own row.

    At the default ``r``, the empty cells of a table such as a ``DataFrame`` are left
    out of the means, and a cell that no value reaches gets its column's mean. NaN in a
    tensor is refused.

    Args:
        eps: The distance to the over-smoothed limit. A smaller one gives more hops.
            (default: 0.03)
        max_hops: The most hops that a node takes. (default: 10)
        r: The exponent in :math:`\hat{A} = D^{r-1} \tilde{A} D^{-r}`. 0 is the random
            walk, 0.5 the symmetric form and 1 the reverse walk; the last two scale a
            node's values by its degree. The default, :obj:`None`, is the symmetric
            form divided by its result for a column of ones. As at 0, each result is
            then a weighted mean, but hubs count for less in it. A self loop then weighs
            as much as a typical edge of its component, and with a number it weighs 1.
        alpha: The share of the input that is mixed back in. The default, :obj:`None`,
            is the second formula, or 0 if ``r`` is given.
        attr: The attribute to smooth.
        out_attr: The attribute to write. By default ``attr``.
        hops_attr: The attribute for the hops, or :obj:`None` to drop them.
        node_types: The types to smooth. By default all that have ``attr``.
        edge_types: The relations to walk on, in both directions. By default all.
        exact: Computes the hops exactly, in time quadratic in the nodes.
        num_probes: The random columns from which the hops are estimated.
        seed: Picks those columns.
        device: Where to smooth. By default where the attribute is.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub(transform=NDLSFeatures())[0]
        >>> data.hops[:5]
        tensor([10, 10,  8, 10, 10])
    """

    _: KW_ONLY
    attr: str = 'x'
    hops_attr: str | None = 'hops'

    def _choose(
        self, smoother: Smoother, graph: CheckedGraph, node_type: NodeType, x: Tensor
    ) -> tuple[Smoother, Alpha]:
        if self.alpha is not None or self.r is not None:
            return smoother, self.alpha or 0.0
        smoother = replace(smoother, first_hop=1)
        relations = read_edge_types(graph, self.edge_types)
        touching = [t for t in relations if node_type in t[::2]]
        direct = [t for t in touching if t[0] == t[2]]
        if not direct:
            return smoother, 0.0
        if direct == touching:  # All other nodes are isolated, and keep their rows.
            return smoother, OWN_SHARE
        adjacency, spans = join_relations(graph, direct)
        has_neighbors = np.diff(adjacency.ptr)[adjacency.row_of[spans[node_type]]] > 0
        return smoother, OWN_SHARE * torch.from_numpy(has_neighbors).double()

    def _allows_gaps(self, values: object) -> bool:
        return self.r is None and isinstance(read_container(values), pd.DataFrame)


@functional_transform('ndls_labels')
@dataclass(eq=False)
class NDLSLabels(_Smoothing):
    """Smooths a model's predicted scores, each node to its own depth.

    This is NDLS-L (functional name: :obj:`ndls_labels`). It takes the arguments of
    :class:`NDLSFeatures`, replaces ``data.y_soft`` and leaves ``data.hops`` alone.
    Rows of probabilities still sum to 1 at the default ``r`` and at 0.

    Smoothing hurts where neighbours differ in class, and where the scores are smoother
    than the labels already. So by default it first compares the scores around training
    nodes with their labels, and leaves the scores as they are if either is clearly the
    case. Those nodes are the ``known`` ones, or else the training split. With masks
    for several splits it reads no label, and asks whether neighbours' scores agree at
    all. A graph without training classes is always smoothed.

    Args:
        eps: The distance to the over-smoothed limit. (default: 0.05)
        alpha: The share of the input that is mixed back in. The default, :obj:`None`,
            is 0 or 1 by that check. A number turns the check off.
        known: The name of a mask, an index or a split, such as ``'train_mask'``. Those
            nodes' scores, which must be probabilities, are replaced by their labels
            in ``y`` before smoothing. By default no label enters the scores.
        minus_one: Whether -1 among the known labels is a ``'class'``, or marks a node
            as ``'unlabelled'``. By default it is refused.

    Example:
        >>> import torch
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> data.y_soft = torch.full((34, 4), 0.25)  # A model that knows nothing.
        >>> scores = NDLSLabels(known='train_mask')(data).y_soft
        >>> int((scores.argmax(dim=1) == data.y).sum())
        30
    """

    eps: float = 0.05
    _: KW_ONLY
    attr: str = 'y_soft'
    known: str | None = None
    minus_one: MinusOne = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.known, str | None):
            raise ValueError(
                f"known must be the name of an attribute, such as 'train_mask' "
                f'(got {type(self.known).__name__})'
            )

    def _read(self, graph: CheckedGraph, node_type: NodeType, values: object) -> Tensor:
        scores = super()._read(graph, node_type, values)
        if self.known is None:
            return scores
        edge_types = read_edge_types(graph, self.edge_types)
        return write_known_labels(
            scores, graph, node_type, edge_types, self.known, self.minus_one
        )

    def _choose(
        self, smoother: Smoother, graph: CheckedGraph, node_type: NodeType, x: Tensor
    ) -> tuple[Smoother, float]:
        if self.alpha is not None:
            return smoother, self.alpha
        table = Table.of(graph, node_type)
        known: Known | None
        try:
            known = read_known(table, self.known or 'train', x.size(1), self.minus_one)
        except ValueError:  # The graph has no training classes that fit the scores.
            if np.ndim(table.attrs.get('train_mask', ())) != 2:
                return smoother, 0.0
            known = None  # One split's training labels are another's test labels.
        return smoother, float(is_smoothing_harmful(smoother, x, known))


def _keeps_all(alpha: Alpha) -> bool:
    return not isinstance(alpha, Tensor) and alpha == 1


def _mix(smooth: Callable[..., Tensor], alpha: Alpha, x: Tensor) -> Tensor:
    if isinstance(alpha, Tensor):
        return smooth(x).lerp(x, alpha[:, None].to(x))
    return smooth(x, alpha=alpha)


def _smooth_gaps(smooth: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Weighted means that leave out NaN."""
    out = smooth(x.nan_to_num())
    is_gapped = x.isnan().any(dim=0)
    values = x[:, is_gapped].double()  # A far value may have a tiny weight.
    sums = smooth(values.nan_to_num()) + MEAN_WEIGHT * values.nanmean(dim=0)
    weights = smooth((values == values).double()) + MEAN_WEIGHT
    out[:, is_gapped] = (sums / weights).to(out.dtype)
    return out


def write_node_attr(data: Graph, node_type: NodeType, key: str, value: Tensor) -> None:
    """Sets a node attribute so that a batch can still be taken apart."""
    store = data._store if isinstance(data, Data) else data[node_type]
    store[key] = value
    if not isinstance(data, Batch) or 'ptr' not in store:
        return
    ptr = store.ptr.cpu()
    for name, entry in (('_slice_dict', ptr), ('_inc_dict', torch.zeros_like(ptr[1:]))):
        table = getattr(data, name)  # Shared with the user's batch, so not edited.
        if isinstance(data, Data):
            setattr(data, name, {**table, key: entry})
        else:
            setattr(data, name, {**table, node_type: {**table[node_type], key: entry}})
