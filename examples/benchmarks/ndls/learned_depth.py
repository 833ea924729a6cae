"""One MLP under a fixed depth, the LSI, and weights for the hops that it learns.

The learned weights are a softmax over each node's hops, scored from what each hop holds
and from the node's LSI. All three try three settings on the same projected features.
"""

import copy

import torch
from harness import Benchmark, grid, make_parser, print_table
from torch import nn

from torch_geometric_ndls import NDLSClassifier, Smoother, TorchModel
from torch_geometric_ndls.features.columns.scaling import Scaling

DEPTHS = (0, 1, 2, 4, 8, 16, 32)
ALPHA = 0.15


class WeighHops(nn.Module):
    """Takes rows of `[means up to each depth, log LSI]`, and mixes the means."""

    def __init__(self, width, lsi_scale):
        super().__init__()
        self.width, self.lsi_scale = width, lsi_scale
        self.by_content = nn.Linear(width, 1, bias=False)
        self.by_lsi = nn.Linear(1, len(DEPTHS))
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def forward(self, x):
        means = x[:, :-1].unflatten(1, (len(DEPTHS), self.width))
        scores = self.by_content(means)[..., 0] + self.by_lsi(
            x[:, -1:] * self.lsi_scale
        )
        return (scores.softmax(dim=1)[..., None] * means).sum(dim=1) * len(
            DEPTHS
        ) ** 0.5


def classify(data, x, seed, epochs, front=None):
    data, num_classes = copy.copy(data), int(data.y.max()) + 1
    data.x = x
    layers = [nn.LazyLinear(256), nn.ReLU(), nn.Dropout(), nn.Linear(256, num_classes)]
    module = nn.Sequential(front or nn.Identity(), *layers)
    decay = min(1.5 / int(data.train_mask.sum()), 0.1 / num_classes)
    base = TorchModel(module, epochs=epochs, weight_decay=decay)
    plain = {'feature_eps': None, 'label_eps': None, 'scaling': None, 'rounds': 0}
    return NDLSClassifier(base, seed=seed, **plain).fit(data).predict_proba(data)


def compare(bench, graph):
    data, epochs = bench.load(graph), bench.epochs(150)
    x = Scaling.by_kind(data.x).transform(data.x)
    smoother = Smoother.from_data(data, r=0.5)

    def fixed(data, seed, hops):
        return classify(data, smoother.smooth(x, hops, ALPHA), seed, epochs)

    def by_lsi(data, seed, eps):
        return fixed(data, seed, smoother.hops(eps))

    def learned(data, seed, eps):
        lsi = smoother.hops(eps).log1p()[:, None]
        means = smoother.smooth_many(x, DEPTHS, ALPHA)
        front = WeighHops(x.size(1), float(torch.cat(means, 1).var(0).sum().sqrt()))
        return classify(data, torch.cat([*means, lsi], dim=1), seed, epochs, front)

    all_eps = grid(eps=[0.05, 0.1, 0.015])
    return [
        bench.row(graph, 'Fixed depth', fixed, data, grid(hops=[10, 4, 32])),
        bench.row(graph, 'LSI', by_lsi, data, all_eps),
        bench.row(graph, 'Learned depth', learned, data, all_eps),
    ]


def main():
    parser = make_parser(__doc__, ['Cora', 'CiteSeer', 'PubMed'], seeds=5)
    bench, lines = Benchmark(parser.parse_args()), []
    for graph in bench.args.datasets:
        rows = compare(bench, graph)
        lines += [[graph, s, *(row.format(s) for row in rows)] for s in ('val', 'test')]
    print_table(['Graph', 'Split', 'Fixed depth', 'LSI', 'Learned'], lines)


if __name__ == '__main__':
    main()
