"""Remembers the edges that an encoder learned, since they can be a task's answers."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .features import is_integer
from .hetero import EdgeType, Graph, NodeType, read_graph, store_name
from .lookup import pair_keys, scramble, search_sorted
from .time import find_times, up_to

# On the nodes of a renumbered part of a graph: their ids in the whole.
ORIGINAL_ID = 'original_id'
# A relation is remembered by the edges with the least hashes. Every graph has the same
# order of hashes, so below the greatest one kept it is known exactly what was seen.
SAMPLE_SIZE = 2**14
# The share of edges that two relations must have in common, beyond chance, to be one.
SAME_NAME_SHARE, OTHER_NAME_SHARE = 0.5, 0.9
# More validation links would only take longer to score.
MAX_HELD_OUT = 20_000
_LEAST_HASH = torch.iinfo(torch.long).min


class _Sample(NamedTuple):
    edge_type: EdgeType
    hashes: Tensor
    checksum: int
    # Links whose `_link_hash` is below this were held out.
    held_out_below: int = _LEAST_HASH


class SeenEdges:
    """The edges that an encoder was trained to predict, as ``encoder.seen``.

    It takes at most 128 kB a relation, and recognises the relation after edges were
    added or removed. Another graph with the same node ids is not taken for it.

    Attributes:
        runs: What release 0.1.0 recorded of each run: the checksums of all relations,
            the time attribute and the cut-off.
    """

    def __init__(self) -> None:
        self.samples: list[_Sample] = []
        self.runs: list[dict[str, Any]] = []

    @property
    def has_held_out(self) -> bool:
        """Whether any training has left links out for validation."""
        return any(sample.held_out_below > _LEAST_HASH for sample in self.samples)

    def add(
        self,
        graph: Graph,
        edge_type: EdgeType | None = None,
        mask: Tensor | None = None,
        held_out: bool = False,
    ) -> None:
        """Records all relations of a graph, or one, or some edges of one.

        With ``held_out``, their :func:`validation_links` do not count as seen.
        """
        graph = read_graph(graph)
        for key in graph.edge_types if edge_type is None else [edge_type]:
            index = graph[key].edge_index
            ends = _ends(graph, key, index if mask is None else index[:, mask])
            hashes = _hash(*ends)
            bound = _held_out_bound(_link_hash(*ends)) if held_out else _LEAST_HASH
            least = hashes.topk(min(len(hashes), 2 * SAMPLE_SIZE), largest=False).values
            least = least.unique()[:SAMPLE_SIZE].clone()
            sample = _Sample(key, least, _sum(hashes), bound)
            known = ((s.edge_type, s.checksum, s.held_out_below) for s in self.samples)
            if len(hashes) and (key, sample.checksum, bound) not in known:
                self.samples.append(sample)

    def edges(self, graph: Graph, edge_type: EdgeType) -> Tensor:
        """Marks edges that were seen: all of them, or in a large relation a sample."""
        graph = read_graph(graph)
        src, dst = _ends(graph, edge_type, graph[edge_type].edge_index)
        seen = torch.zeros_like(src, dtype=torch.bool)
        for step, ends in ((1, (src, dst)), (-1, (dst, src))):
            for sample in self.samples:
                if sample.edge_type[::2] == edge_type[::2][::step] and len(src):
                    names = (t[1].removeprefix('rev_') for t in (sample[0], edge_type))
                    found = _find(sample, *ends, same_name=len(set(names)) == 1)
                    seen |= found & (_link_hash(src, dst) >= sample.held_out_below)
        for run in self.runs:
            seen |= _find_by_checksum(graph, edge_type, **run)
        return seen

    def state_dict(self) -> dict[str, Any]:
        return {'samples': [tuple(s) for s in self.samples], 'runs': self.runs}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.samples = [_Sample(tuple(t), *rest) for t, *rest in state['samples']]
        self.runs = list(state['runs'])

    def __repr__(self) -> str:
        return f'SeenEdges({sorted({sample.edge_type for sample in self.samples})})'


def original_ids(graph: HeteroData, node_type: NodeType) -> Tensor:
    """The ids of a type's nodes in the graph that this one is a part of."""
    store = graph[node_type]
    attr = ORIGINAL_ID if ORIGINAL_ID in store else 'n_id'
    if (ids := store.get(attr)) is None:
        return torch.arange(store.num_nodes)
    is_column = isinstance(ids, Tensor) and ids.shape == (store.num_nodes,)
    if not (is_column and is_integer(ids)) or (ids.long() >> 31).any():
        raise ValueError(
            f'{store_name(node_type)}.{attr} is read as row numbers in a larger graph, '
            f"as PyG's loaders set n_id. Give other ids another name"
        )
    return torch.as_tensor(ids, dtype=torch.long)


