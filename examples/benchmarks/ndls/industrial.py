"""The default fit on a generated graph of the shape of the paper's industrial one.

It has a million nodes, 1.43 million edges, 64 features and 253 classes. The time is
also given in products of torch's CSR adjacency with the features.
"""

import argparse
import time

import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_torch_csr_tensor, to_undirected

from torch_geometric_ndls import NDLSClassifier


def generate(size, num_classes=253, homophily=0.7, signal=0.35):
    """Degrees have a heavy tail, and most edges join nodes of one class."""
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(size) % num_classes
    draws = torch.rand(3, round(1.43 * size), generator=generator, dtype=torch.double)
    source, target = (draws[0] * size).long(), (draws[1] ** 2 * size).long()
    alike = (target - y[target] + y[source]).clamp(max=size - 1)
    target = alike.where(draws[2] < homophily, target)
    x = torch.randn(size, 64, generator=generator)
    x += signal * torch.randn(num_classes, 64, generator=generator)[y]
    order = torch.randperm(size, generator=generator)
    train, val, test = order[: size * 9 // 200].tensor_split(
        [size // 200, size * 3 // 200]
    )
    edge_index = to_undirected(torch.stack([source, target]))
    return Data(x, edge_index, y=y, train_idx=train, val_idx=val, test_idx=test)


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def product_seconds(data):
    adjacency = to_torch_csr_tensor(data.edge_index, size=data.num_nodes)
    return sorted(seconds(lambda: adjacency @ data.x) for _ in range(5))[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--nodes', type=int, default=1_000_000)
    parser.add_argument('--classes', type=int, default=253)
    args = parser.parse_args()
    data = generate(args.nodes, args.classes)
    product, clf = product_seconds(data), NDLSClassifier()
    fit = seconds(lambda: clf.fit(data))
    import resource  # Not on Windows.

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f'Chosen: {clf.best_params_}')
    print(f'Fit: {fit:.1f} s, or {fit / product:.0f} products of {product:.2f} s')
    print(f'Peak memory: {peak:.2f} GB')
    print(f'Validation accuracy: {clf.best_score_:.1%}')
    print(f'Test accuracy: {clf.score(data):.1%}')


if __name__ == '__main__':
    main()
