"""Predicts amounts for nodes with a model on rows."""

from dataclasses import dataclass

from sklearn.base import RegressorMixin

from ..graph.hetero import Graph
from ..graph.rows import RowsLike
from .estimator import RowEstimator


@dataclass(eq=False, repr=False, kw_only=True)
class NDLSRegressor(RegressorMixin, RowEstimator):
    """Predicts one or several amounts for each node.

    It has the arguments and attributes of :class:`NDLSClassifier`, but for those about
    classes and ``rounds``. The base model is any scikit-learn regressor or torch
    module, and the default ``scoring`` is R². Entries of NaN in ``y`` are skipped.

    :meth:`predict` returns ``[nodes]`` for one target, and ``[nodes, targets]`` for
    several. The last stage smooths the predictions or, with ``known`` labels, adds the
    smoothed errors on the known nodes to them, whichever validation prefers.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> from torch_geometric.utils import degree
        >>> club = KarateClub()[0]
        >>> club.y = degree(club.edge_index[0])
        >>> NDLSRegressor(feature_eps=0.1).fit(club).predict(club).shape
        torch.Size([34])
    """

    _is_regressor = True

    def score(
        self,
        data: Graph,
        rows: RowsLike = 'test_mask',
        known: RowsLike | None = None,
    ) -> float:
        """Returns R², as the mean over the targets; see :meth:`evaluate`."""
        return self.evaluate(data, rows, known=known)['r2']
