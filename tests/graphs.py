"""Small graphs and settings for the GNN tests."""

import torch
from torch_geometric.data import HeteroData
from torch_geometric.nn import HGTConv

from torch_geometric_ndls import HGTEncoder, PrepareGraph

BY = ('paper', 'by', 'author')
CITES = ('paper', 'cites', 'paper')
VENUE = ('paper', 'in', 'venue')
QUICK = {'max_steps': 2, 'eval_every': 2, 'batch_size': 32, 'width': 32, 'depth': 2}
WORDS = ['parsing trees', 'speech audio', 'word senses']


def academic(seed=0, num_papers=90, on_topic=0.9):
    """Three topics; authors and venues have no features, and no edge has a reverse."""
    generator = torch.Generator().manual_seed(seed)
    ids = torch.arange(num_papers)
    y = ids % 3

    def link(num_others, per_paper):
        paper = ids.repeat(per_paper)
        other = torch.randint(num_others, paper.shape, generator=generator)
        keeps = torch.rand(len(paper), generator=generator) < on_topic
        return torch.stack(
            [paper, torch.where(keeps, other // 3 * 3 + y[paper], other)]
        )

    graph = HeteroData()
    papers = graph['paper']
    papers.x = torch.eye(3, 8)[y] + torch.randn(num_papers, 8, generator=generator)
    papers.y = y
    papers.year = 2000 + ids * 10 // num_papers
    papers.title = [f'On {WORDS[topic]}' for topic in y]
    papers.train_mask = (papers.year >= 2003) & (papers.year < 2006)
    papers.val_mask = (papers.year >= 2006) & (papers.year < 2008)
    papers.test_mask = papers.year >= 2008
    graph['author'].num_nodes = num_papers // 3
    graph['author'].name_group = torch.arange(num_papers // 3) // 3
    graph['venue'].num_nodes = 6
    graph[BY].edge_index = link(num_papers // 3, 2)
    graph[CITES].edge_index = link(num_papers, 1)
    graph[VENUE].edge_index = link(6, 1)
    return graph


def small_encoder(graph, time_attr=None, **kwargs):
    """The same untrained encoder on every call."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        kwargs = {'hidden_channels': 16, 'heads': 2, **kwargs}
        return HGTEncoder.for_graph(graph, PrepareGraph(time_attr), **kwargs)


class StockHGT(torch.nn.Module):
    def __init__(self, graph, metadata=None):
        super().__init__()
        metadata = metadata or PrepareGraph()(graph).metadata()
        self.convs = torch.nn.ModuleList(HGTConv(-1, 16, metadata) for _ in range(2))

    def forward(self, x_dict, edge_index_dict):
        for conv in self.convs:
            x_dict = conv(x_dict, edge_index_dict)
        return x_dict


def same_weights(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(
        first[name].equal(second[name]) for name in first
    )


def pairs(edge_index):
    return set(map(tuple, edge_index.t().tolist()))
