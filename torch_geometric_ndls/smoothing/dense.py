"""The engine for tiny graphs, on which the others would spend their time setting up."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .ranges import Ranges
from .request import Request, check_no_overflow, output_dtype

MAX_DENSE_NODES = 64


class DenseEngine:
    """Multiplies by the whole operator, as a dense float64 matrix."""

    def __init__(self, request: Request) -> None:
        from ..kernels.dense import mean_of_powers

        graph, rows = request.adjacency, request.row_of[request.nodes]
        self.operators = []
        for hops, factor in zip(request.hops, request.output_factor(), strict=True):
            by_row = np.zeros(graph.num_nodes, np.int64)
            by_row[rows] = hops
            walk = graph.ptr, graph.index, graph.weight, graph.degree
            operator = mean_of_powers(*walk, by_row)[rows][:, request.row_of]
            operator *= (1 - request.alpha) * factor[:, None] * request.input_factor()
            own = np.arange(len(rows)), request.nodes
            operator[own] += np.where(factor == 0, 1, request.alpha)
            self.operators.append(torch.from_numpy(operator))

    def run(self, x: Tensor, ranges: Ranges, outs: Sequence[Tensor], name: str) -> None:
        """Writes one result per row of the request's hops to ``outs``."""
        for operator, out in zip(self.operators, outs, strict=True):
            result = operator @ x.double()
            check_no_overflow(np.abs(result.numpy()).max(), output_dtype(x), name)
            out.copy_(result)
