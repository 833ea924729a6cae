"""The graphs, options and timer that the sampler's and the layer's benchmarks share."""

import argparse
import statistics
import sys
import time
from pathlib import Path

import torch
from torch_geometric.datasets import IMDB

from torch_geometric_ndls.features.encoder.prepare import PrepareGraph

sys.path.append(str(Path(__file__).parents[1]))
from acl import load_acl

TURNS = 3


def parse_options(description, batches):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument('--root', default='data')
    parser.add_argument('--graph', choices=['acl', 'imdb'], default='imdb')
    parser.add_argument('--batches', type=int, default=batches)
    parser.add_argument('--batch-size', type=int, default=256)
    parser.add_argument('--depth', type=int, default=6)
    parser.add_argument('--width', type=int, default=128)
    parser.add_argument('--threads', type=int, nargs='+', default=[1])
    return parser.parse_args()


def load_graph(options):
    """Returns a prepared graph and the node type that batches start from."""
    torch.manual_seed(0)
    if options.graph == 'imdb':
        return PrepareGraph()(IMDB(Path(options.root, 'IMDB'))[0]), 'movie'
    return PrepareGraph('year')(load_acl(options.root)), 'paper'


def race(functions, inputs):
    """Each function's median milliseconds per input.

    They take turns, so that a busy machine slows all alike. A turn begins with a call
    that is not timed, as the last function leaves the caches and the heap cold.
    """
    times = [[] for _ in functions]
    for _ in range(TURNS):
        for function, samples in zip(functions, times, strict=True):
            function(inputs[-1])
            for value in inputs:
                start = time.perf_counter()
                function(value)
                samples.append(time.perf_counter() - start)
    return [1000 * statistics.median(samples) for samples in times]
