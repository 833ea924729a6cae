"""Builds a `HeteroData` from the four tables of an academic graph.

    papers.csv.gz    paper, year, venue, title
    authors.csv.gz   author, name_group
    writes.csv.gz    author, paper, position
    cites.csv.gz     citing, cited

Ids are row numbers. Our tables come from the ACL Anthology and the ACL Anthology
Network (Radev et al.) and are not distributed; any tables of this layout will do.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from torch_geometric.data import HeteroData

# The last years of pre-training, training and validation; later papers are the test.
TIMES = 2013, 2016, 2017
AUTHOR = ('paper', 'by', 'author')
VENUE = ('paper', 'in', 'venue')


def load_acl(root, width=256):
    """Reads the tables in `root/acl`. Papers get `width` features of their titles."""
    papers, authors, writes, cites = (
        pd.read_csv(Path(root, 'acl', f'{name}.csv.gz'), keep_default_na=False)
        for name in ('papers', 'authors', 'writes', 'cites')
    )
    papers['venue'], venues = pd.factorize(papers['venue'], sort=True)

    graph = HeteroData()
    known = papers['title'][papers['year'] <= TIMES[1]]
    graph['paper'].x = title_features(papers['title'], known, width)
    graph['paper'].year = torch.tensor(papers['year'].to_numpy())
    graph['paper'].title = papers['title'].tolist()
    graph['author'].num_nodes = len(authors)
    graph['author'].name_group = torch.tensor(authors['name_group'].to_numpy())
    graph['venue'].num_nodes = len(venues)
    graph['venue'].name = venues.tolist()
    graph[AUTHOR].edge_index = edges(writes, 'paper', 'author')
    graph['paper', 'cites', 'paper'].edge_index = edges(cites, 'citing', 'cited')
    graph[VENUE].edge_index = edges(papers, 'paper', 'venue')
    return graph


def edges(table, source, destination):
    return torch.tensor(table[[source, destination]].to_numpy().T.copy())


def title_features(titles, known, width):
    """TF-IDF reduced by an SVD, both fitted on the `known` titles."""
    tfidf = TfidfVectorizer(min_df=2, sublinear_tf=True, dtype=np.float32)
    words = tfidf.fit_transform(known)
    svd = TruncatedSVD(min(width, words.shape[1] - 1), n_iter=3, random_state=0)
    return torch.from_numpy(svd.fit(words).transform(tfidf.transform(titles)))


def title_embeddings(root, titles):
    """Sentence embeddings, kept in `root/acl`. Needs sentence-transformers."""
    file = Path(root, 'acl', 'titles_minilm.pt')
    if not file.exists():
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer('sentence-transformers/all-MiniLM-L6-v2')
        torch.save(model.encode(titles, convert_to_tensor=True).cpu(), file)
    return torch.load(file)
