"""Exact predictions, from every neighbour and with no sampling."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..graph.hetero import NodeType
from ..graph.time import up_to
from ..nn.encoder import Encoder
from ..tasks import CandidateRanking, EdgeTask, LinkPrediction, Task
from ..tasks.edge_ranking import EdgeRanking
from ..tasks.hiding import without_edges
from ..tasks.predictor import Chunk
from .embedding import embed_rows

# Rows whose own edges are visible are predicted in this many passes, each of which
# hides the edges of a fixed share of them.
FOLDS = 4
# A dense result past 4 GB is more likely a mistake than a wish.
MAX_DENSE_SCORES = 2**30


class NetworkPredictor:
    """The :class:`Predictor` of an encoder and a task that is attached to a graph."""

    def __init__(self, encoder: Encoder, task: Task) -> None:
        self.encoder, self.task = encoder, task

    def embed(
        self, graph: HeteroData, nodes: Mapping[NodeType, Tensor]
    ) -> dict[NodeType, Tensor]:
        return embed_rows(self.encoder, graph, nodes, progress=None)

    def graphs(self, owners: Tensor) -> Iterator[tuple[HeteroData, Tensor]]:
        task, cut_offs = self.task, self.task.views.cut_offs
        for view, places in task.views.each(owners):
            asked = owners[places]
            if (plain := ~task.is_visible(asked)).any():
                yield view.graph, places[plain]
            if plain.all():
                continue
            group = torch.arange(task.num_owners)
            if cut_offs is not None:
                group = group[cut_offs == cut_offs[asked[0]]]
            group = group[task.is_visible(group)]
            keys = group if task.folds_by_number else task.fold_keys(view, group)
            folds = keys % FOLDS
            if task.time is not None and view.cut_off is not None:
                # No candidate hears from later rows, so all can be hidden at once.
                folds[~up_to(task.time[group], view.cut_off)] = FOLDS
            places = places[~plain]
            own = folds[torch.searchsorted(group, asked[~plain])]
            for fold in own.unique():
                hidden = task.hidden_edges(view.incidence, group[folds == fold])
                graph = view.graph
                if any(map(len, hidden.values())):
                    graph = task.views.derive(without_edges(graph, hidden))
                yield graph, places[own == fold]

    def chunks(self, rows: Tensor) -> Iterator[Chunk]:
        task = self.task
        for graph, places in self.graphs(task.owners(rows)):
            seeds = task.seeds(rows[places], sampled=False)
            z = self.embed(graph, seeds)
            for part in rows[places].split(task.rows_per_chunk()):
                # Only this chunk's nodes, or each chunk would search all embeddings.
                own = task.seeds(part, sampled=False)
                own_z = {t: z[t][torch.searchsorted(seeds[t], own[t])] for t in own}
                with torch.no_grad():
                    scores = task(own_z, own, part)
                yield Chunk(part, task.probabilities(scores), scores.columns)

    def probabilities(self, rows: Tensor) -> Tensor:
        """A matrix of predictions, which is sparse where each row has few columns."""
        is_sparse = isinstance(self.task, CandidateRanking)
        return self.sparse(rows) if is_sparse else self.dense(rows)

    def score_pairs(self, edge_label_index: object) -> Tensor:
        """Scores a user's pairs of nodes, each apart from the others."""
        if not isinstance(self.task, EdgeTask | EdgeRanking | LinkPrediction):
            raise ValueError(f'{self.task} predicts no edges, so it scores no pairs')
        return self.task.score_pairs(self, edge_label_index)

    @property
    def recommender(self) -> LinkPrediction:
        """The task, if it recommends."""
        if not isinstance(self.task, LinkPrediction):
            raise ValueError(
                f'{self.task} does not recommend: fine-tune a LinkPrediction'
            )
        return self.task

    def dense(self, rows: Tensor) -> Tensor:
        distinct, place = rows.unique(return_inverse=True)
        shape = len(distinct), self.task.target.width
        if len(rows) * shape[1] > MAX_DENSE_SCORES:
            raise ValueError(
                f'{len(rows)} x {shape[1]} probabilities need '
                f"{4 * len(rows) * shape[1] / 2**30:.0f} GB: ask for fewer 'rows'"
            )
        out = torch.zeros(shape, dtype=self.task.target.dtype)
        for part, predictions, columns in self.chunks(distinct):
            places = torch.searchsorted(distinct, part)
            if len(columns) == shape[1]:
                out[places] = predictions.to(out)
            else:
                out[places[:, None], columns] = predictions.to(out)
        return out if distinct.equal(rows) else out[place]

    def sparse(self, rows: Tensor) -> Tensor:
        """:meth:`dense` as a sparse matrix."""
        distinct, place = rows.unique(return_inverse=True)
        indices, values = [torch.empty(2, 0, dtype=torch.long)], [torch.empty(0)]
        for part, predictions, columns in self.chunks(distinct):
            row, column = predictions.nonzero().t()
            places = torch.searchsorted(distinct, part)
            indices.append(torch.stack([places[row], columns[column]]))
            values.append(predictions[row, column])
        out = torch.sparse_coo_tensor(
            torch.cat(indices, dim=1),
            torch.cat(values),
            (len(distinct), self.task.target.width),
            check_invariants=False,
        )
        return out.index_select(0, place).coalesce()
