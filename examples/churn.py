"""From tables to a model: will a user rate another movie within 30 days?"""

import argparse
from pathlib import Path

import pandas as pd

from torch_geometric_ndls import NDLSClassifier, from_tables
from torch_geometric_ndls.datasets import MovieTweetings

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', type=Path, default=Path('data'))
parser.add_argument('--users', type=int, help='Keep only this many users')
args = parser.parse_args()

movies_file, ratings_file = MovieTweetings(args.root / 'MovieTweetings').raw_paths
read = {'sep': '::', 'engine': 'python', 'encoding': 'utf-8'}
movies = pd.read_csv(movies_file, names=['id', 'title', 'genres'], **read)
ratings = pd.read_csv(ratings_file, names=['user', 'movie', 'stars', 'at'], **read)
ratings['at'] = pd.to_datetime(ratings['at'], unit='s')
users = pd.DataFrame({'id': ratings['user'].unique()[: args.users]})
ratings = ratings[ratings['user'].isin(users['id'])]

# The question is asked on the first of each month, of last month's users.
month = pd.Timedelta(days=30)
questions = []
for day in pd.date_range('2013-04-01', '2013-08-01', freq='MS'):
    before = ratings['user'][ratings['at'].between(day - month, day)]
    after = ratings['user'][ratings['at'].between(day, day + month, 'right')]
    asked = pd.DataFrame({'user': before.unique(), 'at': day})
    questions.append(asked.assign(returns=asked['user'].isin(after)))

graph = from_tables(
    {
        'users': users,
        'movies': movies,
        'ratings': ratings,
        'task': pd.concat(questions),
    },
    keys={'users': 'id', 'movies': 'id'},
    links={'ratings': {'user': 'users', 'movie': 'movies'}, 'task': {'user': 'users'}},
    times={'ratings': 'at', 'task': 'at'},
    target=('task', 'returns'),
    split=('2013-07-01', '2013-08-01'),
    horizon=month,
)
model = NDLSClassifier().fit(graph)
print(f'Test ROC AUC: {model.evaluate(graph)["roc_auc"]:.3f}')
