"""The time and memory of embedding a random graph whose features are a mapped file.

It needs Linux, and room for the features and the embeddings in a temporary folder.
"""

import argparse
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from torch_geometric_ndls import HGTEncoder, embed

EDGES_PER_NODE, BLOCK = 5, 50_000


def gigabytes(key):
    status = Path('/proc/self/status').read_text()
    return int(re.search(rf'{key}:\s*(\d+)', status)[1]) * 1024 / 1e9


def write_features(path, num_nodes, width):
    block = torch.randn(BLOCK, width).numpy()
    with path.open('wb') as file:
        header = {'descr': '<f4', 'fortran_order': False, 'shape': (num_nodes, width)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, num_nodes, BLOCK):
            file.write(block[: num_nodes - start].tobytes())
    return np.load(path, mmap_mode='r')


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--nodes', type=int, default=1_000_000)
    parser.add_argument('--width', type=int, default=256)
    args = parser.parse_args()
    torch.manual_seed(0)
    small = Data(torch.randn(1000, args.width), torch.randint(1000, (2, 5000)))
    encoder = HGTEncoder.for_graph(small)
    embed(encoder, small)  # Loads the kernels.

    with tempfile.TemporaryDirectory() as folder:
        x = write_features(Path(folder, 'x.npy'), args.nodes, args.width)
        data = Data(x, torch.randint(args.nodes, (2, EDGES_PER_NODE * args.nodes)))
        Path('/proc/self/clear_refs').write_text('5')  # Resets the peak.
        before, wall, cpu = gigabytes('VmRSS'), time.perf_counter(), time.process_time()
        embed(encoder, data, out=Path(folder, 'z.npy'))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = gigabytes('VmHWM')
    print(
        f'{args.nodes:,} nodes: {wall:.0f} s ({cpu:.0f} s of CPU time), '
        f'{peak - before:.2f} GB added, {peak:.2f} GB in all'
    )


if __name__ == '__main__':
    main()
