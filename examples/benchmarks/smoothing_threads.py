"""Times smoothing and the LSI estimate on one thread and on all."""

from functools import partial

import torch
from smoothing_graphs import load_case, parse_args, timed

from torch_geometric_ndls import Smoother

NARROW, ROW_BYTES = 7, 128


def compare_threads(x, smoother, hops, repeats):
    threads, max_hops = torch.get_num_threads(), int(hops.max())
    for job, work in {
        f'{x.size(1)} columns': partial(smoother.smooth, x, hops),
        f'{NARROW} columns': partial(smoother.smooth, x[:, :NARROW].clone(), hops),
        'LSI': partial(smoother.hops, 0.01, max_hops),
    }.items():
        work()  # Compiles.
        torch.set_num_threads(1)
        one, _ = timed(work, repeats=repeats)
        torch.set_num_threads(threads)
        every, _ = timed(work, repeats=repeats)
        print(f'  {job:12} {one:6.3f} s, {every:6.3f} s, {one / every:.1f} times')


def compare_bandwidth(x, smoother, num_edges, repeats):
    """The bytes per second that steps ask for, beside plain reading and copying."""
    spare = x.clone()
    read = x.nbytes / timed(x.sum, repeats=5)[0]
    copy = 2 * x.nbytes / timed(spare.copy_, x, repeats=5)[0]

    # The difference leaves out what surrounds the steps.
    few, many = (timed(smoother.smooth, x, k, repeats=repeats)[0] for k in (2, 14))
    steps = 12 * x[0].nbytes // ROW_BYTES
    # A row and an index per edge. Per node, two rows read and one written, and at
    # every third step a sum read and written.
    step_bytes = num_edges * (ROW_BYTES + 4) + len(x) * ROW_BYTES * (3 + 2 / 3)
    ours = steps * step_bytes / (many - few)
    print(
        f'  GB/s: read {read / 1e9:.0f}, copy {copy / 1e9:.0f}, '
        f'steps {ours / 1e9:.0f} ({ours / max(read, copy):.0%})'
    )


if __name__ == '__main__':
    args = parse_args(__doc__)
    print(f'1 and {torch.get_num_threads()} threads; the best of {args.repeats} runs')
    for name in args.graphs:
        x, edge_index, hops = load_case(name, args.root, args.nodes)
        Smoother.from_edge_index(edge_index[:, :9])  # Compiles.
        build, smoother = timed(Smoother.from_edge_index, edge_index, len(x))
        print(f'{name}: laid out in {build:.3f} s')
        compare_threads(x, smoother, hops, args.repeats)
        if name == 'power-law':  # The others' neighbours are mostly in the caches.
            compare_bandwidth(x, smoother, edge_index.size(1), args.repeats)
