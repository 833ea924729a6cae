"""Times `smooth_file` on power-law graphs, and follows the process's own memory.

It needs Linux, and 1.6 kB of disk per node, which it frees again.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from smoothing_graphs import CASES, power_law, timed

from torch_geometric_ndls import Smoother, smooth_file

NUM_FEATURES, MAX_HOPS = CASES['power-law']


def measured(function, *args, **kwargs):
    """Describes a call's time and the peak resident memory that no file backs."""
    process, peak = psutil.Process(), 0
    with ThreadPoolExecutor() as pool:
        call = pool.submit(timed, lambda: function(*args, **kwargs))
        while wait([call], timeout=0.02).not_done or not peak:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
    return f'{call.result()[0]:.1f} s, {peak / 1e9:.2f} GB'


def write_inputs(folder, num_nodes):
    """Returns the mapped edges and features."""
    np.save(folder / 'edges.npy', power_law(num_nodes))
    x = np.lib.format.open_memmap(
        folder / 'x.npy', 'w+', np.float32, (num_nodes, NUM_FEATURES)
    )
    np.random.default_rng(0).random(dtype=np.float32, out=x)
    x.flush()
    return torch.from_numpy(np.load(folder / 'edges.npy', 'c')), torch.from_numpy(x)


def run(folder, num_nodes, limit):
    edge_index, x = write_inputs(folder, num_nodes)
    hops = torch.randint(MAX_HOPS // 4, MAX_HOPS + 1, (num_nodes,))
    paths = folder / 'x.npy', folder / 'out.npy'
    smoothing = measured(smooth_file, *paths, edge_index, hops, memory_limit=limit)

    expected = Smoother.from_edge_index(edge_index, num_nodes).smooth(x[:, -1], hops)
    assert np.array_equal(np.load(paths[1], 'r')[:, -1], expected)
    return f'{num_nodes:,} nodes: smooth_file {smoothing}'


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--nodes', type=int, nargs='+', default=[10**6, 10**7])
    parser.add_argument('--memory-limit', type=int, default=3_500_000_000)
    parser.add_argument('--folder', default='.', help='on the disk to use')
    args = parser.parse_args()
    for position, num_nodes in enumerate([10_000, *args.nodes]):
        with TemporaryDirectory(dir=args.folder) as folder:
            report = run(Path(folder), num_nodes, args.memory_limit)
        if position > 0:  # The first run compiles.
            print(report, flush=True)
