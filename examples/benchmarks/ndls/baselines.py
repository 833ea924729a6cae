"""Baselines from PyG's layers.

Each tries 16 settings: half on the features of its paper, and half with
rare columns weighted up as the classifier does.
"""

import copy

import torch
import torch.nn.functional as F
import torch_geometric.nn as gnn
import torch_geometric.transforms as T
from graphs import without_test_nodes
from harness import grid
from torch import nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import degree

from torch_geometric_ndls.nn.dropout import fast_dropout

WIDTH = 64


class SparseMatrix:
    """A constant matrix with a fast, differentiable product."""

    def __init__(self, matrix):
        matrix = matrix.to_sparse_coo().coalesce()
        (self.row, self.col), self.values = matrix.indices(), matrix.values()
        self.by_col = self.col.argsort(stable=True)
        self.row_by_col = self.row[self.by_col]
        self.row_start = torch.searchsorted(self.row, torch.arange(matrix.size(0)))
        self.col_start = torch.searchsorted(
            self.col[self.by_col], torch.arange(matrix.size(1))
        )


class SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx, dense, matrix, values):
        ctx.matrix, ctx.values = matrix, values
        return F.embedding_bag(
            matrix.col,
            dense.detach().contiguous(),
            matrix.row_start,
            mode='sum',
            per_sample_weights=values,
        )

    @staticmethod
    def backward(ctx, grad):
        matrix = ctx.matrix
        grad = F.embedding_bag(
            matrix.row_by_col,
            grad.contiguous(),
            matrix.col_start,
            mode='sum',
            per_sample_weights=ctx.values.index_select(0, matrix.by_col),
        )
        return grad, None, None


def dropout(x, p, training):
    return fast_dropout(x, p) if training else x


class SparseInput(nn.Module):
    """Dropout and a linear map on bags of words, skipping their zeros."""

    def __init__(self, x, width, p):
        super().__init__()
        self.x, self.p = SparseMatrix(x), p
        self.weight = nn.Parameter(torch.empty(x.size(1), width))
        nn.init.xavier_uniform_(self.weight)

    def forward(self, _=None):
        values = dropout(self.x.values, self.p, self.training)
        return SparseProduct.apply(self.weight, self.x, values)


def sparse_adjacency(data, edge_index, weight):
    size = (data.num_nodes, data.num_nodes)
    matrix = torch.sparse_coo_tensor(edge_index, weight, size, check_invariants=True)
    return SparseMatrix(matrix.t())


def with_fast_product(conv, data):
    """Has a PyG layer multiply by the adjacency without transposing it each step."""
    matrix = sparse_adjacency(data, *gcn_norm(data.edge_index, None, data.num_nodes))
    conv.propagate = lambda _, x, **__: SparseProduct.apply(x, matrix, matrix.values)
    return conv


def convolutions(data, sizes, p):
    convs = nn.ModuleList(
        with_fast_product(gnn.GCNConv(WIDTH, size, normalize=False), data)
        for size in sizes
    )
    convs[0].lin = SparseInput(data.x, WIDTH, p)
    return convs


class GCN(nn.Module):
    def __init__(self, data, classes, p):
        super().__init__()
        self.convs, self.p = convolutions(data, [WIDTH, classes], p), p

    def forward(self, data):
        x = self.convs[0](None, data.edge_index).relu()
        return self.convs[1](dropout(x, self.p, self.training), data.edge_index)


class JKNet(nn.Module):
    def __init__(self, data, classes, p, depth):
        super().__init__()
        self.convs, self.p = convolutions(data, [WIDTH] * depth, p), p
        self.jump = gnn.JumpingKnowledge('cat')
        self.head = nn.Linear(depth * WIDTH, classes)

    def forward(self, data):
        xs = [None]
        for conv in self.convs:
            x = conv(xs[-1], data.edge_index).relu()
            xs.append(dropout(x, self.p, self.training))
        return self.head(self.jump(xs[1:]))


class GAT(nn.Module):
    def __init__(self, data, classes, p):
        super().__init__()
        self.first = gnn.GATConv(1, 8, heads=8, dropout=p)
        self.first.lin, self.p = SparseInput(data.x, WIDTH, p), p
        self.second = gnn.GATConv(WIDTH, classes, dropout=p)

    def forward(self, data):
        x = F.elu(self.first(data.x, data.edge_index))
        return self.second(dropout(x, self.p, self.training), data.edge_index)


