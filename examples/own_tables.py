"""From tables and texts to a fine-tuned model: predicts movies' genres from ratings."""

import argparse
from pathlib import Path

import pandas as pd
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from torch_geometric.data import HeteroData

from torch_geometric_ndls import (
    FineTuned,
    NodeClassification,
    finetune,
    pretrain,
    transfer_split,
)
from torch_geometric_ndls.datasets import MovieTweetings
from torch_geometric_ndls.visualization import plot_history

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', type=Path, default=Path('data'))
parser.add_argument('--steps', type=int, default=400)
args = parser.parse_args()

# Two tables, as you might get them from a database.
movies_file, ratings_file = MovieTweetings(args.root / 'MovieTweetings').raw_paths
read = {'sep': '::', 'engine': 'python', 'encoding': 'utf-8'}
movies = pd.read_csv(movies_file, names=['movie', 'title', 'genres'], **read)
ratings = pd.read_csv(ratings_file, names=['user', 'movie', 'rating', 'time'], **read)

# Nodes: a type's ids are its row numbers. Users have no features, which is fine.
graph = HeteroData()
user_rows, user_ids = pd.factorize(ratings['user'])
graph['user'].num_nodes = len(user_ids)
words = TfidfVectorizer().fit_transform(movies['title'])
graph['movie'].x = torch.tensor(TruncatedSVD(64, random_state=0).fit_transform(words))
graph['movie'].title = movies['title'].tolist()

# Edges: one direction is enough, and times may have any unit.
movie_rows = pd.Index(movies['movie']).get_indexer(ratings['movie'])
rates = graph['user', 'rates', 'movie']
rates.edge_index = torch.stack([torch.tensor(user_rows), torch.tensor(movie_rows)])
rates.time = torch.tensor(ratings['time'].to_numpy())

# Labels: a column of 0 and 1 for each genre, and NaN where they are unknown.
genres = movies['genres'].str.get_dummies('|').where(movies['genres'].notna())
graph['movie'].y = torch.tensor(genres.to_numpy())
graph = transfer_split(graph, 'movie', label_fraction=0.1).finetune

model = pretrain(graph, 'movie', text_attr='title', max_steps=args.steps)
plot_history(model.history).savefig(args.root / 'history.png')

task = NodeClassification('movie')
tuned = finetune(model.encoder, graph, task, max_steps=args.steps)
tuned.save(args.root / 'genre_model')

tuned = FineTuned.load(args.root / 'genre_model')
print(tuned.evaluate(graph, 'test'))
movies['guess'] = genres.columns[tuned.predict_proba(graph).argmax(dim=1).numpy()]
print(movies[graph['movie'].test_mask.numpy()].tail())
