"""What the known labels of a relation say of each node: the bias model of ratings."""

import torch
from torch import Tensor

from ..graph.lookup import pair_keys, scramble, search_sorted
from .pairs import both_ways

# An effect is drawn towards 0 as if by this many more edges.
PRIOR_EDGES = 3
ROUNDS = 8
# A pair with a known label gets effects that were fitted without its share of pairs.
FOLDS = 8


class LabelEffects:
    """Explains each label as the sum of an effect of its source and one of its end.

    Unlike plain means, that tells a generous user from one who picked good items.

    Args:
        pairs: The edges with known labels, ``[2, num_known]``.
        labels: Their labels, as columns around 0.
        size: The numbers of sources and of destinations.
        undirected: Whether a node has one effect, at whichever end it is.
    """

    def __init__(
        self, pairs: Tensor, labels: Tensor, size: tuple[int, int], undirected: bool
    ) -> None:
        self.size, self.undirected = size, undirected
        if undirected:
            pairs, labels = both_ways(pairs), labels.repeat(2, 1)
        self.pairs, self.labels = pairs, labels
        self._keys = pair_keys(*pairs.sort(dim=0).values).sort().values
        self._fitted: dict[int, list[Tensor]] = {}

    @staticmethod
    def width(label_width: int) -> int:
        return 2 * (1 + label_width)

    def __call__(self, pairs: Tensor, may_be_known: Tensor) -> Tensor:
        """Each end's log count and effects, which are 0 without known labels.

        Those pairs that ``may_be_known`` never get an effect of their own label.
        """
        keys = pair_keys(*pairs.sort(dim=0).values)  # The reverse's label counts too.
        is_known = may_be_known & (search_sorted(self._keys, keys) >= 0)
        folds = self._folds(pairs).where(is_known, FOLDS)
        out = torch.empty(len(folds), self.width(self.labels.size(1)))
        for fold in folds.unique().tolist():
            if fold not in self._fitted:
                self._fitted[fold] = self._fit(self._folds(self.pairs) != fold)
            ends = zip(self._fitted[fold], pairs[:, folds == fold], strict=True)
            out[folds == fold] = torch.cat([table[ids] for table, ids in ends], dim=1)
        return out

    def _folds(self, pairs: Tensor) -> Tensor:
        return scramble(scramble(pairs).sum(dim=0)) % FOLDS

    def _fit(self, kept: Tensor) -> list[Tensor]:
        """Alternating least squares."""
        ends, labels = self.pairs[:, kept], self.labels[kept]
        counts = [ends[i].bincount(minlength=self.size[i])[:, None] for i in (0, 1)]
        effects = [labels.new_zeros(size, labels.size(1)) for size in self.size]
        for side in (1, 0) * ROUNDS:
            rest = labels - effects[1 - side][ends[1 - side]]
            effects[side].zero_().index_add_(0, ends[side], rest)
            effects[side] /= counts[side] + PRIOR_EDGES
        if self.undirected:
            effects = [(effects[0] + effects[1]) / 2] * 2
        return [torch.cat([counts[i].log1p() / 3, effects[i]], dim=1) for i in (0, 1)]
