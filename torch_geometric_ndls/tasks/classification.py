from collections.abc import Iterable

from ..graph.hetero import EdgeType, NodeType
from ..labels.encoding import MinusOne
from ..labels.metrics import ClassWeight
from ..labels.scoring import ScoringLike
from .edge_task import EdgeTask
from .node_task import NodeTask
from .targets import LabelTarget


class NodeClassification(NodeTask):
    """Predicts the class, or several labels, of each node of one type.

    The metrics are accuracy and macro-F1; with several labels NDCG, MRR and both F1;
    and ROC AUC and average precision where they apply.

    Args:
        node_type: The type with the labels and splits. Left out for a ``Data``.
        label_attr: Holds class ids, strings, or rows of 0 and 1. NaN is unlabelled.
        edge_types: The relations to use, each with its reverse. By default all.
        scoring: The scikit-learn scorer that validation chooses by, or its name. The
            default is :class:`NDLSClassifier`'s.
        class_weight: ``'balanced'``, or the loss's weight for each class.
        minus_one: Whether -1 in a split is a ``'class'`` or ``'unlabelled'``.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> model = pretrain(data, max_steps=2)
        >>> tuned = finetune(model, data, NodeClassification(), max_steps=2)
        >>> tuned.predict_proba(data).shape
        torch.Size([34, 4])
    """

    def __init__(
        self,
        node_type: NodeType | None = None,
        label_attr: str = 'y',
        *,
        edge_types: Iterable[EdgeType] | None = None,
        scoring: ScoringLike = None,
        class_weight: ClassWeight = None,
        minus_one: MinusOne = None,
    ) -> None:
        target = LabelTarget(label_attr, scoring, class_weight, minus_one)
        super().__init__(target, node_type, edge_types=edge_types)


class EdgeClassification(EdgeTask):
    """Predicts the class, or several labels, of each edge of one relation.

    :class:`EdgeTask` says which edges are hidden. The metrics and the last three
    arguments are :class:`NodeClassification`'s.

    Args:
        edge_type: The relation, which has the labels and splits. Left out for a
            ``Data``.
        label_attr: Holds class ids, strings, or rows of 0 and 1. NaN is unlabelled.
        feature_attr: Holds features of the predicted edge itself, for the head.
        known_labels: Whether to learn from other edges' labels.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> source, target = data.edge_index
        >>> data.edge_inside = data.y[source] == data.y[target]
        >>> data.train_mask = (source + target) % 4 > 0  # One entry for each edge.
        >>> task = EdgeClassification(label_attr='edge_inside')
        >>> tuned = finetune(HGTEncoder.for_graph(data), data, task, max_steps=2)
        >>> tuned.predict(data).shape
        torch.Size([156])
    """

    def __init__(
        self,
        edge_type: EdgeType | None = None,
        label_attr: str = 'y',
        *,
        feature_attr: str | None = None,
        known_labels: bool = True,
        scoring: ScoringLike = None,
        class_weight: ClassWeight = None,
        minus_one: MinusOne = None,
    ) -> None:
        target = LabelTarget(label_attr, scoring, class_weight, minus_one)
        super().__init__(
            target, edge_type, feature_attr=feature_attr, known_labels=known_labels
        )
