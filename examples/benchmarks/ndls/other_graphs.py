"""The default classifier and its base model, with heterophily and with node types."""

import pipelines
from harness import Benchmark, make_parser, print_table


def main():
    bench = Benchmark(make_parser(__doc__, ['Actor', 'IMDB']).parse_args())
    no_graph = pipelines.NO_FEATURE_SMOOTHING | pipelines.NO_LABEL_SMOOTHING
    trainers = {
        'Base MLP': pipelines.trainer(bench, rounds=0, **no_graph),
        'NDLSClassifier()': pipelines.trainer(bench),
    }
    lines = []
    for graph in bench.args.datasets:
        data = bench.load(graph)
        rows = [bench.row(graph, *item, data) for item in trainers.items()]
        lines.append([graph, *(row.format() for row in rows)])
    print_table(['Graph', *trainers], lines)


if __name__ == '__main__':
    main()
