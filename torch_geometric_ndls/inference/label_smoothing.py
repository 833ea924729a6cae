"""NDLS on a fine-tuned network's predictions, under the time rule where it holds."""

import warnings
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import product

import torch
from torch import Tensor

from ..features.neighborhood.paths import list_steps
from ..features.neighborhood.scope import Scope
from ..features.neighborhood.snapshots import Snapshots, known_in, timed_edges
from ..features.neighborhood.view import GraphView
from ..graph.label_time import has_late_labels
from ..graph.schema import Schema
from ..graph.time import up_to
from ..smoothing.labels import Depth, Known, LabelSmoothing, smooth_predictions
from ..tasks import Task
from ..tasks.hiding import TIME, mark
from ..tasks.node_task import NodeRows
from ..tasks.targets import LabelTarget
from .network import NetworkPredictor

EPS = 0.01
MAX_HOPS = (2, 4, 8)
ALPHAS = (0.0, 0.5, 0.75)
KNOWN_WEIGHTS = (1.0, 4.0, 16.0)
NO_HOPS = LabelSmoothing(EPS, max_hops=0)
# Smoothing holds the scores of all nodes: at most 1 GB of them. Each column costs a
# walk over all edges, so with very many, as in ranking, it is kept to small graphs.
MAX_SCORES = 2**28
MANY_COLUMNS, MAX_SCORES_OF_MANY = 1024, 2**23


def can_smooth(task: Task) -> bool:
    """Whether label smoothing applies to a task. If it costs too much, this warns."""
    if not (task.target.kind and isinstance(task, NodeRows) and task.open_relations()):
        return False
    limit = MAX_SCORES if task.target.width <= MANY_COLUMNS else MAX_SCORES_OF_MANY
    if (count := task.num_rows * task.target.width) > limit:
        warnings.warn(
            f'Label smoothing is skipped: it would hold {count:,} scores, and its '
            f'limit is {limit:,}. With smooth_labels=False it is not tried',
            stacklevel=2,
        )
    return count <= limit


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


def smooth_on(
    view: GraphView,
    task: Task,
    settings: Sequence[LabelSmoothing],
    predictions: Tensor,
    known: Known | None = None,
    rows: Tensor | None = None,
) -> list[Tensor]:
    """Each setting's result, from the predictions of all the nodes of a view."""

    def spread(x: Tensor, depths: Sequence[Depth], key: Hashable) -> list[Tensor]:
        return view.smooth(x, depths, rows, key)

    assert task.target.kind is not None
    if (
        known is not None
        and task.time is not None
        and isinstance(task.target, LabelTarget)
    ):
        find = partial(has_late_labels, view.graph, view.node_type, task.time)
        if timed_edges(view).cached('has late labels', find):
            known = known_in(view, known)
    known = known if known is not None and len(known.rows) else None
    return smooth_predictions(
        spread, task.target.kind, settings, predictions, known, rows, view.max_columns
    )


class Smoothed:
    """Smooths the predictions of some rows, running the network once for all settings.

    Each node is predicted as of its own time, and smoothed as its group's graph stood.
    """

    def __init__(
        self, network: NetworkPredictor, rows: Tensor, view: type[GraphView] = GraphView
    ) -> None:
        task = network.task
        assert isinstance(task, NodeRows)
        self.task, self.rows = task, rows
        if (count := task.num_rows * task.target.width) > MAX_SCORES:
            raise ValueError(
                f'Label smoothing would hold {4 * count / 2**30:.1f} GB of scores on '
                f'this graph: set `tuned.smoothing = None`'
            )
        graph, relations = task.views.visible, task.open_relations()
        times = graph.collect(TIME, allow_empty=True)
        schema = Schema(time_attr=TIME if times else None)
        steps = list_steps(graph, relations)
        scope = Scope(str(task.key(graph)), relations, steps, 0, schema)
        self.timeline = Snapshots(graph, scope, times, task.time_grid, view)

        # Visible rows give their answers, so only those asked for need the network.
        needed = ~task.is_visible(torch.arange(task.num_rows))
        if task.time is not None:
            needed &= up_to(task.time, task.time[rows].max().item())
        needed |= mark(rows, task.num_rows)
        self.predictions = torch.zeros(
            task.num_rows, task.target.width, dtype=task.target.dtype
        )
        for part, predictions, _ in network.chunks(needed.nonzero()[:, 0]):
            self.predictions[part] = predictions.to(self.predictions)

    def __call__(
        self, settings: Sequence[LabelSmoothing], known: Known
    ) -> list[Tensor]:
        """The predictions of the rows under each setting."""
        task, own = self.task, self.predictions
        results = [own[self.rows] for _ in settings]
        # A visible row's own edges are a source, and would come back to it.
        if (free := ~task.is_visible(self.rows)).any():
            smoothed = self.timeline.gather_many(
                self.rows[free],
                lambda view, rows: smooth_on(view, task, settings, own, known, rows),
            )
            for out, values in zip(results, smoothed, strict=True):
                out[free] = values
        return results
