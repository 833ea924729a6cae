"""NDLS as functions of an ``edge_index``."""

from os import PathLike
from pathlib import Path

import torch
from torch import Tensor
from torch.distributed import ProcessGroup
from torch_geometric.typing import SparseTensor

from ..graph.features import count_rows
from .files import check_target, open_npy
from .reading import read_edge_index
from .smoother import Smoother


def local_smoothing_iterations(
    edge_index: Tensor,
    num_nodes: int | None = None,
    eps: float = 0.05,
    max_hops: int = 200,
    r: float = 0.0,
    exact: bool = False,
    *,
    edge_weight: Tensor | None = None,
    num_probes: int = 64,
    seed: int = 0,
    memory_limit: int | None = None,
    device: torch.device | str | None = None,
) -> Tensor:
    r"""Finds how many hops each node can take before it over-smooths.

    This is the local smoothing iteration (LSI) of `"Node Dependent Local Smoothing
    for Scalable Graph Learning" <https://arxiv.org/abs/2110.14377>`_:

    .. math::
        K_i = \min \{ k \geq 0 :
        \| \hat{A}^\infty_i - \hat{A}^k_i \|_2 < \epsilon \}, \quad
        \hat{A} = D^{r-1} \tilde{A} D^{-r}

    :math:`\tilde{A}` is the undirected adjacency with one self loop of weight 1 per
    node, and each connected component has its own limit. The norms are estimated
    from random probes in time linear in the edges. A component of at most
    ``num_probes`` nodes is exact.

    Args:
        edge_index: The edges, or a sparse ``adj_t``. Direction, order, repeats and
            self loops make no difference.
        num_nodes: By default, one more than the greatest index.
        eps: The distance to the limit. A smaller one gives more hops.
        max_hops: The hops of nodes that are no closer than ``eps`` by then.
        r: 0 is the random walk, 0.5 the symmetric form and 1 the reverse walk.
        exact: Computes the norms, in time quadratic in the nodes. It is refused past
            50,000 connected nodes.
        edge_weight: Non-negative weights. Repeated and reverse edges take their
            greatest, and 0 is no edge.
        num_probes: More give a closer estimate; time and memory grow in step.
        seed: Picks the probes.
        memory_limit: Refuses work that would allocate more bytes than this.
        device: Where to compute; by default where ``edge_index`` is.

    Returns:
        One int64 per node, on the device of ``edge_index``.

    Raises:
        ValueError: If the graph or a setting is invalid, or the work is too large.

    Example:
        >>> import torch
        >>> path = torch.tensor([[0, 1], [1, 2]])
        >>> local_smoothing_iterations(path, eps=0.01)
        tensor([7, 3, 7])
    """
    adjacency = read_edge_index(edge_index, num_nodes, edge_weight, memory_limit)
    values = (
        edge_index.storage.col() if isinstance(edge_index, SparseTensor) else edge_index
    )
    home = values.device if isinstance(values, Tensor) else torch.device('cpu')
    hops = Smoother(adjacency, range(adjacency.num_nodes), r).hops(
        eps,
        max_hops,
        exact,
        num_probes=num_probes,
        seed=seed,
        memory_limit=memory_limit,
        device=device or home,
    )
    return hops.to(home)


def smooth(
    x: Tensor,
    edge_index: Tensor,
    hops: int | Tensor,
    r: float = 0.0,
    *,
    edge_weight: Tensor | None = None,
    alpha: float = 0.0,
    device: torch.device | str | None = None,
    group: ProcessGroup | None = None,
) -> Tensor:
    r"""Averages each node's values over its first hops.

    .. math::
        \tilde{X}_i = \frac{1 - \alpha}{K_i + 1} \sum_{k=0}^{K_i} (\hat{A}^k X)_i
        + \alpha X_i

    Memory does not grow with the hops, and on the CPU the result is the same at any
    :func:`torch.get_num_threads`. In float32, each entry is within 2e-4 of the exact
    one, relative to its column's greatest. Gradients flow to ``x``.

    Args:
        x: One row per node, dense or sparse. It is left as it is.
        edge_index: The edges, as in :func:`local_smoothing_iterations`.
        hops: :math:`K`, as one number or one per node, at most 32,767.
        r: The exponent in :math:`\hat{A} = D^{r-1} \tilde{A} D^{-r}`.
        edge_weight: Non-negative weights, which are constants to autograd.
        alpha: The share of ``x`` that is mixed back in.
        device: Where to compute; by default where ``x`` is. Columns are streamed to
            a GPU in tiles that fit its free memory.
        group: A process group, such as ``torch.distributed.group.WORLD``, whose ranks
            all make this same call. They share the columns, and all get the result.

    Returns:
        A dense tensor with the shape and device of ``x``. Floating-point types are
        kept. Integers give float32, or float64 if some are past :math:`2^{24}`.

    Raises:
        ValueError: If an input is invalid, or the result overflows its type.

    Example:
        >>> import torch
        >>> path = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 4]])
        >>> hops = local_smoothing_iterations(path, eps=0.1)
        >>> smooth(torch.arange(5.0), path, hops)
        tensor([1.1321, 1.3773, 2.0000, 2.6227, 2.8679])
    """
    smoother = Smoother.from_edge_index(edge_index, count_rows(x, 'x'), r, edge_weight)
    return smoother.smooth(x, hops, alpha, device=device, group=group)


def smooth_file(
    source: str | PathLike[str],
    target: str | PathLike[str],
    edge_index: Tensor,
    hops: int | Tensor,
    r: float = 0.0,
    *,
    edge_weight: Tensor | None = None,
    alpha: float = 0.0,
    memory_limit: int | None = None,
    device: torch.device | str | None = None,
    group: ProcessGroup | None = None,
    progress: bool | None = None,
) -> None:
    """Like :func:`smooth`, from one ``.npy`` file to another, for any size.

    The work in progress lies in the folder ``<target>.partial``, and the same call
    resumes from it after a crash or Ctrl-C. ``target`` exists only once it is
    complete. Until then the disk needs room for two copies of it.

    Args:
        source: A matrix with one row per node. It is mapped, not loaded.
        target: The file to create.
        edge_index: The edges, which are held in memory.
        hops: One number, or one per node.
        r: The exponent of the normalisation.
        edge_weight: Non-negative weights.
        alpha: The share of the input that is mixed back in.
        memory_limit: The bytes that this call may allocate, the adjacency included.
            Mapped files do not count, since the system can drop their pages.
        device: Where to compute.
        group: A process group whose ranks all make this same call, on a file system
            that they share.
        progress: Whether to draw a bar. By default only on a terminal.

    Raises:
        ValueError: If an input is invalid, ``target`` exists, the limit is too low,
            or the unfinished run had other input.

    Example:
        >>> import numpy, torch
        >>> numpy.save('x.npy', numpy.array([0.0, 4.0]))
        >>> smooth_file('x.npy', 'smoothed.npy', torch.tensor([[0], [1]]), hops=1)
        >>> numpy.load('smoothed.npy')
        array([1., 3.])
    """
    if group is None:  # Ranks check it together, so that none is left waiting.
        check_target(Path(target))
    num_nodes = count_rows(open_npy(Path(source)), str(source))
    adjacency = read_edge_index(edge_index, num_nodes, edge_weight, memory_limit)
    Smoother(adjacency, range(num_nodes), r).smooth_file(
        source,
        target,
        hops,
        alpha,
        memory_limit=memory_limit,
        device=device,
        group=group,
        progress=progress,
    )
