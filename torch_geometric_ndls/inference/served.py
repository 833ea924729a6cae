"""The interface of a model that is bound to a graph."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from ..graph.hetero import Graph
from ..graph.rows import RowsLike
from ..labels.encoding import Values
from ..utils.seeding import without_autocast


class Served(ABC):
    """What ``bind`` returns: a model that answers for the nodes of one graph.

    A request takes time in proportion to its own size, and changes nothing, so threads
    may share one. New nodes are not remembered: bind again to take them in.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from torch_geometric.datasets import KarateClub
        >>> club = KarateClub()[0]
        >>> served = NDLSClassifier().fit(club).bind(club)
        >>> served.predict(rows=[0, 33]).shape
        torch.Size([2])
        >>> member = Data(torch.zeros(1, 34), torch.tensor([[34, 34], [0, 1]]))
        >>> served.predict_proba(new=member).shape
        torch.Size([1, 4])
    """

    def predict(
        self, rows: RowsLike | None = None, *, new: Graph | None = None
    ) -> Values:
        """What the model's ``predict`` gives.

        Args:
            rows: Nodes of the bound graph, as an index, a mask or a name. By default
                all of them.
            new: In their place, a ``Data`` or ``HeteroData`` with the features of new
                nodes, and their edges. Of each type, the ids from the bound graph's
                count on are the new nodes. The result has a row for each new node of
                the predicted type.
        """
        return self._decode(self.values(rows, new=new))

    def predict_proba(
        self, rows: RowsLike | None = None, *, new: Graph | None = None
    ) -> Tensor:
        """What the model's ``predict_proba`` gives; see :meth:`predict`."""
        return self.values(rows, new=new)

    def values(
        self, rows: RowsLike | None = None, *, new: Graph | None = None
    ) -> Tensor:
        """Probabilities or amounts, with a column for each class or target."""
        if new is None:
            return self._known(rows)
        if rows is not None:
            raise ValueError('Give rows of the bound graph or new nodes, not both')
        with torch.no_grad(), without_autocast():
            return self._new(new)

    @abstractmethod
    def _known(self, rows: RowsLike | None) -> Tensor: ...

    @abstractmethod
    def _new(self, new: Graph) -> Tensor: ...

    @abstractmethod
    def _decode(self, values: Tensor) -> Values: ...
