import torch
from torch import Tensor
from torch.nn import Module

from ..graph.lookup import locate

_EMPTY = -1


class NegativeQueue(Module):
    """Keeps the embeddings of the most recently seen nodes, each node once.

    Args:
        size: The greatest number of nodes.
        channels: The width of an embedding.

    Example:
        >>> import torch
        >>> queue = NegativeQueue(size=8, channels=16)
        >>> queue.push(torch.randn(3, 16), ids=torch.tensor([4, 5, 6]))
        >>> embeddings, ids = queue.read(without=torch.tensor([5]))
        >>> ids
        tensor([4, 6])
    """

    embeddings: Tensor
    ids: Tensor

    def __init__(self, size: int, channels: int) -> None:
        super().__init__()
        self.register_buffer('embeddings', torch.zeros(size, channels))
        self.register_buffer('ids', torch.full((size,), _EMPTY))

    def read(self, without: Tensor, share: float = 1.0) -> tuple[Tensor, Tensor]:
        """The embeddings and ids in the newest ``share``, except ids in ``without``."""
        rows = self.usable(without, share).nonzero()[:, 0]
        return self.embeddings.index_select(0, rows), self.ids[rows]

    def usable(self, without: Tensor, share: Tensor | float = 1.0) -> Tensor:
        """Marks the entries that :meth:`read` returns, with no wait for the device."""
        place = torch.arange(len(self.ids), device=self.ids.device)
        is_new = place < torch.as_tensor(share * len(place)).round()
        return is_new & (self.ids != _EMPTY) & (locate(without, self.ids) < 0)

    @torch.no_grad()
    def push(self, embeddings: Tensor, ids: Tensor) -> None:
        """Adds distinct nodes in front of the others, replacing their old entries."""
        size, is_kept = len(self.ids), self.usable(without=ids)
        old = (~is_kept).int().argsort(stable=True)[: max(size - len(ids), 0)]
        self.ids.copy_(torch.cat([ids[:size], self.ids.where(is_kept, _EMPTY)[old]]))
        kept = self.embeddings.index_select(0, old)
        self.embeddings.copy_(torch.cat([embeddings[:size], kept]))

    def extra_repr(self) -> str:
        return f'size={len(self.ids)}, channels={self.embeddings.size(1)}'
