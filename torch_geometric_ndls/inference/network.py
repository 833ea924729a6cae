"""Exact predictions, from every neighbour and with no sampling."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..graph.hetero import NodeType
from ..graph.time import up_to
from ..nn.encoder import Encoder
from ..tasks.candidate_ranking import CandidateData
from ..tasks.hiding import without_edges
from ..tasks.link_data import LinkData
from ..tasks.predictor import Chunk, Embedded
from ..tasks.task_data import TaskData
from .embedding import embed_rows

# Rows whose own edges are visible are predicted in this many passes, each of which
# hides the edges of a fixed share of them.
FOLDS = 4
# A dense result past 4 GB is more likely a mistake than a wish.
MAX_DENSE_SCORES = 2**30


class NetworkPredictor:
    """The :class:`Predictor` of an encoder and a task on a graph."""

    def __init__(self, encoder: Encoder, data: TaskData) -> None:
        self.encoder = encoder
        self.data = data

    def embed(
        self, graph: HeteroData, nodes: Mapping[NodeType, Tensor]
    ) -> dict[NodeType, Tensor]:
        return embed_rows(self.encoder, graph, nodes, progress=None)

    def graphs(self, owners: Tensor) -> Iterator[tuple[HeteroData, Tensor]]:
        data, cut_offs = self.data, self.data.views.cut_offs
        for view, places in data.views.each(owners):
            asked = owners[places]
            if (plain := ~data.is_visible(asked)).any():
                yield view.graph, places[plain]
            if plain.all():
                continue
            group = torch.arange(data.table.num_rows)
            if cut_offs is not None:
                group = group[cut_offs == cut_offs[asked[0]]]
            group = group[data.is_visible(group)]
            keys = group if data.task.folds_by_number else data.fold_keys(view, group)
            folds = keys % FOLDS
            if data.time is not None and view.cut_off is not None:
                # No candidate hears from later rows, so all can be hidden at once.
                folds[~up_to(data.time[group], view.cut_off)] = FOLDS
            places = places[~plain]
            own = folds[torch.searchsorted(group, asked[~plain])]
            for fold in own.unique():
                hidden = data.task.hidden_edges(view.incidence, group[folds == fold])
                graph = view.graph
                if any(map(len, hidden.values())):
                    graph = data.views.derive(without_edges(graph, hidden))
                yield graph, places[own == fold]

    def embedded(self, rows: Tensor) -> Iterator[Embedded]:
        data = self.data
        for graph, places in self.graphs(data.owners(rows)):
            seeds = data.seeds(rows[places], sampled=False)
            z = self.embed(graph, seeds)
            for part in rows[places].split(data.rows_per_chunk()):
                # Only this chunk's nodes, or each chunk would search all embeddings.
                own = data.seeds(part, sampled=False)
                own_z = {t: z[t][torch.searchsorted(seeds[t], own[t])] for t in own}
                yield Embedded(own_z, own, part)

    @torch.no_grad()
    def chunk(self, part: Embedded) -> Chunk:
        scores = self.data.task(*part)
        return Chunk(part.rows, self.data.task.probabilities(scores), scores.columns)

    def chunks(self, rows: Tensor) -> Iterator[Chunk]:
        return map(self.chunk, self.embedded(rows))

    def probabilities(self, rows: Tensor) -> Tensor:
        """A matrix of predictions, which is sparse where each row has few columns."""
        is_sparse = isinstance(self.data, CandidateData)
        return self.sparse(rows) if is_sparse else self.dense(rows)

    @property
    def recommender(self) -> LinkData:
        """The task on its graph, if it recommends."""
        if not isinstance(self.data, LinkData):
            raise ValueError(
                f'{self.data.task} does not recommend: fine-tune a LinkPrediction'
            )
        return self.data

    def dense(self, rows: Tensor) -> Tensor:
        distinct, place = rows.unique(return_inverse=True)
        shape = len(distinct), self.data.target.width
        if len(rows) * shape[1] > MAX_DENSE_SCORES:
            raise ValueError(
                f'{len(rows)} x {shape[1]} probabilities need '
                f"{4 * len(rows) * shape[1] / 2**30:.0f} GB: ask for fewer 'rows'"
            )
        out = torch.zeros(shape, dtype=self.data.target.dtype)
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
            (len(distinct), self.data.target.width),
            check_invariants=False,
        )
        return out.index_select(0, place).coalesce()
