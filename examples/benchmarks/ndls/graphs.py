"""The graphs of the accuracy tables, each with one fixed split."""

import numpy as np
import torch
from torch_geometric import datasets
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import index_to_mask, to_undirected

SPLITS = ('train_mask', 'val_mask', 'test_mask')


def load(name, root, max_nodes=None):
    if name in ('Cora', 'CiteSeer', 'PubMed'):
        data = datasets.Planetoid(root / 'Planetoid', name)[0]
    elif name == 'CS':
        data = split_at_random(datasets.Coauthor(root / 'Coauthor', name)[0])
    elif name == 'Photo':
        data = split_at_random(datasets.Amazon(root / 'Amazon', name)[0])
    elif name in ('Flickr', 'Reddit', 'IMDB'):
        data = getattr(datasets, name)(str(root / name))[0]
    elif name == 'Actor':
        data = load_actor(root)
    else:
        raise ValueError(f'Unknown data set {name!r}')
    return data if max_nodes is None else shrink(data, max_nodes)


def labelled_store(data):
    return data['movie'] if isinstance(data, HeteroData) else data


def load_actor(root):
    """The first of ten splits: from Platonov et al.'s file, or PyG's download."""
    if not (root / 'actor.npz').exists():
        data = datasets.Actor(str(root / 'Actor'))[0]
        return data.update({key: data[key][:, 0] for key in SPLITS})
    arrays = {k: torch.from_numpy(v) for k, v in np.load(root / 'actor.npz').items()}
    return Data(
        x=arrays['node_features'].float(),
        y=arrays['node_labels'],
        edge_index=to_undirected(arrays['edges'].t()),
        **{key: arrays[f'{key}s'][0] for key in SPLITS},
    )


def split_at_random(data):
    """Half of the nodes train, a quarter validate and a quarter test, as in Flickr."""
    size = data.num_nodes
    order = torch.randperm(size, generator=torch.Generator().manual_seed(0))
    parts = order.tensor_split([size // 2, size * 3 // 4])
    for key, rows in zip(SPLITS, parts, strict=True):
        data[key] = index_to_mask(rows, size)
    return data


def shrink(data, max_nodes):
    store = labelled_store(data)
    rows = torch.cat([store[key].nonzero()[: max_nodes // 3, 0] for key in SPLITS])
    return data.subgraph({'movie': rows} if isinstance(data, HeteroData) else rows)


def without_test_nodes(data):
    return data.subgraph(data.train_mask | data.val_mask)
