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
