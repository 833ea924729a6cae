"""Predicts MovieTweetings' later ratings from its earlier ones."""

import argparse
from pathlib import Path

import torch

from torch_geometric_ndls import EdgeRegression, finetune, pretrain, transfer_split
from torch_geometric_ndls.datasets import MovieTweetings

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', type=Path, default=Path('data'))
parser.add_argument('--steps', type=int, default=400)
args = parser.parse_args()

# The graph
graph = MovieTweetings(args.root / 'MovieTweetings')[0]
rates, movies = ('user', 'rates', 'movie'), graph['movie']
movies.x = torch.cat([movies.y, movies.release_year[:, None]], dim=1)  # Genres, year.

# Pre-train on who rated what. Then train, validate and test on ever later ratings.
times = graph[rates].time.double().quantile(torch.tensor([0.2, 0.8, 0.9]).double())
past, graph = transfer_split(graph, rates, times=times.tolist())
model = pretrain(past, 'movie', max_steps=args.steps)
tuned = finetune(model, graph, EdgeRegression(rates, 'rating'), max_steps=args.steps)
print(f'Test RMSE: {tuned.evaluate(graph, "test", known="train_mask")["rmse"]:.3f}')

# What the first user would give each of five movies, rated or not.
pairs = torch.cartesian_prod(torch.tensor([0]), torch.arange(5)).t()
print(tuned.score_pairs(graph, pairs, known='train_mask'))
