"""The graphs and models of the folder `v2`. Changing them voids the fixtures."""

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from torch_geometric.data import Data, HeteroData

import torch_geometric_ndls as ndls

from .cases import BY, RUN, VENUE, citations, library, link

BUYS = ('user', 'buys', 'item')
CHECKPOINT = {**RUN, 'max_steps': 4, 'eval_every': 2}


def split(store, count):
    place = torch.arange(count) * 5 // count
    store.train_mask, store.val_mask, store.test_mask = place < 3, place == 3, place > 3


def shop(timed=False):
    """Named columns with gaps and an outlier, a bag of words, and edge features."""
    random, y = np.random.RandomState(2), np.arange(150) % 3
    x = np.eye(3, 4)[y] + random.randn(150, 4)
    x[::11, 1], x[7, 2] = np.nan, 1e5
    graph = HeteroData()
    users, edges = graph['user'], graph[BUYS]
    users.x, users.num_nodes = pd.DataFrame(x, columns=list('abcd')), 150
    users.y, users.spent = np.array(['cat', 'dog', 'eel'])[y], torch.tensor(x[:, 0])
    words = random.rand(30, 70) < 0.1 + 0.3 * (np.arange(70) % 3 == y[:30, None])
    graph['item'].x = torch.tensor(words * random.randint(1, 4, words.shape)).float()
    edges.edge_index = link(random, y, 30, 2)
    edges.edge_index = edges.edge_index[:, edges.edge_index[0].argsort(stable=True)]
    edges.edge_weight = torch.tensor(random.rand(300) + 0.5).float()
    edges.edge_attr = torch.tensor(random.randn(300, 2)).float()
    edges.stars = (edges.edge_index[1] % 3 + edges.edge_attr[:, 0]).round()
    edges.liked = (edges.stars > 1).long()
    split(users, 150)
    split(edges, 300)
    if timed:
        users.time = pd.Series(pd.date_range('2024-01-01', periods=150))
        edges.time = users.time.to_numpy()[edges.edge_index[0]]
    return graph


def timed_shop():
    return shop(timed=True)


def texts():
    random, y = np.random.RandomState(3), np.arange(150) % 3
    words = random.rand(150, 70) < 0.05 + 0.1 * (np.arange(70) % 3 == y[:, None])
    x = torch.tensor(words * random.randint(1, 4, words.shape)).float()
    data = Data(x, link(random, y, 150, 3), y=torch.tensor(y))
    split(data, 150)
    return data


def featureless():
    data = citations()
    data.num_nodes, data.x = 150, None
    return data


def with_labels(make):
    data = citations()
    data.y = make(data)
    return data


def amounts():
    return with_labels(lambda data: data.x[:, 0].double() + data.y)


def two_classes():
    return with_labels(lambda data: (data.y == 1).long())


def tags():
    return with_labels(lambda data: (data.x[:, :3] > 0.5).long())


def new_encoder(graph, time_attr=None):
    torch.manual_seed(0)
    prepare = ndls.PrepareGraph(time_attr)
    return ndls.HGTEncoder.for_graph(
        graph, prepare, hidden_channels=4, heads=2, num_layers=2
    )


def mlp(**settings):
    return ndls.NDLSClassifier(ndls.TorchModel(hidden=[4], epochs=20), **settings)


ALL = ['own', 'smoothed', 'degree', 'means', 'extremes', 'edges', 'labels']
ONE_FIT = {'feature_eps': 0.1, 'feature_hops': 4, 'alpha': 0.15, 'label_eps': 0.2}
TREES = {**ONE_FIT, 'blocks': ['own', 'means'], 'model': 'trees', 'scaling': 'columns'}
# Each row model's graph, and a function that builds it.
ROW_MODELS = {
    'default': (citations, ndls.NDLSClassifier),
    'blocks': (shop, lambda: mlp(blocks=ALL, rounds=0, **ONE_FIT)),
    'timed': (timed_shop, lambda: mlp(blocks=ALL, rounds=0, **ONE_FIT)),
    'rows': (texts, lambda: mlp(scaling='rows', components=8, **ONE_FIT)),
    'words': (texts, lambda: mlp(scaling='columns', rounds=0, **ONE_FIT)),
    'structure': (featureless, lambda: mlp(rounds=0, **ONE_FIT)),
    'trees': (citations, lambda: ndls.NDLSClassifier(rounds=0, **TREES)),
    'two_trees': (two_classes, lambda: ndls.NDLSClassifier(rounds=0, **TREES)),
    'tag_trees': (tags, lambda: ndls.NDLSClassifier(rounds=0, **TREES)),
    'amount_trees': (amounts, lambda: ndls.NDLSRegressor(**TREES)),
    'amounts': (amounts, lambda: ndls.NDLSRegressor(ndls.TorchModel(hidden=[4]))),
    'linear': (citations, lambda: ndls.NDLSClassifier(LogisticRegression())),
    'forest': (
        citations,
        lambda: ndls.NDLSClassifier(RandomForestClassifier(2), rounds=0, **ONE_FIT),
    ),
}
# Only joblib stores a module of the user's.
PICKLED = {'module': (citations, lambda: ndls.NDLSClassifier(torch.nn.Linear(6, 3)))}

# Each pre-trained model's graph, target type and time attribute.
PRETRAINED = {
    'pretrained': (shop, 'user', None),
    'pretrained_words': (texts, None, None),
    'pretrained_structure': (featureless, None, None),
    'pretrained_library': (library, 'paper', 'year'),
}
# Each fine-tuned model's graph, time attribute and task.
TUNED = {
    'nodes': (shop, None, lambda: ndls.NodeClassification('user')),
    'timed_nodes': (timed_shop, None, lambda: ndls.NodeClassification('user')),
    'tags': (tags, None, ndls.NodeClassification),
    'node_amounts': (shop, None, lambda: ndls.NodeRegression('user', 'spent')),
    'edges': (
        shop,
        None,
        lambda: ndls.EdgeClassification(BUYS, 'liked', feature_attr='edge_attr'),
    ),
    'edge_amounts': (timed_shop, None, lambda: ndls.EdgeRegression(BUYS, 'stars')),
    'links': (shop, None, lambda: ndls.LinkPrediction(BUYS, k=5)),
    'neighbors': (library, 'year', lambda: ndls.NeighborRanking(VENUE)),
    'candidates': (library, 'year', lambda: ndls.CandidateRanking(BY, 'name_group')),
}


def pretraining(**options):
    graph = texts()
    options = {**CHECKPOINT, 'queue_size': 8, **options}
    return ndls.pretrain(graph, encoder=new_encoder(graph), **options)


def finetuning(**options):
    graph = texts()
    job = new_encoder(graph), graph, ndls.NodeClassification()
    return ndls.finetune(*job, blend=False, **CHECKPOINT, **options)


def tuned_answers(tuned, graph):
    """What a fine-tuned model says without and with the training labels."""
    if isinstance(tuned.task, ndls.LinkPrediction):
        return list(tuned.recommend(graph, 5))
    return [tuned.predict_proba(graph, known=k).to_dense() for k in (None, 'train')]


def row_answers(model, graph):
    is_regressor = isinstance(model, ndls.NDLSRegressor)
    predict = model.predict if is_regressor else model.predict_proba
    return [predict(graph, known=known) for known in (None, 'train_mask')]
