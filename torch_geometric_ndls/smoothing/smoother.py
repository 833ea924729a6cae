"""The smoothing operator of one graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ProcessGroup
from torch_geometric.data import Data, HeteroData

from ..graph.features import read_matrix
from ..graph.hetero import EdgeType, NodeType, read_graph
from ..graph.rows import read_index
from ..kernels.memory import CPU, check_fits
from ..utils import checks
from .adjacency import Adjacency
from .dense import dense_hops, is_tiny
from .dispatch import smooth_in_memory
from .files import smooth_out_of_core
from .influence import estimate_hops
from .probes import Probes
from .reading import join_relations, read_edge_index, read_hops
from .request import Request

CORRECTION_BYTES_PER_NODE = 160  # Two float64 columns, their tiles and their result.


@dataclass(frozen=True, eq=False)
class Smoother:
    r"""The NDLS operator of one graph, for many matrices and settings.

    Build it with :meth:`from_data` or :meth:`from_edge_index`, which check the edges
    and lay them out once. ``dataclasses.replace(smoother, r=0.5)`` shares that work.
    :func:`local_smoothing_iterations` and :func:`smooth` give the definitions.

    On a heterogeneous graph, let :math:`S` smooth over all nodes, let :math:`m` mark
    the nodes of one type, and let :math:`X` be 0 elsewhere. That type's result is
    :math:`S(X) \, S(1) / S(m)`: other types only relay, so useful depths start at 2.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> smoother = Smoother.from_data(data)
        >>> candidates = smoother.hops_many([0.1, 0.05, 0.03])
        >>> [int(hops.max()) for hops in candidates]
        [14, 21, 25]
        >>> xs = smoother.smooth_many(data.x, candidates)

    Attributes:
        adjacency: The cleaned graph.
        nodes: The nodes whose rows go in and come out.
        r: The exponent in :math:`\hat{A} = D^{r-1} \tilde{A} D^{-r}`, from 0 to 1.
        spans: The nodes of each type.
        normalize: Whether results are divided by those of a column of ones, so that
            they are weighted means at any ``r``.
        first_hop: The first hop of each mean. With 1, a node's own row enters only by
            ``alpha`` and by walks that return.
    """

    adjacency: Adjacency
    nodes: range
    r: float = 0.0
    spans: Mapping[NodeType, range] = field(default_factory=dict, repr=False)
    normalize: bool = False
    first_hop: Literal[0, 1] = 0

    def __post_init__(self) -> None:
        checks.check_fraction(self.r, 'r')

    @classmethod
    def from_data(
        cls,
        data: Data | HeteroData,
        node_type: NodeType | None = None,
        r: float = 0.0,
        edge_types: Sequence[EdgeType] | None = None,
    ) -> Self:
        """The operator of a graph or a batch of graphs.

        Args:
            data: The graph, with ``edge_index`` and perhaps ``edge_weight``, or with
                ``adj_t``.
            node_type: The type to smooth. By default the rows are all nodes, with
                the types in alphabetical order; see :meth:`select`.
            r: The exponent of the normalisation.
            edge_types: The relations to walk on, in both directions. By default all.
        """
        checks.check_fraction(r, 'r')
        adjacency, spans = join_relations(read_graph(data), edge_types)
        smoother = cls(adjacency, range(adjacency.num_nodes), r, spans)
        return smoother if node_type is None else smoother.select(node_type)

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Tensor,
        num_nodes: int | None = None,
        r: float = 0.0,
        edge_weight: Tensor | None = None,
    ) -> Self:
        """The operator of an ``edge_index``, or of a sparse ``adj_t`` in its place."""
        checks.check_fraction(r, 'r')
        adjacency = read_edge_index(edge_index, num_nodes, edge_weight)
        return cls(adjacency, range(adjacency.num_nodes), r)

    @property
    def num_nodes(self) -> int:
        """The number of rows that go in and come out."""
        return len(self.nodes)

    def select(self, node_type: NodeType) -> Self:
        """The operator for one node type of the same graph."""
        if node_type not in self.spans:
            raise ValueError(
                f'The node type must be one of {list(self.spans)} (got {node_type!r})'
            )
        return replace(self, nodes=self.spans[node_type])

    def hops(
        self,
        eps: float = 0.05,
        max_hops: int = 200,
        exact: bool = False,
        *,
        num_probes: int = 64,
        seed: int = 0,
        memory_limit: int | None = None,
        device: torch.device | str | None = None,
    ) -> Tensor:
        """Each node's LSI, on the CPU; see :func:`local_smoothing_iterations`."""
        return self.hops_many(
            [eps],
            max_hops,
            exact,
            num_probes=num_probes,
            seed=seed,
            memory_limit=memory_limit,
            device=device,
        )[0]

    def hops_many(
        self,
        eps: Sequence[float],
        max_hops: int = 200,
        exact: bool = False,
        *,
        num_probes: int = 64,
        seed: int = 0,
        memory_limit: int | None = None,
        device: torch.device | str | None = None,
    ) -> list[Tensor]:
        """Like :meth:`hops`, for several ``eps`` at the cost of the least."""
        for value in eps:
            checks.check_eps(value)
        checks.check_count(max_hops, 0, 'max_hops')
        checks.check_count(num_probes, 1, 'num_probes')
        checks.check_count(seed, 0, 'seed')
        checks.check_memory_limit(memory_limit)
        if 0 in (self.num_nodes, len(eps), max_hops):
            return [torch.zeros(self.num_nodes, dtype=torch.long) for _ in eps]
        if is_tiny(self.adjacency) and (
            exact or num_probes >= self.adjacency.num_nodes
        ):
            hops = dense_hops(self.adjacency, self.r, eps, max_hops)
        else:
            probes = Probes(self.adjacency, self.r, None if exact else num_probes, seed)
            device = torch.device(device or 'cpu')
            hops = estimate_hops(probes, eps, max_hops, memory_limit, device)
        nodes = slice(self.nodes.start, self.nodes.stop)
        return [torch.from_numpy(row[nodes].astype(np.int64)) for row in hops]

    def smooth(
        self,
        x: Tensor,
        hops: int | Tensor,
        alpha: float = 0.0,
        *,
        rows: Tensor | None = None,
        device: torch.device | str | None = None,
        group: ProcessGroup | None = None,
        name: str = 'x',
    ) -> Tensor:
        """Averages each node's first hops; see :func:`smooth`.

        ``rows``, a mask or an index, returns only those rows of the result, and
        ``name`` is what error messages call ``x``.
        """
        return self.smooth_many(
            x, [hops], alpha, rows=rows, device=device, group=group, name=name
        )[0]

    def smooth_many(
        self,
        x: Tensor,
        hops: Sequence[int | Tensor],
        alpha: float = 0.0,
        *,
        rows: Tensor | None = None,
        device: torch.device | str | None = None,
        group: ProcessGroup | None = None,
        name: str = 'x',
    ) -> list[Tensor]:
        """Like :meth:`smooth`, for several ``hops`` from one propagation."""
        matrix = read_matrix(x, self.num_nodes, name)
        wanted = repeats = None
        if rows is not None:
            rows = read_index(rows, self.num_nodes)
            wanted, repeats = rows.unique(return_inverse=True)
        request = self._request(hops, alpha, wanted, None)
        device = torch.device(device or matrix.device)
        outs = smooth_in_memory(request, matrix, device, group, name)
        if rows is not None and wanted is not None and not rows.equal(wanted):
            outs = [out[repeats] for out in outs]
        is_vector = isinstance(x, Tensor | np.ndarray) and x.ndim == 1
        return [out.squeeze(1) for out in outs] if is_vector else outs

    def smooth_file(
        self,
        source: str | PathLike[str],
        target: str | PathLike[str],
        hops: int | Tensor,
        alpha: float = 0.0,
        *,
        memory_limit: int | None = None,
        device: torch.device | str | None = None,
        group: ProcessGroup | None = None,
        progress: bool | None = None,
    ) -> None:
        """Smooths one ``.npy`` file into another; see :func:`smooth_file`."""
        checks.check_memory_limit(memory_limit)
        request = self._request([hops], alpha, None, memory_limit)
        device = torch.device(device or 'cpu')
        smooth_out_of_core(
            request, Path(source), Path(target), memory_limit, device, group, progress
        )

    def _request(
        self,
        hops: Sequence[int | Tensor],
        alpha: float,
        wanted: Tensor | None,
        memory_limit: int | None,
    ) -> Request:
        """Checks the settings, and finds the factor that each row is scaled by."""
        checks.check_fraction(alpha, 'alpha')
        adjacency = self.adjacency
        span = slice(self.nodes.start, self.nodes.stop)
        row_of = adjacency.row_of[span]
        nodes = np.arange(self.num_nodes) if wanted is None else wanted.numpy()
        table = np.zeros((len(hops), len(nodes)), np.int16)
        for row, counts in zip(table, hops, strict=True):
            row[:] = read_hops(counts, self.num_nodes).numpy()[nodes]
        # Isolated nodes keep their values, as all do if alpha is 1.
        table *= (adjacency.ptr[1:] > adjacency.ptr[:-1])[row_of[nodes]] & (alpha < 1)
        request = Request(
            adjacency=adjacency,
            row_of=row_of,
            nodes=nodes,
            hops=table,
            r=float(self.r),
            alpha=float(alpha) if alpha < 1 else 0.0,
            normalize=self.normalize,
            first_hop=self.first_hop,
            correction=np.broadcast_to(1.0, table.shape),
        )
        is_whole = self.num_nodes == adjacency.num_nodes
        is_scaled = not is_whole or (self.normalize and self.r > 0)
        if not is_scaled or table.size == 0 or is_tiny(adjacency):
            return request  # A dense operator sums its own rows.

        needed = request.fixed_bytes + CORRECTION_BYTES_PER_NODE * adjacency.num_nodes
        check_fits(needed, memory_limit, 'Scaling the rows', 'raise the limit')
        marks = torch.zeros(adjacency.num_nodes, 2, dtype=torch.float64, device=CPU)
        marks[:, 0] = marks[span, 1] = 1
        plain = replace(
            request,
            row_of=adjacency.row_of,
            nodes=nodes + span.start,
            alpha=0.0,
            normalize=False,
        )
        shares = torch.stack(smooth_in_memory(plain, marks, CPU, None, 'the marks'))
        whole = 1 if self.normalize else shares[..., 0]
        return replace(request, correction=(whole / shares[..., 1]).numpy())
