"""The graphs and settings of the stored models. Changing them voids the fixtures."""

from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphSAGE

import torch_geometric_ndls as ndls

BY, VENUE = ('paper', 'by', 'author'), ('paper', 'in', 'venue')
RUN = {'max_steps': 12, 'batch_size': 32, 'width': 32, 'depth': 2}
CHECKPOINT = {**RUN, 'max_steps': 4, 'eval_every': 2}
TASKS = {
    'nodes': lambda: ndls.NodeClassification('paper'),
    'multilabel': lambda: ndls.NodeClassification('paper', 'tags'),
    'edges': lambda: ndls.EdgeClassification(BY),
    'neighbors': lambda: ndls.NeighborRanking(VENUE),
    'candidates': lambda: ndls.CandidateRanking(BY, 'name_group'),
}


def link(random, y, num_others, per_node):
    """Joins each node to others, mostly of its class."""
    node = np.tile(np.arange(len(y)), per_node)
    other = random.randint(num_others, size=len(node))
    other = np.where(random.rand(len(node)) < 0.7, other // 3 * 3 + y[node], other)
    return torch.tensor(np.stack([node, other]))


def features(random, y):
    return torch.tensor(np.eye(3, 6)[y] + random.randn(len(y), 6)).float()


def library():
    """Papers that are split by year, with authors and venues that have no features."""
    random, y = np.random.RandomState(0), np.arange(120) % 3
    graph = HeteroData()
    papers = graph['paper']
    papers.x, papers.y = features(random, y), torch.tensor(y)
    papers.tags = (papers.x[:, :3] > 0.5).long()
    papers.year = 2000 + torch.arange(120) // 12
    graph['author'].num_nodes, graph['venue'].num_nodes = 30, 6
    graph['author'].name_group = torch.arange(30) // 3
    graph[BY].edge_index = link(random, y, 30, 2)
    graph[BY].y = graph[BY].edge_index[1] % 2
    graph[VENUE].edge_index = link(random, y, 6, 1)
    by_year = papers.year[graph[BY].edge_index[0]]
    for store, year in ((papers, papers.year), (graph[BY], by_year)):
        store.train_mask = (year >= 2003) & (year < 2006)
        store.val_mask = (year >= 2006) & (year < 2008)
        store.test_mask = year >= 2008
    return graph


def citations():
    random, y = np.random.RandomState(1), np.arange(150) % 3
    data = Data(features(random, y), link(random, y, 150, 3), y=torch.tensor(y))
    place = torch.arange(150) // 30
    data.train_mask, data.val_mask, data.test_mask = place < 2, place == 2, place > 2
    return data


def own_encoder():
    return GraphSAGE(6, 4, num_layers=2)


def new_encoder():
    torch.manual_seed(0)
    return ndls.HGTEncoder.for_graph(citations(), hidden_channels=4, heads=2)


def stored_encoder():
    folder = Path(__file__).parent / 'v1' / 'own_encoder'
    return ndls.GPTGNN.load(folder, encoder=own_encoder()).encoder


FINETUNING = {'finetuning_new': new_encoder, 'finetuning_trained': stored_encoder}
