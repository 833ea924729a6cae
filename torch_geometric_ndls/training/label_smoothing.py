"""NDLS on a fine-tuned network's predictions, under the time rule where it holds."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, product

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..graph.hetero import CheckedGraph, EdgeType, NodeType
from ..graph.time import up_to
from ..smoothing import Smoother
from ..smoothing.aggregation import Aggregation
from ..smoothing.labels import Known, LabelSmoother, LabelSmoothing
from ..tasks import Task
from ..tasks.hiding import as_of, mark
from .inference import Network

EPS = 0.01
MAX_HOPS = (2, 4, 8)
ALPHAS = (0.0, 0.5, 0.75)
KNOWN_WEIGHTS = (1.0, 4.0, 16.0)
# Smoothing holds the scores of all nodes: at most 1 GB of them. Each column costs a
# walk over all edges, so with very many, as in ranking, it is kept to small graphs.
MAX_SCORES = 2**28
MANY_COLUMNS, MAX_SCORES_OF_MANY = 1024, 2**23


def can_smooth(task: Task) -> bool:
    """Whether label smoothing applies to a task, and is worth its cost."""
    limit = MAX_SCORES if task.target.width <= MANY_COLUMNS else MAX_SCORES_OF_MANY
    return (
        bool(task.smoothed_relations()) and task.num_rows * task.target.width <= limit
    )


def candidates(task: Task, known: Known) -> list[LabelSmoothing]:
    """The settings that validation chooses among."""
    sources = [(1.0, False)]
    if len(known.rows):
        sources = [(weight, False) for weight in KNOWN_WEIGHTS]
        if task.target.kind == 'regression':
            sources += [(weight, True) for weight in KNOWN_WEIGHTS]
    return [
        LabelSmoothing(EPS, max_hops, alpha, *source)
        for source, max_hops, alpha in product(sources, MAX_HOPS, ALPHAS)
    ]


class Smoothed:
    """Smooths the predictions of some rows, running the network once for all settings.

    Each row is predicted as of its own time. A group's graph is then smoothed as it
    stood at the cut-off, and its later rows take a mean of what they are linked to.
    """

    def __init__(self, network: Network, graph: CheckedGraph, rows: Tensor) -> None:
        self.task, self.graph, self.rows = network.task, graph, rows
        task = self.task
        if (count := task.num_rows * task.target.width) > MAX_SCORES:
            raise ValueError(
                f'Label smoothing would hold {4 * count / 2**30:.1f} GB of scores on '
                f'this graph: set `tuned.smoothing = tuned.known_smoothing = None`'
            )
        # Visible rows give their answers, so only those asked for need the network.
        needed = ~task.is_visible(torch.arange(task.num_rows))
        if task.time is not None and task.views.cut_offs is not None:
            needed &= up_to(task.time, task.views.cut_offs[rows].max().item())
        needed |= mark(rows, task.num_rows)
        self.predictions = torch.zeros(task.num_rows, task.target.width)
        for part, predictions, _ in network.chunks(needed.nonzero()[:, 0]):
            self.predictions[part] = predictions.to(self.predictions)

    def __call__(
        self, settings: Sequence[LabelSmoothing], known: Known
    ) -> dict[LabelSmoothing, Tensor]:
        """The predictions of the rows under each setting."""
        results = dict.fromkeys(settings, self.predictions[self.rows])
        # A visible row's own edges are a source, and would come back to it.
        free = (~self.task.is_visible(self.rows)).nonzero()[:, 0]
        for places in self.task.views.groups(self.rows[free]):
            rows = self.rows[free[places]]
            for setting, smoothed in self._group(settings, known, rows):
                results[setting][free[places]] = smoothed
        return results

    def _group(
        self, settings: Sequence[LabelSmoothing], known: Known, rows: Tensor
    ) -> Iterator[tuple[LabelSmoothing, Tensor]]:
        task, own = self.task, self.predictions
        node_type, graph = str(task.key(self.graph)), task.views.visible
        late = torch.zeros_like(rows, dtype=torch.bool)
        if task.time is not None and task.views.cut_offs is not None:
            cut_off = task.views.cut_offs[rows[0]].item()
            late = ~up_to(task.time[rows], cut_off)
            graph, linked = as_of(graph, cut_off, False), as_of(graph, cut_off)
        operator = Smoother.from_data(
            graph, node_type, edge_types=task.smoothed_relations()
        )
        assert task.target.kind is not None
        smoother = LabelSmoother(operator, task.target.kind)
        sources = known if len(known.rows) else None
        if not late.any():
            yield from smoother.smooth_many(settings, own, sources, rows)
            return
        means = NeighborMeans(graph, linked, node_type, task.smoothed_relations())
        for setting, smoothed in smoother.smooth_many(settings, own, sources):
            out = smoothed[rows]
            out[late] = means.spread(setting, own, smoothed, rows[late])
            yield setting, out


class NeighborMeans:
    """What nodes that only receive get from the nodes of their type.

    Args:
        graph: The graph in which other types relay.
        linked: A graph that also has the edges into the receiving nodes.
        node_type: Their type.
        edge_types: The relations to walk on.
    """

    def __init__(
        self,
        graph: HeteroData,
        linked: HeteroData,
        node_type: NodeType,
        edge_types: Sequence[EdgeType],
    ) -> None:
        sizes = {t: store.num_nodes for t, store in graph.node_items()}
        starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        count, total = sizes[node_type], sum(sizes.values())
        out = [(starts[node_type] * torch.arange(2))[:, None] + torch.arange(count)]
        into = [torch.empty(2, 0, dtype=torch.long)]
        for src, relation, dst in edge_types:
            if src == node_type and dst != node_type:
                shift = torch.tensor([[0], [starts[dst]]])
                out.append(graph[src, relation, dst].edge_index + shift)
            if dst == node_type:
                shift = torch.tensor([[starts[src]], [0]])
                into.append(linked[src, relation, dst].edge_index + shift)
        self._out = Aggregation(torch.cat(out, dim=1), (count, total))
        self._into = Aggregation(torch.cat(into, dim=1), (total, count))

    def spread(
        self, setting: LabelSmoothing, own: Tensor, smoothed: Tensor, rows: Tensor
    ) -> Tensor:
        """The predictions of ``rows``, moved towards their neighbours'."""
        relayed = self._out.mean(smoothed - own if setting.residuals else smoothed)
        received = self._into.mean(relayed, rows)
        change = received if setting.residuals else received - own[rows]
        share = (1 - setting.alpha) * setting.max_hops / (setting.max_hops + 1)
        return own[rows] + share * change.nan_to_num()
