"""Classifies nodes with a model on rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from sklearn.base import ClassifierMixin
from torch import Tensor

from ..graph.hetero import Graph
from ..graph.rows import RowsLike
from ..labels.encoding import MinusOne, Values
from ..labels.metrics import ClassWeight
from .estimator import RowEstimator


@dataclass(eq=False, repr=False, kw_only=True)
class NDLSClassifier(ClassifierMixin, RowEstimator):
    """Classifies nodes: describes each by columns, fits a model, smooths its output.

    These are the three stages of `"Node Dependent Local Smoothing for Scalable Graph
    Learning" <https://arxiv.org/abs/2110.14377>`_, with the further blocks of columns
    of :class:`NeighborhoodFeatures`. Each argument from ``blocks`` to ``rounds`` takes
    one value, or candidates among which the validation score chooses. The search starts
    from the first candidates and changes one setting at a time. Only training labels
    are learned from.

    Args:
        estimator: The base model: a scikit-learn classifier, a torch module that maps
            rows to logits, or a :class:`TorchModel`. It is copied. See ``model``.
        node_type: The type to classify. By default the one with a training split.
        label_attr: The attribute that holds the labels.
        edge_types: The relations to use, in both directions. By default all.
        scoring: The name of a scikit-learn scorer, or a scorer. By default ROC AUC for
            two classes, accuracy for more, and average precision if multi-label. Beside
            a rare class, average precision has an equal say.
        class_weight: ``'balanced'``, or a weight for each class id.
        minus_one: Whether negative labels in a split are a ``'class'`` or mark
            ``'unlabelled'`` nodes. By default they are refused.
        embeddings: A node attribute, such as the result of :func:`embed`, that is one
            more block.
        time_attr: The attribute that holds times. By default ``'time'``. If the splits
            follow one another in time, each node sees the graph as it stood at its own.
        transductive: Whether all nodes see the whole graph even then.
        blocks: The names of the blocks to use, or a list of such sets. ``'auto'`` tries
            ``'smoothed'`` alone and several larger sets. It is ``'smoothed'`` alone if
            ``feature_eps`` is given, or the base model is a module of your own.
        model: ``'mlp'``, or ``'trees'`` for scikit-learn's boosted ones. ``'auto'``
            tries both on the larger sets, given 200 labels, unless trees are slow.
        scaling: ``'rows'``, for bags of words, weights rare columns up and gives rows
            length 1. ``'columns'`` scales each column by its kind, whatever its
            outliers, and flags missing values. :obj:`None` leaves features as they are.
            ``'auto'`` is :obj:`None` for scikit-learn, and else the first two.
        components: Projects the features on this many leading directions of their
            smoothed form. ``'auto'`` is ``(128, None)`` for the default models on more
            than 128 features, and else :obj:`None`.
        feature_eps: ``eps`` for the features, or :obj:`None` for no smoothing.
            ``'auto'`` is ``(0.05, None, 0.3, 0.1, 0.015)``.
        feature_hops: The most hops that a node's features take. ``'auto'`` is
            ``(200, 10, 4)``, or ``(10, 4, 30)`` on a large graph.
        alpha: The share of a node's own features that is mixed back in.
        label_eps: ``eps`` for the predictions, or :obj:`None` for no smoothing.
        label_hops: The most hops that a node's predictions take. ``'auto'`` is
            ``(200, 10, 2)``, or ``(4, 2, 10)`` on a large graph.
        known_labels: Whether the labels that ``known`` names are used: as a block, and
            in place of their nodes' predictions before smoothing.
        rounds: How often the model is trained anew, with its confident smoothed
            predictions as further labels.
        r: 0 is the random walk, 0.5 the symmetric form and 1 the reverse walk.
        seed: Decides all that is random in :meth:`fit`.

    Attributes:
        classes_: The sorted class ids, or the label columns if multi-label.
        best_params_: What was chosen, as arguments of this class.
        best_score_: The validation score of that choice, or NaN without validation.
        scoring_: The name of that score.
        known_params_: What is different for predictions with ``known`` labels, or
            :obj:`None` if those did not help.
        known_score_: The validation score with the training labels known.
        trials_: The settings that a model was fitted for, each with its ``score``.
        hops_: The hops of each node's features in the fitted graph.
        num_capped_: How many nodes reached the hop cap, for ``'features'`` and
            ``'labels'``.
        estimator_: The fitted scikit-learn classifier or torch module.
        known_estimator_: The one that predicts with ``known`` labels.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> club = KarateClub()[0]
        >>> clf = NDLSClassifier().fit(club)
        >>> clf.predict(club, known='train_mask').shape
        torch.Size([34])
    """

    _is_regressor = False

    class_weight: ClassWeight = None
    minus_one: MinusOne = None
    rounds: str | int | Sequence[int] = 'auto'

    @property
    def classes_(self) -> Values:
        return self._model.encoding.class_ids

    def predict_proba(
        self,
        data: Graph,
        rows: RowsLike | None = None,
        known: RowsLike | None = None,
    ) -> Tensor:
        """Returns probabilities in the order of ``classes_``; see :meth:`predict`."""
        return self.predict_values(data, known=known, rows=rows)

    def score(  # type: ignore[override]
        self,
        data: Graph,
        rows: RowsLike = 'test_mask',
        known: RowsLike | None = None,
    ) -> float:
        """Returns the accuracy, or micro-F1 if multi-label; see :meth:`evaluate`."""
        metrics = self.evaluate(data, rows, known=known)
        return metrics['accuracy' if 'accuracy' in metrics else 'micro_f1']
