"""Recommends movies from who rated what."""

import argparse
from pathlib import Path

import torch
import torch_geometric.transforms as T

from torch_geometric_ndls import LinkPrediction, finetune, pretrain
from torch_geometric_ndls.datasets import MovieTweetings

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', type=Path, default=Path('data'))
parser.add_argument('--steps', type=int, help='the length of every training run')
args = parser.parse_args()
torch.manual_seed(0)

# Hold out a tenth of the ratings
RATES = ('user', 'rates', 'movie')
graph = MovieTweetings(args.root / 'MovieTweetings')[0]
train, _, test = T.RandomLinkSplit(num_val=0, num_test=0.1, edge_types=RATES)(graph)

model = pretrain(train, 'user', max_steps=args.steps)
tuned = finetune(model, train, LinkPrediction(RATES), max_steps=args.steps)
print(tuned.evaluate(test))

movies, scores = tuned.recommend(graph, k=3, rows=[0])
print('For user 0:', [graph['movie'].title[movie] for movie in movies[0]])
print(tuned.score_pairs(graph, torch.tensor([[0, 0], [1, 2]])))
