"""NDLS on Cora: smooth the features, train an MLP, smooth its predictions."""

import argparse
import copy
from pathlib import Path

import torch
import torch_geometric.transforms as T
from torch.nn.functional import cross_entropy, dropout
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import MLP

from torch_geometric_ndls import NDLSFeatures, NDLSLabels

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', default='data')
parser.add_argument('--seed', type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)


class SmoothedPlanetoid(Planetoid):
    @property
    def processed_dir(self):  # Keeps this cache apart from that of plain Cora.
        return f'{super().processed_dir}_ndls'


def accuracy(scores, mask):
    return float((scores.argmax(dim=1) == data.y[mask]).float().mean())


# 1. Smooth the features once. The data set keeps the result on disk.
# With alpha=0, both transforms take the paper's plain mean of hops.
transform = T.Compose([T.NormalizeFeatures(), NDLSFeatures(alpha=0)])
dataset = SmoothedPlanetoid(
    Path(args.root, 'Planetoid'), 'Cora', pre_transform=transform
)
data = dataset[0]
train, val, test = data.train_mask, data.val_mask, data.test_mask
print(f'Hops: median {data.hops.median()}, greatest {data.hops.max()}')

# 2. Train on rows, with no graph. Keep the epoch that validates best.
model = MLP([dataset.num_features, 64, dataset.num_classes], dropout=0.5, norm=None)
optimizer = torch.optim.Adam(model.parameters(), lr=0.05, weight_decay=5e-4)
best_accuracy = 0
for _ in range(200):
    optimizer.zero_grad()
    cross_entropy(model.train()(dropout(data.x[train], 0.5)), data.y[train]).backward()
    optimizer.step()
    if (score := accuracy(model.eval()(data.x[val]), val)) > best_accuracy:
        best_accuracy, best_model = score, copy.deepcopy(model)
data.y_soft = best_model(data.x).softmax(dim=1).detach()

# 3. Smooth the predictions, as deeply as validation asks for.
depths = 0, 2, 5, 10, 20
candidates = [NDLSLabels(max_hops=hops, alpha=0)(data).y_soft for hops in depths]
y_soft = max(candidates, key=lambda scores: accuracy(scores[val], val))

print(f'Validation accuracy: {accuracy(y_soft[val], val):.1%}')
print(f'Test accuracy: {accuracy(y_soft[test], test):.1%}')
