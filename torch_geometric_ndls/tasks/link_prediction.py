from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import CheckedGraph, EdgeType, resolve_edge_type
from ..utils.checks import check_count
from .link_data import LinkData
from .link_ranking import LinkRanking
from .recommender import Mix
from .task_data import TaskData


class LinkPrediction(LinkRanking):
    """Predicts new edges of one relation: recommends items, or scores given pairs.

    A pair's score mixes the network's, which starts from the pre-trained scorer of
    the relation, with the source's history spread over the graph, and with a logistic
    regression on the pair's features, walks and degrees. Validation chooses the mix.
    Repeats and ``edge_weight`` strengthen a link in the history. Use
    :meth:`FineTuned.recommend` and :meth:`FineTuned.score_pairs`.

    Splits are on the edges, and all are optional: edges in neither ``val_mask`` nor
    ``test_mask`` are trained on, and without the first a tenth is held out. Validation
    and test edges stay hidden, in both directions, unless ``known`` names them.

    :meth:`FineTuned.evaluate` gives Recall and NDCG at ``k``, as means over the
    sources. On the graphs of ``RandomLinkSplit``, the links in ``edge_label_index`` are
    trained on or scored, with ROC AUC and average precision if it has non-links too.

    Args:
        edge_type: The relation, such as ``('user', 'buys', 'item')``. Left out for a
            ``Data``, which counts as undirected.
        k: The length of the lists that are evaluated, and that the mix is chosen for.

    Attributes:
        mix: The weights that validation chose.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> model = pretrain(data, max_steps=2)
        >>> tuned = finetune(model, data, LinkPrediction(), max_steps=2)
        >>> friends, scores = tuned.recommend(data, k=3)
        >>> friends.shape
        torch.Size([34, 3])
    """

    # Every link is a row, and most of what they teach is in the history already.
    epochs = 0.25
    _arguments = 'edge_type', 'k'
    _fitted = ('mix',)

    def __init__(self, edge_type: EdgeType | None = None, k: int = 20) -> None:
        super().__init__(edge_type)
        check_count(k, 1, 'k')
        self.k = k
        self.mix = Mix()

    def read(self, graph: CheckedGraph, prepare: PrepareGraph) -> TaskData:
        return LinkData(self, graph, prepare, resolve_edge_type(graph, self.edge_type))
