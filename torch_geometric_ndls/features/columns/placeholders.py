"""Finds the ``x`` that users put in where a graph has no features."""

import warnings

import numpy as np
import torch
from torch import Tensor

from ...graph.header import Header
from ...graph.hetero import CheckedGraph, NodeType, store_name
from ...graph.schema import read_table
from .scaling import COMPONENTS
from .words import sparse_blocks


def find_identities(graph: CheckedGraph) -> list[NodeType]:
    """The types whose ``x`` is an identity matrix that is too wide to be kept whole.

    It has no leading directions, so its projection would be noise.
    """
    return [t for t in graph.node_types if _is_identity(graph, t)]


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


def _is_identity(graph: CheckedGraph, node_type: NodeType) -> bool:
    """Its rows may be in any order, and a part of a graph holds only some of them."""
    x = graph[node_type].get('x')
    shape: tuple[int, ...] = getattr(x, 'shape', ())
    if len(shape) != 2 or not COMPONENTS < shape[0] <= shape[1]:
        return False
    matrix, columns = read_table(graph, node_type, 'x', Header.of(x)), []
    for block in sparse_blocks(matrix, torch.arange(len(matrix))):
        if (np.diff(block.indptr) != 1).any() or (block.data != 1).any():
            return False
        columns.append(block.indices)
    return len(np.unique(np.concatenate(columns))) == len(matrix)


def _is_blank(x: object) -> bool:
    if not isinstance(x, Tensor) or x.layout != torch.strided or x.numel() == 0:
        return False
    is_constant = x[0].equal(x[-1]) and bool((x == x[0]).all())
    return is_constant or x.flatten().equal(torch.arange(len(x)).to(x))
