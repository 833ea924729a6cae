"""Samples a task's training and validation batches."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.encoder.schema import KNOWN_LABEL
from ..graph.hetero import NodeType
from ..graph.time import SCALED_TIME
from ..sampler.budget import BudgetSampler
from ..tasks import Task
from ..tasks.edge_data import LABEL_DROPOUT, EdgeData
from ..utils.digest import digest
from .batching import Sampling, ShuffledRows, even_parts
from .checkpoint import fingerprint

# Early stopping looks at no more rows than this.
MAX_VAL_ROWS = 4096


@dataclass(frozen=True)
class TaskBatch:
    """A subgraph that starts with the ``seeds`` that ``rows`` need."""

    graph: HeteroData
    seeds: dict[NodeType, Tensor]
    rows: Tensor

    def with_label_dropout(self) -> HeteroData:
        """The subgraph, at times without its known edge labels."""
        labels = self.graph.collect(KNOWN_LABEL, allow_empty=True)
        if not labels or torch.rand(()) >= LABEL_DROPOUT:
            return self.graph
        graph = copy.copy(self.graph)
        for edge_type, known in labels.items():
            graph[edge_type][KNOWN_LABEL] = torch.zeros_like(known)
        return graph


@dataclass(frozen=True)
class TaskBatches:
    """Batches that are scored as one, since ROC AUC and F1 are no means over parts."""

    parts: Iterable[TaskBatch]

    def to(self, device: torch.device | str) -> Self:
        """The encoder fetches what it needs."""
        return self


class TaskLoader:
    """Samples the training batch of a given number, and the validation batches.

    Under the time rule, each batch holds rows of one group.
    """

    def __init__(self, task: Task, sampling: Sampling, seed: int) -> None:
        self.task, self.sampling = task, sampling
        train, size = task.split.train, sampling.batch_size
        if task.data.is_visible(task.data.owners(train)).any():
            # A batch hides its edges: leave most visible.
            size = min(size, max(len(train) // 4, 1))
        self.groups = [ShuffledRows(rows, size, seed) for rows in task.groups(train)]
        self.parts = [(g, part) for g in self.groups for part in range(g.per_epoch)]
        self.order = ShuffledRows(torch.arange(len(self.parts)), 1, seed)
        for group in self.groups:  # Now, or each worker would build its own.
            self._sampler(group.rows)

    def __call__(self, number: int) -> TaskBatches:
        group, part = self.parts[int(self.order[number])]
        epoch = number // len(self.parts)
        return TaskBatches([self._make(group[epoch * group.per_epoch + part])])

    def validation(self) -> list[TaskBatches]:
        if len(val := self.task.split.val) == 0:
            return []
        if len(val) > MAX_VAL_ROWS:
            val = val[self._priorities(val).topk(MAX_VAL_ROWS).indices]
        size, groups = self.sampling.batch_size, self.task.groups(val)
        groups = [rows[torch.randperm(len(rows))] for rows in groups]
        parts = (part for rows in groups for part in even_parts(rows, size))
        return [TaskBatches(map(self._make, parts))]

    def identity(self) -> dict[str, Any]:
        data = self.task.data
        own = {}
        if isinstance(data, EdgeData) and data.task.feature_attr is not None:
            own[data.task.feature_attr] = digest(data.features)
        return {
            **own,
            **vars(self.sampling),
            **fingerprint(data.graph, ('x', 'edge_index', SCALED_TIME)),
            'the splits': digest(*data.split),
            'the labels': digest(*data.answers),
            'class_weight': repr(data.target.options().get('class_weight')),
        }

    def _priorities(self, rows: Tensor) -> Tensor:
        """Random, but such that a sample has some rows of a rare class."""
        priority = torch.rand(len(rows))
        classes = self.task.data.answers_of(rows, rows[:0])
        if classes.dim() == 1:
            _, which, counts = classes.unique(return_inverse=True, return_counts=True)
            least = MAX_VAL_ROWS / (16 * len(counts))
            priority += torch.rand(len(rows)) * counts[which] < least
        return priority

    def _sampler(self, rows: Tensor) -> BudgetSampler:
        view = self.task.data.views.of(self.task.data.owners(rows))
        return view.sampler(self.sampling.width, self.sampling.depth)

    def _make(self, rows: Tensor) -> TaskBatch:
        batch = self.task.sample(self._sampler(rows), rows)
        sizes = batch.batch_size_dict
        return TaskBatch(batch, {t: batch[t].n_id[:n] for t, n in sizes.items()}, rows)
