"""Fits on a graph without its test nodes, and predicts on the whole graph.

Also accepts `--datasets Flickr Reddit`.
"""

import baselines
import pipelines
from graphs import without_test_nodes
from harness import Benchmark, grid, make_parser, print_table


def run(bench, graph):
    data, fit = bench.load(graph), pipelines.fitter(bench)
    configs = grid(
        epochs=[bench.epochs(200)],
        decay=[5e-4, 0, 5e-5, 2e-3],
        p=[0.5, 0.2],
        weighted=[False, True],
    )
    sage = bench.row(graph, 'GraphSAGE', baselines.inductive_sage, data, configs)
    name = 'GraphSAGE + NDLS-L'
    # On graphs this dense, few hops are enough.
    configs = grid(eps=[0.3, 0.1], max_hops=[1, 10], alpha=[0.0, 0.5])
    smoothed = bench.follow(graph, name, sage, pipelines.smooth_labels, configs)
    plain, informed = bench.classifier_rows(
        graph, 'Inductive', lambda data, seed: fit(without_test_nodes(data), seed), data
    )
    return {
        'GraphSAGE': sage,
        name: smoothed,
        'NDLSClassifier()': plain,
        'The same with known labels': informed,
    }


def main():
    bench = Benchmark(make_parser(__doc__, ['CS', 'Photo']).parse_args())
    results = {graph: run(bench, graph) for graph in bench.args.datasets}
    lines = []
    for name in next(iter(results.values())):
        cells = [rows[name] for rows in results.values()]
        seconds = ' / '.join(f'{cell.seconds:.0f}' for cell in cells)
        lines.append([name, *(cell.format() for cell in cells), seconds])
    print_table(['Method', *results, 'CPU seconds'], lines)


if __name__ == '__main__':
    main()
