"""Finds the ``x`` that users put in where a graph has no features."""

import warnings

import torch
from scipy.sparse import eye_array
from torch import Tensor

from ...graph.features import read_sparse
from ...graph.hetero import CheckedGraph, NodeType, store_name
from .scaling import COMPONENTS


def find_identities(graph: CheckedGraph) -> list[NodeType]:
    """The types whose ``x`` is an identity matrix that is too wide to be kept whole.

    It has no leading directions, so its projection would be noise.
    """
    return [t for t, store in graph.node_items() if _is_identity(store.get('x'))]


def warn_of_placeholders(graph: CheckedGraph) -> None:
    """Says so if a graph's only features are constants or row numbers.

    They stay, since with them a model depends on no node id, and so suits other graphs.
    """
    given = {t: store.x for t, store in graph.node_items() if 'x' in store}
    has_others = any('edge_attr' in edges for edges in graph.edge_stores)
    if given and not has_others and all(map(_is_blank, given.values())):
        warnings.warn(
            f'{store_name(next(iter(given)))}.x holds only a constant or row numbers. '
            f'Delete it and set num_nodes, so that the model learns whom nodes are '
            f'linked to. Keep a constant if the model must suit other graphs',
            stacklevel=5,
        )


def _is_identity(x: object) -> bool:
    shape: tuple[int, ...] = getattr(x, 'shape', ())
    if len(shape) != 2 or not COMPONENTS < shape[0] == shape[1]:
        return False
    if (sparse := read_sparse(x)) is not None:
        return not (sparse != eye_array(shape[0])).nnz
    return isinstance(x, Tensor) and bool(
        (x.diagonal() == 1).all() and x.count_nonzero() == len(x)
    )


def _is_blank(x: object) -> bool:
    if not isinstance(x, Tensor) or x.layout != torch.strided or x.numel() == 0:
        return False
    is_constant = x[0].equal(x[-1]) and bool((x == x[0]).all())
    return is_constant or x.flatten().equal(torch.arange(len(x)).to(x))
