"""The wall-clock time of `NDLSClassifier().fit`, on all of torch's threads."""

import time

import pipelines
import torch
from harness import Benchmark, make_parser, print_table


def main():
    threads = torch.get_num_threads()
    parser = make_parser(__doc__, ['Cora', 'CiteSeer', 'PubMed'], seeds=3)
    bench, lines = Benchmark(parser.parse_args()), []
    torch.set_num_threads(threads)
    for graph in bench.args.datasets:
        data, seconds = bench.load(graph), []
        for seed in range(bench.args.seeds):
            start = time.perf_counter()
            pipelines.fitter(bench)(data, seed)
            seconds.append(f'{time.perf_counter() - start:.1f}')
        lines.append([graph, threads, ', '.join(seconds)])
    print_table(['Graph', 'Threads', 'Seconds, by seed'], lines)


if __name__ == '__main__':
    main()
