"""Methods without a GNN. Each sees the edges that the GNN sees, chooses its settings
on the validation split, and returns its score there and on the test split.
"""

from itertools import product

import numpy as np
import scipy.sparse
import scipy.stats
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.preprocessing import OneHotEncoder

from torch_geometric_ndls import NDLSClassifier

STRENGTHS = (0.01, 0.1, 1, 10, 100)


def best_on_validation(options, store, score):
    """`score(option, rows)` of the option that is best on the validation rows."""
    val, test = store.val_mask.numpy(), store.test_mask.numpy()
    best = max(options, key=lambda option: score(option, val))
    return {'val': float(score(best, val)), 'test': float(score(best, test))}


def adjacency(graph, edge_type):
    src, dst = graph[edge_type].edge_index.numpy()
    shape = graph[edge_type[0]].num_nodes, graph[edge_type[2]].num_nodes
    return scipy.sparse.csr_array((np.ones(len(src), 'float32'), (src, dst)), shape)


def titles_and_venue_counts(graph, seed):
    """Mixes regressions on the titles, of the training papers and of all visible ones,
    with the venues of the authors' visible papers.
    """
    papers = graph['paper']
    x, train = papers.x.numpy(), papers.train_mask.numpy()
    visible = train | papers.known_mask.numpy()
    venues = adjacency(graph, ('paper', 'in', 'venue')).toarray()
    venue = venues.argmax(axis=1)

    def regression(rows, strength):
        model = LogisticRegression(C=strength, tol=1e-3, max_iter=500).fit(
            x[rows], venue[rows]
        )
        proba = np.zeros_like(venues)
        proba[:, model.classes_] = model.predict_proba(x)
        return proba

    recent, older = [regression(train, c) for c in (10, 30)], regression(visible, 10)
    writes = adjacency(graph, ('paper', 'by', 'author'))
    counts = writes @ (writes.T @ (venues * visible[:, None]))
    counts /= counts.sum(axis=1, keepdims=True).clip(min=1)

    def mrr(option, rows):
        titles, older_weight, count_weight = option
        scores = titles[rows] + older_weight * older[rows] + count_weight * counts[rows]
        own = np.take_along_axis(scores, venue[rows, None], axis=1)
        ranks = (scores > own).sum(axis=1) + ((scores == own).sum(axis=1) + 1) / 2
        return (1 / ranks).mean()

    options = product(recent, (0, 0.3, 1, 3), (0, 0.3, 0.6, 1, 2, 4))
    return best_on_validation(options, papers, mrr)


def most_papers(graph, seed):
    """Ranks namesakes by their number of visible papers."""
    papers, group = graph['paper'], graph['author'].name_group.numpy()
    paper, author = graph['paper', 'by', 'author'].edge_index.numpy()
    visible = (papers.train_mask | papers.known_mask).numpy()
    count = np.bincount(author[visible[paper]], minlength=len(group))
    rank = np.full(len(group), np.nan)
    for name in np.flatnonzero(np.bincount(group[count > 0]) > 1):
        rivals = (group == name) & (count > 0)
        rank[rivals] = scipy.stats.rankdata(-count[rivals])
    return best_on_validation(
        [rank], papers, lambda rank, rows: np.nanmean(1 / rank[author[rows[paper]]])
    )


def classifier(graph, seed, metric):
    model = NDLSClassifier(seed=seed).fit(graph)
    splits = ('val', 'test')
    return {s: model.evaluate(graph, s, known='train_mask')[metric] for s in splits}


def ends_of_ratings(graph):
    """The ratings, and for each a row that marks its user and its movie."""
    edges = graph['user', 'rates', 'movie']
    ends = OneHotEncoder().fit_transform(edges.edge_index.t().numpy())
    return edges, ends, edges.y.numpy(), edges.train_mask.numpy()


def rating_biases(graph, seed):
    """The overall mean plus a shrunken offset for the user and one for the movie."""
    edges, ends, y, train = ends_of_ratings(graph)
    fitted = (Ridge(alpha).fit(ends[train], y[train]) for alpha in (1, 2, 3, 5, 10))
    scores = best_on_validation(
        fitted,
        edges,
        lambda m, at: -root_mean_squared_error(y[at], m.predict(ends[at])),
    )
    return {split: -score for split, score in scores.items()}


def class_shares(graph, seed):
    """A regression on the classes' shares in both ends' other ratings."""
    edges, _, y, train = ends_of_ratings(graph)
    own, columns = np.eye(3)[y] * train[:, None], []
    for end in edges.edge_index.numpy():
        totals = np.zeros((end.max() + 1, 3))
        np.add.at(totals, end, own)
        others = totals[end] - own + 3 * own[train].mean(axis=0)
        columns.append(others / others.sum(axis=1, keepdims=True))
    x = np.hstack(columns)
    fitted = (LogisticRegression(C=c).fit(x[train], y[train]) for c in STRENGTHS)
    return best_on_validation(fitted, edges, lambda m, at: m.score(x[at], y[at]))
