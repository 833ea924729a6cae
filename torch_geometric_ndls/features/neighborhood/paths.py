"""Steps along relations, and the paths of steps that lead to a node type."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor

from ...graph.hetero import (
    EDGE,
    CheckedGraph,
    EdgeType,
    NodeType,
)
from ...graph.lookup import are_same_ids, pair_keys
from ...graph.reverse import find_reverses
from ...storage.encoding import stored

# With more paths of one length, only those that go along a relation and back are kept.
MAX_PATHS_PER_LENGTH = 32
# Rarer repeats than this would give columns that only copy the plain means.
STRAY_SHARE = 0.01


@stored('step')
class Step(NamedTuple):
    """One hop along a relation.

    Attributes:
        edge_type: The relation.
        reverse: Another that lists the same edges flipped, if the graph has one.
        direction: Whether values go from the relation's sources to its destinations,
            back, or both ways.
    """

    edge_type: EdgeType
    reverse: EdgeType | None
    direction: Literal['forward', 'backward', 'both']

    @property
    def source(self) -> NodeType:
        return self.edge_type[2 if self.direction == 'backward' else 0]

    @property
    def target(self) -> NodeType:
        return self.edge_type[0 if self.direction == 'backward' else 2]

    @property
    def flipped(self) -> Self:
        other: Any = {'forward': 'backward', 'backward': 'forward', 'both': 'both'}
        return self._replace(direction=other[self.direction])

    @property
    def one_way(self) -> list[Self]:
        """This step, or its two directions if it has both."""
        forward = self._replace(direction='forward')
        return [forward, forward.flipped] if self.direction == 'both' else [self]

    @property
    def name(self) -> str:
        """Says which neighbours a node hears from."""
        relation = self.edge_type[1]
        if self.source != self.target:
            return self.source if relation == 'to' else f'{self.source}:{relation}'
        side = {'forward': 'in', 'backward': 'out', 'both': ''}[self.direction]
        if self.edge_type == EDGE:
            return side or 'neighbor'
        return f'{relation}:{side}' if side else relation


# From the first step that values take to the last, which ends at the described nodes.
Path = tuple[Step, ...]


def path_name(path: Path) -> str:
    """The neighbours in the order in which a described node reaches them."""
    return '.'.join(step.name for step in reversed(path))


def list_steps(graph: CheckedGraph, edge_types: Sequence[EdgeType]) -> list[Step]:
    """Both ways along each relation, which within one type is a single step."""
    reverses, steps, seen = find_reverses(graph, {}), [], set()
    for edge_type in sorted(edge_types, key=lambda t: (len(t[1]), t)):
        if edge_type not in seen:
            other = reverses[edge_type]
            seen |= {edge_type, other}
            reverse = other if other != edge_type and other in edge_types else None
            if edge_type[0] == edge_type[2]:
                steps.append(Step(edge_type, reverse, 'both'))
            else:
                step = Step(edge_type, reverse, 'forward')
                steps += [step, step.flipped]
    return steps


def is_directed(graph: CheckedGraph, step: Step) -> bool:
    """Whether a relation within a type has an edge that is not listed both ways."""
    src, dst = graph[step.edge_type].edge_index
    return not are_same_ids(pair_keys(src, dst), pair_keys(dst, src))


def has_repeats(graph: CheckedGraph, step: Step) -> bool:
    """Whether a relation repeats more than a stray few of its edges, loops aside."""
    src, dst = graph[step.edge_type].edge_index
    keys = pair_keys(src, dst)[(src != dst) | (step.source != step.target)].numpy()
    keys.sort()
    return bool((keys[1:] == keys[:-1]).sum() > STRAY_SHARE * len(keys))


def list_paths(steps: Sequence[Step], node_type: NodeType, max_hops: int) -> list[Path]:
    """The paths that end at a type, shortest first."""
    level: list[Path] = [(step,) for step in steps if step.target == node_type]
    paths = []
    for _ in range(max_hops):
        paths += level
        level = [(s, *p) for p in level for s in steps if s.target == p[0].source]
        if len(level) > MAX_PATHS_PER_LENGTH:
            level = [path for path in level if path[0] == path[1].flipped]
    return paths


def list_edges(
    graph: CheckedGraph, step: Step, values: dict[Any, Tensor]
) -> tuple[Tensor, Tensor | None]:
    """A step's edges as listed, repeats included, and a value for each.

    Args:
        graph: The graph.
        step: The step.
        values: By relation, a row for each of its edges. If only one of the step's
            two relations has values, the other's edges are left out.
    """
    both = (step.edge_type, False), (step.reverse, True)
    listings = [(t, flip) for t, flip in both if t and t in graph.edge_types]
    valued = [pair for pair in listings if pair[0] in values]
    flips = {'forward': [False], 'backward': [True], 'both': [False, True]}
    sources = [torch.empty(0, dtype=torch.long)]
    targets = []
    rows = []
    for edge_type, is_reverse in valued or listings:
        for flip in flips[step.direction]:
            index = graph[edge_type].edge_index
            sources.append(index[int(flip != is_reverse)])
            targets.append(index[int(flip == is_reverse)])
            rows += [values[edge_type]] if valued else []
    edges = torch.cat(sources + targets)
    return edges.view(2, len(edges) // 2), torch.cat(rows) if rows else None


def edge_weights(graph: CheckedGraph, step: Step) -> dict[Any, Tensor]:
    """The weights of those of a step's relations that have any."""
    stores = {t: graph[t] for t in step[:2] if t in graph.edge_types}
    return {t: s.edge_weight.detach() for t, s in stores.items() if 'edge_weight' in s}