def validation_links(graph: HeteroData, edge_type: EdgeType, pairs: Tensor) -> Tensor:
    """Marks the tenth of a relation's links that validate, and at most 20,000.

    Pre-training leaves them out, and link prediction holds them out. The two agree
    because the choice is a hash of the ends' original ids, in either order.
    """
    hashes = _link_hash(*_ends(graph, edge_type, pairs))
    return hashes < _held_out_bound(hashes)


def count_held_out(num_links: int) -> int:
    """Few, since what they choose should suit the history at its full length."""
    return min(num_links // 10, MAX_HELD_OUT)


def _held_out_bound(hashes: Tensor) -> int:
    distinct = hashes.unique()
    count = count_held_out(len(distinct))
    return int(distinct[count]) if count else _LEAST_HASH


def _link_hash(src: Tensor, dst: Tensor) -> Tensor:
    return scramble(pair_keys(src.minimum(dst), src.maximum(dst)))


def _ends(graph: HeteroData, edge_type: EdgeType, pairs: Tensor) -> list[Tensor]:
    ends = zip(edge_type[::2], pairs, strict=True)
    return [original_ids(graph, node_type)[rows] for node_type, rows in ends]


def _find(sample: _Sample, src: Tensor, dst: Tensor, same_name: bool) -> Tensor:
    hashes = _hash(src, dst)
    if _sum(hashes) == sample.checksum:
        return torch.ones_like(hashes, dtype=torch.bool)
    is_whole = len(sample.hashes) < SAMPLE_SIZE
    limit = torch.iinfo(torch.long).max if is_whole else sample.hashes[-1]

    def share(hashes: Tensor) -> float:
        """Of the smaller relation, since a part of the same one is no other graph."""
        own = hashes[hashes <= limit].unique()
        sizes = len(own), len(sample.hashes)
        common = int((search_sorted(sample.hashes, own) >= 0).sum())
        return common / max(min(sizes) if same_name else max(sizes), 1)

    order = torch.randperm(len(dst), generator=torch.Generator().manual_seed(0))
    chance = share(_hash(src, dst[order]))
    least = SAME_NAME_SHARE if same_name else OTHER_NAME_SHARE
    is_related = share(hashes) - chance >= least * (1 - chance)
    return (search_sorted(sample.hashes, hashes) >= 0) & is_related


def _find_by_checksum(
    graph: HeteroData,
    edge_type: EdgeType,
    checksums: list[int],
    time_attr: str | None,
    max_time: float | None,
) -> Tensor:
    edge_index = graph[edge_type].edge_index
    seen = torch.full((edge_index.size(1),), _sum(_hash(*edge_index)) in checksums)
    if max_time is None:
        return seen
    times = find_times(graph, time_attr)
    rows = (slice(None), *edge_index)
    for key, index in zip((edge_type, *edge_type[::2]), rows, strict=True):
        if key in times:
            seen &= up_to(times[key][index], max_time)
    return seen & bool(times)


def _hash(src: Tensor, dst: Tensor) -> Tensor:
    keys = pair_keys(src, dst) * 0x2545F4914F6CDD1D
    return (keys ^ keys >> 29) * 0x2545F4914F6CDD1D


def _sum(hashes: Tensor) -> int:
    """The same for any order of the edges."""
    return int(hashes.sum())
