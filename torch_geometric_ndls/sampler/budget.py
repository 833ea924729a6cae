"""HGT's budget sampling, as a sampler for PyG's loaders."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import (
    BaseSampler,
    EdgeSamplerInput,
    HeteroSamplerOutput,
    NegativeSampling,
    NodeSamplerInput,
    SamplerOutput,
)
from torch_geometric.sampler.neighbor_sampler import edge_sample

from ..graph.clock import TimeLike
from ..graph.features import is_integer
from ..graph.hetero import EDGE, NODE, NodeType, read_graph, store_name
from ..graph.time import CutOffs, read_times, up_to
from ..utils.checks import check_count
from .relation import Indices, Relation, Timeline

Output = SamplerOutput | HeteroSamplerOutput


class BudgetSampler(BaseSampler):
    """The subgraph sampler of `"Heterogeneous Graph Transformer"
    <https://arxiv.org/abs/2003.01332>`_, which needs none of PyG's extensions.

    Each chosen node shares a score of 1 per relation among its incoming edges, or
    among a uniform sample of ``width`` of them. Each of ``depth`` rounds then draws
    ``width`` new nodes of every type, in proportion to their squared score. All edges
    among the chosen nodes are kept.

    A batch has one inclusive time cut-off: ``max_time`` or the loader's
    ``input_time``, whichever is earlier. No node or edge past it is sampled; those
    without a time are always allowed. Each batch takes its seed from torch's global
    generator. The copies of a repeated seed all receive edges, and the first sends.

    Args:
        data: The graph.
        width: The number of nodes to draw per type and round.
        depth: The number of rounds.
        time_attr: The node or edge attribute that holds times; by default
            ``'time'`` where present.
        max_time: The cut-off for all batches.

    Raises:
        ValueError: If the graph is malformed, or has nothing up to ``max_time``.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> from torch_geometric.loader import NodeLoader
        >>> data = KarateClub()[0]
        >>> sampler = BudgetSampler(data, width=4, depth=2)
        >>> loader = NodeLoader(data, sampler, batch_size=2)
        >>> next(iter(loader)).num_nodes
        10
    """

    def __init__(
        self,
        data: Data | HeteroData,
        width: int = 128,
        depth: int = 6,
        *,
        time_attr: str | None = None,
        max_time: TimeLike | None = None,
    ) -> None:
        check_count(width, 1, 'width')
        check_count(depth, 0, 'depth')
        self.width, self.depth = int(width), int(depth)
        graph = read_graph(data)
        self._read_cut_off = CutOffs.of(graph, time_attr)
        self.time_attr = time_attr
        self.max_time = None if max_time is None else self._read_cut_off(max_time)
        times = read_times(graph, time_attr)
        self._homogeneous = isinstance(data, Data)
        self._timed = bool(times)
        self._sizes = {t: int(graph[t].num_nodes) for t in sorted(graph.node_types)}
        self._node_times = {t: times[t] for t in self._sizes if t in times}
        cut_off = self._cut_off(None)
        if cut_off is not None and not any(
            up_to(time, cut_off).any() for time in times.values()
        ):
            raise ValueError(f'max_time={cut_off} is before every time in the graph')

        arrays = {key: time.numpy() for key, time in times.items()}
        self._timelines = {t: Timeline(arrays[t], cut_off) for t in self._node_times}
        self._relations = {
            key: Relation(
                graph[key].edge_index.numpy(force=True),
                (self._sizes[key[0]], self._sizes[key[2]]),
                (arrays.get(key), arrays.get(key[0]), arrays.get(key[2])),
                cut_off,
            )
            for key in sorted(graph.edge_types)
        }
        # Load the kernels now, or every forked worker of every epoch would.
        self._sample({}, None, seed=0)

    def sample(
        self, seeds: Mapping[NodeType, Tensor], *, max_time: TimeLike | None = None
    ) -> HeteroSamplerOutput:
        """Samples around seeds of any types, which come first, in their order.

        The one type of a ``Data`` is ``'node'``. ``max_time`` may lower the cut-off.

        Raises:
            ValueError: If a seed does not exist or is past the cut-off.
        """
        cut_off = self._cut_off(max_time)
        checked = {t: self._read_seeds(t, ids, cut_off) for t, ids in seeds.items()}
        seed = int(torch.randint(1 << 62, (), device='cpu'))
        return self._sample(checked, cut_off, seed)

    def sample_from_nodes(self, index: NodeSamplerInput, **kwargs: Any) -> Output:
        """Samples a batch for :class:`~torch_geometric.loader.NodeLoader`."""
        seeds = index.node if self._homogeneous else {index.input_type: index.node}
        out = self._sample_for_loader(seeds, _one_time(index.time))
        out.metadata = index.input_id, index.time
        return out

    def sample_from_edges(
        self, index: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None
    ) -> Output:
        """Samples a batch for :class:`~torch_geometric.loader.LinkLoader`.

        Negative nodes obey the cut-off too. As in PyG's own samplers, supervision
        edges that are part of the graph stay in the batch.
        """
        cut_off = self._cut_off(_one_time(index.time))
        if neg_sampling is not None and cut_off is not None:
            src, _, dst = index.input_type or EDGE
            allowed = {
                end: torch.from_numpy(line.ids[: line.count(cut_off)])
                for end, node_type in (('src', src), ('dst', dst))
                if (line := self._timelines.get(node_type))
            }
            neg_sampling = _NegativesAmong(neg_sampling, allowed)
        out: Output = edge_sample(
            dataclasses.replace(index, time=None),
            lambda seeds, _: self._sample_for_loader(seeds, _one_time(index.time)),
            self._sizes[NODE] if self._homogeneous else self._sizes,
            disjoint=False,
            neg_sampling=neg_sampling,
        )
        if index.time is not None and out.metadata is not None:
            time = index.time[:1].repeat(out.metadata[1].size(-1))
            out.metadata = *out.metadata[:-1], time
        return out

    def _sample_for_loader(self, seeds: Any, max_time: float | None) -> Output:
        if not self._homogeneous:
            return self.sample(seeds, max_time=max_time)
        out = self.sample({NODE: seeds}, max_time=max_time)
        return SamplerOutput(
            out.node[NODE], out.row[EDGE], out.col[EDGE], out.edge[EDGE]
        )

    def _sample(
        self, seeds: Mapping[NodeType, Indices], cut_off: float | None, seed: int
    ) -> HeteroSamplerOutput:
        from .growth import sample_subgraph

        seeds = {t: seeds.get(t, np.empty(0, np.int64)) for t in self._sizes}
        nodes, edges = sample_subgraph(
            self._relations, seeds, self.width, self.depth, cut_off, seed
        )
        row, col, edge = (
            {key: torch.from_numpy(found[part].copy()) for key, found in edges.items()}
            for part in range(3)
        )
        node = {node_type: torch.from_numpy(ids) for node_type, ids in nodes.items()}
        return HeteroSamplerOutput(node, row, col, dict(edge))

    def _cut_off(self, max_time: TimeLike | None) -> float | None:
        own = None if max_time is None else self._read_cut_off(max_time)
        given = [time for time in (self.max_time, own) if time is not None]
        if given and not self._timed:
            raise ValueError('A time cut-off needs a graph with times; set time_attr')
        return min(given, default=None)

    def _read_seeds(
        self, node_type: NodeType, seeds: Tensor, cut_off: float | None
    ) -> Indices:
        if node_type not in self._sizes:
            raise ValueError(
                f'The node type must be one of {list(self._sizes)} (got {node_type!r})'
            )
        name, size = f'The seeds of {store_name(node_type)}', self._sizes[node_type]
        if seeds.dim() != 1 or (len(seeds) and not is_integer(seeds)):
            raise ValueError(f'{name} must be a vector of integer node ids')
        seeds = seeds.cpu().long().contiguous()
        if len(seeds) and (seeds.min() < 0 or seeds.max() >= size):
            raise ValueError(f'{name} hold an id outside its {size} nodes')
        time = self._node_times.get(node_type)
        if not (cut_off is None or time is None or up_to(time[seeds], cut_off).all()):
            raise ValueError(f'{name} include nodes past the time cut-off {cut_off}')
        return seeds.numpy()

    def __repr__(self) -> str:
        return (
            f'{type(self).__name__}(width={self.width}, depth={self.depth}, '
            f'time_attr={self.time_attr!r}, max_time={self.max_time})'
        )


class _NegativesAmong(NegativeSampling):
    """Draws each end's negatives from the given nodes, where any are given."""

    def __init__(self, base: NegativeSampling, allowed: Mapping[str, Tensor]) -> None:
        super().__init__(base.mode, base.amount, base.src_weight, base.dst_weight)
        self.allowed = allowed

    def sample(
        self, num_samples: int, endpoint: Any, num_nodes: int | None = None
    ) -> Tensor:
        if endpoint not in self.allowed:
            return super().sample(num_samples, endpoint, num_nodes)
        nodes = self.allowed[endpoint]
        if len(nodes) == 0:
            raise ValueError(f'Every {endpoint} node is past the time cut-off')
        weight = self.src_weight if endpoint == 'src' else self.dst_weight
        if weight is None:
            return nodes[torch.randint(len(nodes), (num_samples,))]
        return nodes[torch.multinomial(weight[nodes], num_samples, replacement=True)]


def _one_time(time: Tensor | None) -> float | None:
    if time is None or time.numel() == 0:
        return None
    if time.min() < time.max():
        raise ValueError(
            'A batch has one time cut-off, but its input times run from '
            f'{time.min().item()} to {time.max().item()}'
        )
    return time.max().item()
