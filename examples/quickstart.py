"""Classifies the papers of a generated graph in three ways. Nothing is downloaded."""

import torch
from sklearn.linear_model import LogisticRegression
from torch_geometric.data import HeteroData

from torch_geometric_ndls import (
    NDLSClassifier,
    NDLSFeatures,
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
    graph = make_toy_graph()
    papers = graph['paper']
    train, test = papers.train_mask, papers.test_mask
    print(f'{papers.num_nodes} papers, {int(train.sum())} labels. Test accuracy:')

    # 1. A model of your own, without the graph and after the transform.
    smoothed = NDLSFeatures()(graph)['paper'].x
    for name, x in ('alone', papers.x), ('after NDLSFeatures', smoothed):
        regression = LogisticRegression().fit(x[train], papers.y[train])
        accuracy = regression.score(x[test], papers.y[test])
        print(f'  {accuracy:.3f}  a logistic regression {name}')

    # 2. The classifier chooses its settings on the validation split.
    classifier = NDLSClassifier().fit(graph)
    print(f'  {classifier.evaluate(graph)["accuracy"]:.3f}  NDLSClassifier')

    # 3. Pre-training reads no labels, and fine-tuning needs few.
    model = pretrain(graph, 'paper', max_steps=200)
    tuned = finetune(model, graph, NodeClassification('paper'))
    print(f'  {tuned.evaluate(graph)["accuracy"]:.3f}  pre-trained and fine-tuned')


if __name__ == '__main__':
    main()
