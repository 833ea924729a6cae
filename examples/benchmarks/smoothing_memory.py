"""Measures what `smooth` allocates beside its output, as a share of that output."""

import argparse
import tracemalloc

import torch
from smoothing_graphs import power_law

from torch_geometric_ndls import smooth

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--nodes', type=int, default=100_000)
    args = parser.parse_args()
    edge_index = power_law(args.nodes)
    for width in (128, 256, 512):
        x = torch.randn(args.nodes, width)
        smooth(x, edge_index, 2)  # Compiles.
        for hops in (10, 200):
            tracemalloc.start()  # It follows NumPy, which allocates all large arrays.
            smooth(x, edge_index, hops)
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            print(f'{width} columns, {hops} hops: {peak / x.nbytes - 1:.0%}')
