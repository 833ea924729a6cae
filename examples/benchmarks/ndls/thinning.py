"""Accuracy as a graph loses features, edges or training labels."""

import copy

import baselines
import pipelines
import torch
from harness import Benchmark, make_parser, print_table
from torch_geometric.utils import index_to_mask, to_undirected

SHARES = [1.0, 0.5, 0.25, 0.1]


def some(values, share):
    """A fixed random part, which holds each smaller part."""
    order = torch.randperm(len(values), generator=torch.Generator().manual_seed(0))
    return values[order[: max(round(share * len(values)), 1)]]


def thin_features(data, share):
    """The other nodes' features become zeros."""
    kept = index_to_mask(some(torch.arange(data.num_nodes), share), data.num_nodes)
    data.x = data.x * kept[:, None]


def thin_edges(data, share):
    pairs = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    data.edge_index = to_undirected(some(pairs.t(), share).t())


def thin_labels(data, share):
    train = data.train_mask.nonzero()[:, 0]
    y = data.y[train]
    kept = torch.cat([some(train[y == label], share) for label in y.unique()])
    data.train_mask = index_to_mask(kept, data.num_nodes)


THINNINGS = {'Features': thin_features, 'Edges': thin_edges, 'Labels': thin_labels}


def main():
    parser = make_parser(__doc__, ['PubMed'])
    parser.add_argument('--shares', nargs='+', type=float, default=SHARES)
    bench, lines = Benchmark(parser.parse_args()), []
    trainers = {
        'SGC': baselines.table(bench.epochs)['SGC'],
        'NDLSClassifier()': (pipelines.trainer(bench), [{}]),
    }
    for graph in bench.args.datasets:
        whole = bench.load(graph)
        for kind, thin in THINNINGS.items():
            cells = {name: [] for name in trainers}
            for share in bench.args.shares:
                data, key = copy.copy(whole), graph
                if share < 1:
                    thin(data, share)
                    key = f'{graph}, {share} of {kind}'
                for name, (train, configs) in trainers.items():
                    cells[name].append(
                        bench.row(key, name, train, data, configs).format()
                    )
            lines += [[graph, kind, name, *row] for name, row in cells.items()]
    shares = [f'{share:.0%} kept' for share in bench.args.shares]
    print_table(['Graph', 'Thinned', 'Method', *shares], lines)


if __name__ == '__main__':
    main()
