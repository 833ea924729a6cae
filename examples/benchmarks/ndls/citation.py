"""NDLS and ten baselines on the public splits of Cora, CiteSeer and PubMed."""

import baselines
import pipelines
from harness import Benchmark, grid, make_parser, new_figure, print_table

GRAPHS = ['Cora', 'CiteSeer', 'PubMed']
SLOW, SLOW_SEEDS = ('GAT', 'JK-Net', 'DAGNN', 'APPNP'), 5
DEFAULT = 'NDLSClassifier()'
# From Zhang et al. 2021, in the order of GRAPHS.
PUBLISHED = {
    'MLP': (61.1, 61.8, 72.7),
    'GCN': (81.8, 70.8, 79.3),
    'GAT': (83.0, 72.5, 79.0),
    'JK-Net': (81.8, 70.7, 78.8),
    'APPNP': (83.3, 71.8, 80.1),
    'DAGNN': (84.4, 73.3, 80.5),
    'SGC': (81.0, 71.3, 78.9),
    'SIGN': (82.1, 72.4, 79.5),
    'S2GC': (82.7, 73.0, 79.9),
    'NDLS-F + MLP': (84.1, 73.5, 81.1),
    'MLP + NDLS-L': (83.9, 73.1, 81.1),
    'SGC + NDLS-L': (84.2, 73.4, 81.1),
    'DAGNN + NDLS-L': (84.4, 73.6, 80.9),
    'NDLS as published': (84.6, 73.7, 81.4),
}


def run_baselines(bench, graph, data):
    rows = {}
    for name, (train, configs) in baselines.table(bench.epochs).items():
        seeds = SLOW_SEEDS if name in SLOW else None
        rows[name] = bench.row(graph, name, train, data, configs, seeds)
    name, step = 'Correct & Smooth', baselines.correct_and_smooth
    configs = baselines.CORRECT_AND_SMOOTH_GRID
    return rows | {name: bench.follow(graph, name, rows['MLP'], step, configs)}


def run_paper(bench, graph, data, bases):
    def train(data, seed, **depth):
        settings = pipelines.AS_PUBLISHED | pipelines.NO_LABEL_SMOOTHING | depth
        return pipelines.trainer(bench, scaling='rows', **settings)(data, seed)

    name, depths = 'NDLS-F + MLP', grid(feature_eps=[0.05, 0.1, 0.03, 0.015])
    rows = {name: bench.row(graph, name, train, data, depths)}
    sources = {f'{base} + NDLS-L': bases[base] for base in ('MLP', 'SGC', 'DAGNN')}
    for each, base in (sources | {'NDLS as published': rows[name]}).items():
        step, configs = pipelines.smooth_labels, pipelines.LABEL_GRID
        rows[each] = bench.follow(graph, each, base, step, configs)
    return rows


def run_default(bench, graph, data):
    plain, informed = bench.classifier_rows(
        graph, DEFAULT, pipelines.fitter(bench), data
    )
    name, train = (
        'The same at a fixed depth',
        pipelines.trainer(bench, **pipelines.FIXED_DEPTH),
    )
    return {
        DEFAULT: plain,
        'The same with known labels': informed,
        name: bench.row(graph, name, train, data),
    }


def report(results):
    def published(name):
        values = dict(zip(GRAPHS, PUBLISHED.get(name, '---'), strict=True))
        return ' / '.join(str(values[graph]) for graph in results)

    lines = []
    for name in next(iter(results.values())):
        cells = [rows[name] for rows in results.values()]
        seconds = ' / '.join(f'{cell.seconds:.1f}' for cell in cells)
        lines.append([name, *(c.format() for c in cells), published(name), seconds])
    print_table(['Method', *results, 'Published', 'CPU seconds'], lines)

    lines = []
    for graph, rows in results.items():
        ours = [name for name in rows if 'NDLS' in name or 'same' in name]
        name = max(ours, key=lambda name: rows[name].accuracies('val').mean())
        paper = PUBLISHED['NDLS as published'][GRAPHS.index(graph)]
        lines.append(
            [graph, name, rows[name].format('val'), rows[name].format(), paper]
        )
    print_table(['Graph', 'Best on validation', 'Validation', 'Test', 'Paper'], lines)


def plot(results):
    figure, panels = new_figure(results)
    for ax, rows in zip(panels, results.values(), strict=True):
        names = [*baselines.table(int), 'NDLS as published', DEFAULT]
        names.remove('MLP')  # Far below the rest.
        for name, marker in zip(names, 'osD^v<>pP*', strict=True):
            point = rows[name].seconds, rows[name].accuracies('test').mean()
            ax.scatter(
                *point, s=150 if name == DEFAULT else 50, marker=marker, label=name
            )
        ax.set(xscale='log', xlim=(0.1, 100), xlabel='CPU seconds per run')
        ax.xaxis.set_major_formatter('{x:g}')
    figure.legend(*panels[0].get_legend_handles_labels(), loc='outside right center')
    return figure


def main():
    bench, results = Benchmark(make_parser(__doc__, GRAPHS).parse_args()), {}
    for graph in bench.args.datasets:
        data = bench.load(graph)
        rows = run_baselines(bench, graph, data)
        rows |= run_paper(bench, graph, data, rows)
        results[graph] = rows | run_default(bench, graph, data)
    report(results)
    bench.save_figure(plot(results), 'ndls-time')


if __name__ == '__main__':
    main()
