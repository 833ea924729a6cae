"""NDLS on a fine-tuned network's predictions, under the time rule where it holds."""

import warnings
from collections.abc import Sequence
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
from ..smoothing.labels import (
    MAX_SCORES,
    Known,
    LabelSmoothing,
    smooth_predictions,
)
from ..tasks.hiding import TIME, mark
from ..tasks.node_task import NodeRows
from ..tasks.targets import LabelTarget
from ..tasks.task_data import TaskData
from .network import NetworkPredictor

EPS = 0.01
MAX_HOPS = (2, 4, 8)
ALPHAS = (0.0, 0.5, 0.75)
KNOWN_WEIGHTS = (1.0, 4.0, 16.0)
NO_HOPS = LabelSmoothing(EPS, max_hops=0)
# Each column costs a walk over all edges, so ranking's many need a small graph.
MANY_COLUMNS, MAX_SCORES_OF_MANY = 1024, 2**23


def can_smooth(data: TaskData) -> bool:
    """Whether label smoothing applies to a task. If it costs too much, this warns."""
    if not (data.target.kind and isinstance(data, NodeRows) and data.open_relations()):
        return False
    limit = MAX_SCORES if data.target.width <= MANY_COLUMNS else MAX_SCORES_OF_MANY
    if (count := data.num_rows * data.target.width) > limit:
        warnings.warn(
            f'Label smoothing is skipped: it would hold {count:,} scores, and its '
            f'limit is {limit:,}. With smooth_labels=False it is not tried',
            stacklevel=2,
        )
    return count <= limit


def candidates(data: TaskData, known: Known) -> list[LabelSmoothing]:
    """The settings that validation chooses among."""
    sources = [(1.0, False)]
    if len(known.rows):
        sources = [(weight, False) for weight in KNOWN_WEIGHTS]
        if data.target.kind == 'regression':
            sources += [(weight, True) for weight in KNOWN_WEIGHTS]
    return [
        LabelSmoothing(EPS, max_hops, alpha, *source)
        for source, max_hops, alpha in product(sources, MAX_HOPS, ALPHAS)
    ]


def smooth_on(
    view: GraphView,
    data: TaskData,
    settings: Sequence[LabelSmoothing],
    predictions: Tensor,
    known: Known | None = None,
    rows: Tensor | None = None,
) -> list[Tensor]:
    """Each setting's result, from the predictions of all the nodes of a view."""
    assert data.target.kind is not None
    if (
        known is not None
        and data.time is not None
        and isinstance(data.target, LabelTarget)
    ):
        find = partial(has_late_labels, view.graph, view.node_type, data.time)
        if timed_edges(view).cache('has late labels', find):
            known = known_in(view, known)
    known = known if known is not None and len(known.rows) else None
    return smooth_predictions(
        view, data.target.kind, settings, predictions, known, rows
    )


class Smoothed:
    """Smooths the predictions of some rows, running the network once for all settings.

    Each node is predicted as of its own time, and smoothed as its group's graph stood.
    """

    def __init__(
        self, network: NetworkPredictor, rows: Tensor, view: type[GraphView] = GraphView
    ) -> None:
        data = network.data
        assert isinstance(data, NodeRows)
        self.data, self.rows = data, rows
        if (count := data.num_rows * data.target.width) > MAX_SCORES:
            raise ValueError(
                f'Label smoothing would hold {4 * count / 2**30:.1f} GB of scores on '
                f'this graph: set `tuned.smoothing = None`'
            )
        graph, relations = data.views.visible, data.open_relations()
        times = graph.collect(TIME, allow_empty=True)
        schema = Schema(time_attr=TIME if times else None)
        steps = list_steps(graph, relations)
        scope = Scope(data.key, relations, steps, 0, schema)
        self.timeline = Snapshots(graph, scope, data.task.time_grid, view)

        # Visible rows give their answers, so only those asked for need the network.
        needed = ~data.is_visible(torch.arange(data.num_rows))
        if data.time is not None:
            needed &= up_to(data.time, data.time[rows].max().item())
        needed |= mark(rows, data.num_rows)
        self.predictions = torch.zeros(
            data.num_rows, data.target.width, dtype=data.target.dtype
        )
        for part, predictions, _ in network.chunks(needed.nonzero()[:, 0]):
            self.predictions[part] = predictions.to(self.predictions)

    def __call__(
        self, settings: Sequence[LabelSmoothing], known: Known
    ) -> list[Tensor]:
        """The predictions of the rows under each setting."""
        data, own = self.data, self.predictions
        results = [own[self.rows] for _ in settings]
        # A visible row's own edges are a source, and would come back to it.
        if (free := ~data.is_visible(self.rows)).any():
            smoothed = self.timeline.gather_many(
                self.rows[free],
                lambda view, rows: smooth_on(view, data, settings, own, known, rows),
            )
            for out, values in zip(results, smoothed, strict=True):
                out[free] = values
        return results
