"""The graphs and the stopwatch that the smoothing benchmarks share."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch_geometric.datasets import Planetoid
from torch_geometric.utils import remove_self_loops, to_undirected

sys.path.append(str(Path(__file__).parent / 'ndls'))
from graphs import load_arxiv

# The number of features and the greatest hops.
CASES = {
    'PubMed': (500, 200),
    'cnr2000': (128, 50),
    'power-law': (128, 10),
    'arxiv': (128, 20),
}


def power_law(num_nodes):
    """Five edges per node, each listed once; degree exponent 3; shuffled ids."""
    rng = np.random.default_rng(0)
    ids = rng.permutation(num_nodes)
    edge_index = np.empty((2, 5 * num_nodes), np.int64)
    for block in np.array_split(edge_index.reshape(-1), 100):
        block[:] = ids[(num_nodes * rng.random(len(block)) ** 2).astype(np.int64)]
    return torch.from_numpy(edge_index)


def load_case(name, root, power_law_nodes):
    """Returns features, a clean undirected `edge_index` and random hops.

    cnr2000 is the web crawl cnr-2000 by Boldi and Vigna, which neither PyG nor OGB
    has. It is read from `root/cnr2000.npz`, which holds the arrays `edge_index` and
    `num_nodes`.
    """
    torch.manual_seed(0)
    num_features, max_hops = CASES[name]
    if name == 'PubMed':
        data = Planetoid(Path(root, 'Planetoid'), name)[0]
        x, edge_index = data.x, data.edge_index
    elif name == 'cnr2000':
        arrays = np.load(Path(root, 'cnr2000.npz'))
        x = torch.randn(int(arrays['num_nodes']), num_features)
        edge_index = torch.from_numpy(arrays['edge_index']).long()
    elif name == 'arxiv':
        data = load_arxiv(Path(root))
        x = torch.randn(data.num_nodes, num_features)
        edge_index = data.edge_index
    else:
        x = torch.randn(power_law_nodes, num_features)
        edge_index = power_law(power_law_nodes)
    edge_index = to_undirected(remove_self_loops(edge_index)[0])
    return x, edge_index, torch.randint(max_hops // 4, max_hops + 1, (len(x),))


def parse_args(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument('--root', default='data')
    parser.add_argument('--graphs', nargs='+', choices=CASES, default=list(CASES))
    parser.add_argument('--nodes', type=int, default=10**6, help='of the power law')
    parser.add_argument('--repeats', type=int, default=3)
    return parser.parse_args()


def timed(function, *args, repeats=1):
    """Returns the least seconds that a call took, and its result.

    On one thread they are CPU seconds, which other work on the machine changes less.
    """
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    seconds = []
    for _ in range(repeats):
        result = None  # Frees the last one first.
        start = clock()
        result = function(*args)
        seconds.append(clock() - start)
    return min(seconds), result
