"""Frozen embeddings with 1, 5 and 20 labels a class and on the graph's own split.

    python examples/benchmarks/embeddings.py --root data

Pre-trained models are kept in ROOT/embedding_models; delete it after a change.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import get_scorer
from torch_geometric.data import HeteroData

from torch_geometric_ndls import GPTGNN, embed, pretrain

sys.path.append(str(Path(__file__).parent / 'ndls'))
import graphs

STRENGTHS = (0.1, 1, 10)
LABELS = (1, 5, 20)
GRAPHS = [
    *('Cora', 'CiteSeer', 'PubMed', 'IMDB', 'HGB-DBLP', 'AMiner', 'Photo'),
    *('Actor', 'Tolokers', 'Minesweeper'),
]


def probe(z, nodes, split='test'):
    """The score of a logistic regression whose strength validation chooses."""
    train, val, scored = (nodes[f'{name}_mask'] for name in ('train', 'val', split))
    z, y = F.normalize(z), nodes.y
    scorer = get_scorer('roc_auc' if y.max() == 1 else 'accuracy')
    fits = [
        LogisticRegression(C=strength, max_iter=500).fit(z[train], y[train])
        for strength in STRENGTHS
    ]
    model = max(fits, key=lambda fit: scorer(fit, z[val], y[val]))
    return 100 * scorer(model, z[scored], y[scored])


def draw_labels(nodes, count, rng):
    """So many rows of each class, none of them for validation or test."""
    y, is_open = nodes.y.numpy(), ~(nodes.val_mask | nodes.test_mask).numpy()
    classes = (np.flatnonzero(is_open & (y == label)) for label in np.unique(y))
    return np.concatenate([rng.permutation(rows)[:count] for rows in classes])


def few_shot(z, nodes, count, split='test', draws=20):
    """The mean score of an untuned ridge head, with `count` labels a class."""
    z, y = F.normalize(z).numpy(), nodes.y.numpy()
    test = nodes[f'{split}_mask'].numpy()
    scorer = get_scorer('roc_auc' if y.max() == 1 else 'accuracy')
    rng, found = np.random.default_rng(0), []
    for _ in range(draws):
        train = draw_labels(nodes, count, rng)
        found.append(
            scorer(RidgeClassifier().fit(z[train], y[train]), z[test], y[test])
        )
    return 100 * np.mean(found)


def labelled_type(graph):
    return graphs.labelled_type(graph) if isinstance(graph, HeteroData) else None


def pretrained(name, graph, seed, args):
    folder = (args.models or args.root / 'embedding_models') / f'{name}-{seed}'
    if not folder.exists():
        model = pretrain(graph, labelled_type(graph), seed=seed, max_steps=args.steps)
        model.save(folder)
    return GPTGNN.load(folder)


def scores(name, graph, seed, args):
    node_type, nodes = labelled_type(graph), graphs.labelled_store(graph)
    model = pretrained(name, graph, seed, args)
    whole = embed(model, graph, node_type)
    model.encoder.prepare = model.prepare.with_closed_form(None)
    network = embed(model, graph, node_type)
    parts = {'Closed form': whole - network, 'Network': network, 'Both': whole}
    return {
        part: [*(few_shot(z, nodes, count) for count in LABELS), probe(z, nodes)]
        for part, z in parts.items()
    }


def make_parser(description, names):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument('--graphs', nargs='+', default=names)
    parser.add_argument('--steps', type=int)
    parser.add_argument('--max-nodes', type=int)
    parser.add_argument('--models', type=Path)
    parser.add_argument('--seeds', type=int, default=3)
    return parser


def main():
    args = make_parser(__doc__, GRAPHS).parse_args()
    warnings.filterwarnings('ignore', '.*(has no attributes|are means of)')
    for name in args.graphs:
        graph = graphs.load(name, args.root, max_nodes=args.max_nodes)
        runs = [scores(name, graph, seed, args) for seed in range(args.seeds)]
        for row in runs[0]:
            means = np.mean([run[row] for run in runs], axis=0)
            print(f'{name:<12}{row:<12}', *(f'{x:5.1f}' for x in means), flush=True)


if __name__ == '__main__':
    main()