class APPNP(nn.Module):
    def __init__(self, data, classes, p):
        super().__init__()
        self.first, self.p = SparseInput(data.x, WIDTH, p), p
        self.second = nn.Linear(WIDTH, classes)
        self.conv = with_fast_product(gnn.APPNP(10, 0.1, normalize=False), data)

    def transform(self):
        return self.second(dropout(self.first().relu(), self.p, self.training))

    def forward(self, data):
        return self.conv(self.transform(), data.edge_index)


class DAGNN(APPNP):
    """Liu et al. 2020: a learned gate for each node and hop."""

    def __init__(self, data, classes, p, hops):
        super().__init__(data, classes, p)
        self.conv = with_fast_product(gnn.LGConv(normalize=False), data)
        self.gate, self.hops = nn.Linear(classes, 1), hops

    def forward(self, data):
        xs = [self.transform()]
        for _ in range(self.hops):
            xs.append(self.conv(xs[-1], data.edge_index))
        xs = torch.stack(xs)
        return (self.gate(xs).sigmoid() * xs).sum(dim=0)


class GraphSAGE(nn.Module):
    """Two mean-aggregating layers, which narrow their input before they average."""

    def __init__(self, data, classes, p):
        super().__init__()
        target = data.edge_index[1]
        weight = 1 / degree(target, data.num_nodes)[target]
        self.mean = sparse_adjacency(data, data.edge_index, weight)
        self.first, self.p = SparseInput(data.x, 2 * WIDTH, p), p
        self.bias = nn.Parameter(torch.zeros(WIDTH))
        self.second = nn.Linear(WIDTH, 2 * classes)

    def combine(self, x):
        own, sent = x.chunk(2, dim=1)
        return own + SparseProduct.apply(sent, self.mean, self.mean.values)

    def forward(self):
        x = (self.combine(self.first()) + self.bias).relu()
        return self.combine(self.second(dropout(x, self.p, self.training)))


def fit(model, logits, data, epochs, lr, decay, patience=100):
    """Trains `logits(mask)` in full batches; keeps the best validation epoch."""
    optimizer = torch.optim.Adam(model.parameters(), lr=lr, weight_decay=decay)
    best, best_epoch, val_y = None, 0, data.y[data.val_mask]
    for epoch in range(epochs):
        model.train()
        optimizer.zero_grad()
        F.cross_entropy(logits(data.train_mask), data.y[data.train_mask]).backward()
        optimizer.step()
        if epoch % 2:
            continue
        with torch.no_grad():
            model.eval()
            out = logits(data.val_mask)
        score = (out.argmax(1) == val_y).sum(), -F.cross_entropy(out, val_y)
        if best is None or score > best:
            best, best_epoch, state = score, epoch, copy.deepcopy(model.state_dict())
        elif epoch - best_epoch >= patience:
            break
    model.load_state_dict(state)
    model.eval().requires_grad_(False)
    return logits(slice(None)).softmax(dim=1)


def weigh_rare_columns(x, seen):
    """Rows of one length: the mean length in `seen`, so the same decays suit."""
    variance = seen.var(dim=0)
    weights = variance.pow(-0.25).where(variance > 0, 0)
    return F.normalize(x * weights) * seen.norm(dim=1).mean()


def prepare(data, weighted):
    data = copy.copy(data)
    data.x = F.normalize(data.x, p=1)
    if weighted:
        data.x = weigh_rare_columns(data.x, data.x)
    return data, int(data.y[data.train_mask].max()) + 1


def full_graph(model_class):
    def train(data, seed, epochs, weighted, decay, **settings):
        data, classes = prepare(data, weighted)
        model = model_class(data, classes, **settings)
        return fit(model, lambda mask: model(data)[mask], data, epochs, 0.01, decay)

    return train


def inductive_sage(data, seed, epochs, weighted, decay, p):
    if weighted:
        data = copy.copy(data)
        data.x = weigh_rare_columns(data.x, without_test_nodes(data).x)
    seen, classes = without_test_nodes(data), int(data.y[data.train_mask].max()) + 1
    model = GraphSAGE(seen, classes, p)
    fit(model, lambda mask: model()[mask], seen, epochs, 0.01, decay, patience=20)
    whole = GraphSAGE(data, classes, p).eval().requires_grad_(False)
    whole.load_state_dict(model.state_dict())
    return whole().softmax(dim=1)


