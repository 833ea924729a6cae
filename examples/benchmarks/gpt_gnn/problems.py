"""The benchmark's problems: what to pre-train on, and what to fine-tune."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import simple
import torch
from torch_geometric.data import HeteroData
from torch_geometric.datasets import IMDB

from torch_geometric_ndls import (
    CandidateRanking,
    EdgeClassification,
    NeighborRanking,
    NodeClassification,
    Task,
    transfer_split,
)
from torch_geometric_ndls.datasets import MovieTweetings

sys.path.append(str(Path(__file__).parents[2]))
from acl import AUTHOR, TIMES, VENUE, load_acl, title_features
from quickstart import make_toy_graph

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
    targets: str | list[str]
    task: Task
    simple: Callable[[HeteroData], dict]
    time_attr: str | None = None
    replace_features: tuple = ()


def acl(root, task, transfer):
    graph, settings = cache_acl(root), {}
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
    return Problem(f'acl-{transfer}', *split, 'paper', task, method, 'year')


cache_acl = cache(load_acl)


def ratings(root):
    """Ratings of 0-6, 7-8 and 9-10 are the classes; the last half is split by time."""
    graph = MovieTweetings(root / 'MovieTweetings')[0]
    movies, edges = graph['movie'], graph[RATES]
    movies.x = torch.cat([movies.y.nan_to_num(), movies.release_year[:, None] / 100], 1)
    edges.y = torch.bucketize(edges.pop('rating'), torch.tensor([6, 8]))
    times = edges.time.double().quantile(torch.tensor([0.5, 0.8, 0.85]).double())
    split = transfer_split(
        graph, RATES, times=times.tolist(), label_fraction=LABEL_FRACTION
    )
    task = EdgeClassification(RATES)
    return Problem('ratings', *split, 'movie', task, simple.mean_ratings)


def genres(root):
    graph = MovieTweetings(root / 'MovieTweetings')[0]
    movies = graph['movie']
    words = title_features(movies.title, movies.title, width=31)
    movies.x = torch.cat([words, movies.release_year[:, None] / 100], dim=1)
    split = transfer_split(graph, 'movie', label_fraction=LABEL_FRACTION)
    return node_problem('genres', split.finetune, 'movie')


def imdb(root, replace_features):
    name = 'imdb-replaced' if replace_features else 'imdb'
    graph = IMDB(root / 'IMDB')[0]
    return node_problem(name, graph, 'movie', replace_features=replace_features)


def toy(_):
    return node_problem('toy', make_toy_graph(), 'paper')


def node_problem(name, graph, node_type, **settings):
    method = partial(simple.neighbour_means, node_type=node_type)
    task = NodeClassification(node_type)
    return Problem(name, graph, graph, node_type, task, method, **settings)


PROBLEMS = {
    **{
        f'{task}-{transfer}': partial(acl, task=task, transfer=transfer)
        for transfer in ('time', 'field', 'combined')
        for task in ('venue', 'author')
    },
    'ratings': ratings,
    'genres': genres,
    'imdb': partial(imdb, replace_features=()),
    'imdb-replaced': partial(imdb, replace_features=('director', 'actor')),
    'toy': toy,
}
