"""Times `NDLSFeatures` on graphs the size of molecules, one by one and as a batch."""

import argparse

import torch
from smoothing_graphs import timed
from torch_geometric.data import Batch, Data

from torch_geometric_ndls import NDLSFeatures

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--graphs', type=int, default=1000)
    count = parser.parse_args().graphs
    torch.manual_seed(0)
    graphs = [
        Data(torch.randn(25, 16), torch.randint(25, (2, 50))) for _ in range(count)
    ]
    transform = NDLSFeatures()
    alone, singles = timed(lambda: [transform(graph) for graph in graphs], repeats=3)
    together, batch = timed(transform, Batch.from_data_list(graphs), repeats=3)
    torch.testing.assert_close(batch.x, torch.cat([graph.x for graph in singles]))
    print(
        f'Per graph: {1000 * alone / count:.2f} ms alone, '
        f'{1000 * together / count:.3f} ms in a batch'
    )
