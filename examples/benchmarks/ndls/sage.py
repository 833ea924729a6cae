"""GraphSAGE with residual layers, as tuned on validation for any graph of one type."""

import torch
import torch.nn.functional as F
from baselines import SparseInput, SparseProduct, dropout, sparse_adjacency
from torch import nn
from torch_geometric.utils import degree, to_undirected

WIDTH = 64
# The layers and the dropout.
SETTINGS = [(2, 0.5), (2, 0.2), (5, 0.2)]
PATIENCE = 30


class Sage(nn.Module):
    def __init__(self, data, outputs, depth, p):
        super().__init__()
        edges = to_undirected(data.edge_index)
        weight = 1 / degree(edges[1], data.num_nodes)[edges[1]]
        self.mean, self.p = sparse_adjacency(data, edges, weight), p
        is_words = data.x.size(1) > WIDTH
        scaled = (data.x - data.x.mean(0)) / (data.x.std(0) + 1e-9)
        self.first = SparseInput(data.x if is_words else scaled, WIDTH, p * is_words)
        self.layers = nn.ModuleList(nn.Linear(2 * WIDTH, WIDTH) for _ in range(depth))
        self.head = nn.Linear(WIDTH, outputs)

    def forward(self):
        x = self.first()
        for layer in self.layers:
            own = F.layer_norm(x, [WIDTH])
            around = SparseProduct.apply(own, self.mean, self.mean.values)
            out = layer(torch.cat([own, around], dim=1)).relu()
            x = x + dropout(out, self.p, self.training)
        return self.head(x)


def train(data, metric, epochs, depth, p):
    """Yields the validation score and the predictions after every second epoch."""
    is_amount, y = data.y.is_floating_point(), data.y[data.train_mask]
    model = Sage(data, 1 if is_amount else int(y.max()) + 1, depth, p)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    loss = F.mse_loss if is_amount else F.cross_entropy
    targets = ((y - y.mean()) / y.std())[:, None] if is_amount else y
    scores = []
    for epoch in range(epochs):
        optimizer.zero_grad()
        loss(model.train()()[data.train_mask], targets).backward()
        optimizer.step()
        if epoch % 2:
            with torch.no_grad():
                out = model.eval()()
            out = y.mean() + y.std() * out[:, 0] if is_amount else out.softmax(dim=1)
            scores.append(metric(data.y[data.val_mask], out[data.val_mask]))
            yield scores[-1], out
            if max(scores) not in scores[-PATIENCE // 2 :]:
                return


def tuned_sage(data, metric, epochs):
    """The predictions of the best epoch of the best setting."""
    checks = (pair for each in SETTINGS for pair in train(data, metric, epochs, *each))
    return max(checks, key=lambda pair: pair[0])[1]
