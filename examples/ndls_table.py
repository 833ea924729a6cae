"""The NDLS paper's table on the citation graphs, with the transforms and an MLP.

As in the paper, each stage tries a few depths. Validation chooses them and the epoch.
"""

import argparse
import copy
from collections import defaultdict
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import MLP

from torch_geometric_ndls import NDLSFeatures, NDLSLabels

PUBLISHED = {
    'MLP': {'Cora': 61.1, 'CiteSeer': 61.8, 'PubMed': 72.7},
    'MLP + NDLS-L': {'Cora': 83.9, 'CiteSeer': 73.1, 'PubMed': 81.1},
    'NDLS-F + MLP': {'Cora': 84.1, 'CiteSeer': 73.5, 'PubMed': 81.1},
    'NDLS': {'Cora': 84.6, 'CiteSeer': 73.7, 'PubMed': 81.4},
}
FEATURE_HOPS, LABEL_HOPS = (10, 20), (0, 2, 5, 10, 20, 40)


def accuracy(data, mask):
    return 100 * (data.y_soft[mask].argmax(dim=1) == data.y[mask]).float().mean()


def best(candidates):
    return max(candidates, key=lambda data: accuracy(data, data.val_mask))


def fit_predict(data, epochs):
    """Trains on rows, with no graph, and returns the graph with the model's scores."""
    x_train, y_train = data.x[data.train_mask], data.y[data.train_mask]
    x_val, y_val = data.x[data.val_mask], data.y[data.val_mask]
    model = MLP([data.num_features, 64, int(y_train.max()) + 1], dropout=0.5, norm=None)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05, weight_decay=5e-4)
    most_right = -1
    for _ in range(epochs):
        optimizer.zero_grad()
        F.cross_entropy(model.train()(F.dropout(x_train, 0.5)), y_train).backward()
        optimizer.step()
        right = (model.eval()(x_val).argmax(dim=1) == y_val).sum()
        if right > most_right:
            most_right, best_model = right, copy.deepcopy(model)
    return copy.copy(data).update({'y_soft': best_model(data.x).softmax(1).detach()})


def four_methods(data, epochs):
    plain = fit_predict(data, epochs)
    inputs = (NDLSFeatures(max_hops=hops, alpha=0)(data) for hops in FEATURE_HOPS)
    smoothed = best(fit_predict(each, epochs) for each in inputs)
    labels = [NDLSLabels(max_hops=hops, alpha=0) for hops in LABEL_HOPS]
    return {
        'MLP': plain,
        'MLP + NDLS-L': best(transform(plain) for transform in labels),
        'NDLS-F + MLP': smoothed,
        'NDLS': best(transform(smoothed) for transform in labels),
    }


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument('--graphs', nargs='+', default=list(PUBLISHED['MLP']))
    parser.add_argument('--seeds', type=int, default=3)
    parser.add_argument('--epochs', type=int, default=200)
    args = parser.parse_args()

    for name in args.graphs:
        data = T.NormalizeFeatures()(Planetoid(args.root / 'Planetoid', name)[0])
        scores = defaultdict(list)
        for seed in range(args.seeds):
            torch.manual_seed(seed)
            for method, out in four_methods(data, args.epochs).items():
                scores[method].append(accuracy(out, data.test_mask))
        for method, values in scores.items():
            std, mean = torch.std_mean(torch.stack(values), correction=0)
            paper = PUBLISHED[method][name]
            print(f'{name:9}{method:13}{mean:.1f} ± {std:.1f} (the paper has {paper})')
