"""A baseline that is hard to beat: XGBoost on `[x, neighbour mean, neighbour max]`."""

import numpy as np
import torch
import torch.nn.functional as F
from graphs import labelled_store, labelled_type
from scipy.sparse import csr_array, hstack
from sklearn.metrics import f1_score
from torch_geometric.data import HeteroData
from torch_geometric.utils import degree, to_undirected
from xgboost import XGBClassifier, XGBRegressor


def columns(data):
    """With a mean and a maximum for each relation. Degrees stand in for missing `x`."""
    if not isinstance(data, HeteroData):
        return [data.x, *summaries(data.x, to_undirected(data.edge_index), len(data.x))]
    target, parts = labelled_type(data), []
    size = data[target].num_nodes
    for (source, _, other), edge_index in data.edge_index_dict.items():
        if source == target:
            counts = degree(edge_index[1], data[other].num_nodes)[:, None]
            parts += summaries(data[other].get('x', counts), edge_index.flip(0), size)
    return [data[target].get('x', torch.zeros(size, 1)), *parts]


def summaries(x, edge_index, size):
    source, target = edge_index[:, edge_index[1].argsort()]
    starts = torch.searchsorted(target, torch.arange(size))
    return [F.embedding_bag(source, x, starts, mode=mode) for mode in ('mean', 'max')]


def ten_lines(data, seed, trees):
    """Returns probabilities, values, or decisions at validation's best threshold."""
    store, x = labelled_store(data), columns(data)
    is_wide = sum(part.size(1) for part in x) > 100
    x = hstack([*map(csr_array, x)], 'csr') if is_wide else torch.cat(x, 1).numpy()
    y, train, val = (store[key].numpy() for key in ('y', 'train_mask', 'val_mask'))
    is_amount = y.ndim == 1 and y.dtype.kind == 'f'
    model = (XGBRegressor if is_amount else XGBClassifier)(
        n_estimators=trees,
        learning_rate=0.1,
        early_stopping_rounds=20,
        colsample_bytree=0.3 if is_wide else 1,
        max_bin=32 if is_wide else 256,
        random_state=seed,
        n_jobs=1,
    ).fit(x[train], y[train], eval_set=[(x[val], y[val])], verbose=False)
    out = model.predict(x) if is_amount else model.predict_proba(x)
    if y.ndim == 2:
        out = out > max(
            np.arange(0.1, 0.7, 0.05),
            key=lambda cut: f1_score(y[val], out[val] > cut, average='macro'),
        )
    return torch.tensor(out)
