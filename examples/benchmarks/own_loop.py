"""A plain PyG training loop with 5 labels a class: a GCN, and our encoder.

    python examples/benchmarks/own_loop.py --root data

Every model gets a linear head and 100 epochs of Adam, and keeps the epoch that is best
on 100 validation nodes. A heterogeneous graph has GraphSAGE in place of the GCN.
"""

import copy
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from embeddings import draw_labels, graphs, labelled_type, make_parser, pretrained
from sklearn.metrics import roc_auc_score
from torch_geometric.nn import GCN, GraphSAGE, to_hetero
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

from torch_geometric_ndls import HGTEncoder, PrepareGraph

GRAPHS = ['IMDB', 'Minesweeper', 'Actor', 'Photo']
LABELS, VAL_NODES = 5, 100
EPOCHS, EVAL_EVERY = 100, 10
CHANNELS = 128


def score(logits, y):
    if logits.size(1) == 2:
        return 100 * roc_auc_score(y, logits[:, 1] - logits[:, 0])
    return 100 * float((logits.argmax(dim=1) == y).float().mean())


def train(module, forward, nodes, seed, args):
    """`forward` returns the embeddings of the given rows."""
    rng, y = np.random.default_rng(seed), nodes.y
    rows = torch.tensor(draw_labels(nodes, LABELS, rng))
    val = torch.tensor(rng.permutation(np.flatnonzero(nodes.val_mask))[:VAL_NODES])

    model = torch.nn.ModuleList([module, torch.nn.Linear(CHANNELS, len(y.unique()))])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    kept = []
    for epoch in range(args.steps or EPOCHS):
        model.train()
        optimizer.zero_grad()
        F.cross_entropy(model[1](forward(rows)), y[rows]).backward()
        optimizer.step()
        if (epoch + 1) % EVAL_EVERY == 0 or epoch == 0:
            with torch.no_grad():
                found = score(model.eval()[1](forward(val)), y[val])
            kept.append((found, copy.deepcopy(model.state_dict())))
    model.load_state_dict(max(kept, key=lambda each: each[0])[1])
    scored = nodes[f'{args.split}_mask'].nonzero()[:, 0]
    with torch.no_grad():
        return score(model[1](forward(scored)), y[scored])


def stock(graph, node_type):
    data = PrepareGraph(replace_features=[])(graph)
    if node_type is None:
        size = data.num_nodes
        adjacency = to_torch_csr_tensor(*gcn_norm(data.edge_index, None, size), size)
        gcn = GCN(data.num_features, CHANNELS, 2, dropout=0.5, normalize=False)
        return gcn, lambda rows: gcn(data.x, adjacency)[rows]
    sage = to_hetero(GraphSAGE((-1, -1), CHANNELS, 2, dropout=0.5), data.metadata())
    sage(data.x_dict, data.edge_index_dict)
    return sage, lambda rows: sage(data.x_dict, data.edge_index_dict)[node_type][rows]


def ours(encoder, graph, node_type):
    """`output` gives the same rows as indexing the result would, only sooner."""
    data = encoder.prepare(graph)
    if node_type is None:
        return encoder, lambda rows: encoder(data.x, data.edge_index, output=rows)
    inputs = data.x_dict, data.edge_index_dict
    return encoder, lambda rows: encoder(*inputs, output={node_type: rows})[node_type]


def scores(name, graph, seed, args):
    node_type = labelled_type(graph)
    nodes = graphs.labelled_store(graph)
    torch.manual_seed(seed)
    models = (
        stock(graph, node_type),
        ours(HGTEncoder.for_graph(graph), graph, node_type),
        ours(pretrained(name, graph, seed, args).encoder, graph, node_type),
    )
    return [train(*model, nodes, seed, args) for model in models]


def main():
    parser = make_parser(__doc__, GRAPHS)
    parser.add_argument('--split', choices=['val', 'test'], default='test')
    args = parser.parse_args()
    warnings.filterwarnings('ignore', '.*(has no attributes|are means of|Sparse)')
    print(f'{"":<12}  PyG  scratch  pre-trained')
    for name in args.graphs:
        graph = graphs.load(name, args.root, max_nodes=args.max_nodes)
        runs = [scores(name, graph, seed, args) for seed in range(args.seeds)]
        print(f'{name:<12}', *(f'{x:5.1f}' for x in np.mean(runs, axis=0)), flush=True)


if __name__ == '__main__':
    main()
