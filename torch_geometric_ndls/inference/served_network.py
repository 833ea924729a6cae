"""A fine-tuned model that is bound to a graph."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.neighborhood.bound_view import BoundView, NewNodeView
from ..graph.hetero import Graph
from ..graph.new_nodes import NewNodes, Requests
from ..graph.rows import RowsLike
from ..labels.encoding import Values
from ..tasks.link_data import LinkData, NewSources
from ..tasks.node_task import NodeRows
from ..utils.seeding import without_autocast
from .label_smoothing import Smoothed, smooth_on
from .network import NetworkPredictor
from .refined import Refined
from .request_batches import RequestBatches
from .served import Served

# The hops that an encoder is taken to reach, if it does not say.
USUAL_LAYERS = 3


class ServedNetwork(Served):
    """Keeps the predictions of all rows, and runs the network around new nodes.

    Args:
        model: The model on the graph. It is this object's alone.
        device: Where results belong.
    """

    def __init__(self, model: Refined, device: torch.device) -> None:
        self._model, self._device = model, device
        data = model.data
        rows = torch.arange(data.num_rows)
        self._smoothing, self._blend = model.refinement
        self._batches = self._view = self._rows = None
        graph, is_timed = data.views.visible, data.time is not None
        self._requests = Requests.to(
            graph, graph.edge_types, data.prepare.schema, is_timed
        )
        layers = getattr(model.encoder, 'num_layers', USUAL_LAYERS)
        if isinstance(data, LinkData):
            self.recommend(1, rows[:1] * 0)  # Fills the task's caches.
            self._batches = RequestBatches(data.views, data.graph.edge_types, layers)
            return
        if not isinstance(data, NodeRows):
            self._predictions = model.probabilities(rows)
            return

        network = NetworkPredictor(model.encoder, data)
        if self._smoothing is None or not data.open_relations():
            self._predictions = network.dense(rows)
        else:
            smoothed = Smoothed(network, rows, BoundView)
            known, settings = data.sources(model.known), [self._smoothing]
            self._predictions = smoothed(settings, known)[0]
            self._view = smoothed.timeline.whole
            assert isinstance(self._view, BoundView)
            # Old rows that are visible, or read snapshots, leave this view unsmoothed.
            if data.time is not None or data.is_visible(rows).all():
                smooth_on(self._view, data, settings, smoothed.predictions, known)
            self._view.freeze()
        if self._blend and model.row_model is not None:
            self._rows = model.row_model.bind(data.given, model.known)
            self._predictions.lerp_(
                self._rows.values().to(self._predictions), self._blend
            )
        self._head = data.head_for_new_nodes(model)
        self._batches = RequestBatches(data.views, data.open_relations(), layers)

    def recommend(
        self,
        k: int = 10,
        rows: RowsLike | None = None,
        *,
        new: Graph | None = None,
        candidates: RowsLike | None = None,
        repeats: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """What the model's ``recommend`` gives.

        In the place of ``rows``, ``new`` holds new sources and their links, as in
        :meth:`predict`. They get destinations of the bound graph.
        """
        model, data = self._model, self._model.recommender
        with torch.no_grad(), without_autocast():
            if new is None:
                ids, scores = data.recommend(model, k, rows, candidates, repeats)
            elif rows is None:
                request = self._requests.read(new)
                own = NewSources(request, *self._embed(request, data.relation[0]))
                ids, scores = data.recommend(model, k, None, candidates, repeats, own)
            else:
                raise ValueError('Give rows of the bound graph or new nodes, not both')
        return ids.to(self._device), scores.to(self._device)

    def score_pairs(self, edge_label_index: Tensor) -> Tensor:
        """What the model's ``score_pairs`` gives."""
        with torch.no_grad(), without_autocast():
            scores = self._model.data.score_pairs(self._model, edge_label_index)
        return scores.to(self._device)

    def _embed(self, request: NewNodes, node_type: str) -> tuple[HeteroData, Tensor]:
        """The batch around a request, and the embeddings of its nodes of one type."""
        assert self._batches is not None
        batch = self._batches.around(request)
        nodes = {node_type: torch.arange(request.count(node_type))}
        return batch, self._model.encoder.encode(batch, nodes)[node_type]

    def _known(self, rows: RowsLike | None) -> Tensor:
        index = self._model.data.select(rows)
        return self._predictions.index_select(0, index).to(self._device)

    def _new(self, new: Graph) -> Tensor:
        data = self._model.data
        if not isinstance(data, NodeRows):
            raise ValueError(
                f'{data.task} does not predict nodes, so it takes no new ones'
            )
        out = self._requests.answer(new, data.key, self._predict)
        if out is None:
            return self._predictions[:0].to(self._device)
        if self._rows is not None:
            out = out.lerp(self._rows.values(new=new).to(out), self._blend)
        return out.to(self._device)

    def _predict(self, request: NewNodes) -> Tensor:
        data = self._model.data
        z = self._embed(request, str(data.key))[1]
        out = data.target.predict(self._head(z).float().cpu())
        if isinstance(self._view, BoundView) and self._smoothing is not None:
            view = NewNodeView(self._view, request)
            out = smooth_on(view, data, [self._smoothing], out)[0]
        return out

    def _decode(self, values: Tensor) -> Values:
        columns = torch.arange(values.size(1))
        decided = self._model.data.target.decide(values.cpu().to_dense(), columns)
        return decided.to(self._device) if isinstance(decided, Tensor) else decided
