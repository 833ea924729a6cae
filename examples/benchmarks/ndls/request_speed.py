"""What a bound classifier's answers cost, and how close those for new nodes are.

The default model is fitted on a graph without its last thousand nodes.
"""

import argparse
from pathlib import Path
from statistics import median

import torch
from graphs import load
from harness import print_table
from industrial import generate, seconds
from torch_geometric.data import Data
from torch_geometric.utils import degree, index_to_mask

from torch_geometric_ndls import NDLSClassifier


def take_out(data, count):
    """The graph without its last nodes, and those with their edges."""
    size = data.num_nodes - count
    for split in ('train', 'val', 'test'):
        if f'{split}_idx' in data:
            rows = data.pop(f'{split}_idx')
            data[f'{split}_mask'] = index_to_mask(rows[rows < size], data.num_nodes)
    touches = (data.edge_index >= size).any(dim=0)
    new = Data(data.x[size:], data.edge_index[:, touches])
    return data.subgraph(torch.arange(size)), new


def five_new_nodes(data, neighbors):
    ids = data.num_nodes + torch.arange(5).repeat(3)
    return Data(data.x[:5], torch.stack([ids, neighbors]))


def timings(clf, data):
    served, rows = clf.bind(data), torch.arange(5)
    by_degree = degree(data.edge_index[0], data.num_nodes).argsort(descending=True)
    usual = five_new_nodes(data, by_degree[data.num_nodes // 2 :][:15])
    at_hubs = five_new_nodes(data, by_degree[:15])
    requests = [
        lambda: served.predict(rows),
        lambda: served.predict(new=usual),
        lambda: served.predict(new=at_hubs),
    ]
    times = [median(seconds(request) for _ in range(51)) for request in requests]
    full = min(seconds(lambda: clf.predict(data, rows=rows)) for _ in range(2))
    return [f'{data.num_nodes:,}', *(f'{1000 * t:.3g}' for t in (full, *times))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--nodes', type=int, default=225_000)
    parser.add_argument('--classes', type=int, default=253)
    parser.add_argument('--dataset', help='such as PubMed, in place of a generated one')
    parser.add_argument('--root', type=Path, default=Path('data'))
    args = parser.parse_args()
    count = min(1000, args.nodes // 10)
    if args.dataset:
        data = load(args.dataset, args.root)
    else:
        data = generate(args.nodes + count, args.classes)
    old, new = take_out(data, count)
    clf = NDLSClassifier().fit(old)
    print(f'Chosen: {clf.best_params_}')

    full, served = clf.predict(data)[-count:], clf.bind(old).predict(new=new)
    y = data.y[-count:]
    print(f'Same class as a full pass: {(served == full).float().mean():.1%}')
    for name, predicted in (('served', served), ('a full pass', full)):
        print(f'Accuracy, {name}: {(predicted == y).float().mean():.1%}')
    header = ['Nodes', 'Full pass, ms', 'Known rows', 'New nodes', 'New nodes at hubs']
    small = [] if args.dataset else [generate(args.nodes // 10, args.classes)]
    print_table(header, [timings(clf, graph) for graph in (*small, old)])


if __name__ == '__main__':
    main()
