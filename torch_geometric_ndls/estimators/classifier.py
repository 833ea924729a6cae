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
    of :class:`NeighborhoodFeatures`. A few base models are fitted once each, and the
    validation score weights their predictions. Each argument from ``blocks`` to
    ``rounds`` takes one value, candidates, or ``'auto'``, which follows from the
    numbers of labels, columns, classes and edges. Each combination of candidates is one
    member. Only training labels are learned from.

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
        blocks: The names of the blocks to use, or a list of such sets. ``'auto'`` is
            ``'smoothed'`` alone, and all blocks together. It is only the first if
            ``feature_eps`` is given, or the base model is a module of your own.
        model: ``'mlp'``, or ``'trees'`` for scikit-learn's boosted ones. ``'auto'``
            adds trees on the larger sets, given 200 labels, unless they are slow.
        scaling: ``'rows'``, for bags of words, weights rare columns up and gives rows
            length 1. ``'columns'`` scales each column by its kind, whatever its
            outliers, and flags missing values. :obj:`None` leaves features as they are.
            ``'auto'`` is :obj:`None` for scikit-learn, and else one of the first two.
        components: Projects the features on this many leading directions. ``'auto'`` is
            for the default models on more than 128 features: 128, or 64 with under
            2,000 labels. Small unsmoothed tables are not projected.
        feature_eps: ``eps`` for the features, or :obj:`None` for no smoothing.
        feature_hops: The most hops that a node's features take.
        alpha: The share of a node's own features that is mixed back in.
        label_eps: ``eps`` for the predictions, or :obj:`None` for no smoothing.
        label_hops: The most hops that a node's predictions take.
        known_labels: Whether the labels that ``known`` names are used: as a block, and
            in place of their nodes' predictions before smoothing.
        rounds: How often the members are trained anew, with their confident smoothed
            predictions as further labels. ``'auto'`` is 0 to 3 with few labels, else 0.
        r: 0 is the random walk, 0.5 the symmetric form and 1 the reverse walk.
        seed: Decides all that is random in :meth:`fit`.

    Attributes:
        classes_: The sorted class ids, or the label columns if multi-label.
        best_params_: The heaviest member and the smoothing, as arguments of this class.
        best_score_: The validation score of the portfolio, or NaN without validation.
        scoring_: The name of that score.
        known_params_: What is different for predictions with ``known`` labels, or
            :obj:`None` if those did not help.
        known_score_: The validation score with the training labels known.
        trials_: The settings of each member, with its own ``score``, and its ``weight``
            and ``known_weight`` in the predictions without and with known labels.
        hops_: The hops of each node's features in the fitted graph.
        num_capped_: How many nodes reached the hop cap, for ``'features'`` and
            ``'labels'``.
        estimator_: The heaviest member's scikit-learn classifier or torch module.
        known_estimator_: The heaviest one with ``known`` labels.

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

    def score(
        self,
        data: Graph,
        rows: RowsLike = 'test_mask',
        known: RowsLike | None = None,
    ) -> float:
        """Returns the accuracy, or micro-F1 if multi-label; see :meth:`evaluate`."""
        metrics = self.evaluate(data, rows, known=known)
        return metrics['accuracy' if 'accuracy' in metrics else 'micro_f1']
