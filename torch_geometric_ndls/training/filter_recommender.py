"""Recommends from the links alone, with no network to train."""

from typing import Self

from ..features.columns.placeholders import find_identities
from ..features.encoder.given import find_neighbor_means
from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import EdgeType, Graph, read_graph, resolve_edge_type
from ..graph.reverse import check_reverses
from ..inference.network import NetworkPredictor
from ..nn.no_network import NoNetwork
from ..tasks import LinkPrediction
from ..utils.seeding import seeded, training_scope
from .fine_tuned import FineTuned


class FilterRecommender(FineTuned):
    """The parts of :class:`LinkPrediction` that need no training.

    Those are the source's history spread over the graph, as in `GF-CF
    <https://arxiv.org/abs/2108.07567>`_, popularity, and a logistic regression on each
    pair's features, walks and degrees. Features that are means of the neighbours'
    are not read, since they hold the held-out links. It has the methods of
    :class:`FineTuned`.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> friends, scores = FilterRecommender.fit(data).recommend(data, k=3)
        >>> friends.shape
        torch.Size([34, 3])
    """

    @classmethod
    def fit(
        cls,
        graph: Graph,
        edge_type: EdgeType | None = None,
        k: int = 20,
        *,
        time_attr: str | None = None,
        transductive: bool = False,
        seed: int = 0,
    ) -> Self:
        """Returns a model whose mix of those parts the validation links have chosen.

        Args:
            graph: The graph, with splits as for :class:`LinkPrediction`, or none.
            edge_type: The relation to predict. Left out for a ``Data``.
            k: The length of the lists that the mix is chosen for.
            time_attr: The attribute that holds times, by default ``'time'``.
            transductive: Whether links see the whole graph under a time split too.
            seed: Seeds all that is random. The validation links do not depend on it.
        """
        task = LinkPrediction(edge_type, k)
        checked = read_graph(graph)
        check_reverses(checked)
        dst = resolve_edge_type(checked, task.edge_type)[2]
        unread = [*find_neighbor_means(checked), *find_identities(checked)]
        if 'x' in checked[dst] and dst not in unread:
            prepare = PrepareGraph(time_attr, unread, input_stage=True)
        else:  # An input stage would only fit a projection that none reads.
            prepare = PrepareGraph(time_attr, checked.node_types)
        with training_scope(), seeded(seed):
            encoder = NoNetwork(prepare.fit(checked))
            data = task.data = task.read(checked, encoder.prepare)
            data.read_splits(seed, transductive)
            data.start(encoder)
            data.calibrate(NetworkPredictor(encoder, data))
        data.hand_over(encoder)
        del task.data
        return cls(encoder, task).eval()
