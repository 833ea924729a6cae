"""The benchmark's problems: what to pre-train on, and what to fine-tune."""

import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import simple
import torch
from torch_geometric.data import HeteroData

from torch_geometric_ndls import (
    CandidateRanking,
    EdgeClassification,
    EdgeRegression,
    NeighborRanking,
    NodeClassification,
    Task,
    transfer_split,
)
from torch_geometric_ndls.datasets import MovieTweetings

sys.path += [str(Path(__file__).parents[2]), str(Path(__file__).parents[1] / 'ndls')]
import graphs
from acl import AUTHOR, TIMES, VENUE, load_acl, title_embeddings

LABEL_FRACTION = 0.1
RATES = ('user', 'rates', 'movie')
# Field transfer pre-trains on these, and fine-tunes on all the specialised venues.
GENERAL_VENUES = {
    *('aacl', 'acl', 'anlp', 'cl', 'coling', 'conll', 'eacl', 'emnlp', 'findings'),
    *('hlt', 'ijcnlp', 'naacl', 'tacl'),
}


@dataclass
class Problem:
    """Problems with the same `source` share their pre-trained models."""

    source: str
    pretrain_graph: HeteroData
    graph: HeteroData
    targets: str | None
    task: Task
    simple: Callable[..., dict]
    metric: str
    time_attr: str | None = None


def acl(root, task, transfer, sentences=False):
    graph, settings = copy.copy(cache_acl(root)), {}
    if sentences:
        graph['paper'].x = title_embeddings(root, graph['paper'].title)
    if transfer != 'field':
        settings.update(times=TIMES, time_attr='year')
    if transfer != 'time':
        special = torch.tensor([v not in GENERAL_VENUES for v in graph['venue'].name])
        settings.update(field=special[graph[VENUE].edge_index[1]])
    split = transfer_split(graph, 'paper', label_fraction=LABEL_FRACTION, **settings)
    task, method = {
        'venue': (NeighborRanking(VENUE), simple.titles_and_venue_counts),
        'author': (CandidateRanking(AUTHOR, 'name_group'), simple.most_papers),
    }[task]
    source = f'acl-{transfer}' + '-minilm' * sentences
    return Problem(source, *split, 'paper', task, method, 'mrr', 'year')


cache_acl = cache(load_acl)


def ratings(root, as_classes):
    """As in examples/ratings.py. The classes are ratings of 0-6, 7-8 and 9-10."""
    graph = MovieTweetings(root / 'MovieTweetings')[0]
    movies, edges = graph['movie'], graph[RATES]
    movies.x = torch.cat([movies.y, movies.release_year[:, None]], dim=1)
    edges.y = edges.pop('rating')
    task, method, metric = EdgeRegression(RATES), simple.rating_biases, 'rmse'
    if as_classes:
        edges.y = torch.bucketize(edges.y, torch.tensor([6, 8]))
        task, method, metric = (
            EdgeClassification(RATES),
            simple.class_shares,
            'accuracy',
        )
    times = edges.time.double().quantile(torch.tensor([0.2, 0.8, 0.9]).double())
    split = transfer_split(graph, RATES, times=times.tolist())
    return Problem('ratings', *split, 'movie', task, method, metric)


def nodes(root, name, few=False):
    """With `few`, 20 training labels a class are kept."""
    graph = graphs.load(name, root)
    store = graphs.labelled_store(graph)
    if few:
        train = store.train_mask.nonzero()[:, 0]
        generator = torch.Generator().manual_seed(0)
        train = train[torch.randperm(len(train), generator=generator)]
        for label in store.y[train].unique():
            store.train_mask[train[store.y[train] == label][20:]] = False
    node_type = graphs.labelled_type(graph) if isinstance(graph, HeteroData) else None
    metric = {'Tolokers': 'roc_auc', 'HGB-DBLP': 'macro_f1'}.get(name, 'accuracy')
    method = partial(simple.classifier, metric=metric)
    task = NodeClassification(node_type)
    return Problem(name, graph, graph, node_type, task, method, metric)


FEW_LABELS, MANY_LABELS = (
    ('Cora', 'CiteSeer', 'PubMed', 'AMiner'),
    ('IMDB', 'HGB-DBLP', 'Tolokers'),
)
PROBLEMS = {
    **{name: partial(nodes, name=name) for name in (*FEW_LABELS, *MANY_LABELS)},
    **{f'{name}-20': partial(nodes, name=name, few=True) for name in MANY_LABELS},
    'ratings': partial(ratings, as_classes=False),
    'rating-classes': partial(ratings, as_classes=True),
    **{
        f'{task}-{transfer}': partial(acl, task=task, transfer=transfer)
        for transfer in ('time', 'field', 'combined')
        for task in ('venue', 'author')
    },
    'venue-minilm': partial(acl, task='venue', transfer='time', sentences=True),
}
