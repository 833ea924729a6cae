from collections.abc import Iterable

from ..graph.hetero import EdgeType, NodeType
from ..labels.scoring import ScoringLike
from .edge_task import EdgeTask
from .node_task import NodeTask
from .targets import LabelTarget


class NodeRegression(NodeTask):
    """Predicts one or several numbers for each node of one type.

    The metrics are R², RMSE and the mean absolute error.

    Args:
        node_type: The type with the labels and splits. Left out for a ``Data``.
        label_attr: Holds the numbers, as ``[N]`` or ``[N, T]``. NaN is unlabelled.
        edge_types: The relations to use, each with its reverse. By default all.
        scoring: The scikit-learn scorer that validation chooses by, by default R².

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> data.friends = data.edge_index[0].bincount().float()
        >>> data.train_mask[:20] = True
        >>> task = NodeRegression(label_attr='friends')
        >>> tuned = finetune(HGTEncoder.for_graph(data), data, task, max_steps=2)
        >>> tuned.predict(data).shape
        torch.Size([34])
    """

    def __init__(
        self,
        node_type: NodeType | None = None,
        label_attr: str = 'y',
        *,
        edge_types: Iterable[EdgeType] | None = None,
        scoring: ScoringLike = None,
    ) -> None:
        target = LabelTarget(label_attr, scoring, regression=True)
        super().__init__(target, node_type, edge_types=edge_types)


class EdgeRegression(EdgeTask):
    """Predicts one or several numbers, such as a rating, for each edge of a relation.

    :class:`EdgeTask` says which edges are hidden. The metrics are R², RMSE and the
    mean absolute error.

    Args:
        edge_type: The relation, which has the labels and splits. Left out for a
            ``Data``.
        label_attr: Holds the numbers, as ``[E]`` or ``[E, T]``. NaN is unlabelled.
        feature_attr: Holds features of the predicted edge itself, for the head.
        known_labels: Whether to learn from other edges' labels.
        scoring: The scikit-learn scorer that validation chooses by, by default R².

    Example:
        >>> import torch
        >>> from torch_geometric.data import HeteroData
        >>> rates, data = ('user', 'rates', 'movie'), HeteroData()
        >>> data['user'].x = torch.randn(20, 4)
        >>> data['movie'].x = torch.randn(20, 4)
        >>> data[rates].edge_index = torch.randint(20, (2, 100))
        >>> data[rates].stars = torch.randint(1, 6, (100,))
        >>> data[rates].train_mask = torch.arange(100) < 80
        >>> task = EdgeRegression(rates, 'stars')
        >>> tuned = finetune(HGTEncoder.for_graph(data), data, task, max_steps=2)
        >>> tuned.score_pairs(data, torch.tensor([[0], [7]]), known='train').shape
        torch.Size([1])
    """

    def __init__(
        self,
        edge_type: EdgeType | None = None,
        label_attr: str = 'y',
        *,
        feature_attr: str | None = None,
        known_labels: bool = True,
        scoring: ScoringLike = None,
    ) -> None:
        target = LabelTarget(label_attr, scoring, regression=True)
        super().__init__(
            target, edge_type, feature_attr=feature_attr, known_labels=known_labels
        )
