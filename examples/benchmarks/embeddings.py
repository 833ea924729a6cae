"""Frozen embeddings under a logistic regression, beside what needs no pre-training.

    python examples/benchmarks/embeddings.py --root data

Pre-trained models are kept in ROOT/embedding_models; delete it after a change.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch_geometric.data import HeteroData

from torch_geometric_ndls import GPTGNN, HGTEncoder, Smoother, embed, pretrain

sys.path.append(str(Path(__file__).parent / 'ndls'))
import graphs

STRENGTHS = (0.1, 1, 10)
HOPS = (2, 4, 8, 16)


def probe(candidates, nodes, split='test'):
    """The accuracy of the embeddings and strength that validation chooses."""
    train, val, scored = (nodes[f'{name}_mask'] for name in ('train', 'val', split))
    fits = [
        (LogisticRegression(C=strength, max_iter=500).fit(z[train], nodes.y[train]), z)
        for z in map(F.normalize, candidates)
        for strength in STRENGTHS
    ]
    model, z = max(fits, key=lambda fit: fit[0].score(fit[1][val], nodes.y[val]))
    return 100 * model.score(z[scored], nodes.y[scored])


def scores(name, graph, seed, args):
    node_type = None
    if isinstance(graph, HeteroData):
        (node_type,) = graph.collect('y')
    nodes = graph[node_type] if node_type else graph

    folder = (args.models or args.root / 'embedding_models') / f'{name}-{seed}'
    if not folder.exists():
        pretrain(graph, node_type, seed=seed, max_steps=args.steps).save(folder)
    model = GPTGNN.load(folder)
    torch.manual_seed(seed)
    untrained = HGTEncoder(model.prepare)

    prepared = model.prepare(graph)
    x = (prepared[node_type] if node_type else prepared).x
    smoother = Smoother.from_data(graph)
    smoother = smoother.select(node_type) if node_type else smoother
    return {
        'Input': probe([x], nodes),
        'Smoothed input': probe([smoother.smooth(x, hops) for hops in HOPS], nodes),
        'Untrained encoder': probe([embed(untrained, graph, node_type)], nodes),
        'Pre-trained encoder': probe([embed(model, graph, node_type)], nodes),
    }


def make_parser(description, names):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument('--graphs', nargs='+', default=names)
    parser.add_argument('--steps', type=int)
    parser.add_argument('--max-nodes', type=int)
    return parser


def main():
    parser = make_parser(__doc__, ['Cora', 'CiteSeer', 'PubMed', 'AMiner', 'IMDB'])
    parser.add_argument('--models', type=Path)
    parser.add_argument('--seeds', type=int, default=3)
    args = parser.parse_args()
    warnings.filterwarnings('ignore', '.*(has no attributes|are means of)')
    for name in args.graphs:
        graph = graphs.load(name, args.root, max_nodes=args.max_nodes)
        runs = [scores(name, graph, seed, args) for seed in range(args.seeds)]
        for row in runs[0]:
            values = [run[row] for run in runs]
            print(f'{name:<10}{row:<22}{np.mean(values):5.1f} ± {np.std(values):.1f}')


if __name__ == '__main__':
    main()
