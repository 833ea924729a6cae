"""Hits@100 of held-out links, beside Adamic-Adar and a graph autoencoder.

    python examples/benchmarks/links.py --root data

`RandomLinkSplit` keeps 85% of the links, and holds out 5% and 10% with as many
non-links. A hit is a link that fewer than 100 of the non-links beat or tie with.
"""

import time

import numpy as np
import torch
from embeddings import graphs, make_parser
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.nn import GAE, GCN
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import to_scipy_sparse_matrix

from torch_geometric_ndls import FilterRecommender, LinkPrediction, finetune, pretrain

GRAPHS = ['Cora', 'CiteSeer', 'PubMed']
K = 100
EPOCHS, EVAL_EVERY = 200, 10


def hits(scores, held):
    rivals = scores[held.edge_label == 0]
    last = rivals.topk(min(K, len(rivals))).values[-1]
    return 100 * float((scores[held.edge_label == 1] > last).float().mean())


def adamic_adar(train, val, held, **_):
    links = to_scipy_sparse_matrix(held.edge_index, num_nodes=held.num_nodes).tocsr()
    src, dst = held.edge_label_index.numpy()
    rarity = 1 / np.log(links.getnnz(axis=1).clip(min=2))
    return torch.from_numpy(links[src].multiply(links[dst]) @ rarity)


def autoencoder(train, val, held, max_steps, **_):
    """The GCN of PyG's `link_pred.py`, at its best epoch on validation."""
    model = GAE(GCN(train.num_features, 128, 2, 64))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    @torch.no_grad()
    def score(data):
        z = model.encode(data.x, data.edge_index)
        return model.decode(z, data.edge_label_index, sigmoid=False)

    kept = []
    for epoch in range(max_steps or EPOCHS):
        optimizer.zero_grad()
        z = model.encode(train.x, train.edge_index)
        model.recon_loss(z, train.edge_label_index).backward()
        optimizer.step()
        if epoch % EVAL_EVERY == 0:
            kept.append((hits(score(val), val), score(held)))
    return max(kept, key=lambda each: each[0])[1]


def filters(train, val, held, seed, **_):
    model = FilterRecommender.fit(train, seed=seed)
    return model.score_pairs(held, held.edge_label_index)


def network(train, val, held, **options):
    model = finetune(pretrain(train, **options), train, LinkPrediction(), **options)
    return model.score_pairs(held, held.edge_label_index)


def run(method, graph, seed, args):
    seed_everything(seed)
    split = RandomLinkSplit(
        0.05, 0.1, is_undirected=True, add_negative_train_samples=False
    )
    train, val, test = split(Data(graph.x, graph.edge_index))
    held = val if args.split == 'val' else test
    start = time.process_time()
    scores = method(train, val, held, seed=seed, max_steps=args.steps)
    return hits(scores, held), time.process_time() - start


def main():
    parser = make_parser(__doc__, GRAPHS)
    parser.add_argument('--split', choices=['val', 'test'], default='test')
    args = parser.parse_args()
    print('Graph | Method | Hits@100 | CPU seconds')
    for name in args.graphs:
        graph = graphs.load(name, args.root, max_nodes=args.max_nodes)
        for method in (adamic_adar, autoencoder, filters, network):
            runs = [run(method, graph, seed, args) for seed in range(args.seeds)]
            found, seconds = np.mean(runs, axis=0)
            print(
                f'{name} | {method.__name__} | {found:.1f} | {seconds:.1f}', flush=True
            )


if __name__ == '__main__':
    main()
