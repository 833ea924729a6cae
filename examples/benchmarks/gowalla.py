"""Recall@20 on Gowalla, beside popularity and GF-CF, which need no training.

    python examples/benchmarks/gowalla.py --root data

Neither PyG nor OGB has this graph. ROOT/gowalla.npz holds users over places as `train`,
`val` and `test`. The first two together are as large as LightGCN's training set, and
are given to every method as one.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from sklearn.utils.extmath import randomized_svd
from torch_geometric.data import HeteroData

from torch_geometric_ndls import FilterRecommender, LinkPrediction, finetune, pretrain

VISITS = ('user', 'visits', 'place')
K = 20


def gf_cf(links):
    """Shen et al. 2021, with their settings for this graph."""
    users, places = (links.sum(axis).clip(min=1) ** -0.5 for axis in (1, 0))
    normal = (diags_array(users) @ links @ diags_array(places)).astype(np.float32)
    basis = randomized_svd(normal, min(256, *normal.shape), random_state=0)[2]

    def scores(rows):
        hops = (rows @ normal.T @ normal).toarray()
        return hops + 0.3 * (rows @ diags_array(places) @ basis.T) @ basis / places

    return scores


def popularity(links):
    return lambda rows: np.tile(links.sum(0), (rows.shape[0], 1))


def top_k(scores, links):
    best = []
    for start in range(0, links.shape[0], 512):
        rows = links[start : start + 512]
        chunk = torch.from_numpy(scores(rows))
        chunk[rows.nonzero()] = -torch.inf
        best.append(chunk.topk(K).indices)
    return torch.cat(best)


def report(name, best, test, start):
    users = np.flatnonzero(test.sum(1))
    hits = test[users[:, None], best.numpy()[users]].toarray()
    counts = test.sum(1)[users].astype(int)
    discount = 1 / np.log2(np.arange(2, K + 2))
    ndcg = hits @ discount / discount.cumsum()[counts.clip(max=K) - 1]
    wall, cpu = time.perf_counter() - start[0], time.process_time() - start[1]
    recall = np.mean(hits.sum(1) / counts)
    print(
        f'{name} | {recall:.4f} | {ndcg.mean():.4f} | {wall:.0f} | {cpu:.0f}',
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument('--seeds', type=int, nargs='+', default=[0, 1, 2])
    parser.add_argument('--steps', type=int, help='the length of every training run')
    parser.add_argument('--no-baselines', action='store_true')
    parser.add_argument('--no-network', action='store_true')
    args = parser.parse_args()

    file = np.load(args.root / 'gowalla.npz')
    known = np.hstack([file['train'], file['val']])
    shape = tuple(np.hstack([known, file['test']]).max(1) + 1)
    links, test = (
        csr_array((np.ones(edges.shape[1], np.float32), edges), shape)
        for edges in (known, file['test'])
    )
    graph = HeteroData()
    graph['user'].num_nodes, graph['place'].num_nodes = map(int, shape)
    graph[VISITS].edge_index = torch.from_numpy(known)

    print('Method | Recall@20 | NDCG@20 | Seconds | CPU seconds')
    for method in () if args.no_baselines else (popularity, gf_cf):
        start = time.perf_counter(), time.process_time()
        report(method.__name__, top_k(method(links), links), test, start)
    for seed in args.seeds:
        start = time.perf_counter(), time.process_time()
        filters = FilterRecommender.fit(graph, VISITS, K, seed=seed)
        best = filters.recommend(graph, K)[0]
        report(f'FilterRecommender, seed {seed}', best, test, start)
    for seed in () if args.no_network else args.seeds:
        start = time.perf_counter(), time.process_time()
        options = {'seed': seed, 'max_steps': args.steps}
        model = pretrain(graph, 'user', **options)
        tuned = finetune(model, graph, LinkPrediction(VISITS, K), **options)
        report(
            f'LinkPrediction, seed {seed}', tuned.recommend(graph, K)[0], test, start
        )
        print(tuned.task.mix)


if __name__ == '__main__':
    main()
