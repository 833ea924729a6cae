"""Times each public call beside what a PyG user would call in its place.

    OMP_NUM_THREADS=1 python examples/benchmarks/all_calls.py --root data

Ours run at their defaults. The rivals that train have the epochs of PyG's examples.
Their epochs all cost the same, so a few are timed and the time is scaled up.
"""

import argparse
import copy
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from smoothing_graphs import timed
from torch_geometric.nn import GCN, CorrectAndSmooth, DeepGraphInfomax, SimpleConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor, to_undirected

from torch_geometric_ndls import (
    NDLSClassifier,
    NDLSFeatures,
    NDLSLabels,
    NeighborhoodFeatures,
    NodeClassification,
    embed,
    finetune,
    pretrain,
)

sys.path.append(str(Path(__file__).parent / 'ndls'))
from graphs import load

CHANNELS = 128
GCN_EPOCHS, INFOMAX_EPOCHS, TIMED_EPOCHS = 200, 300, 3


def read(name, root, max_nodes):
    """An undirected graph with scores. One without features gets random ones."""
    data = load(name, root, max_nodes)
    data.edge_index = to_undirected(data.edge_index, num_nodes=data.num_nodes)
    if data.x is None:
        data.x = torch.randn(data.num_nodes, CHANNELS)
    data.y_soft = torch.randn(data.num_nodes, int(data.y.max()) + 1).softmax(dim=1)
    return data


def seconds_to_train(model, loss, epochs):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def epoch():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return epochs * timed(epoch, repeats=TIMED_EPOCHS)[0]


def time_rivals(data):
    """The name and the seconds of each call's rival, on a CSR matrix where it helps."""
    x, y, train, size = data.x, data.y, data.train_mask, data.num_nodes
    edges, weights = gcn_norm(data.edge_index, num_nodes=size)
    adjacency = to_torch_csr_tensor(edges, weights, size)
    plain = to_torch_csr_tensor(data.edge_index, size=size)

    def make_gcn(width):
        return GCN(x.size(1), CHANNELS, 2, width, normalize=False)

    gcn = make_gcn(data.y_soft.size(1))
    infomax = DeepGraphInfomax(
        CHANNELS,
        make_gcn(CHANNELS),
        summary=lambda z, *_: z.mean(dim=0).sigmoid(),
        corruption=lambda x, adjacency: (x[torch.randperm(size)], adjacency),
    )
    supervised = seconds_to_train(
        gcn, lambda: F.cross_entropy(gcn(x, adjacency)[train], y[train]), GCN_EPOCHS
    )
    unsupervised = seconds_to_train(
        infomax, lambda: infomax.loss(*infomax(x, adjacency)), INFOMAX_EPOCHS
    )
    correct_and_smooth = CorrectAndSmooth(50, 1.0, 50, 0.8)

    @torch.no_grad()
    def best(function):
        return timed(function, repeats=2)[0]

    one_pass = best(lambda: gcn(x, adjacency))
    return {
        'NDLSFeatures': ('SIGN(3)', best(lambda: T.SIGN(3)(data))),
        'NDLSLabels': (
            'CorrectAndSmooth.smooth',
            best(
                lambda: correct_and_smooth.smooth(
                    data.y_soft.clone(), y[train], train, plain
                )
            ),
        ),
        'NeighborhoodFeatures': (
            'SimpleConv, mean and max',
            best(lambda: [SimpleConv(how)(x, plain) for how in ('mean', 'max')]),
        ),
        'NDLSClassifier.fit': ('Training a GCN', supervised),
        'NDLSClassifier.predict': ('A pass of that GCN', one_pass),
        'pretrain': ('Training DeepGraphInfomax', unsupervised),
        'embed': ('A pass of that GCN', one_pass),
        'finetune': ('Training a GCN', supervised),
    }


def time_ours(data, steps):
    seconds = {}

    def run(name, function, *args, repeats=1):
        seconds[name], result = timed(function, *args, repeats=repeats)
        return result

    blocks = NeighborhoodFeatures(['means', 'extremes'])
    for transform in NDLSFeatures(), NDLSLabels(), blocks:
        run(type(transform).__name__, transform, copy.copy(data), repeats=2)
    model = run('NDLSClassifier.fit', NDLSClassifier().fit, data)
    run('NDLSClassifier.predict', model.predict, data)
    model = run('pretrain', lambda: pretrain(data, max_steps=steps))
    run('embed', embed, model, data)
    task = NodeClassification()
    run('finetune', lambda: finetune(model, data, task, max_steps=steps))
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument('--graphs', nargs='+', default=['Photo', 'ogbn-arxiv'])
    parser.add_argument('--max-nodes', type=int)
    parser.add_argument('--steps', type=int)
    args = parser.parse_args()
    torch.manual_seed(0)

    time_ours(read(args.graphs[0], args.root, 600), steps=2)  # Loads the kernels.
    print('| Graph | Call | Seconds | Rival | Its seconds | Times as long |')
    print('|---|---|---|---|---|---|')
    for name in args.graphs:
        data = read(name, args.root, args.max_nodes)
        ours = time_ours(data, args.steps)
        for call, (rival, seconds) in time_rivals(data).items():
            cells = f'{ours[call]:.3g}', rival, f'{seconds:.3g}'
            row = name, f'`{call}`', *cells, f'{seconds / ours[call]:.2g}'
            print('|', ' | '.join(row), '|', flush=True)


if __name__ == '__main__':
    main()
