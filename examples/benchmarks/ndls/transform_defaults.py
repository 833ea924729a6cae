"""Scores settings of the two transforms under a plain MLP, beside SGC and SIGN.

The defaults were chosen on this table's validation scores. `--split test` only reports.
Scores are accuracy, ROC AUC with two classes, and R² for Chameleon's amounts. The
mean is of the graphs with classes.
"""

import argparse
import copy
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from graphs import labelled_store, labelled_type, load
from sklearn.metrics import r2_score, roc_auc_score
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import MLP

from torch_geometric_ndls import NDLSFeatures, NDLSLabels

GRAPHS = 'Cora CiteSeer PubMed Photo CS IMDB Actor Tolokers Minesweeper Chameleon'
STEPS, STEPS_PER_CHECK, BATCH_SIZE = 300, 25, 256


def sign_blocks(data):
    """The labelled rows' features after 0 to 3 hops of the symmetric form."""
    rows = slice(None)
    if isinstance(data, HeteroData):
        position = data.node_types.index(labelled_type(data))
        data = data.to_homogeneous(['x'])
        rows = data.node_type == position
    graph = Data(data.x, data.edge_index)
    graph = T.Compose([T.ToUndirected(), T.AddRemainingSelfLoops(), T.SIGN(3)])(graph)
    return [graph[key][rows] for key in ('x', 'x1', 'x2', 'x3')]


def ndls(**settings):
    def features(data):
        node_type = labelled_type(data) if isinstance(data, HeteroData) else None
        return labelled_store(NDLSFeatures(node_types=node_type, **settings)(data)).x

    return features


def score(out, y):
    if y.is_floating_point():
        return 100 * r2_score(y, out[:, 0])
    if out.size(1) == 2:
        return 100 * roc_auc_score(y, out[:, 1])
    return 100 * float((out.argmax(dim=1) == y).float().mean())


def fit_predict(x, store, seed):
    """Probabilities or amounts for all rows, from the step that validates best."""
    torch.manual_seed(seed)
    y, train = store.y, store.train_mask.nonzero()[:, 0]
    is_amount = y.is_floating_point()
    offset = y[train].mean() if is_amount else None
    width = 1 if is_amount else int(y[train].max()) + 1
    model = MLP([x.size(1), 64, width], dropout=0.5, norm=None)
    optimizer = torch.optim.Adam(
        model.parameters(), 0.01, weight_decay=5e-4, fused=True
    )

    @torch.no_grad()
    def predict(model, x):
        out = model.eval()(x)
        return out + offset if is_amount else out.softmax(dim=1)

    best_score, x_val = -np.inf, x[store.val_mask]
    for step in range(1, STEPS + 1):
        rows = train[torch.randperm(len(train))[:BATCH_SIZE]]
        out = model.train()(x[rows])
        if is_amount:
            loss = F.mse_loss(out[:, 0] + offset, y[rows])
        else:
            loss = F.cross_entropy(out, y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % STEPS_PER_CHECK == 0:
            current = score(predict(model, x_val), y[store.val_mask])
            if current > best_score:
                best_score, best_model = current, copy.deepcopy(model)
    return predict(best_model, x)


def smooth_labels(data, scores, **settings):
    data = copy.copy(data)
    labelled_store(data).y_soft = scores
    return labelled_store(NDLSLabels(**settings)(data)).y_soft


FEATURES = {
    'No smoothing': lambda data: labelled_store(data).x,
    'SGC': lambda data: sign_blocks(data)[2],
    'SIGN': lambda data: torch.cat(sign_blocks(data), dim=1),
    'NDLSFeatures()': ndls(),
    'eps=0.05, max_hops=200, r=0': ndls(eps=0.05, max_hops=200, r=0),
}
RUNNERS_UP = [
    {'r': 0},
    {'r': 0.5},
    {'eps': 0.01},
    {'max_hops': 5},
    {'max_hops': 20},
    {'alpha': 0},
    {'alpha': 0.15},
]
LABELS = {
    'NDLSLabels()': {},
    'eps=0.05, r=0, alpha=0': {'eps': 0.05, 'r': 0, 'alpha': 0},
}


def run(data, inputs, seeds, split):
    """Yields the name and the score of each input and each smoothing of its classes."""
    store = labelled_store(data)
    rows = store[f'{split}_mask']
    for name, features in inputs.items():
        x = features(data)
        for seed in range(seeds):
            out = fit_predict(x, store, seed)
            yield name, score(out[rows], store.y[rows])
            if name in ('No smoothing', 'NDLSFeatures()') and out.size(1) > 1:
                for then, settings in LABELS.items():
                    smoothed = smooth_labels(data, out, **settings)
                    yield f'{name}, then {then}', score(smoothed[rows], store.y[rows])


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument('--graphs', nargs='+', default=GRAPHS.split())
    parser.add_argument('--seeds', type=int, default=3)
    parser.add_argument('--split', choices=['val', 'test'], default='val')
    parser.add_argument('--runners-up', action='store_true', help='of the defaults')
    args = parser.parse_args()
    others = {str(s): ndls(**s) for s in RUNNERS_UP} if args.runners_up else {}

    table = defaultdict(lambda: defaultdict(list))
    for graph in args.graphs:
        data = load(graph, args.root)
        for name, value in run(data, FEATURES | others, args.seeds, args.split):
            table[name][graph].append(value)
    print('Input', *args.graphs, 'Mean', sep=' | ')
    for name, row in table.items():
        means = {graph: np.mean(row.get(graph, np.nan)) for graph in args.graphs}
        overall = np.mean([means[graph] for graph in means if graph != 'Chameleon'])
        print(name, *(f'{v:.1f}' for v in [*means.values(), overall]), sep=' | ')
