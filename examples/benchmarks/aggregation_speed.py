"""Times the mean and the maximum over one relation beside torch's `embedding_bag`."""

import torch
from smoothing_graphs import load_case, parse_args, timed
from torch.nn.functional import embedding_bag
from torch_geometric.index import index2ptr
from torch_geometric.utils import index_sort

from torch_geometric_ndls.smoothing.aggregation import Aggregation


def ours(x, edge_index, mode):
    return Aggregation(edge_index, (len(x), len(x))).reduce(x, [mode], empty=0)[0]


def lay_out(edge_index, num_nodes):
    dst, order = index_sort(edge_index[1], num_nodes)
    return edge_index[0, order], index2ptr(dst, num_nodes)


def stock(x, src, ptr, mode):
    return embedding_bag(src, x, ptr, mode=mode, include_last_offset=True)


def compare(x, edge_index, mode, repeats):
    runs = []
    for _ in range(repeats):  # In turns, so that a busy machine slows all alike.
        layout_seconds, layout = timed(lay_out, edge_index, len(x))
        stock_seconds, expected = timed(stock, x, *layout, mode)
        expected = expected[::100].clone()
        seconds, actual = timed(ours, x, edge_index, mode)
        actual = actual[::100].clone()
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
        runs.append((seconds, stock_seconds, layout_seconds))
    seconds, given, layout = map(min, zip(*runs, strict=True))
    print(
        f'  {mode:4} ours {seconds:.3f} s, embedding_bag '
        f'{given + layout:.3f} s, {(given + layout) / seconds:.1f} times as long '
        f'({given / seconds:.1f} if its layout is given)'
    )


if __name__ == '__main__':
    args = parse_args(__doc__)
    print(f'{torch.get_num_threads()} threads; the best of {args.repeats} runs')
    for name in args.graphs:
        x, edge_index, _ = load_case(name, args.root, args.nodes)
        ours(x, edge_index, 'mean')  # Compiles.
        print(f'{name}: {edge_index.size(1):,} edges, {x.size(1)} features')
        for mode in ('mean', 'max'):
            compare(x, edge_index, mode, args.repeats)