def fit_rows(model, x, data, epochs, lr, decay):
    rows = {id(mask): x[mask] for mask in (data.train_mask, data.val_mask)}
    return fit(model, lambda m: model(rows.get(id(m), x)), data, epochs, lr, decay)


class MLP(nn.Module):
    def __init__(self, features, classes, p):
        super().__init__()
        self.mlp, self.p = gnn.MLP([features, WIDTH, classes], dropout=p, norm=None), p

    def forward(self, x):
        return self.mlp(dropout(x, self.p, self.training))


def mlp(data, seed, epochs, weighted, decay, p):
    data, classes = prepare(data, weighted)
    model = MLP(data.num_features, classes, p)
    return fit_rows(model, data.x, data, epochs, 0.01, decay)


def linear(make_conv):
    def train(data, seed, epochs, weighted, decay, hops):
        data, classes = prepare(data, weighted)
        conv = with_fast_product(make_conv(hops), data)
        conv.lin = nn.Identity()  # Propagate once, then train on rows alone.
        x = conv(data.x, data.edge_index)
        return fit_rows(nn.Linear(x.size(1), classes), x, data, epochs, 0.2, decay)

    return train


sgc = linear(lambda hops: gnn.SGConv(1, 1, hops))
s2gc = linear(lambda hops: gnn.SSGConv(1, 1, 0.05, hops))


class SIGN(nn.Module):
    def __init__(self, features, classes, hops):
        super().__init__()
        self.lins = nn.ModuleList(nn.Linear(features, 32) for _ in range(hops + 1))
        self.head = nn.Linear(32 * (hops + 1), classes)

    def forward(self, x):
        x = dropout(x, 0.5, self.training)
        x = torch.cat([lin(x[:, hop]) for hop, lin in enumerate(self.lins)], dim=1)
        return self.head(dropout(x.relu(), 0.5, self.training))


def sign(data, seed, epochs, weighted, decay, hops):
    data, classes = prepare(data, weighted)
    data = T.SIGN(hops)(data)
    x = torch.stack([data.x] + [data[f'x{hop + 1}'] for hop in range(hops)], dim=1)
    return fit_rows(SIGN(x.size(2), classes, hops), x, data, epochs, 0.01, decay)


def correct_and_smooth(data, scores, correction, smoothing):
    post = gnn.CorrectAndSmooth(50, correction, 50, smoothing)
    known = data.y[data.train_mask], data.train_mask, data.edge_index
    return post.smooth(post.correct(scores, *known), *known)


CORRECT_AND_SMOOTH_GRID = grid(
    correction=[0.5, 0.7, 0.9, 0.95], smoothing=[0.7, 0.8, 0.9, 0.95]
)


def table(epochs):
    """Each baseline's training function and its settings."""

    def usual(cap, **choices):
        choices = {'decay': [5e-4, 1e-4, 2e-3, 5e-3], 'p': [0.5, 0.8]} | choices
        return grid(epochs=[epochs(cap)], **choices, weighted=[False, True])

    def by_hops(cap, hops, decay):
        choices = {'hops': hops, 'decay': decay, 'weighted': [False, True]}
        return grid(epochs=[epochs(cap)], **choices)

    return {
        'MLP': (mlp, usual(500)),
        'SGC': (sgc, by_hops(200, [2, 8], [5e-5, 5e-6, 2e-5, 2e-4])),
        'S2GC': (s2gc, by_hops(200, [16, 8], [5e-5, 5e-6, 2e-5, 2e-4])),
        'SIGN': (sign, by_hops(200, [2, 4], [5e-4, 1e-4, 2e-3, 5e-3])),
        'GCN': (full_graph(GCN), usual(500)),
        'APPNP': (full_graph(APPNP), usual(500)),
        'DAGNN': (
            full_graph(DAGNN),
            usual(1000, decay=[5e-3, 2e-2], hops=[10, 20]),
        ),
        'JK-Net': (full_graph(JKNet), usual(500, decay=[5e-4, 2e-3], depth=[2, 3])),
        'GAT': (full_graph(GAT), usual(300, p=[0.6, 0.3])),
    }
