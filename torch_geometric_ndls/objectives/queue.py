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
        ids = self.ids[: round(share * len(self.ids))]
        rows = ((ids != _EMPTY) & (locate(without, ids) < 0)).nonzero()[:, 0]
        return self.embeddings.index_select(0, rows), ids[rows]

    @torch.no_grad()
    def push(self, embeddings: Tensor, ids: Tensor) -> None:
        """Adds distinct nodes in front of the others, replacing their old entries."""
        old_embeddings, old_ids = self.read(without=ids)
        size = min(len(ids) + len(old_ids), len(self.ids))
        self.ids[:size] = torch.cat([ids, old_ids])[:size]
        self.embeddings[:size] = torch.cat([embeddings, old_embeddings])[:size]

    def extra_repr(self) -> str:
        return f'size={len(self.ids)}, channels={self.embeddings.size(1)}'
