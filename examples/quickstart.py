"""Smooths a graph, pre-trains on another and fine-tunes. Nothing is downloaded."""

import torch
from sklearn.linear_model import LogisticRegression
from torch_geometric.data import HeteroData
from torch_geometric.datasets import KarateClub

from torch_geometric_ndls import (
    HGTEncoder,
    NDLSFeatures,
    NDLSLabels,
    NodeClassification,
    finetune,
    pretrain,
)


def make_toy_graph(num_papers=2000, num_topics=5, labels_per_class=20, seed=0):
    """Papers have noisy features, a year and a topic. Authors and venues have nothing.

    Authors and venues mostly keep to one topic, and papers mostly cite their own.
    """
    generator = torch.Generator().manual_seed(seed)

    def randint(high, *shape):
        return torch.randint(high, shape, generator=generator)

    def link(num_others, per_paper, on_topic):
        """Joins each paper to some nodes. Node `i` has the topic `i % num_topics`."""
        paper = torch.arange(num_papers).repeat(per_paper)
        strays = torch.rand(len(paper), generator=generator) > on_topic
        topic = torch.where(strays, randint(num_topics, len(paper)), y[paper])
        other = randint(num_others // num_topics, len(paper)) * num_topics + topic
        return torch.stack([paper, other])

    y = torch.arange(num_papers) % num_topics
    centres = torch.randn(num_topics, 64, generator=generator)
    graph = HeteroData()
    papers = graph['paper']
    papers.x = 0.2 * centres[y] + torch.randn(num_papers, 64, generator=generator)
    papers.y = y
    papers.year = 2010 + randint(12, num_papers)
    graph['author'].num_nodes = num_papers // 2
    graph['venue'].num_nodes = 4 * num_topics
    graph['paper', 'by', 'author'].edge_index = link(num_papers // 2, 3, 0.6)
    graph['paper', 'cites', 'paper'].edge_index = link(num_papers, 1, 0.5)
    graph['paper', 'in', 'venue'].edge_index = link(4 * num_topics, 1, 0.5)

    place = torch.arange(num_papers) // num_topics
    papers.train_mask = place < labels_per_class
    papers.test_mask = place >= 3 * labels_per_class
    papers.val_mask = ~papers.train_mask & ~papers.test_mask
    return graph


def main():
    # 1. NDLS in a data set pipeline: a logistic regression learns from four labels.
    data = KarateClub(transform=NDLSFeatures(eps=0.05))[0]
    print(f'KarateClub: nodes take {data.hops.min()} to {data.hops.max()} hops')
    train = data.train_mask
    regression = LogisticRegression().fit(data.x[train], data.y[train])
    data.y_soft = torch.from_numpy(regression.predict_proba(data.x))
    correct = NDLSLabels(max_hops=2)(data).y_soft.argmax(dim=1) == data.y
    print(f'Accuracy on the other nodes: {correct[~train].float().mean():.3f}')

    # 2. Pre-training reads no labels. Authors and venues have no features.
    graph = make_toy_graph()
    model = pretrain(graph, 'paper', max_steps=200, seed=0)
    print(f'Held-out edge MRR: {model.history[-1]["val_edge_mrr"]:.3f}')

    # 3. Fine-tuning on 20 labels per class.
    torch.manual_seed(0)
    encoders = {
        'from scratch': HGTEncoder.for_graph(graph),
        'pre-trained': model.encoder,
    }
    for name, encoder in encoders.items():
        tuned = finetune(encoder, graph, NodeClassification('paper'), seed=0)
        print(f'Test accuracy, {name}: {tuned.evaluate(graph)["accuracy"]:.3f}')


if __name__ == '__main__':
    main()
