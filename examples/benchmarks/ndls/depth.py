"""Accuracy against depth for SGC, S2GC and NDLS-F, under the same linear model.

Logistic regression has one solution, so there are no seeds to average.
"""

import torch
import torch.nn.functional as F
from baselines import with_fast_product
from harness import Benchmark, grid, make_parser, new_figure, print_table
from sklearn.linear_model import LogisticRegression
from torch_geometric.nn import LGConv

from torch_geometric_ndls import Smoother

DEPTHS = [1, 2, 5, 10, 20, 50, 100, 200]
S2GC_ALPHA, NDLS_EPS = 0.05, 0.05


def propagate(data):
    """Yields each depth with each method's features. For NDLS it is the hop cap."""
    x = F.normalize(data.x, p=1)
    conv = with_fast_product(LGConv(normalize=False), data)
    smoother = Smoother.from_data(data, r=0.5)
    hops = smoother.hops(NDLS_EPS, DEPTHS[-1])
    power, total = x, torch.zeros_like(x)
    for depth in range(1, DEPTHS[-1] + 1):
        power = conv(power, data.edge_index)
        total += power
        if depth in DEPTHS:
            s2gc = (total / depth).lerp(x, S2GC_ALPHA)
            ndls = smoother.smooth(x, hops.clamp(max=depth))
            yield depth, {'SGC': power, 'S2GC': s2gc, 'NDLS-F': ndls}


def regression(x):
    def train(data, seed, inverse_decay):
        rows = x[data.train_mask]
        scale = rows.var(dim=0).sum().rsqrt()
        model = LogisticRegression(C=inverse_decay, max_iter=1000)
        model.fit(rows * scale, data.y[data.train_mask])
        return torch.from_numpy(model.predict_proba(x * scale)).float()

    return train


def main():
    parser = make_parser(__doc__, ['Cora', 'CiteSeer', 'PubMed'], seeds=1)
    bench, lines = Benchmark(parser.parse_args()), []
    figure, panels = new_figure(bench.args.datasets)
    configs = grid(inverse_decay=[1, 0.1, 10, 100])
    for graph, ax in zip(bench.args.datasets, panels, strict=True):
        data, curves = bench.load(graph), {}
        for depth, features in propagate(data):
            for name, x in features.items():
                row = bench.row(
                    graph, f'{name}, {depth} hops', regression(x), data, configs
                )
                curves.setdefault(name, []).append(row.accuracies('test').mean())
        for name, curve in curves.items():
            ax.plot(DEPTHS, curve, marker='o', label=name)
            lines.append([graph, name, *(f'{value:.1f}' for value in curve)])
        ax.set(xscale='log', xlabel='Hops')
        ax.set_xticks(DEPTHS, labels=DEPTHS)
    panels[0].legend()
    print_table(['Graph', 'Method', *DEPTHS], lines)
    bench.save_figure(figure, 'ndls-depth')


if __name__ == '__main__':
    main()
