"""Small classification problems, and classifiers that solve them quickly."""

import copy

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import to_undirected

from torch_geometric_ndls import NDLSClassifier, TorchModel

BUYS = ('user', 'buys', 'item')
# One value for every setting, so that validation has nothing to choose.
FIXED = {
    'scaling': 'columns',
    'components': None,
    'feature_eps': 0.1,
    'feature_hops': 5,
    'alpha': 0.1,
    'label_eps': 0.2,
    'label_hops': 3,
    'known_labels': True,
    'rounds': 1,
}
NO_GRAPH = FIXED | {'feature_eps': None, 'label_eps': None, 'rounds': 0}


def communities(size=300, homophily=0.85, noise=2.0, width=12):
    """Three classes with noisy features. A fifth train, and two fifths validate."""
    generator = torch.Generator().manual_seed(0)
    y, source = torch.arange(size) % 3, torch.arange(size).repeat(3)
    target = torch.randint(size, source.shape, generator=generator)
    alike = torch.rand(len(source), generator=generator) < homophily
    target = torch.where(alike, target // 3 * 3 + y[source], target)
    centres = torch.randn(3, width, generator=generator)
    part = torch.arange(size) % 5
    return Data(
        x=centres[y] + noise * torch.randn(size, width, generator=generator),
        y=y,
        edge_index=to_undirected(torch.stack([source, target])),
        train_mask=part == 0,
        val_mask=(part == 1) | (part == 2),
        test_mask=part > 2,
    )


def changed(data, **attrs):
    """A copy with other attributes; `None` removes one."""
    data = copy.copy(data)
    for key, value in attrs.items():
        data[key] = value
    return data


def multilabel(data):
    """Four labels, of which the last is never given."""
    rows = torch.tensor([[1.0, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, 0]])
    return changed(data, y=rows[data.y])


def small_mlp(**settings):
    return TorchModel(**{'hidden': [16], 'epochs': 20, 'lr': 0.05} | settings)


def fixed(estimator=None, **settings):
    estimator = small_mlp() if estimator is None else estimator
    return NDLSClassifier(estimator, **FIXED | settings)


# Blocks with one value for every other setting.
BLOCKS = ('own', 'smoothed', 'degree', 'means', 'extremes', 'directions', 'labels')
PLAIN = {'feature_eps': 0.1, 'feature_hops': 5, 'alpha': 0.0, 'label_eps': None}


def with_blocks(estimator=None, **settings):
    defaults = PLAIN | {'blocks': BLOCKS, 'rounds': 0}
    return fixed(estimator, **defaults | settings)


def split(store, size):
    part = torch.arange(size) % 5
    store.train_mask, store.val_mask, store.test_mask = part < 3, part == 3, part == 4
    return store


def shop(size=300, featureless=False):
    """A user's class is that of most of the items that they buy."""
    generator = torch.Generator().manual_seed(0)
    graph, y = HeteroData(), torch.arange(size) % 3
    users = torch.arange(size).repeat(4)
    items = torch.randint(60, users.shape, generator=generator)
    alike = torch.rand(len(users), generator=generator) < 0.8
    items = torch.where(alike, items // 3 * 3 + y[users], items)
    graph['user'].y, graph['user'].num_nodes, graph['item'].num_nodes = y, size, 60
    if not featureless:
        graph['user'].x = torch.randn(size, 2, generator=generator)
        graph['item'].x = torch.eye(3).repeat(20, 1)
    graph[BUYS].edge_index = torch.stack([users, items])
    split(graph['user'], size)
    return graph
