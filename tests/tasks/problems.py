"""One graph with labels for every task, ours and a user's."""

import runpy
from pathlib import Path

import torch

from tests.graphs import BY, QUICK, VENUE, academic, small_encoder
from torch_geometric_ndls import (
    CandidateRanking,
    EdgeClassification,
    EdgeRegression,
    EdgeTask,
    NeighborRanking,
    NodeClassification,
    NodeRegression,
    NodeTask,
    finetune,
)

Counts = runpy.run_path(Path(__file__).parents[2] / 'examples/own_task.py')['Counts']

TASKS = {
    'node': NodeClassification('paper'),
    'multilabel': NodeClassification('paper', 'tags'),
    'amount': NodeRegression('paper', 'amount'),
    'edge': EdgeClassification(BY),
    'rating': EdgeRegression(BY, 'amount'),
    'neighbor': NeighborRanking(VENUE),
    'candidate': CandidateRanking(BY, group_attr='name_group'),
    'own node': NodeTask(Counts('y'), 'paper'),
    'own edge': EdgeTask(Counts('y'), BY, head=torch.nn.Linear),
}
OF_EDGES = ('edge', 'rating', 'candidate', 'own edge')


def labelled_graph(change=None):
    """With `change`, those papers' labels, venues and authors become other ones."""
    graph = academic()
    papers, by = graph['paper'], graph[BY]
    paper, author = by.edge_index
    by.y = author % 2
    for split in ('train_mask', 'val_mask', 'test_mask'):
        by[split] = papers[split][paper]
    tags = [papers.y == 0, papers.y > 0, papers.x[:, 0] > 0]
    papers.tags = torch.stack(tags, dim=1).long()
    if change is not None:
        name, changed = change
        papers.y[changed] = (papers.y[changed] + 1) % 3
        papers.tags[changed] = 1 - papers.tags[changed]
        by.y[changed[paper]] = 1 - by.y[changed[paper]]
        if name == 'neighbor':
            venue = graph[VENUE].edge_index[1]
            venue[changed] = (venue[changed] + 1) % 6
        if name == 'candidate':  # To a namesake.
            moved = author[changed[paper]]
            by.edge_index[1, changed[paper]] = moved // 3 * 3 + (moved + 1) % 3
    papers.amount, by.amount = 1000 + 10.0 * papers.y, 3 + by.y / 2
    # The user's own reverses must be hidden too.
    graph['venue', 'has', 'paper'].edge_index = graph[VENUE].edge_index.flip(0)
    graph['author', 'wrote', 'paper'].edge_index = by.edge_index.flip(0)
    return graph


def tune(name, graph, **settings):
    """Under the time rule, since the papers are split by year."""
    encoder = small_encoder(graph, 'year', num_layers=2)
    return finetune(encoder, graph, TASKS[name], **QUICK | {'blend': False} | settings)


def proba(model, graph, **options):
    return model.predict_proba(graph, **options).to_dense()


def paper_of_rows(name, graph):
    return graph[BY].edge_index[0] if name in OF_EDGES else torch.arange(90)
